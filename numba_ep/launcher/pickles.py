"""`MPI.pickle` for ranks that share a process: each sets its own, to use dill, say.

Once any rank has changed it, mpi4py's real one passes every call on to that of the current rank.
"""

from __future__ import annotations

import threading
from typing import Any

from mpi4py import MPI

from numba_ep.launch.identity import current_rank

_STANDARD = MPI.Pickle()
_by_rank: dict[Any, MPI.Pickle] = {}
_changing = threading.Lock()


def _current() -> MPI.Pickle:
    return _by_rank.get(current_rank(), _STANDARD)


def _dumps(item: Any, *protocol: Any) -> bytes:
    return _current().dumps(item)


def _loads(data: Any) -> Any:
    return _current().loads(data)


def _for_changing() -> MPI.Pickle:
    with _changing:
        if not _by_rank:
            MPI.Pickle.__init__(MPI.pickle, _dumps, _loads)
        return _by_rank.setdefault(current_rank(), MPI.Pickle())


class _RanksPickle(MPI.Pickle):
    def __init__(self, *args: Any, **keywords: Any) -> None:
        if args or keywords or _by_rank:
            MPI.Pickle.__init__(_for_changing(), *args, **keywords)

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("__"):
            return super().__getattribute__(name)
        return getattr(_current(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_for_changing(), name, value)


PICKLE = _RanksPickle()
