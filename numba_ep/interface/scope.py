"""Which of mpi4py's names are ours too, and what to use in place of the others."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from mpi4py import MPI

from numba_ep import errors

_USE_MPI4PY = "use mpi4py for it, from one thread of each process"
#: What is out of scope, and what to use.
ELSEWHERE = {
    **dict.fromkeys(
        ("Errhandler", "ERRORS_ABORT", "ERRORS_ARE_FATAL", "ERRORS_RETURN", "ERRHANDLER_NULL"),
        "errors are always exceptions: use try and except",
    ),
    **dict.fromkeys(
        ("Session", "SESSION_NULL", "Open_port",
         "Close_port", "Publish_name", "Unpublish_name", "Lookup_name"),
        _USE_MPI4PY,
    ),
}  # fmt: skip
#: What to use in place of each method that is out of scope.
REFUSED_METHODS = {
    ELSEWHERE["Errhandler"]: "Create_errhandler Get_errhandler Set_errhandler Call_errhandler",
    _USE_MPI4PY: "Spawn Spawn_multiple Accept Connect Disconnect Join Get_parent",
    "a failed endpoint ends its team: catch the exception from run, and make a new team": (
        "Revoke Is_revoked Get_failed Ack_failed Agree Iagree Shrink Ishrink"
    ),
    "each thread is a rank that sends its own part: use Send_init and Recv_init": (
        "Psend_init Precv_init"
    ),
    "there are no sessions: use Get_group, Create_group and Create_intercomm": (
        "Create_from_group Create_from_groups Create_from_session_pset"
    ),
}
SHARED = frozenset(name for name in vars(MPI) if not name.startswith("_")) - ELSEWHERE.keys()


def public_names(ours: dict[str, Any]) -> list[str]:
    """Return what `from numba_ep import *` gives, from the package's own names."""
    own = (name for name, value in ours.items() if not isinstance(value, ModuleType))
    return sorted({*SHARED, *(name for name in own if not name.startswith("_"))})


def from_mpi4py(name: str) -> Any:
    """Return mpi4py's object of that name, if it is in scope."""
    if name in ELSEWHERE:
        raise AttributeError(f"numba_ep has no {name}; {ELSEWHERE[name]}")
    if name not in SHARED:
        raise AttributeError(f"module 'numba_ep' has no attribute {name!r}")
    return getattr(MPI, name)


def refused(name: str) -> Any:
    """Return a method that is out of scope: it raises an error that says what to use."""
    advice = next(advice for advice, names in REFUSED_METHODS.items() if name in names.split())

    def refuse(*args: Any, **keywords: Any) -> None:
        raise errors.Exception(MPI.ERR_UNSUPPORTED_OPERATION, f"numba_ep has no {name}; {advice}")

    refuse.__doc__ = f"Out of scope; {advice}."
    refuse.out_of_scope = True  # type: ignore[attr-defined]
    return staticmethod(refuse)
