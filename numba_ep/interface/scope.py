"""Which of mpi4py's names are ours too, and what to use in place of the others."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from mpi4py import MPI

from numba_ep import errors

_USE_MPI4PY = "use mpi4py for it, from one thread of each process and without numba_ep's launcher"
_NO_SESSIONS = "there are no sessions: use COMM_WORLD, Get_group, Create_group and Create_intercomm"
#: What to use in place of each function and method that is out of scope.
_REFUSED = {
    _USE_MPI4PY: (
        "Spawn Spawn_multiple Accept Connect Disconnect Join Open_port Close_port Publish_name "
        "Unpublish_name Lookup_name"
    ),
    "a failed endpoint ends its team: catch the exception from run, and make a new team": (
        "Revoke Is_revoked Get_failed Ack_failed Agree Iagree Shrink Ishrink"
    ),
    "each thread is a rank that sends its own part: use Send_init and Recv_init": (
        "Psend_init Precv_init Pready Pready_range Pready_list Parrived"
    ),
    _NO_SESSIONS: "Create_from_group Create_from_groups Create_from_session_pset",
}
_ADVICE = {name: advice for advice, names in _REFUSED.items() for name in names.split()}
SHARED = frozenset(name for name in vars(MPI) if not name.startswith("_"))


def public_names(ours: dict[str, Any]) -> list[str]:
    """Return what `from numba_ep import *` gives, from the package's own names."""
    own = (name for name, value in ours.items() if not isinstance(value, ModuleType))
    return sorted({*SHARED, *(name for name in own if not name.startswith("_"))})


class OutOfScope(errors.Exception, NotImplementedError):
    """mpi4py raises `NotImplementedError` for what its library lacks, and programs catch that."""


def _refusal(name: str, advice: str) -> Any:
    def refuse(*args: Any, **keywords: Any) -> None:
        raise OutOfScope(MPI.ERR_UNSUPPORTED_OPERATION, f"numba_ep has no {name}; {advice}")

    refuse.__name__, refuse.__doc__ = name, f"Out of scope; {advice}."
    refuse.out_of_scope = True  # type: ignore[attr-defined]
    return refuse


def refuse_the_rest(cls: type, *library_classes: type) -> None:
    """Give a class the methods of mpi4py's that are out of scope. Each says what to use."""
    for name, advice in _ADVICE.items():
        if any(hasattr(library_class, name) for library_class in library_classes):
            setattr(cls, name, staticmethod(_refusal(name, advice)))


class Session:
    """Out of scope. It exists so that programs which only name it can be imported."""

    def __init__(self, session: Session | None = None) -> None:
        if not isinstance(session, Session | None):
            raise TypeError(f"expected a session, not {type(session).__name__}")

    def __reduce__(self) -> str | tuple[Any, ...]:
        return "SESSION_NULL" if self is SESSION_NULL else (type(self), ())

    def free(self) -> None:
        """Do nothing, as every session is null."""

    def __bool__(self) -> bool:
        return False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Session)


SESSION_NULL = Session()
for _name in vars(MPI.Session):
    if not _name.startswith("_") and _name != "free":
        setattr(Session, _name, staticmethod(_refusal(f"Session.{_name}", _NO_SESSIONS)))
_OUT_OF_SCOPE = {name: _refusal(name, _ADVICE[name]) for name in _ADVICE.keys() & SHARED}
_OUT_OF_SCOPE |= {"Session": Session, "SESSION_NULL": SESSION_NULL}


def forwarded(ours: dict[str, Any]) -> dict[str, Any]:
    """Return mpi4py's other names, private ones too, with what refuses those that are out of scope.

    The package holds them itself, as a module's `__getattr__` costs more than most calls.
    """
    names = (name for name in vars(MPI) if not name.startswith("__") and name not in ours)
    return {name: _OUT_OF_SCOPE.get(name, getattr(MPI, name)) for name in names}
