"""Collectives between machines: which are the MPI library's, and that disagreements never are."""

import pytest

from harness import network

USES = """
import sys
import numpy as np
import numba_ep as ep
from numba_ep.collectives.leaders import Leaders
from numba_ep.engine.comms import find_comm
from numba_ep.state.comms import Comm

def state(comm):
    return Comm(find_comm(comm._word)).collectives

def check(comm):
    n, me, leaders = comm.size, comm.rank, Leaders(state(comm).leaders)
    rows = np.stack([np.random.default_rng(rank).normal(size=6000 * n) for rank in range(n)])
    rows *= 10.0 ** (3 * np.arange(n)[:, None])
    a, b, blocks = rows[me], np.zeros(6000 * n), rows.reshape(n, n, -1)
    wide, nans = np.zeros(2 * len(a))[:: 1 + me % 2][: len(a)], np.where(a > 0, np.nan, a)
    counts, flat = [6000] * n, sys.argv[1] == "1"
    for is_library, call, expected in [
        (True, comm.Barrier, None),
        (True, lambda: (np.copyto(b, a), comm.Bcast(b, n - 1)), rows[-1]),
        (True, lambda: comm.Reduce(a, b, root=n - 1), rows.sum(0) if me == n - 1 else None),
        (True, lambda: comm.Allgather(a[:6000], b), blocks[:, 0]),
        (True, lambda: comm.Allgatherv(a[-6000:], (b, counts)), blocks[:, -1]),
        (True, lambda: comm.Reduce_scatter(a, b[:6000], counts), blocks[:, me].sum(0)),
        (True, lambda: comm.Alltoall(a, b), blocks[:, me]),
        (flat, lambda: comm.Alltoallv((-a, counts), (b, counts)), -blocks[:, me]),
        (False, lambda: (comm.Alltoallv(a, wide), np.copyto(b, wide)), blocks[:, me]),
        (False, lambda: comm.Allreduce(a[:100], b[:100]), rows.sum(0)[:100]),
        (False, lambda: comm.Allreduce(nans, b, ep.MAX), np.where(rows > 0, np.nan, rows).max(0)),
        (True, lambda: comm.Allreduce(a, b), rows.sum(0)),
    ]:
        before = leaders and leaders.calls
        call()
        assert not leaders or leaders.calls - before == is_library
        if expected is not None:
            assert np.allclose(b[: expected.size], expected.ravel(), 1e-9, 1e-4, equal_nan=True)
    again, request = np.zeros_like(b), comm.Allreduce_init(a, wide)
    request.Start()
    ep.Request.Waitall([comm.Iallreduce(a, again), request])
    request.Free()
    assert len(set(comm.allgather(b.tobytes() + again.tobytes() + wide.tobytes()))) == 1

def work(comm):
    later, request = comm.Idup()
    request.Wait()
    later.Barrier()
    mixed = comm.Split(0, comm.rank % 2)
    if leaders := Leaders(state(mixed).leaders):
        assert not leaders.may_block
        leaders.may_block = True  # as with a core for each rank, and no timeout
    for each in (comm, mixed, later):
        assert state(each).has_library
        check(each)
    if sys.argv[1] != "1":
        side_by_side = comm.Split(comm.rank % 2)
        assert state(side_by_side).has_library and side_by_side.allreduce(1) == side_by_side.size
        return
    many = [comm.Dup() for _ in range(130)]
    assert state(many[0]).has_library and not state(many[-1]).has_library
    many[-1].Allreduce(ep.IN_PLACE, np.ones(9000))
    [each.Free() for each in many]
    assert state(comm.Dup()).has_library

ep.run(work, endpoints=int(sys.argv[1]), timeout=100)
"""


@pytest.mark.parametrize(("processes", "endpoints"), [(3, 1), (2, 3)])
def test_large_calls_are_the_librarys_with_the_same_bits_everywhere(launch, processes, endpoints):
    launch(USES, str(endpoints), processes=processes, env=network())


@pytest.mark.parametrize(
    ("call", "text"),
    [
        ("comm.Bcast(a[: 9000 - comm.rank])", "71992 bytes"),
        ("comm.Allreduce(ep.IN_PLACE, a[: 9 if comm.rank else 9000])", "72 bytes of a small call"),
        ("comm.Alltoallv((a, [4500] * 2), (a * 0, [4500 - comm.rank, 4500]))", "35992 bytes"),
        ("comm.Recv(a) if comm.rank else comm.Barrier()", "rank 0 waits in Barrier"),
    ],
)
def test_leaders_that_disagree_never_reach_the_library(launch, call, text):
    program = "import numpy as np, numba_ep as ep\na = np.ones(9000)\n"
    program += f"ep.run(lambda comm: {call}, endpoints=1)"
    done = launch(program, processes=2, env=network(), check=False)
    assert done.returncode and (text in done.stderr or "32 KiB or more" in done.stderr)
