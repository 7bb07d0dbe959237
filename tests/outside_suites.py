"""Runs other projects' tests and programs, unedited, under the launcher and on real processes.

It fetches them into a folder, and fails unless every rank's outcomes are the same in all layouts.
None of their code is part of this project. mpi4py-fft needs a C compiler and micromamba, for FFTW.
"""

import argparse
import collections
import hashlib
import json
import os
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path
from typing import NamedTuple

import harness
from harness.launcher import ENVIRONMENT, TESTS

OUTSIDE = TESTS / "outside"
#: The processes, and the endpoints of each. With none, there is no launcher.
LAYOUTS = {"processes": (4, None), "1x4": (None, 4), "2x2": (2, 2), "4x1": (4, 1)}
PYTEST = ["-m", "pytest", "-q", "--tb=short", "-p", "outcomes", "-p", "no:cacheprovider"]


class Suite(NamedTuple):
    """Python's arguments, to be run in an unpacked source distribution."""

    source: str
    #: What it imports beyond numba_ep's own needs and SciPy. Their pins are left out.
    packages: str
    arguments: list
    #: Folders of `tests/outside` that it needs on the path.
    folders: tuple = ()


PDE = "py-pde==0.60.0", "py-pde==0.60.0 numba-mpi==1.3.1 sympy mpmath<1.4 tqdm"
MPDATA = (
    "pympdata==1.7.3",
    "pympdata==1.7.3 pympdata-mpi==1.7.2 pympdata-examples==1.7.3 numba-mpi==1.3.1 pystrict "
    "pytest-mpi",
)
PDE_TESTS = (
    "test_integration.py pdes/test_pdes_mpi.py solvers/test_explicit_mpi_solvers.py "
    "solvers/test_explicit_solvers.py grids/test_grid_mesh.py storage/test_generic_storages.py "
    "tools/test_mpi.py fields/test_scalar_fields.py"
)
#: On a third rank, this one compares an array that nothing was received into.
TWO_RANKS_ONLY = "tests/api/test_isend_irecv.py::test_isend_irecv_waitall_exchange"
SUITES = {
    "demos": Suite("mpi4py==4.1.2", "", [OUTSIDE / "demos.py"]),
    "numba-mpi": Suite(
        "numba-mpi==1.3.1", "numba-mpi==1.3.1", [*PYTEST, "tests/api", "--deselect", TWO_RANKS_ONLY]
    ),
    "py-pde": Suite(*PDE, [OUTSIDE / "diffusion.py"]),
    "py-pde-tests": Suite(
        *PDE, [*PYTEST, "--use_mpi", *(f"tests/{each}" for each in PDE_TESTS.split())]
    ),
    "pympdata": Suite(*MPDATA, [OUTSIDE / "advection.py"]),
    "pympdata-tests": Suite(*MPDATA, [*PYTEST, "tests_mpi"], ("storage",)),
    "mpi4py-fft": Suite(
        "mpi4py-fft==2.0.6",
        "mpi4py-fft==2.0.6",
        [*PYTEST, "tests/test_pencil.py", "tests/test_darray.py", "tests/test_mpifft.py"],
    ),
}


def fetch(suite, folder):
    """Install a suite's packages, and return its unpacked source. Each happens once."""
    variables = ENVIRONMENT | {"FFTW_ROOT": str(folder / "fftw")}

    def call(*command):
        subprocess.run([*map(str, command)], check=True, env=variables, timeout=1800)

    pip = sys.executable, "-m", "pip", "--quiet", "--quiet"
    if "fft" in suite.source and not (folder / "fftw").exists():
        call("micromamba", "create", "-yq", "-p", folder / "fftw", "-c", "conda-forge", "fftw")
    for package in suite.packages.split():
        if not (mark := folder / f"installed {package}").exists():
            call(*pip, "install", "--no-deps", "--target", folder / "site-packages", package)
            mark.touch()
    name, version = suite.source.split("==")
    source = folder / f"{name.replace('-', '_')}-{version}"
    archive = Path(f"{source}.tar.gz")
    if not archive.exists():
        call(*pip, "download", "--no-deps", "--no-binary", name, "--dest", folder, suite.source)
    if not source.exists():
        with tarfile.open(archive) as files:
            # Without the package itself, its tests import the installed one.
            packages = {path.name for path in folder.glob("site-packages/*") if path.is_dir()}
            wanted = [each for each in files if packages.isdisjoint(Path(each.name).parts[1:2])]
            files.extractall(folder, wanted, filter="data")
    return source


def run(suite, folder, layout, extra=(), timeout=7200):
    """Return the finished job, and its outcomes as sorted (rank, name, outcome)."""
    source, log = fetch(suite, folder), folder / f"outcomes-{os.getpid()}"
    processes, endpoints = LAYOUTS.get(layout, layout)
    launcher = ["-m", "numba_ep", "run", "-n", endpoints] if endpoints else []
    path = [OUTSIDE, *(OUTSIDE / each for each in suite.folders), folder / "site-packages", source]
    variables = {
        "PYTHONPATH": os.pathsep.join([*map(str, path), ENVIRONMENT["PYTHONPATH"]]),
        "LD_LIBRARY_PATH": folder / "fftw" / "lib" if "fft" in suite.source else None,
        "OUTCOMES": log, "MPLBACKEND": "agg", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1,
        "NUMBA_NUM_THREADS": 3,
    }  # fmt: skip
    log.write_text("")
    try:
        job = harness.launch(
            [*launcher, *suite.arguments, *extra], processes=processes, env=variables, cwd=source,
            timeout=timeout, check=False,
        )  # fmt: skip
        return job, sorted(tuple(json.loads(line)) for line in log.read_text().splitlines())
    finally:
        log.unlink()


def compare(name, folder, layouts, extra):
    """Print how a suite did in each layout, and return whether all were as the first."""
    expected, agree = None, True
    for layout in layouts:
        start = time.monotonic()
        job, outcomes = run(SUITES[name], folder, layout, extra)
        expected = expected or (job.returncode, outcomes)
        is_same = bool(outcomes) and (job.returncode, outcomes) == expected
        counts = collections.Counter(
            kind.partition(" ")[0] for rank, _, kind in outcomes if not rank
        )
        # A failure is the project's own only if real processes have it too.
        is_good = is_same and (job.returncode == 0 or layouts[0] == "processes")
        digest = hashlib.sha256(repr(outcomes).encode()).hexdigest()[:8]
        print(
            f"{name} {layout}: {'ok' if is_good else 'FAILS'}, status {job.returncode}, "
            f"{dict(counts)}, digest {digest}, {time.monotonic() - start:.0f} s"
        )
        if not is_same or job.returncode:
            print(job.stdout[-4000:], job.stderr[-4000:], sep="\n")
            print(*sorted({*outcomes} ^ {*expected[1]})[:20], sep="\n")
        sys.stdout.flush()
        agree &= is_good
    return agree


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the running job is killed
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the projects are kept")
    parser.add_argument("suites", nargs="*", metavar="suite", help=", ".join(SUITES))
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=[*LAYOUTS])
    parser.add_argument("--with", dest="extra", nargs=argparse.REMAINDER, help="as in: -k bcast")
    options = parser.parse_args()
    if unknown := set(options.suites) - SUITES.keys():
        parser.error(f"there is no suite {min(unknown)}")
    options.folder.mkdir(parents=True, exist_ok=True)
    results = [
        compare(name, options.folder.resolve(), options.layouts, options.extra or ())
        for name in options.suites or SUITES
    ]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
