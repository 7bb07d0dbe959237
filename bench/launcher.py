"""What the launcher costs, and other projects' solvers on endpoints and on processes.

    python -m bench.launcher [FOLDER [SOLVER...]]

With FOLDER, where `tests/outside_suites.py` keeps what it fetches, it also runs py-pde and
PyMPDATA-MPI on two ranks. Naming `py-pde` or `pympdata` runs that alone. It prints Markdown tables.
"""

import json
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
import harness  # noqa: E402
import outside_suites  # noqa: E402

SMALL = """
    import resource
    from mpi4py import MPI

    MPI.COMM_WORLD.allreduce(1)
    if MPI.COMM_WORLD.rank == 0:
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""
COMPILES = """
    import numpy as np
    from mpi4py import MPI
    from numba import njit

    @njit
    def kernel(a):
        b = np.sort(a) * np.median(a) + np.cumsum(a[::-1] ** 2)
        return MPI.COMM_WORLD.allreduce(np.where(b > 1, b, -b).sum() + np.argsort(b)[0])

    kernel(np.arange(9.0))
"""
LAYOUTS = {"2 processes, with numba-mpi": (2, None), "2 endpoints of one process": (None, 2)}
SOLVERS = {"py-pde": (), "pympdata": ("Cartesian:1:10000",)}


def timed(source: str, ranks: int | None) -> tuple[float, str]:
    """The wall time and the output of a program, under the launcher unless `ranks` is None."""
    launcher = ["-m", "numba_ep", "run", "-n", ranks] if ranks else []
    start = time.perf_counter()
    output = harness.launch([*launcher, "-c", f"if True:{source}"]).stdout
    return time.perf_counter() - start, output


def costs() -> None:
    """Print the time and the memory of a small script, and the time of one that compiles."""
    timed(SMALL, 2)  # which fills the cache
    print("| a small script | seconds | MiB |\n|---|---|---|")
    for ranks in None, 1, 2, 8:
        seconds, memory = min(timed(SMALL, ranks) for _ in range(2))
        name = f"the launcher, `-n {ranks}`" if ranks else "one mpi4py process"
        print(f"| {name} | {seconds:.2f} | {float(memory):.1f} |", flush=True)
    print("\n| a script that compiles | seconds |\n|---|---|")
    for ranks in 8, 1:
        print(f"| the launcher, `-n {ranks}` | {timed(COMPILES, ranks)[0]:.1f} |", flush=True)


def solvers(folder: Path, names: list[str]) -> None:
    """Print each solver's time for a step, its start-up and its memory, and compare results."""
    print("\n| solver | ranks | a step, µs | start-up, s | MiB |\n|---|---|---|---|---|")
    for name in names or SOLVERS:
        suite, results = outside_suites.SUITES[name], []
        outside_suites.fetch(suite, folder)
        for label, layout in LAYOUTS.items():
            start = time.perf_counter()
            job, outcomes = outside_suites.run(suite, folder, layout, SOLVERS[name])
            assert not job.returncode, job.stderr
            figures = json.loads(job.stdout.splitlines()[-1])
            waited = time.perf_counter() - start - figures["stepping"]
            step, memory = 1e6 * figures["step"], figures["MiB"]
            print(f"| {name} | {label} | {step:.1f} | {waited:.1f} | {memory:.0f} |", flush=True)
            results.append(outcomes)
        assert results[0] == results[1], results


if __name__ == "__main__":
    if not sys.argv[2:]:
        costs()
    if sys.argv[1:]:
        solvers(Path(sys.argv[1]).resolve(), sys.argv[2:])
