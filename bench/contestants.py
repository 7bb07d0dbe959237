"""Who is timed, and the command line and environment that start each of them."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parent.parent
LIBRARIES = {"mpich": "MPICH", "openmpi": "Open MPI"}
#: What `Contestant.library` may name: each has a Python and an MPI library of its own.
ENVIRONMENTS = LIBRARIES | {"free": "free-threaded Python"}

OURS = ("run", "prange", "python", "pass-through", "small")
IN_C = ("C", "threadcomm", "copy")
PROGRAMS = ("small", "one_line")
LABELS = {
    "threadcomm": "MPICH threadcomm",
    "copy": "bare copy",
    "fork-join": "fork-join prange",
    "one_line": "one-line Numba",
}

LOOPBACK_TCP = {
    "NUMBA_EP_SHARED_MEMORY": "0",
    "MPIR_CVAR_NOLOCAL": "1",
    "UCX_TLS": "tcp,self",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "tcp,self",
}
ALWAYS = {
    "UCX_NET_DEVICES": "lo",
    "FI_TCP_IFACE": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OPENBLAS_NUM_THREADS": "1",  # its idle threads spin on the cores that are being timed
}


@dataclass(frozen=True)
class Contestant:
    """An interface on an MPI library, in a layout of processes and threads."""

    interface: str
    library: str = "mpich"
    processes: int = 1
    threads: int = 1
    tcp: bool = False

    @classmethod
    def from_key(cls, key: str) -> "Contestant":
        """The inverse of `key`."""
        match = re.fullmatch(rf"([\w-]+):({'|'.join(ENVIRONMENTS)}):(\d+)x(\d+)(:tcp)?", key)
        if not match:
            raise ValueError(f"{key!r} is not INTERFACE:LIBRARY:PROCESSESxTHREADS[:tcp]")
        return cls(match[1], match[2], int(match[3]), int(match[4]), bool(match[5]))

    @property
    def ours(self) -> bool:
        """Whether this is numba_ep."""
        return self.interface in OURS

    @property
    def key(self) -> str:
        """The unique name under which results are saved."""
        layout = f"{self.processes}x{self.threads}"
        return f"{self.interface}:{self.library}:{layout}{':tcp' * self.tcp}"

    @property
    def label(self) -> str:
        """The name in a table, whose title gives the layout."""
        if self.ours:
            return "numba_ep"
        return LABELS.get(self.interface, f"{self.interface}, {ENVIRONMENTS[self.library]}")

    def environment(self, prefix: Path) -> dict[str, str]:
        """The environment variables of a launch."""
        environment = os.environ | ALWAYS | (LOOPBACK_TCP if self.tcp else {})
        environment["PATH"] = f"{prefix / 'bin'}{os.pathsep}{environment['PATH']}"
        environment["PYTHONPATH"] = str(ROOT)
        environment["BENCH_LIBRARY"] = (
            "numba_ep" if self.ours else "numba-mpi" if self.interface == "numba-mpi" else "mpi4py"
        )
        if self.interface in ("pass-through", "numba-mpi", "mpi4py"):
            environment["MPI4PY_RC_THREAD_LEVEL"] = "single"  # as in C
        if self.interface == "threadcomm":
            environment["OMP_PROC_BIND"] = "true"
        return environment

    def command(self, prefix: Path, sample_seconds: float) -> list[str]:
        """The command line, to which the rows are appended. Builds the C peer if need be."""
        python = str(prefix / "bin" / "python")
        if self.interface in PROGRAMS:
            return [python, "-m", "bench.startup", self.interface]
        if self.interface in IN_C:
            flags = ["--multiple"] * self.tcp + ["--copy"] * (self.interface == "copy")
            program = [str(self._build(prefix)), *flags]
        else:  # `-m mpi4py` ends the job when one rank raises.
            program = [python, "-m", "mpi4py", "-m", "bench.worker", self.interface]
            program.append(str(self.threads))
        return [*self._mpiexec(prefix), *program, str(sample_seconds)]

    def _mpiexec(self, prefix: Path) -> list[str]:
        if self.processes == 1:
            return []
        fits = self.processes <= psutil.cpu_count(logical=False)
        options = ["-n", str(self.processes), "--bind-to", "core" if fits else "none"]
        if self.library == "openmpi" and not fits:
            options.append("--oversubscribe")
        return [str(prefix / "bin" / "mpiexec"), *options]

    def _build(self, prefix: Path) -> Path:
        source = Path(__file__).with_name("peer.c")
        program = ROOT / "build" / "bench" / prefix.relative_to("/") / f"peer-{self.threads}"
        if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
            program.parent.mkdir(parents=True, exist_ok=True)
            threads = ["-fopenmp", f"-DTHREADCOMM={self.threads}"] * (self.threads > 1)
            library = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
            compiler = ["gcc", "-O3", "-march=native", "-Wall", *threads]
            subprocess.run([*compiler, source, "-o", program, *library, "-lmpi", "-lm"], check=True)
        return program
