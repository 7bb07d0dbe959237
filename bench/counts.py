"""Counts the rounds, messages and bytes in the schedules of a job too large to run here.

`python -m bench.counts` prints the table of the performance page.
"""

import mmap
from typing import NamedTuple

import numpy as np

import numba_ep  # noqa: F401 - connects Python to the native functions
from numba_ep.arguments import collective as calls
from numba_ep.buffers.buffer import Buffer
from numba_ep.collectives import schedule
from numba_ep.collectives.running import schedule_for
from numba_ep.jit.views import array_viewer
from numba_ep.kernels import ROW
from numba_ep.state import rankmaps
from numba_ep.state.comms import RankMap
from numba_ep.state.endpoints import Peer

ENDPOINTS = 128
KINDS = (
    "BARRIER BCAST REDUCE ALLREDUCE SCAN GATHER SCATTER ALLGATHER REDUCE_SCATTER ALLTOALL"
).split()
_PEER = np.dtype([("inbox", "i8"), ("process", "i4"), ("index", "i4")])
_words = array_viewer(np.dtype(np.int64), writable=False)


class Count(NamedTuple):
    """The most that any of the sampled endpoints does."""

    rounds: int
    messages: int
    #: Those of the messages that go to another process.
    far_messages: int
    #: Without those that a leader forwards in an all-to-all, which are known only when it runs.
    sent_bytes: int


def rank_map(processes: int) -> RankMap:
    """The map of a team with `ENDPOINTS` in each process."""
    size = processes * ENDPOINTS
    peers = np.zeros(size, _PEER)
    peers["process"] = np.arange(size) // ENDPOINTS
    ranks = RankMap(rankmaps.new_rank_map(size))
    array_viewer(ROW, writable=True)(0, ranks.rows.address, size)["endpoint"] = np.arange(size)
    rankmaps.finish_rank_map(ranks, Peer(peers.ctypes.data), processes)
    return ranks


def _describe(call: calls.Call, name: str, nbytes: int) -> None:
    is_root = call.rank == 0
    sends = name != "BARRIER" and (is_root or name not in ("BCAST", "SCATTER"))
    receives = {"BARRIER": False, "BCAST": not is_root, "GATHER": is_root, "REDUCE": is_root}
    sides = [
        (call.send, sends, name in ("SCATTER", "ALLTOALL", "REDUCE_SCATTER")),
        (call.receive, receives.get(name, True), name in ("GATHER", "ALLGATHER", "ALLTOALL")),
    ]
    for index, (side, present, in_blocks) in enumerate(sides):
        if present:  # planning never looks at the data
            side.buffer, side.data = Buffer(1), (index + 1) << 44
            side.size, side.stride = nbytes, nbytes * in_blocks
            side.nbytes = nbytes * (call.group.size if in_blocks else 1)
    call.kind, call.terms.nbytes = getattr(calls, name), nbytes
    call.reduction.itemsize, call.reduction.commutative = 8, True


def _count_one(ranks: RankMap, rank: int, name: str, nbytes: int) -> Count:
    memory = np.frombuffer(mmap.mmap(-1, calls.Call.SIZE), np.uint8)
    call = calls.Call(memory.ctypes.data)
    call.group, call.rank = ranks, rank
    _describe(call, name, nbytes)
    plan = schedule.Schedule(schedule_for(call))
    width = schedule.Step.SIZE // 8
    steps = _words(0, plan.steps.address, plan.length * width).reshape(-1, width).copy()
    size_column = (plan.steps.source.address - plan.steps.address) // 8 + 1
    schedule.free_schedule(plan)
    sends = steps[np.isin(steps[:, 0], (schedule.SEND, schedule.SEND_LETTER))]
    return Count(
        int(np.sum(steps[:, 0] == schedule.WAIT)),
        len(sends),
        int(np.sum(sends[:, 1] // ENDPOINTS != rank // ENDPOINTS)),
        int(sends[sends[:, 0] == schedule.SEND, size_column].sum()),
    )


def count(ranks: RankMap, name: str, nbytes: int) -> Count:
    """Count a collective with root 0 and blocks of `nbytes`, on leaders and on others."""
    size = ranks.size
    sample = {0, 1, ENDPOINTS // 2, size // 2, size - ENDPOINTS, size - 1}
    return Count(*map(max, zip(*(_count_one(ranks, rank, name, nbytes) for rank in sample))))


def main() -> None:
    """Print the table."""
    maps = {processes: rank_map(processes) for processes in (1, 16, 4096)}
    print("| collective | block | " + " | ".join(f"{p:,} × {ENDPOINTS}" for p in maps) + " |")
    print("|---|---|" + "---|" * len(maps))
    rows = [(name, 8) for name in KINDS] + [(name, 2**26) for name in KINDS[1:4]]
    for name, nbytes in rows:
        counts = (count(ranks, name, nbytes) for ranks in maps.values())
        cells = (
            f"{c.rounds} / {c.messages:,} / {round(c.sent_bytes / nbytes, 1):,.10g}" for c in counts
        )
        block = "8 B" if nbytes == 8 else "64 MiB"
        print(f"| `{name.capitalize()}` | {block} | " + " | ".join(cells) + " |")


if __name__ == "__main__":
    main()
