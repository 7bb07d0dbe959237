"""Collectives on one machine: many ranks, many communicators, and ranks that disagree."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import numba_ep as ep
from numba_ep.engine.comms import find_comm
from numba_ep.engine.streaming import copy_for_others
from numba_ep.state.comms import Comm

PATIENCE = 60


def compose(left, inout, datatype):
    """Of maps `x -> a x + b`, with a and b in the halves of a word. It does not commute."""
    first, then = (np.frombuffer(each, np.uint32).reshape(-1, 2) for each in (left, inout))
    then[:, 1] += then[:, 0] * first[:, 1]
    then[:, 0] *= first[:, 0]


def composed(operands):
    def step(left, right):
        right = right.copy()
        compose(left, right, None)
        return right

    return functools.reduce(step, operands)


@pytest.mark.parametrize("size", [1, 2, 3, 17, 26])
def test_every_kind_on_any_number_of_ranks(size):
    op = ep.Op.Create(compose)
    rng = np.random.default_rng(size)
    tables = [rng.integers(0, 2**62, (size, size, count)) | 1 << 32 | 1 for count in (1, 5, 150)]

    def work(comm):
        me, root = comm.rank, size // 2
        for table in tables:
            operands, mine, got = table[:, 0], table[me, 0], np.zeros_like(table[0])
            for each, fold in ((ep.BXOR, np.bitwise_xor.reduce), (op, composed)):
                comm.Allreduce(mine, got[0], each)
                assert (got[0] == fold(operands)).all()
                comm.Scan(mine, got[0], each)
                assert (got[0] == fold(operands[: me + 1])).all()
                comm.Exscan(mine, got[0], each)
                assert not me or (got[0] == fold(operands[:me])).all()
                comm.Reduce(mine, got[0], each, root)
                assert me != root or (got[0] == fold(operands)).all()
                comm.Reduce_scatter_block(table[me], got[0], each)
                assert (got[0] == fold(table[:, me])).all()
            for call in (comm.Alltoall, comm.Alltoallv):
                call(table[me], got)
                assert (got == table[:, me]).all()
            for call in (comm.Gather, comm.Gatherv):
                call(mine, got, root)
                assert me != root or (got == operands).all()
            for call in (comm.Scatter, comm.Scatterv):
                call(table[me], got[0], root)
                assert (got[0] == table[root, me]).all()
        for step in range(140):  # which makes meetings full that would not be
            comm.Scan(np.full(1, step), got[0, :1])
            assert got[0, 0] == step * (me + 1)

    ep.run(work, endpoints=size, timeout=PATIENCE)
    op.Free()


def bcast_after(calls, comm, a, root):
    for _ in range(calls):
        comm.Bcast(a)
    comm.Bcast(a, root)


def then_free(comm, a):
    other = comm.Dup()
    other.Bcast(a, comm.rank)
    other.Free()


ROOTS = r"Bcast on rank \d+: rank \d+ has root \d+ where this one has root \d+"


@pytest.mark.parametrize("size", [2, 19])
@pytest.mark.parametrize(
    ("work", "text"),
    [
        (lambda comm, a: comm.Bcast(a, comm.rank), ROOTS),
        (lambda comm, a: (comm.Bcast(a, comm.rank), comm.Barrier()), ROOTS),
        (lambda comm, a: comm.Bcast(a, (comm.rank + 1) % comm.size), ROOTS),
        (lambda comm, a: bcast_after(63, comm, a, comm.rank), ROOTS),
        (lambda comm, a: bcast_after(300, comm, a, int(comm.rank == 1)), ROOTS),
        (then_free, ROOTS),
        (lambda comm, a: comm.Barrier() if comm.rank else comm.Bcast(a), "calls B.* calls B"),
        (lambda comm, a: comm.Bcast(a) if comm.rank else comm.Barrier(), "calls B.* calls B"),
        (lambda comm, a: comm.Bcast(a.view(int) if comm.rank else a), "has float64 where .* int64"),
        (lambda comm, a: comm.Bcast(np.zeros(9000) if comm.rank else a), "72000 bytes"),
        (
            lambda comm, a: comm.Reduce(a, a.copy(), ep.MAX if comm.rank == 1 else ep.MIN),
            "with M.* with M",
        ),
        (
            lambda comm, a: comm.Gatherv(np.zeros(1 + 900 * comm.rank), np.zeros(comm.size)),
            "rank 1 has 7208 bytes where this one has 8 bytes",
        ),
    ],
)
def test_ranks_that_run_ahead_and_disagree_are_both_named(work, text, size):
    with pytest.raises(ep.Exception, match=text):
        ep.run(lambda comm: work(comm, np.zeros(1)), endpoints=size, timeout=PATIENCE)


def test_a_rank_that_is_far_ahead_in_nonblocking_calls_is_still_compared():
    def work(comm):
        a = np.zeros((300, 1))
        if comm.rank:
            comm.recv()
        ops = [ep.MIN] * 299 + [ep.MAX if comm.rank else ep.MIN]
        requests = [comm.Iallreduce(ep.IN_PLACE, row, op) for row, op in zip(a, ops, strict=True)]
        if not comm.rank:
            comm.send(None, 1)
        ep.Request.Waitall(requests)

    with pytest.raises(ep.Exception, match="rank 0 reduces with MIN where this one does with MAX"):
        ep.run(work, endpoints=2, timeout=PATIENCE)


def test_threads_may_take_turns_with_a_communicator():
    def work(comm):
        with ThreadPoolExecutor(1) as other:
            for _ in range(20):
                assert comm.allreduce(1) == other.submit(comm.allreduce, 1).result() == 2

    ep.run(work, endpoints=2, timeout=PATIENCE)


@pytest.mark.parametrize("nbytes", [4096, 4099, 16383])
def test_a_piece_arrives_whole_in_either_way_of_copying(nbytes):
    source = np.random.default_rng(0).integers(1, 256, nbytes + 64, np.uint8)
    with ep.create_endpoints(1) as team:
        endpoint = Comm(find_comm(team[0]._word)).endpoint
        for shift in range(130):  # some of which are trials of both ways
            endpoint.streams, target = shift % 3, np.zeros(nbytes + 130, np.uint8)
            copy_for_others(endpoint, target[shift:].ctypes.data, source[3:].ctypes.data, nbytes)
            assert (target == np.pad(source[3 : 3 + nbytes], (shift, 130 - shift))).all()


@pytest.mark.parametrize("size", [2, 19])
def test_bytes_agree_with_any_dtype(size):
    def work(comm):
        a = np.full(1, float(comm.rank))
        comm.Bcast([a, ep.BYTE] if comm.rank % 2 else a, 1)
        whole = np.zeros(comm.size)
        comm.Allgather([a, ep.BYTE] if comm.rank % 2 else a, [whole, ep.BYTE])
        return whole.sum()

    assert ep.run(work, endpoints=size, timeout=PATIENCE) == [size] * size


def test_an_operation_may_call_its_own_endpoint():
    def add(left, inout, datatype):
        assert not ep.COMM_SELF.Iprobe()
        ep.COMM_SELF.sendrecv(None, 0)
        np.frombuffer(inout)[:] += np.frombuffer(left)

    def work(comm):
        for count in (1, 9000):
            a, b = np.ones(count), np.ones(count)
            comm.Allreduce(ep.IN_PLACE, a, op)
            comm.Iallreduce(ep.IN_PLACE, b, op).Wait()
            assert {*a, *b} == {comm.size}

    op = ep.Op.Create(add, commute=True)
    ep.run(work, endpoints=3, timeout=PATIENCE)
    op.Free()


SEGMENTS = """
import numpy as np
import numba_ep as ep
from numba_ep.engine.comms import find_comm
from numba_ep.state.collectives import NO_BOARD
from numba_ep.state.comms import Comm

def mapped():
    return open("/proc/self/maps").read().count("/SYSV")

def work(comm):
    comm.Barrier()
    before, total = mapped(), np.zeros(700)
    comms = [comm.Split(0, -comm.rank) for _ in range(40)]
    for each in comms:
        each.Allreduce(np.full(700, float(comm.rank)), total)
        assert set(total) == {sum(range(comm.size))}
        assert Comm(find_comm(each._word)).collectives.board != NO_BOARD
    assert mapped() == before + len(comms)
    comm.Barrier()
    [each.Free() for each in comms]
    comm.Barrier()
    assert mapped() == before
    comm.Bcast(total, int(comm.rank == comm.size - 1))
    comm.Barrier()

ep.run(work, endpoints=9, timeout=60)
"""


def test_communicators_between_processes_get_boards_and_give_them_back(launch):
    done = launch(SEGMENTS, processes=2, check=False)
    assert done.returncode and "AssertionError" not in done.stderr
    assert "where this one has root" in done.stderr
