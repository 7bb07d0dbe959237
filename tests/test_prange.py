"""Endpoints in the user's `prange`, on each threading layer."""

import sys
from pathlib import Path

import pytest

from harness import ENVIRONMENT, scenarios

FOLDERS = [f"{sys.prefix}/lib", *ENVIRONMENT.get("LD_LIBRARY_PATH", "").split(":")]
TBB = any(Path(folder, "libtbb.so.12").exists() for folder in FOLDERS)
needs_tbb = pytest.mark.skipif(not TBB, reason="tbb is not installed")
on_each_layer = pytest.mark.parametrize(
    "layer", ["omp", "workqueue", pytest.param("tbb", marks=needs_tbb)]
)


@pytest.mark.parametrize("name", scenarios.names("prange_loops.py"))
@on_each_layer
def test_loops(layer, name):
    env = {"NUMBA_THREADING_LAYER": layer, "EXPECTED_LAYER": layer, "NUMBA_NUM_THREADS": 4}
    scenarios.check("prange_loops.py", name, **env)


@needs_tbb
def test_numba_chooses_the_layer_as_it_would_without_us(launch):
    env = {"NUMBA_THREADING_LAYER": None, "EXPECTED_LAYER": "tbb", "NUMBA_NUM_THREADS": 4}
    job = launch(scenarios.PROGRAMS / "prange_loops.py", "endpoints_run_side_by_side", env=env)
    assert "passed" in job.stdout, job.stdout


def test_importing_takes_no_loop_and_loads_no_runtime(launch):
    program = """
        import multiprocessing, numba, numpy as np
        import numba_ep as ep
        from numba_ep.jit.native import NATIVES

        @numba.njit(parallel=True)
        def total(function, values):
            found = (2 * values).sum()
            for i in numba.prange(len(values)):
                found += function(values[i])
            return found

        def work(count):
            return total(half, np.ones(count))

        def loaded():
            return {name for name, native in NATIVES.items() if native._code}

        half, before = numba.cfunc("f8(f8)")(lambda x: x / 2), loaded()
        assert work(4) == 10 and loaded() == before
        if numba.threading_layer() != "omp":  # which Numba refuses to use after a fork
            with multiprocessing.get_context("fork").Pool(1) as pool:
                assert pool.map(work, [2, 4]) == [5, 10]
        assert ep.run(lambda comm: work(4), endpoints=2) == [10, 10] and work(2) == 5
        print(numba.threading_layer())
    """
    job = launch(program, env={"NUMBA_THREADING_LAYER": None, "NUMBA_NUM_THREADS": 2})
    assert (job.stdout.split() == ["tbb"]) == TBB


def test_requests_and_windows_keep_arrays_from_outside_the_loop(launch):
    """Numba frees each array after the first loop. The litter would then take its memory."""
    program = """
        import numpy as np
        from numba import njit, prange
        from numba.core.runtime import rtsys
        import numba_ep as ep

        @njit(parallel=True)
        def phases(team, size):
            sent, pair = np.full((2, size), 1.0), (np.full((2, size), 2.0), np.full((2, size), 3.0))
            requests, windows = [ep.REQUEST_NULL] * 4, [ep.WIN_NULL] * 2
            for i in prange(2):
                requests[2 * i] = team[i].Send_init(sent[i], 1 - i)
                requests[2 * i + 1] = team[i].Allreduce_init(ep.IN_PLACE, pair[0][i])
                windows[i] = ep.Win.Create(pair[1][i], comm=team[i])
            litter = [np.full((2, size), -1.0) for _ in range(8)]
            got = np.zeros((2, 2, size))
            for i in prange(2):
                finish(team[i], requests[2 * i : 2 * i + 2], windows[i], got[i])
            return got.sum(axis=2) / size, sum([each.sum() for each in litter]) / size

        @njit
        def finish(comm, requests, win, got):
            ep.Prequest.Startall(requests)
            comm.Recv(got[0])
            ep.Request.Waitall(requests)
            win.Fence()
            win.Get(got[1], 1 - comm.rank)
            win.Fence()
            win.Free()
            for request in requests:
                request.Free()

        with ep.create_endpoints(2) as team:
            alive = []
            for size in (50, 50, 5000):
                got, litter = phases(team, size)
                assert (got.tolist(), litter) == ([[1, 3], [1, 3]], -16), (got, litter)
                stats = rtsys.get_allocation_stats()
                alive.append(stats.mi_alloc - stats.mi_free)
        print(len(set(alive)))
    """
    env = {"NUMBA_NUM_THREADS": 2, "NUMBA_NRT_STATS": 1}
    assert launch(program, env=env).stdout.split() == ["1"]


@pytest.mark.parametrize("name", scenarios.names("prange_values.py"))
def test_values(name):
    scenarios.check("prange_values.py", name, NUMBA_NUM_THREADS=2)


@pytest.mark.parametrize("name", scenarios.names("shared_loops.py"))
@on_each_layer
def test_sharing(layer, name):
    scenarios.check("shared_loops.py", name, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS=4)
