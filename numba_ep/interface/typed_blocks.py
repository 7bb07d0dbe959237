"""The `w` collectives, whose blocks each have a datatype. Endpoints move them as bytes."""

from __future__ import annotations

from typing import Any

from mpi4py import MPI

from numba_ep import errors
from numba_ep.arguments import collective as calls
from numba_ep.buffers.datatypes import datatype_word
from numba_ep.collectives.entry import any_collective
from numba_ep.interface.base import CommBase
from numba_ep.interface.request import Prequest, Request, adopt
from numba_ep.jit.handles import wrap
from numba_ep.state.requests import HELD, PERSISTENT


def _in_bytes(spec: Any, takes_addresses: bool) -> Any:
    if spec is None or spec is MPI.IN_PLACE:
        return spec
    if not isinstance(spec, list | tuple) or not 2 <= len(spec) <= 4:
        raise errors.BadValue(MPI.ERR_ARG, "expected (buffer, counts, displacements, datatypes)")
    counts: Any
    data, *numbers, datatypes = spec
    counts, displacements = numbers[0] if len(numbers) == 1 else numbers or (None, None)
    if counts is None and displacements is None:
        counts, displacements = [1] * len(datatypes), [0] * len(datatypes)
    if data is MPI.BOTTOM and (counts is None or displacements is None):
        raise errors.BadValue(MPI.ERR_ARG, "BOTTOM needs both counts and displacements")
    if counts is None:
        counts = [1] * len(datatypes)
    if len(counts) != len(datatypes):
        raise errors.BadValue(MPI.ERR_ARG, f"{len(counts)} counts have {len(datatypes)} datatypes")
    for datatype in datatypes:
        datatype_word(datatype)  # refuses a derived one
    sizes = [n * each.extent for n, each in zip(counts, datatypes)]
    if data is MPI.BOTTOM and takes_addresses:
        data, displacements = _around(displacements, sizes)
    return data, sizes, displacements, MPI.BYTE


def _around(addresses: Any, sizes: list[int]) -> tuple[MPI.buffer, list[int]]:
    """Return a buffer that spans blocks at these addresses, and their displacements in it."""
    blocks = [(address, address + size) for address, size in zip(addresses, sizes) if size > 0]
    start = min((start for start, _ in blocks), default=0)
    end = max((end for _, end in blocks), default=0)
    return MPI.buffer.fromaddress(start, end - start), [each - start for each in addresses]


def _exchange(comm: CommBase, name: str, form: int, sendbuf: Any, recvbuf: Any) -> Any:
    kind = calls.NEIGHBOR_ALLTOALL if "neighbor" in name.lower() else calls.ALLTOALL
    call = errors.call(name, (kind << calls.KIND_SHIFT) | calls.VECTOR | form)
    if comm._library:
        request = getattr(comm._library, name)(sendbuf, recvbuf)
        return request and adopt(request, call)
    # Only the neighbourhood form has displacements as wide as addresses.
    sent, received = (_in_bytes(spec, kind != calls.ALLTOALL) for spec in (sendbuf, recvbuf))
    word = any_collective(comm._word, call, sent, received, 0, 0, None)
    return wrap(Prequest if form & PERSISTENT else Request, word)


class TypedBlocks(CommBase):
    """`Alltoallw`."""

    __slots__ = ()

    def Alltoallw(self, sendbuf: Any, recvbuf: Any) -> None:
        """`Alltoallv`, with a predefined datatype for each block, and displacements in bytes."""
        _exchange(self, "Alltoallw", 0, sendbuf, recvbuf)

    def Ialltoallw(self, sendbuf: Any, recvbuf: Any) -> Request:
        """Start `Alltoallw`."""
        return _exchange(self, "Ialltoallw", HELD, sendbuf, recvbuf)

    def Alltoallw_init(self, sendbuf: Any, recvbuf: Any, info: Any = None) -> Prequest:
        """Make a persistent request for `Alltoallw`."""
        return _exchange(self, "Alltoallw_init", HELD | PERSISTENT, sendbuf, recvbuf)


class NeighborTypedBlocks(CommBase):
    """`Neighbor_alltoallw`."""

    __slots__ = ()

    def Neighbor_alltoallw(self, sendbuf: Any, recvbuf: Any) -> None:
        """`Neighbor_alltoallv`, with a datatype for each block, and displacements in bytes."""
        _exchange(self, "Neighbor_alltoallw", 0, sendbuf, recvbuf)

    def Ineighbor_alltoallw(self, sendbuf: Any, recvbuf: Any) -> Request:
        """Start `Neighbor_alltoallw`."""
        return _exchange(self, "Ineighbor_alltoallw", HELD, sendbuf, recvbuf)

    def Neighbor_alltoallw_init(self, sendbuf: Any, recvbuf: Any, info: Any = None) -> Prequest:
        """Make a persistent request for `Neighbor_alltoallw`."""
        return _exchange(self, "Neighbor_alltoallw_init", HELD | PERSISTENT, sendbuf, recvbuf)
