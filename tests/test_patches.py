"""A contract test for each file of `numba_ep/jit/patches`: Numba is as it assumes, and it acts."""

import ctypes
import multiprocessing
import random
import threading
import types as python_types
from pathlib import Path

import numba
import numpy as np
import pytest
from numba import cfunc, njit, prange
from numba.core import caching, compiler_lock, ir
from numba.cpython import randomimpl

import numba_ep as ep
from numba_ep.jit import cache, streams
from numba_ep.jit.patches import contract, reach

pytestmark = pytest.mark.filterwarnings("ignore::numba.NumbaWarning")
holds_gil = numba.types.ExternalFunction("PyGILState_Check", numba.types.intc())
c_cos = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(("cos", ctypes.CDLL("libm.so.6")))


@njit
def talk():
    return ep.current().rank


@njit
def compute():
    return 1


def compiled(function, *args, **options):
    dispatcher = njit(**options)(function)
    dispatcher.compile(tuple(map(numba.typeof, args)))
    return dispatcher.overloads[dispatcher.signatures[0]]


def is_stamped(result):
    return cache.is_stamped(result.library)


def optimisations(function, *args):
    """Whether each loop that is left had something hoisted, and how many loops were fused."""
    diagnostics = compiled(function, *args, parallel=True).metadata["parfor_diagnostics"]
    hoisted = [bool(info["hoisted"]) for info in diagnostics.hoist_info.values()]
    return hoisted, sum(map(len, diagnostics.fusion_info.values()))


@pytest.mark.quick
def test_every_patch_says_what_it_does_and_has_a_test():
    tests = " ".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    for path in Path(contract.__file__).parent.glob("*.py"):
        if path.stem not in ("__init__", "all", "contract", "threads"):
            text = path.read_text()
            assert all(f"\n{word}: " in text for word in ("Changes", "For", "Assumes")), path
            assert f"def test_{path.stem}" in tests, path


@pytest.mark.quick
def test_a_patch_that_does_not_apply_fails_loudly():
    module = python_types.ModuleType("module")
    module.function, module.table = lambda a, b: 0, {int: None}
    for attempt, words in (
        (contract.replaces(module, "missing"), "module.missing exists"),
        (contract.replaces(module, "function"), r"takes \['a'\], but it takes \['a', 'b'\]"),
        (contract.extends(module, "table", int), "nothing else has an entry"),
    ):
        with pytest.raises(ImportError, match=words):
            attempt(lambda original, a: 0)


def test_reach_leaves_other_loops_their_optimisations():
    def mixed(a, b, scale):
        for i in prange(len(a)):
            a[i] = talk() + scale[0]
        for i in prange(len(b)):
            b[i] = compute() + c_cos(scale[0]) + numba.get_num_threads() + np.random.random()
        c = np.sqrt(b) + np.ones(len(b))
        return c.sum() + c.max()

    args = np.ones(1), np.ones(1), np.ones(1)
    hoisted, fused = optimisations(mixed, *args)
    assert not hoisted[0] and all(hoisted[1:]) and fused >= 2


def test_reach_is_not_misled_by_the_analysis_of_an_index_tuple(monkeypatch):
    def adds(a, grid):
        for i in prange(len(a)):
            for index in np.ndindex(grid.shape):
                a[i] += grid[index]

    verdicts, examine = set(), reach._examine
    monkeypatch.setattr(reach, "_examine", lambda *args: verdicts.add(examine(*args)))
    compiled(adds, np.ones(1), np.ones((1, 1)), parallel=True)
    assert verdicts == {False}


@pytest.mark.parametrize("call", [compute, talk])
def test_loop_order_and_loop_bodies(call, monkeypatch):
    def two(a, b, scale):
        for i in prange(len(a)):
            a[i] = call() + 2 * scale
        for i in prange(len(a)):
            b[i] = 3 * scale

    marks, declare = [], numba.core.callconv.CPUCallConv.decorate_function

    def spy(self, function, args, kinds, noalias=False):
        marks.append(noalias)
        return declare(self, function, args, kinds, noalias=noalias)

    monkeypatch.setattr(numba.core.callconv.CPUCallConv, "decorate_function", spy)
    found = optimisations(two, np.ones(1), np.ones(1), 1.0)
    assert found == (([True], 1) if call is compute else ([False, True], 0))
    assert marks.count(True) == 1


def test_loop_bodies_know_an_operand_of_ours():
    def body(requests, out):
        for i in prange(2):
            requests[i].Wait()
            out[i] = out[2]

    assert optimisations(body, (ep.REQUEST_NULL,) * 2, np.ones(3)) == ([False], 0)


@pytest.mark.parametrize("call", [compute, talk])
def test_dead_code(call):
    def stores(a):
        unread = np.empty(1)
        unread[len(a) - 1] = call()
        return (a + a).sum()

    blocks = compiled(stores, np.ones(1), parallel=True).type_annotation.blocks.values()
    statements = [statement for block in blocks for statement in block.body]
    assert any(isinstance(each, ir.SetItem) for each in statements) == (call is talk)
    loops = [each for each in statements if hasattr(each, "init_block")]
    assert not any(list(loop.init_block.find_exprs("call")) for loop in loops), "a temporary stays"


def test_opaque_calls():
    quiet, talking = cfunc("int64()")(lambda: 1), cfunc("int64()")(lambda: talk())
    pointer = quiet.ctypes
    assert not is_stamped(compiled(lambda: c_cos(1.0) + quiet() + holds_gil()))
    assert is_stamped(compiled(lambda: talking()))
    assert is_stamped(compiled(lambda: pointer()))
    assert is_stamped(compiled(lambda function: function(), quiet))


def test_gil():
    plain, nogil = njit(lambda: holds_gil()), njit(nogil=True)(lambda: holds_gil())
    with_handle = njit(lambda pair: holds_gil())
    answers, asked = [], threading.Event()
    bystander = threading.Thread(target=lambda: asked.wait() and answers.append(plain()))
    bystander.daemon = True
    bystander.start()

    def rank(comm):
        asked.set()
        bystander.join()
        return plain(), nogil()

    assert ep.run(rank, endpoints=2) == [(0, 0)] * 2
    assert ep.run(rank, endpoints=1) == [(1, 0)]
    assert (answers, plain(), with_handle((ep.COMM_NULL, 1))) == ([1], 1, 0)


def test_cache_files(tmp_path, monkeypatch):
    def files(stamp):
        return caching.IndexDataCacheFile(str(tmp_path), "module.function-1.py3", stamp)

    first, keys = files(1), [((numba.int64,), "a"), ((numba.float64,), "a")]
    for number, key in enumerate(keys):
        first.save(key, number)
    assert [files(1).load(key) for key in keys] == [0, 1] and files(2).load(keys[0]) is None
    with monkeypatch.context() as other_library:
        other_library.setattr(cache, "SALT", [*cache.SALT, "another library"])
        assert first.load(keys[0]) is None
        first.save(keys[0], 7)
    assert first.load(keys[0]) == 0
    for path in tmp_path.iterdir():
        path.write_bytes(b"damaged")
    assert first.load(keys[0]) is None
    files(2).save(keys[0], 8)
    assert len(list(tmp_path.iterdir())) == 1, "no lock, index or stale entry is left"
    files(2).flush()
    assert files(2).load(keys[0]) is None


def test_cache_stamps(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def function():
        return talk()

    for hits in (0, 1):
        callback = cfunc("int64()", cache=True)(function)
        assert callback.cache_hits == hits and cache.is_stamped(callback._library)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_fork():
    held, forking = threading.Event(), threading.Event()

    def compiles():
        with compiler_lock.global_compiler_lock:
            held.set()
            forking.wait(0.3)

    thread = threading.Thread(target=compiles)
    thread.start()
    held.wait()
    child = multiprocessing.get_context("fork").Process(target=lambda: njit(lambda: 1)())
    child.start()
    forking.set()
    child.join(60)
    child.kill()
    thread.join()
    assert child.exitcode == 0


def test_thread_ids_and_loop_launch():
    @njit(parallel=True)
    def ids(out):
        for i in prange(out.shape[0]):
            for j in prange(out.shape[1]):
                out[i, j] = numba.get_thread_id() + 0 * np.random.random()

    def rank(comm):
        out = np.full((64, 1), -1.0)
        ids(out)
        return out.ravel().tolist(), numba.get_num_threads(), numba.get_thread_id()

    for found, threads, after in ep.run(rank, endpoints=2):
        assert found == sorted(found) and set(found) == set(range(min(threads, 64))) and after == 0


def test_loop_launch_knows_numbas_generators():
    context = numba.core.registry.cpu_target.target_context
    assert context.get_abi_sizeof(randomimpl.rnd_state_t) == streams.State.SIZE
    for bit, draw in enumerate((np.random.random, random.random)):
        module = compiled(lambda: draw()).library._final_module  # noqa: B023
        assert streams.drawn_by(module) == 1 << bit
