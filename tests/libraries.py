"""Runs tests on the MPI libraries that sites have, each in an environment of its own.

    python tests/libraries.py                           # the whole matrix
    python tests/libraries.py openmpi-4.1-pypi --short  # a few tests

It needs micromamba. A name that ends in `pypi` has PyPI's mpi4py, and any other conda-forge's.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
NEEDS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
NUMBA, MPI4PY = (next(n for n in NEEDS if n.startswith(name)) for name in ("numba", "mpi4py"))
COMMON = "python=3.11", NUMBA, "pip", "pytest", "filelock", "hypothesis", "psutil"


class Library(NamedTuple):
    #: The newest library of its family, whose results are the right ones for endpoints.
    judge: str
    conda: tuple[str, ...]
    pip: tuple[str, ...] = ()
    variables: dict[str, str] = {}


MATRIX = {}
for _name, _judge, *_packages in (
    ("openmpi-4.1", "openmpi", "openmpi=4.1", "ucx"),
    ("mpich-3.4", "mpich", "mpich=3.4.*=h*"),  # other builds only point to the system's library
    ("mpich-4.0", "mpich", "mpich=4.0.*=h*"),
):
    MATRIX[_name] = Library(_judge, (*_packages, MPI4PY))
    MATRIX[f"{_name}-pypi"] = Library(_judge, tuple(_packages), (MPI4PY,))
MATRIX["intel"] = Library("mpich", ("impi_rt", MPI4PY))
MATRIX["intel-pypi"] = Library("mpich", (), ("impi_rt", MPI4PY))
_UCX = {"OMPI_MCA_osc": "ucx"}
MATRIX["openmpi-4.1-ucx"] = MATRIX["openmpi-4.1"]._replace(variables=_UCX)
MATRIX["openmpi-ucx"] = Library("openmpi", ("openmpi", MPI4PY), variables=_UCX)

FILES = "test_cases.py", "test_library_collectives.py", "test_hosts.py"
SHORT = (
    "librarys_with_the_same_bits or (tcp2+2-world-python and"
    " (p2p.wildcards or collectives.allreduce or inter.persistent or windows.put_and_get))"
)
ENDPOINTS = "not test_cases or (world-python and not passthrough and not oracle)"
ENDPOINTS += " or (quick and tcp2+2-world-compiled)"
# Pass-through shares the library's faults, so mpi4py on the same library judges it, in the
# chapters that mpi4py survives on all of them.
PASS_THROUGH = "passthrough-world-python and not (types or files or collectives.persistent)"


def environment(prefix, library):
    """Makes the environment unless it is there, and returns its Python."""
    python = prefix / "bin" / "python"
    if not python.exists():
        create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
        subprocess.run([*create, "--prefix", prefix, *COMMON, *library.conda], check=True)
        if library.pip:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *library.pip], check=True)
    return python


def passes(name, folder, selection):
    """Runs one library's tests: those of `selection`, or else all."""
    library = MATRIX[name]
    python = environment(folder / name, library)
    variables = {"NUMBA_CACHE_DIR": str(folder / "cache"), **os.environ, **library.variables}
    runs = [(selection, {})]
    if selection != SHORT:
        environment(folder / library.judge, Library("", (library.judge, MPI4PY)))
        judged = {"HARNESS_ORACLE": str(folder / library.judge)}
        runs = [(selection, judged)] if selection else [(ENDPOINTS, judged), (PASS_THROUGH, {})]
    command = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    command += [ROOT / "tests" / file for file in FILES]
    ended = [subprocess.run([*command, "-k", k], cwd=ROOT, env=variables | v) for k, v in runs]
    return not any(run.returncode for run in ended)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MATRIX))
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the environments there")
    chosen = parser.add_mutually_exclusive_group()
    chosen.add_argument("--short", dest="k", action="store_const", const=SHORT, help="a few tests")
    chosen.add_argument("-k", metavar="EXPRESSION", help="these tests, as for pytest")
    options = parser.parse_args()
    if unknown := set(options.names) - MATRIX.keys():
        parser.error(f"{', '.join(sorted(unknown))}: choose from {', '.join(MATRIX)}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        verdicts = {name: passes(name, folder, options.k) for name in options.names or MATRIX}
    for name, has_passed in verdicts.items():
        print(f"{name}: {'passed' if has_passed else 'FAILED'}")
    return not all(verdicts.values())


if __name__ == "__main__":
    sys.exit(main())
