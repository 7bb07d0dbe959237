"""The collectives of `Comm` that combine buffers."""

from __future__ import annotations

from typing import Any

from numba_ep.arguments.collective import ALLREDUCE, EXSCAN, REDUCE, REDUCE_SCATTER, SCAN, VECTOR
from numba_ep.collectives.entry import any_collective, collective, forms
from numba_ep.interface.base import CommBase
from numba_ep.interface.op import SUM, op_word
from numba_ep.interface.request import Prequest, Request
from numba_ep.jit.handles import method, wrap

_REDUCE, _IREDUCE, _REDUCE_INIT = forms("Reduce", REDUCE)
_ALLREDUCE, _IALLREDUCE, _ALLREDUCE_INIT = forms("Allreduce", ALLREDUCE)
_REDUCE_SCATTER_BLOCK, _IREDUCE_SCATTER_BLOCK, _REDUCE_SCATTER_BLOCK_INIT = forms(
    "Reduce_scatter_block", REDUCE_SCATTER
)
_REDUCE_SCATTER, _IREDUCE_SCATTER, _REDUCE_SCATTER_INIT = forms(
    "Reduce_scatter", REDUCE_SCATTER, VECTOR
)
_SCAN, _ISCAN, _SCAN_INIT = forms("Scan", SCAN)
_EXSCAN, _IEXSCAN, _EXSCAN_INIT = forms("Exscan", EXSCAN)


class Reductions(CommBase):
    """Reductions, for both kinds of communicator."""

    __slots__ = ()

    @method
    def Reduce(self, sendbuf: Any, recvbuf: Any, op: Any = SUM, root: int = 0) -> None:
        """Combine the buffers of all ranks, for the root."""
        collective(self._word, _REDUCE, sendbuf, recvbuf, root, op_word(op))

    @method
    def Ireduce(self, sendbuf: Any, recvbuf: Any, op: Any = SUM, root: int = 0) -> Request:
        """Start `Reduce`."""
        return wrap(
            Request, any_collective(self._word, _IREDUCE, sendbuf, recvbuf, root, op_word(op), None)
        )

    @method
    def Reduce_init(
        self, sendbuf: Any, recvbuf: Any, op: Any = SUM, root: int = 0, info: Any = None
    ) -> Prequest:
        """Make a persistent request for `Reduce`."""
        return wrap(
            Prequest,
            any_collective(self._word, _REDUCE_INIT, sendbuf, recvbuf, root, op_word(op), None),
        )

    @method
    def Allreduce(self, sendbuf: Any, recvbuf: Any, op: Any = SUM) -> None:
        """Combine the buffers of all ranks. Every rank gets the same bits."""
        collective(self._word, _ALLREDUCE, sendbuf, recvbuf, 0, op_word(op))

    @method
    def Iallreduce(self, sendbuf: Any, recvbuf: Any, op: Any = SUM) -> Request:
        """Start `Allreduce`."""
        return wrap(
            Request, any_collective(self._word, _IALLREDUCE, sendbuf, recvbuf, 0, op_word(op), None)
        )

    @method
    def Allreduce_init(
        self, sendbuf: Any, recvbuf: Any, op: Any = SUM, info: Any = None
    ) -> Prequest:
        """Make a persistent request for `Allreduce`."""
        return wrap(
            Prequest,
            any_collective(self._word, _ALLREDUCE_INIT, sendbuf, recvbuf, 0, op_word(op), None),
        )

    @method
    def Reduce_scatter_block(self, sendbuf: Any, recvbuf: Any, op: Any = SUM) -> None:
        """Combine the buffers of all ranks, and give each an equal block."""
        collective(self._word, _REDUCE_SCATTER_BLOCK, sendbuf, recvbuf, 0, op_word(op))

    @method
    def Ireduce_scatter_block(self, sendbuf: Any, recvbuf: Any, op: Any = SUM) -> Request:
        """Start `Reduce_scatter_block`."""
        return wrap(
            Request,
            any_collective(
                self._word, _IREDUCE_SCATTER_BLOCK, sendbuf, recvbuf, 0, op_word(op), None
            ),
        )

    @method
    def Reduce_scatter_block_init(
        self, sendbuf: Any, recvbuf: Any, op: Any = SUM, info: Any = None
    ) -> Prequest:
        """Make a persistent request for `Reduce_scatter_block`."""
        return wrap(
            Prequest,
            any_collective(
                self._word, _REDUCE_SCATTER_BLOCK_INIT, sendbuf, recvbuf, 0, op_word(op), None
            ),
        )

    @method
    def Reduce_scatter(
        self, sendbuf: Any, recvbuf: Any, recvcounts: Any = None, op: Any = SUM
    ) -> None:
        """`Reduce_scatter_block`, with a count for each rank."""
        any_collective(self._word, _REDUCE_SCATTER, sendbuf, recvbuf, 0, op_word(op), recvcounts)

    @method
    def Ireduce_scatter(
        self, sendbuf: Any, recvbuf: Any, recvcounts: Any = None, op: Any = SUM
    ) -> Request:
        """Start `Reduce_scatter`."""
        return wrap(
            Request,
            any_collective(
                self._word, _IREDUCE_SCATTER, sendbuf, recvbuf, 0, op_word(op), recvcounts
            ),
        )

    @method
    def Reduce_scatter_init(
        self, sendbuf: Any, recvbuf: Any, recvcounts: Any = None, op: Any = SUM, info: Any = None
    ) -> Prequest:
        """Make a persistent request for `Reduce_scatter`."""
        return wrap(
            Prequest,
            any_collective(
                self._word, _REDUCE_SCATTER_INIT, sendbuf, recvbuf, 0, op_word(op), recvcounts
            ),
        )


class Scans(CommBase):
    """Prefix reductions, for intracommunicators."""

    __slots__ = ()

    @method
    def Scan(self, sendbuf: Any, recvbuf: Any, op: Any = SUM) -> None:
        """Combine the buffers of the ranks up to this one."""
        collective(self._word, _SCAN, sendbuf, recvbuf, 0, op_word(op))

    @method
    def Iscan(self, sendbuf: Any, recvbuf: Any, op: Any = SUM) -> Request:
        """Start `Scan`."""
        return wrap(
            Request, any_collective(self._word, _ISCAN, sendbuf, recvbuf, 0, op_word(op), None)
        )

    @method
    def Scan_init(self, sendbuf: Any, recvbuf: Any, op: Any = SUM, info: Any = None) -> Prequest:
        """Make a persistent request for `Scan`."""
        return wrap(
            Prequest, any_collective(self._word, _SCAN_INIT, sendbuf, recvbuf, 0, op_word(op), None)
        )

    @method
    def Exscan(self, sendbuf: Any, recvbuf: Any, op: Any = SUM) -> None:
        """Combine the buffers of the ranks before this one."""
        collective(self._word, _EXSCAN, sendbuf, recvbuf, 0, op_word(op))

    @method
    def Iexscan(self, sendbuf: Any, recvbuf: Any, op: Any = SUM) -> Request:
        """Start `Exscan`."""
        return wrap(
            Request, any_collective(self._word, _IEXSCAN, sendbuf, recvbuf, 0, op_word(op), None)
        )

    @method
    def Exscan_init(self, sendbuf: Any, recvbuf: Any, op: Any = SUM, info: Any = None) -> Prequest:
        """Make a persistent request for `Exscan`."""
        return wrap(
            Prequest,
            any_collective(self._word, _EXSCAN_INIT, sendbuf, recvbuf, 0, op_word(op), None),
        )
