"""The collectives of `Comm` that move buffers."""

from __future__ import annotations

from typing import Any

from numba_ep.arguments.collective import (
    ALLGATHER,
    ALLTOALL,
    BARRIER,
    BCAST,
    GATHER,
    NEIGHBOR_ALLGATHER,
    NEIGHBOR_ALLTOALL,
    SCATTER,
    VECTOR,
)
from numba_ep.collectives.entry import any_collective, barrier, collective, forms
from numba_ep.interface.base import CommBase
from numba_ep.interface.request import Prequest, Request
from numba_ep.jit.handles import method, wrap

_BARRIER, _IBARRIER, _BARRIER_INIT = forms("Barrier", BARRIER)
_BCAST, _IBCAST, _BCAST_INIT = forms("Bcast", BCAST)
_GATHER, _IGATHER, _GATHER_INIT = forms("Gather", GATHER)
_GATHERV, _IGATHERV, _GATHERV_INIT = forms("Gatherv", GATHER, VECTOR)
_SCATTER, _ISCATTER, _SCATTER_INIT = forms("Scatter", SCATTER)
_SCATTERV, _ISCATTERV, _SCATTERV_INIT = forms("Scatterv", SCATTER, VECTOR)
_ALLGATHER, _IALLGATHER, _ALLGATHER_INIT = forms("Allgather", ALLGATHER)
_ALLGATHERV, _IALLGATHERV, _ALLGATHERV_INIT = forms("Allgatherv", ALLGATHER, VECTOR)
_ALLTOALL, _IALLTOALL, _ALLTOALL_INIT = forms("Alltoall", ALLTOALL)
_ALLTOALLV, _IALLTOALLV, _ALLTOALLV_INIT = forms("Alltoallv", ALLTOALL, VECTOR)
_NEIGHBOR_ALLGATHER, _INEIGHBOR_ALLGATHER, _NEIGHBOR_ALLGATHER_INIT = forms(
    "Neighbor_allgather", NEIGHBOR_ALLGATHER
)
_NEIGHBOR_ALLGATHERV, _INEIGHBOR_ALLGATHERV, _NEIGHBOR_ALLGATHERV_INIT = forms(
    "Neighbor_allgatherv", NEIGHBOR_ALLGATHER, VECTOR
)
_NEIGHBOR_ALLTOALL, _INEIGHBOR_ALLTOALL, _NEIGHBOR_ALLTOALL_INIT = forms(
    "Neighbor_alltoall", NEIGHBOR_ALLTOALL
)
_NEIGHBOR_ALLTOALLV, _INEIGHBOR_ALLTOALLV, _NEIGHBOR_ALLTOALLV_INIT = forms(
    "Neighbor_alltoallv", NEIGHBOR_ALLTOALL, VECTOR
)


class Movement(CommBase):
    """Barriers, broadcasts, gathers, scatters and all-to-alls."""

    __slots__ = ()

    @method
    def Barrier(self) -> None:
        """Wait until all ranks have called it."""
        barrier(self._word, _BARRIER)

    @method
    def Ibarrier(self) -> Request:
        """Start `Barrier`."""
        return wrap(Request, barrier(self._word, _IBARRIER))

    @method
    def Barrier_init(self, info: Any = None) -> Prequest:
        """Make a persistent request for `Barrier`."""
        return wrap(Prequest, barrier(self._word, _BARRIER_INIT))

    @method
    def Bcast(self, buf: Any, root: int = 0) -> None:
        """Copy the root's buffer to every rank."""
        collective(self._word, _BCAST, None, buf, root, 0)

    @method
    def Ibcast(self, buf: Any, root: int = 0) -> Request:
        """Start `Bcast`."""
        return wrap(Request, any_collective(self._word, _IBCAST, None, buf, root, 0, None))

    @method
    def Bcast_init(self, buf: Any, root: int = 0, info: Any = None) -> Prequest:
        """Make a persistent request for `Bcast`."""
        return wrap(Prequest, any_collective(self._word, _BCAST_INIT, None, buf, root, 0, None))

    @method
    def Gather(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        """Bring an equal block from every rank to the root."""
        collective(self._word, _GATHER, sendbuf, recvbuf, root, 0)

    @method
    def Igather(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        """Start `Gather`."""
        return wrap(Request, any_collective(self._word, _IGATHER, sendbuf, recvbuf, root, 0, None))

    @method
    def Gather_init(self, sendbuf: Any, recvbuf: Any, root: int = 0, info: Any = None) -> Prequest:
        """Make a persistent request for `Gather`."""
        return wrap(
            Prequest, any_collective(self._word, _GATHER_INIT, sendbuf, recvbuf, root, 0, None)
        )

    @method
    def Gatherv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        """`Gather`, with a count and a displacement for each rank."""
        any_collective(self._word, _GATHERV, sendbuf, recvbuf, root, 0, None)

    @method
    def Igatherv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        """Start `Gatherv`."""
        return wrap(Request, any_collective(self._word, _IGATHERV, sendbuf, recvbuf, root, 0, None))

    @method
    def Gatherv_init(self, sendbuf: Any, recvbuf: Any, root: int = 0, info: Any = None) -> Prequest:
        """Make a persistent request for `Gatherv`."""
        return wrap(
            Prequest, any_collective(self._word, _GATHERV_INIT, sendbuf, recvbuf, root, 0, None)
        )

    @method
    def Scatter(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        """Give every rank an equal block of the root's buffer."""
        collective(self._word, _SCATTER, sendbuf, recvbuf, root, 0)

    @method
    def Iscatter(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        """Start `Scatter`."""
        return wrap(Request, any_collective(self._word, _ISCATTER, sendbuf, recvbuf, root, 0, None))

    @method
    def Scatter_init(self, sendbuf: Any, recvbuf: Any, root: int = 0, info: Any = None) -> Prequest:
        """Make a persistent request for `Scatter`."""
        return wrap(
            Prequest, any_collective(self._word, _SCATTER_INIT, sendbuf, recvbuf, root, 0, None)
        )

    @method
    def Scatterv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        """`Scatter`, with a count and a displacement for each rank."""
        any_collective(self._word, _SCATTERV, sendbuf, recvbuf, root, 0, None)

    @method
    def Iscatterv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        """Start `Scatterv`."""
        return wrap(
            Request, any_collective(self._word, _ISCATTERV, sendbuf, recvbuf, root, 0, None)
        )

    @method
    def Scatterv_init(
        self, sendbuf: Any, recvbuf: Any, root: int = 0, info: Any = None
    ) -> Prequest:
        """Make a persistent request for `Scatterv`."""
        return wrap(
            Prequest, any_collective(self._word, _SCATTERV_INIT, sendbuf, recvbuf, root, 0, None)
        )

    @method
    def Allgather(self, sendbuf: Any, recvbuf: Any) -> None:
        """Bring an equal block from every rank to every rank."""
        collective(self._word, _ALLGATHER, sendbuf, recvbuf, 0, 0)

    @method
    def Iallgather(self, sendbuf: Any, recvbuf: Any) -> Request:
        """Start `Allgather`."""
        return wrap(Request, any_collective(self._word, _IALLGATHER, sendbuf, recvbuf, 0, 0, None))

    @method
    def Allgather_init(self, sendbuf: Any, recvbuf: Any, info: Any = None) -> Prequest:
        """Make a persistent request for `Allgather`."""
        return wrap(
            Prequest, any_collective(self._word, _ALLGATHER_INIT, sendbuf, recvbuf, 0, 0, None)
        )

    @method
    def Allgatherv(self, sendbuf: Any, recvbuf: Any) -> None:
        """`Allgather`, with a count and a displacement for each rank."""
        any_collective(self._word, _ALLGATHERV, sendbuf, recvbuf, 0, 0, None)

    @method
    def Iallgatherv(self, sendbuf: Any, recvbuf: Any) -> Request:
        """Start `Allgatherv`."""
        return wrap(Request, any_collective(self._word, _IALLGATHERV, sendbuf, recvbuf, 0, 0, None))

    @method
    def Allgatherv_init(self, sendbuf: Any, recvbuf: Any, info: Any = None) -> Prequest:
        """Make a persistent request for `Allgatherv`."""
        return wrap(
            Prequest, any_collective(self._word, _ALLGATHERV_INIT, sendbuf, recvbuf, 0, 0, None)
        )

    @method
    def Alltoall(self, sendbuf: Any, recvbuf: Any) -> None:
        """Send block i to rank i, and receive block i from it."""
        collective(self._word, _ALLTOALL, sendbuf, recvbuf, 0, 0)

    @method
    def Ialltoall(self, sendbuf: Any, recvbuf: Any) -> Request:
        """Start `Alltoall`."""
        return wrap(Request, any_collective(self._word, _IALLTOALL, sendbuf, recvbuf, 0, 0, None))

    @method
    def Alltoall_init(self, sendbuf: Any, recvbuf: Any, info: Any = None) -> Prequest:
        """Make a persistent request for `Alltoall`."""
        return wrap(
            Prequest, any_collective(self._word, _ALLTOALL_INIT, sendbuf, recvbuf, 0, 0, None)
        )

    @method
    def Alltoallv(self, sendbuf: Any, recvbuf: Any) -> None:
        """`Alltoall`, with counts and displacements for each rank."""
        any_collective(self._word, _ALLTOALLV, sendbuf, recvbuf, 0, 0, None)

    @method
    def Ialltoallv(self, sendbuf: Any, recvbuf: Any) -> Request:
        """Start `Alltoallv`."""
        return wrap(Request, any_collective(self._word, _IALLTOALLV, sendbuf, recvbuf, 0, 0, None))

    @method
    def Alltoallv_init(self, sendbuf: Any, recvbuf: Any, info: Any = None) -> Prequest:
        """Make a persistent request for `Alltoallv`."""
        return wrap(
            Prequest, any_collective(self._word, _ALLTOALLV_INIT, sendbuf, recvbuf, 0, 0, None)
        )


class NeighborMovement(CommBase):
    """The collectives along the edges of a topology."""

    __slots__ = ()

    @method
    def Neighbor_allgather(self, sendbuf: Any, recvbuf: Any) -> None:
        """Send a buffer to every neighbour, and receive a block from each."""
        collective(self._word, _NEIGHBOR_ALLGATHER, sendbuf, recvbuf, 0, 0)

    @method
    def Ineighbor_allgather(self, sendbuf: Any, recvbuf: Any) -> Request:
        """Start `Neighbor_allgather`."""
        return wrap(
            Request, any_collective(self._word, _INEIGHBOR_ALLGATHER, sendbuf, recvbuf, 0, 0, None)
        )

    @method
    def Neighbor_allgather_init(self, sendbuf: Any, recvbuf: Any, info: Any = None) -> Prequest:
        """Make a persistent request for `Neighbor_allgather`."""
        return wrap(
            Prequest,
            any_collective(self._word, _NEIGHBOR_ALLGATHER_INIT, sendbuf, recvbuf, 0, 0, None),
        )

    @method
    def Neighbor_allgatherv(self, sendbuf: Any, recvbuf: Any) -> None:
        """`Neighbor_allgather`, with a count and a displacement for each neighbour."""
        any_collective(self._word, _NEIGHBOR_ALLGATHERV, sendbuf, recvbuf, 0, 0, None)

    @method
    def Ineighbor_allgatherv(self, sendbuf: Any, recvbuf: Any) -> Request:
        """Start `Neighbor_allgatherv`."""
        return wrap(
            Request, any_collective(self._word, _INEIGHBOR_ALLGATHERV, sendbuf, recvbuf, 0, 0, None)
        )

    @method
    def Neighbor_allgatherv_init(self, sendbuf: Any, recvbuf: Any, info: Any = None) -> Prequest:
        """Make a persistent request for `Neighbor_allgatherv`."""
        return wrap(
            Prequest,
            any_collective(self._word, _NEIGHBOR_ALLGATHERV_INIT, sendbuf, recvbuf, 0, 0, None),
        )

    @method
    def Neighbor_alltoall(self, sendbuf: Any, recvbuf: Any) -> None:
        """Send a block to each neighbour, and receive one from each."""
        collective(self._word, _NEIGHBOR_ALLTOALL, sendbuf, recvbuf, 0, 0)

    @method
    def Ineighbor_alltoall(self, sendbuf: Any, recvbuf: Any) -> Request:
        """Start `Neighbor_alltoall`."""
        return wrap(
            Request, any_collective(self._word, _INEIGHBOR_ALLTOALL, sendbuf, recvbuf, 0, 0, None)
        )

    @method
    def Neighbor_alltoall_init(self, sendbuf: Any, recvbuf: Any, info: Any = None) -> Prequest:
        """Make a persistent request for `Neighbor_alltoall`."""
        return wrap(
            Prequest,
            any_collective(self._word, _NEIGHBOR_ALLTOALL_INIT, sendbuf, recvbuf, 0, 0, None),
        )

    @method
    def Neighbor_alltoallv(self, sendbuf: Any, recvbuf: Any) -> None:
        """`Neighbor_alltoall`, with counts and displacements for each neighbour."""
        any_collective(self._word, _NEIGHBOR_ALLTOALLV, sendbuf, recvbuf, 0, 0, None)

    @method
    def Ineighbor_alltoallv(self, sendbuf: Any, recvbuf: Any) -> Request:
        """Start `Neighbor_alltoallv`."""
        return wrap(
            Request, any_collective(self._word, _INEIGHBOR_ALLTOALLV, sendbuf, recvbuf, 0, 0, None)
        )

    @method
    def Neighbor_alltoallv_init(self, sendbuf: Any, recvbuf: Any, info: Any = None) -> Prequest:
        """Make a persistent request for `Neighbor_alltoallv`."""
        return wrap(
            Prequest,
            any_collective(self._word, _NEIGHBOR_ALLTOALLV_INIT, sendbuf, recvbuf, 0, 0, None),
        )
