"""Faulty twins of two entry points, which `overlaps.py` must tell from the real ones."""

from __future__ import annotations

from numba_ep.buffers.buffer import Buffer, Words
from numba_ep.collectives.entry import any_collective
from numba_ep.collectives.schedule import Schedule
from numba_ep.engine.comms import find_comm
from numba_ep.jit.native import native
from numba_ep.libmpi import ANY_TAG
from numba_ep.p2p.probes import probe
from numba_ep.state.collectives import KEPT_SCHEDULES


@native
def with_stale_buffers(
    word: int, call: int, sent: Buffer, received: Buffer, root: int, op: int, counts: Words
) -> int:
    """A schedule that is used again still receives into the buffer of its first call."""
    own = find_comm(word).collectives
    for i in range(min(own.kept_count, KEPT_SCHEDULES)):
        old = Schedule(own.kept[i]).call
        if old.number == call and old.receive.nbytes == received.nbytes:
            old.receive.data = received.data
    return any_collective(word, call, sent, received, root, op, counts)


@native
def with_any_tag(word: int, call: int, source: int, tag: int, status: int) -> int:
    """A probe finds the oldest message, whatever its tag."""
    return probe(word, call, source, ANY_TAG, status)


def plant(fault):
    """Have compiled code call a twin, through the slot that holds the real one's address."""
    real, twin = {"buffers": (any_collective, with_stale_buffers), "tags": (probe, with_any_tag)}[
        fault
    ]
    real.slot.value = twin.address()
