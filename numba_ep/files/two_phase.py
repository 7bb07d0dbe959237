"""Two-phase collective I/O, for views that interleave in short runs.

The file is worked through in rounds. In each, a few ranks, the *aggregators*, have one *stripe*
each. Every rank tells them its runs in their stripes, so that they can read or write long pieces.
An aggregator writes only the bytes that it was given, never what lies between them.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from mpi4py import MPI

from numba_ep.buffers.datatypes import ENDLESS
from numba_ep.buffers.spans import Runs, address_at, copy_runs, find_runs, pack, unpack
from numba_ep.files.state import WRITES, Access, File
from numba_ep.files.transfers import fail_transfer, move_piece
from numba_ep.files.views import position_at
from numba_ep.jit.native import native
from numba_ep.jit.primitives import c_function, stack, zero_bytes
from numba_ep.jit.records import Int64s, Record

#: A stripe, its mask and what is received for it stay in the cache of a core.
STRIPE_BYTES = 1 << 20
_fill, _find_byte = c_function("memset", wide=True), c_function("memchr", wide=True)


class _Note(Record):
    """What a rank tells each other one at the start of a round."""

    #: Its bytes in that rank's stripe, and the bytes of their list of `Runs`.
    nbytes: int
    list_bytes: int
    #: Where in the file its first byte after this round lies.
    next: int


@native
def _list_runs(file: File, position: int, stop: int, runs: Runs) -> int:
    """Return the bytes of the list of runs between two positions. Fill it, unless it is NULL."""
    spare = stack(Runs)
    length = 0
    while position < stop:
        found = runs[length] if runs else spare
        if file.view.layout:
            find_runs(found, file.view, position)
        else:
            found.data, found.size, found.count = file.view.data + position, ENDLESS, 1
        found.size = min(found.size, stop - position)
        found.count = min(found.count, (stop - position) // found.size)
        position += found.count * found.size
        length += 1
    return length * Runs.SIZE


@native(nogil=True)
def plan_round(
    access: Access, nbytes: int, start: int, aggregators: Int64s, count: int, notes: _Note,
    runs: Runs,
) -> int:  # fmt: skip
    """Fill in the aggregators' notes, and `runs` unless that is NULL. Return the next offset."""
    file = access.file
    first = access.offset * file.etype_size
    position = first + access.moved
    for i in range(count):
        stop = position_at(file.view, start + (i + 1) * STRIPE_BYTES, position, first + nbytes)
        note = notes[aggregators[i]]
        note.nbytes = stop - position
        note.list_bytes = _list_runs(file, position, stop, runs)
        if runs:
            runs = Runs(runs.address + note.list_bytes)
        position = stop
    return address_at(file.view, position) if position < first + nbytes else ENDLESS


@native(nogil=True)
def stage(access: Access, flat: int, nbytes: int) -> None:
    """Copy the next bytes of an access's buffer to or from contiguous memory."""
    if access.call & WRITES:
        pack(flat, access.buffer, access.moved, nbytes)
    else:
        unpack(access.buffer, access.moved, flat, nbytes)


@native
def _write_marked(file: File, start: int, image: int, mask: int) -> int:
    end = mask + STRIPE_BYTES
    first = _find_byte(mask, 1, STRIPE_BYTES)
    while first:
        last = _find_byte(first, 0, end - first) or end
        code = move_piece(file, start + first - mask, image + first - mask, last - first, True)
        if code < 0:
            return -code
        first = _find_byte(last, 1, end - last)
    return 0


@native(nogil=True)
def write_stripe(file: File, start: int, runs: Runs, length: int, data: int, image: int) -> int:
    """Write the data of some runs. Return an error code. `image` has room for two stripes."""
    mask = image + STRIPE_BYTES
    zero_bytes(mask, STRIPE_BYTES)
    for i in range(length):
        row = runs[i]
        copy_runs(image + row.data - start, row.stride, data, row.size, row.count, row.size)
        data += row.count * row.size
        for run in range(row.count):
            _fill(mask + row.data - start + run * row.stride, 1, row.size)
    return _write_marked(file, start, image, mask)


@native(nogil=True)
def read_stripe(file: File, start: int, runs: Runs, length: int, data: int, image: int) -> int:
    """The reverse of `write_stripe`."""
    low = ENDLESS
    high = 0
    for i in range(length):
        low = min(low, runs[i].data)
        high = max(high, runs[i].data + (runs[i].count - 1) * runs[i].stride + runs[i].size)
    found = move_piece(file, low, image, high - low, False)
    if found < 0:
        return -found
    zero_bytes(image + found, high - low - found)  # another program has cut the file short
    for i in range(length):
        row = runs[i]
        copy_runs(data, row.size, image + row.data - low, row.stride, row.count, row.size)
        data += row.count * row.size
    return 0


class _Rooms:
    """Memory that is kept from round to round, since new pages are slow."""

    def __init__(self) -> None:
        self._arrays: dict[str, np.ndarray] = {}

    def get(self, name: str, nbytes: int) -> np.ndarray:
        if name not in self._arrays or len(self._arrays[name]) < nbytes:
            self._arrays[name] = np.empty(nbytes + nbytes // 8, np.uint8)
        return self._arrays[name][:nbytes]


def _exchange(comm: Any, sent: Any, counts: np.ndarray, received: Any, theirs: np.ndarray) -> None:
    comm.Alltoallv([sent, counts, MPI.BYTE], [received, theirs, MPI.BYTE])


def transfer_together(
    comm: Any, access: Access, nbytes: int, start: int, aggregators: np.ndarray
) -> None:
    """Move `nbytes` of each rank's access. `start` is the lowest offset of any rank."""
    writing, buffer, rooms, code = access.call & WRITES, access.buffer, _Rooms(), 0
    stripes = np.flatnonzero(aggregators == comm.rank) * STRIPE_BYTES
    ours, theirs = np.zeros((2, comm.size, _Note.SIZE // 8), np.int64)
    while start < ENDLESS:
        start -= start % STRIPE_BYTES
        plan = access, nbytes, start, aggregators.ctypes.data, len(aggregators), ours.ctypes.data
        ours[:, 2] = plan_round(*plan, 0)
        comm.Alltoall(ours, theirs)
        (size, list_bytes, _), (their_size, their_list_bytes, _) = ours.sum(0), theirs.sum(0)
        runs, their_runs = rooms.get("runs", list_bytes), rooms.get("their runs", their_list_bytes)
        plan_round(*plan, runs.ctypes.data)
        _exchange(comm, runs, ours[:, 1], their_runs, theirs[:, 1])
        data: Any = MPI.buffer.fromaddress(buffer.data + access.moved, size) if size else None
        data = rooms.get("data", size) if buffer.layout else data
        their_data = rooms.get("their data", their_size)
        if writing:
            if buffer.layout:
                stage(access, data.ctypes.data, size)
            _exchange(comm, data, ours[:, 0], their_data, theirs[:, 0])
        if their_size and not code:  # after a failure, the others still need the exchanges
            code = (write_stripe if writing else read_stripe)(
                access.file, start + stripes[0], their_runs.ctypes.data,
                their_list_bytes // Runs.SIZE, their_data.ctypes.data,
                rooms.get("image", 2 * STRIPE_BYTES).ctypes.data,
            )  # fmt: skip
        if not writing:
            _exchange(comm, their_data, theirs[:, 0], data, ours[:, 0])
            if buffer.layout:
                stage(access, data.ctypes.data, size)
        access.moved += int(size)
        start = int(theirs[:, 2].min())
    if code:
        fail_transfer(access, code)
