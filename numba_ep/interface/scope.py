"""Which of mpi4py's names are ours too, and what to use in place of the others."""

from __future__ import annotations

from typing import Any

from mpi4py import MPI

_USE_MPI4PY = "use mpi4py for it, from one thread of each process"
#: What is out of scope, and what to use.
ELSEWHERE = {
    "COMM_WORLD": "each endpoint has its own: use the argument from run, team[i] or current()",
    "COMM_SELF": "each endpoint has its own: use comm.Split(comm.rank)",
    **dict.fromkeys(
        ("Errhandler", "ERRORS_ABORT", "ERRORS_ARE_FATAL", "ERRORS_RETURN", "ERRHANDLER_NULL"),
        "errors are always exceptions: use try and except",
    ),
    **dict.fromkeys(
        ("File", "FILE_NULL", "Register_datarep", "Session", "SESSION_NULL", "Open_port",
         "Close_port", "Publish_name", "Unpublish_name", "Lookup_name"),
        _USE_MPI4PY,
    ),
}  # fmt: skip
SHARED = frozenset(name for name in vars(MPI) if not name.startswith("_")) - ELSEWHERE.keys()


def from_mpi4py(name: str) -> Any:
    """Return mpi4py's object of that name, if it is in scope."""
    if name in ELSEWHERE:
        raise AttributeError(f"numba_ep has no {name}; {ELSEWHERE[name]}")
    if name not in SHARED:
        raise AttributeError(f"module 'numba_ep' has no attribute {name!r}")
    return getattr(MPI, name)
