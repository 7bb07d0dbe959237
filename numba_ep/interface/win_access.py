"""The chapters of `Win` that move data and that synchronise."""

from __future__ import annotations

from typing import Any

from mpi4py import MPI

from numba_ep.interface.group import Group, group_word
from numba_ep.interface.op import SUM, op_word
from numba_ep.interface.request import Request
from numba_ep.interface.targets import split_target
from numba_ep.jit.handles import Handle, method, wrap
from numba_ep.passthrough.functions import declare
from numba_ep.state.requests import HELD
from numba_ep.windows import access, epochs, locking, shortcuts


def _access_forms(name: str) -> tuple[int, int]:
    """Declare an access, and the form of it that has a request."""
    other = f"R{name.lower()}"
    return declare(f"Win.{name}", 0, name), declare(f"Win.{other}", HELD, other)


def _declare(name: str) -> int:
    return declare(f"Win.{name}", 0, f"Win_{name.lower()}")


_PUT, _RPUT = _access_forms("Put")
_GET, _RGET = _access_forms("Get")
_ACCUMULATE, _RACCUMULATE = _access_forms("Accumulate")
_GET_ACCUMULATE, _RGET_ACCUMULATE = _access_forms("Get_accumulate")
_FETCH_AND_OP = declare("Win.Fetch_and_op", 0, "Fetch_and_op")
_COMPARE_AND_SWAP = declare("Win.Compare_and_swap", 0, "Compare_and_swap")
_FENCE, _START, _COMPLETE = map(_declare, ("Fence", "Start", "Complete"))
_POST, _WAIT, _TEST, _SYNC = map(_declare, ("Post", "Wait", "Test", "Sync"))
_LOCK, _UNLOCK = map(_declare, ("Lock", "Unlock"))
_LOCK_ALL, _UNLOCK_ALL = map(_declare, ("Lock_all", "Unlock_all"))
_FLUSH, _FLUSH_ALL = map(_declare, ("Flush", "Flush_all"))
_FLUSH_LOCAL, _FLUSH_LOCAL_ALL = map(_declare, ("Flush_local", "Flush_local_all"))


class Accesses(Handle):
    """Reads, writes and atomic updates of any rank's memory."""

    __slots__ = ()

    @method
    def Put(self, origin: Any, target_rank: int, target: Any = None) -> None:
        """Write a buffer into a target's memory."""
        disp, count, datatype = split_target(target)
        shortcuts.put(self._word, _PUT, origin, target_rank, disp, count, datatype)

    @method
    def Rput(self, origin: Any, target_rank: int, target: Any = None) -> Request:
        """`Put`, with a request."""
        disp, count, datatype = split_target(target)
        word = shortcuts.put(self._word, _RPUT, origin, target_rank, disp, count, datatype)
        return wrap(Request, word)

    @method
    def Get(self, origin: Any, target_rank: int, target: Any = None) -> None:
        """Read a target's memory into a buffer."""
        disp, count, datatype = split_target(target)
        shortcuts.get(self._word, _GET, origin, target_rank, disp, count, datatype)

    @method
    def Rget(self, origin: Any, target_rank: int, target: Any = None) -> Request:
        """`Get`, with a request."""
        disp, count, datatype = split_target(target)
        word = shortcuts.get(self._word, _RGET, origin, target_rank, disp, count, datatype)
        return wrap(Request, word)

    @method
    def Accumulate(self, origin: Any, target_rank: int, target: Any = None, op: Any = SUM) -> None:
        """Combine a buffer into a target's memory, atomically."""
        disp, count, datatype = split_target(target)
        shortcuts.accumulate(
            self._word, _ACCUMULATE, origin, target_rank, disp, count, datatype, op_word(op)
        )

    @method
    def Raccumulate(
        self, origin: Any, target_rank: int, target: Any = None, op: Any = SUM
    ) -> Request:
        """`Accumulate`, with a request."""
        disp, count, datatype = split_target(target)
        word = shortcuts.accumulate(
            self._word, _RACCUMULATE, origin, target_rank, disp, count, datatype, op_word(op)
        )
        return wrap(Request, word)

    @method
    def Get_accumulate(
        self, origin: Any, result: Any, target_rank: int, target: Any = None, op: Any = SUM
    ) -> None:
        """As `Accumulate`, and fetch what was there before."""
        disp, count, datatype = split_target(target)
        access.get_accumulate(
            self._word,
            _GET_ACCUMULATE,
            origin,
            result,
            target_rank,
            disp,
            count,
            datatype,
            op_word(op),
        )

    @method
    def Rget_accumulate(
        self, origin: Any, result: Any, target_rank: int, target: Any = None, op: Any = SUM
    ) -> Request:
        """`Get_accumulate`, with a request."""
        disp, count, datatype = split_target(target)
        word = access.get_accumulate(
            self._word,
            _RGET_ACCUMULATE,
            origin,
            result,
            target_rank,
            disp,
            count,
            datatype,
            op_word(op),
        )
        return wrap(Request, word)

    @method
    def Fetch_and_op(
        self, origin: Any, result: Any, target_rank: int, target_disp: int = 0, op: Any = SUM
    ) -> None:
        """`Get_accumulate` of one item."""
        shortcuts.fetch_and_op(
            self._word, _FETCH_AND_OP, origin, result, target_rank, target_disp, op_word(op)
        )

    @method
    def Compare_and_swap(
        self, origin: Any, compare: Any, result: Any, target_rank: int, target_disp: int = 0
    ) -> None:
        """Fetch one item, and replace it with `origin` if it equals `compare`, atomically."""
        access.compare_and_swap(
            self._word, _COMPARE_AND_SWAP, origin, compare, result, target_rank, target_disp
        )


class Synchronisation(Handle):
    """The calls that open and close epochs, and that complete accesses."""

    __slots__ = ()

    @method
    def Fence(self, assertion: int = 0) -> None:
        """Complete the accesses of all ranks, and open the next epoch. It is collective."""
        epochs.fence(self._word, _FENCE, assertion)

    @method
    def Start(self, group: Group, assertion: int = 0) -> None:
        """Open an epoch of access to a group's ranks."""
        epochs.start(self._word, _START, group_word(group), assertion)

    @method
    def Complete(self) -> None:
        """Complete the accesses since `Start`."""
        epochs.complete_access(self._word, _COMPLETE)

    @method
    def Post(self, group: Group, assertion: int = 0) -> None:
        """Let a group's ranks access this one."""
        epochs.post(self._word, _POST, group_word(group), assertion)

    @method
    def Wait(self) -> bool:
        """Wait until the ranks that `Post` named have called `Complete`."""
        return bool(epochs.end_exposure(self._word, _WAIT, True))

    @method
    def Test(self) -> bool:
        """`Wait`, if that would return at once. Tell whether it did."""
        return bool(epochs.end_exposure(self._word, _TEST, False))

    @method
    def Lock(self, rank: int, lock_type: int = MPI.LOCK_EXCLUSIVE, assertion: int = 0) -> None:
        """Lock one rank's memory."""
        locking.lock(self._word, _LOCK, rank, lock_type, assertion)

    @method
    def Unlock(self, rank: int) -> None:
        """Complete the accesses to a rank, and unlock it."""
        locking.unlock(self._word, _UNLOCK, rank)

    @method
    def Lock_all(self, assertion: int = 0) -> None:
        """Take a shared lock on every rank."""
        locking.lock_all(self._word, _LOCK_ALL, assertion)

    @method
    def Unlock_all(self) -> None:
        """Complete all accesses, and undo `Lock_all`."""
        locking.unlock_all(self._word, _UNLOCK_ALL)

    @method
    def Flush(self, rank: int) -> None:
        """Complete the accesses to a rank that is locked."""
        locking.flush(self._word, _FLUSH, rank)

    @method
    def Flush_all(self) -> None:
        """`Flush` every rank."""
        locking.flush_all(self._word, _FLUSH_ALL)

    @method
    def Flush_local(self, rank: int) -> None:
        """Wait until the buffers of the accesses to a rank may be used."""
        locking.flush(self._word, _FLUSH_LOCAL, rank)

    @method
    def Flush_local_all(self) -> None:
        """`Flush_local` for every rank."""
        locking.flush_all(self._word, _FLUSH_LOCAL_ALL)

    @method
    def Sync(self) -> None:
        """Order this rank's own loads and stores with the accesses of others."""
        locking.sync(self._word, _SYNC)
