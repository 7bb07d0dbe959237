"""The cache of compiled code. A private copy of the package is compiled once, then copied."""

import importlib.util
import os
import shutil
from pathlib import Path

import pytest

from harness import launch

NOTICE = "numba_ep: compiling its runtime"
FILES = {
    "solver.py": """
import numpy as np
from numba import njit, prange
import numba_ep as ep

@njit(cache=True)
def total(comm, value):
    return comm.allreduce(value)

@njit(cache=True)
def hidden():
    return ep.current().size

@njit(cache=True)
def indirect():
    return hidden()

@njit(cache=True, parallel=True)
def looped(team, sizes):
    for i in prange(len(team)):
        sizes[i] = team[i].size

@njit(cache=True)
def unrelated():
    return 1
""",
    # Prints the functions that did not come from the cache.
    "program.py": """
from solver import *

with ep.create_endpoints(2) as team:
    sizes = np.zeros(2)
    looped(team, sizes)
    assert team.run(total, 1.5) == [3, 3] and [*sizes] == [2, 2]
    assert team[0] and hidden() == indirect() == 2 * unrelated()
for function in (total, hidden, indirect, looped, unrelated):
    if getattr(function, "stats", None) and function.stats.cache_misses:
        print(function.__name__)
""",
    # Each process wants another signature of one function, in another order.
    "crowd.py": """
from mpi4py import MPI
from solver import *

values = np.roll(np.array([1.5, 3], object), MPI.COMM_WORLD.rank)
for value in values:
    (result,) = ep.run(total, value, endpoints=1, parent=MPI.COMM_SELF)
    assert result == value and type(result) is type(value)
ep.run(lambda comm: None, endpoints=1)
""",
}
STAMPED = ["total", "hidden", "indirect", "looped"]


class Install:
    """The package and a user's files in one folder, with Numba's default cache directories."""

    def __init__(self, root):
        self.root, self.package = root, root / "numba_ep"

    def run(self, program="program.py", processes=None, **variables):
        env = {"NUMBA_CACHE_DIR": None, "XDG_CACHE_HOME": self.root / "home", **variables}
        env |= {"PYTHONPATH": self.root, "NUMBA_NUM_THREADS": 2}
        is_file = isinstance(program, str) and program in FILES
        return launch(self.root / program if is_file else program, processes=processes, env=env)

    def units(self, pattern="*"):
        return {path: path.stat().st_mtime_ns for path in self.root.rglob(f"{pattern}.unit")}

    def unit(self, name):
        (path,) = self.units(f"numba_ep.{name}-*")
        return path

    def edit(self, module, old="", new="# changed\n"):
        path = self.package / module
        text = path.read_text()
        assert old in text
        path.write_text(text.replace(old, new) if old else text + new)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """An install whose first use was by eight processes, and what they and the next run printed."""
    install = Install(tmp_path_factory.mktemp("first"))
    source = Path(importlib.util.find_spec("numba_ep").origin).parent
    shutil.copytree(source, install.package, ignore=shutil.ignore_patterns("__pycache__"))
    for name, text in FILES.items():
        (install.root / name).write_text(text)
    return install, install.run("crowd.py", processes=8), install.run()


@pytest.fixture
def install(first, tmp_path):
    shutil.copytree(first[0].root, tmp_path, dirs_exist_ok=True)
    return Install(tmp_path)


def test_eight_processes_fill_a_cold_cache_and_say_so_once(first):
    install, crowd, second = first
    assert (crowd.stderr + second.stderr).count(NOTICE) == 1
    assert "total" not in second.stdout
    names = [path.name.partition("-")[0] for path in install.units()]
    assert len(names) == len(set(names))


def test_a_later_run_compiles_nothing(install):
    before = install.units()
    job = install.run()
    assert (job.stdout, job.stderr) == ("", "") and install.units() == before


def test_an_upgrade_replaces_what_it_touches(install):
    # Compiled anew around a callee that comes from the cache.
    for path in install.root.rglob("solver.indirect*"):
        path.unlink()
    assert install.run().stdout.split() == ["indirect"]
    before = install.units()
    install.edit("engine/current.py", "    return team.count\n", "    return team.count + 0\n")
    assert install.run().stdout.split() == STAMPED
    after = install.units()
    assert len(after) == len(before)
    assert install.unit("engine.current") not in before and install.unit("jit.system") in before


KEYS = """
    from mpi4py import MPI
    {}
    from solver import *
    from numba_ep.jit import cache

    indirect.compile(())
    print(len(indirect.stats.cache_misses))
    print(cache.directory() / cache._source_digest("numba_ep.p2p.statuses"))
"""


def test_the_mpi_library_and_its_binding_are_in_every_key(install):
    misses, key = install.run(KEYS.format("")).stdout.split()
    assert misses == "0"
    other = install.run(KEYS.format("MPI.Get_library_version = lambda: 'another'")).stdout.split()
    assert other[0] == "1" and Path(other[1]).parent != Path(key).parent
    install.edit("libmpi/__init__.py")
    edited = install.run(KEYS.format("")).stdout.split()
    assert edited[0] == "1" and Path(edited[1]).name != Path(key).name


@pytest.mark.parametrize("variable", ["NUMBA_DISABLE_JIT", "NUMBA_BOUNDSCHECK"])
def test_damaged_units_are_rebuilt_the_same_under_any_setting(install, variable):
    damaged = [install.unit(name) for name in ("engine.current", "communicators.queries")]
    os.truncate(damaged[0], 0)
    os.truncate(damaged[1], damaged[1].stat().st_size // 2)
    for reducer in install.units("*SUM_*"):
        reducer.unlink()
    program = """
        from solver import *
        assert ep.run(lambda comm: hidden(), endpoints=2) == [2, 2]
        sums = np.ones((2, 3))
        ep.run(lambda comm: comm.Allreduce(ep.IN_PLACE, sums[comm.rank]), endpoints=2)
        assert (sums == 2).all()
    """
    install.run(program, **{variable: 1})
    rebuilt = install.units()
    assert install.run().stdout == "" and {p: install.units()[p] for p in rebuilt} == rebuilt
    assert all(path.stat().st_size for path in damaged)


# Root may write anywhere, so the directories are made unusable in other ways.
READ_ONLY = """
    import tempfile
    def refuse(*args, dir, **options):
        raise PermissionError(dir)
    tempfile.TemporaryFile = refuse  # with which Numba tries a directory

    import numba_ep as ep
    from numba_ep.jit import cache
    assert cache.directory() is None
    assert ep.run(lambda comm: comm.size, endpoints=2) == [2, 2]
"""


def test_a_read_only_install_uses_what_it_came_with_and_compiles_the_rest(install):
    install.unit("communicators.queries").unlink()
    before = install.units()
    assert NOTICE not in install.run(READ_ONLY).stderr
    assert install.units() == before


def test_a_read_only_install_falls_back_to_the_home_directory(install):
    pycache = install.root / "__pycache__"
    shutil.rmtree(pycache)
    pycache.touch()
    program = "from numba_ep.jit.system import now; assert now()"
    install.run(program)
    assert install.unit("jit.system").is_relative_to(install.root / "home")


def test_old_folders_are_dropped(install):
    folder = install.unit("jit.system").parent
    folder.rename(folder.with_name("native-newest"))
    for age in range(20):
        folder.with_name(f"native-{age}").mkdir()
        os.utime(folder.with_name(f"native-{age}"), (1000 - age, 1000 - age))
    install.run("from numba_ep.jit.system import now; now.address()")
    kept = {path.name.removeprefix("native-") for path in folder.parent.glob("native-*")}
    assert kept == {folder.name.removeprefix("native-"), "newest", *"012345"}


def test_compile_leaves_nothing_for_a_job_to_do():
    # It fills the cache that the other tests use, which would have to compile all that anyway.
    folder = Path(launch(["-m", "numba_ep", "compile"]).stdout.rpartition(" s: ")[2].strip())
    before = sorted(folder.glob("*.unit"))
    program = """
        import numpy as np
        import numba_ep as ep

        def work(comm):
            other, data = 1 - comm.rank, np.ones(10**5, np.float32)
            ep.Request.Waitall([comm.Isend(data[::2], other), comm.Irecv(data[1::2], other)])
            comm.Iallreduce(ep.IN_PLACE, data, ep.MAX).Wait()
            win = ep.Win.Allocate(8, comm=comm.Split().Create_cart([2]))
            win.Fence()
            win.Put(np.ones(1), other)
            win.Fence()
            return comm.allgather(comm.sendrecv("hello", other))

        ep.run(work, endpoints=1)
    """
    launch(program, processes=2)
    assert before and sorted(folder.glob("*.unit")) == before
