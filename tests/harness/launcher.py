"""Starts programs under the running environment's mpiexec. No launch outlives its timeout."""

import contextlib
import functools
import importlib.metadata
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import textwrap
from pathlib import Path

import psutil

TESTS = Path(__file__).resolve().parent.parent
ROOT = TESTS.parent


def _import_path():
    """Launched programs find the harness, and the same numba_ep as pytest does."""
    spec = importlib.util.find_spec("numba_ep")
    from_checkout = spec and spec.origin and Path(spec.origin).parent.parent == ROOT
    entries = [TESTS, from_checkout and ROOT, os.environ.get("PYTHONPATH")]
    return os.pathsep.join(str(entry) for entry in entries if entry)


# Taken before any test module is imported. MPI_Init leaves variables behind that would make
# a later mpiexec take itself for a part of this process's job.
ENVIRONMENT = {
    **os.environ,
    "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
    "PYTHONPATH": _import_path(),
    "PYTEST_ADDOPTS": "",  # some launched programs are pytest
    "PYTHONSAFEPATH": "",  # a launched script may import its neighbours
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # There are often more processes than cores.
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Traffic stays on loopback.
    "UCX_NET_DEVICES": "lo",
    "FI_TCP_IFACE": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
}
LIBFABRIC = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp"}
if any(importlib.metadata.distributions(name="mpich")):  # whose UCX refuses loopback TCP
    ENVIRONMENT |= LIBFABRIC
if any(importlib.metadata.distributions(name="impi_rt")):  # which does not find its own providers
    ENVIRONMENT |= {"FI_PROVIDER": "tcp", "FI_PROVIDER_PATH": f"{sys.prefix}/lib/libfabric"}
MPIEXEC = shutil.which("mpiexec", path=ENVIRONMENT["PATH"]) or "mpiexec"


@functools.cache
def library():
    """The environment's MPI library: "mpich", which includes Intel's, or "openmpi"."""
    banner = subprocess.check_output([MPIEXEC, "--version"], env=ENVIRONMENT, text=True, timeout=60)
    return "mpich" if "HYDRA" in banner or "Intel" in banner else "openmpi"


def network():
    """The variables that make every process a machine of its own, reached over loopback TCP."""
    return {"NUMBA_EP_SHARED_MEMORY": "0"} | {
        "mpich": {"MPIR_CVAR_NOLOCAL": "1", "UCX_TLS": "tcp,self", "I_MPI_FABRICS": "ofi"},
        "openmpi": {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "tcp,self"},
    }[library()]


def oracle_environment():
    """The variables that run mpi4py from the environment at HARNESS_ORACLE, if that is set.

    Old libraries have too many faults to be the judge. The other one must be of the same family.
    """
    if not (prefix := ENVIRONMENT.get("HARNESS_ORACLE")):
        return {}
    return {
        "PATH": os.pathsep.join([f"{prefix}/bin", ENVIRONMENT["PATH"]]),
        "PYTHONPATH": os.pathsep.join([str(TESTS), str(ROOT)]),
        "HARNESS_PYTHON": f"{prefix}/bin/python",
        "HARNESS_MPIEXEC": json.dumps([f"{prefix}/bin/mpiexec"]),
        "OMPI_MCA_osc": None,
        "FI_PROVIDER_PATH": None,
    }


@contextlib.contextmanager
def started(arguments, processes=None, env=None, **options):
    """A running `python *arguments`, as a Popen. Leaving the block kills whatever is left.

    The variable HARNESS_PYTHON names another interpreter, and HARNESS_MPIEXEC, a JSON list, another
    command in place of mpiexec.
    """
    variables = {k: str(v) for k, v in (ENVIRONMENT | (env or {})).items() if v is not None}
    command = [variables.get("HARNESS_PYTHON", sys.executable), *map(str, arguments)]
    if processes is not None:
        flags = ["--oversubscribe", "--bind-to", "none"] if library() == "openmpi" else []
        mpiexec = json.loads(variables.get("HARNESS_MPIEXEC", "null")) or [MPIEXEC]
        command = [*mpiexec, *flags, "-n", str(processes), *command]
    with subprocess.Popen(
        command, env=variables, stdin=subprocess.DEVNULL, start_new_session=True, **options
    ) as job:
        try:
            yield job
        finally:
            kill(job)


def kill(job):
    """Kills a job's process group and its descendants: mpiexec gives ranks their own groups."""
    descendants = psutil.Process(job.pid).children(recursive=True) if job.poll() is None else []
    with contextlib.suppress(ProcessLookupError):
        os.killpg(job.pid, signal.SIGKILL)
    for process in descendants:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def launch(program, *args, processes=None, env=None, timeout=300, check=True, cwd=None):
    """Runs a program to its end and returns the `subprocess.CompletedProcess`, with text output.

    `program` is a Path, source text, or a list of interpreter arguments such as `["-m", "x"]`.
    With `processes=None` there is no mpiexec. A value of None in `env` unsets that variable.
    A timeout fails the test, and so does a non-zero status unless `check` is false.
    """
    __tracebackhide__ = True
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(program, str):
            source, program = program, Path(scratch, "program.py")
            program.write_text(textwrap.dedent(source))
        arguments = [*program, *args] if isinstance(program, list) else [program, *args]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with started(arguments, processes, env, cwd=cwd or scratch, **pipes) as job:
            try:
                out, err = job.communicate(timeout=timeout)
                problem = f"exit status {job.returncode}" if check and job.returncode else None
            except subprocess.TimeoutExpired:
                kill(job)
                out, err = job.communicate()
                problem = f"still running after {timeout} s"
    if problem:
        raise AssertionError(f"{problem}\n--- stdout\n{out}\n--- stderr\n{err}")
    out = out.replace("\x1b[0m", "")  # Numba resets the colours of the terminal that Open MPI gives
    return subprocess.CompletedProcess(job.args, job.returncode, out, err)
