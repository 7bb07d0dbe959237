"""The collectives on buffers, at sizes on each side of every change of algorithm."""

import numpy as np

from harness.chapter import MPI, case, helper

# In words: none, a flag, a seat, a room, a bundle, several pieces, and a scattered broadcast.
SIZES = (0, 1, 4, 5, 33, 128, 129, 512, 513, 4095, 4099, 20_011)


@helper
def data(comm, size):
    return (np.arange(size) * 7 + comm.rank * 1_000_003) % 999_983


@helper
def digest(array):
    return ((array.ravel() + 1) * (np.arange(array.size) % 251 + 1)).sum()


@helper
def uneven(ranks, size, shift):
    """Counts, some of them 0, and displacements in reverse order with gaps between."""
    counts = (np.arange(ranks) + shift) % 3 * size
    return counts, (ranks - 1 - np.arange(ranks)) * (2 * size + 1)


@case
def bcast_and_reduce(comm):
    seen = []
    for size in SIZES:
        for root in range(comm.size):
            mine, got = data(comm, size), np.full(size, -1)
            comm.Reduce(mine, got if comm.rank == root else None, MPI.SUM, root)
            seen.append(digest(got))
            if comm.rank == root:
                comm.Reduce(MPI.IN_PLACE, mine, MPI.MAX, root)
            else:
                comm.Reduce(mine, None, MPI.MAX, root)
            comm.Bcast(mine, root)
            seen.append(digest(mine))
        comm.Barrier()
    return seen


@case
def allreduce_and_scans(comm):
    seen = []
    for size in SIZES:
        got, again = np.full((3, size), -1), np.empty((3, size), np.int64)
        mine = again[:] = data(comm, size)
        comm.Allreduce(mine, got[0])
        comm.Scan(mine, got[1], MPI.BXOR)
        comm.Exscan(mine, got[2])
        comm.Allreduce(MPI.IN_PLACE, again[0], op=MPI.MIN)
        comm.Scan(MPI.IN_PLACE, again[1])
        comm.Exscan(MPI.IN_PLACE, again[2])
        defined = 3 if comm.rank else 2
        seen.append((digest(got[:defined]), digest(again[:defined]), digest(mine)))
    return seen


@case
def gather_and_scatter(comm):
    seen = []
    for size in SIZES:
        for root in range(comm.size):
            block, whole = data(comm, size), np.full((comm.size, size), -1)
            comm.Gather(block, whole if comm.rank == root else None, root)
            whole += 5
            comm.Scatter(whole if comm.rank == root else None, block, root)
            seen.append((digest(whole), digest(block)))
            whole[comm.rank] = block = block + 1
            if comm.rank == root:
                comm.Gather(MPI.IN_PLACE, whole, root)
                whole *= 2
                comm.Scatter(whole, MPI.IN_PLACE, root)
            else:
                comm.Gather(block, None, root)
                comm.Scatter(None, block, root)
            seen.append((digest(whole), digest(block)))
    return seen


@case
def allgather_and_alltoall(comm):
    seen = []
    for size in SIZES:
        got = np.full((3, comm.size, size), -1)
        mine = data(comm, comm.size * size)
        comm.Allgather(mine[:size], got[0])
        got[1, comm.rank] = mine[:size] + 1
        comm.Allgather(MPI.IN_PLACE, got[1])
        comm.Alltoall(mine, got[2])
        comm.Alltoall(MPI.IN_PLACE, mine)
        seen.append((digest(got), digest(mine)))
    return seen


@case
def vector_forms(comm):
    seen = []
    for size in (0, 1, 200, 300, 9000):
        counts, displs = uneven(comm.size, size, 1)
        room = comm.size * (2 * size + 1)
        block = data(comm, counts[comm.rank])
        for root in range(comm.size):
            whole = np.full(room, -1)
            comm.Gatherv(block, (whole, (counts, displs)), root)
            whole += 3
            comm.Scatterv((whole, counts, displs, MPI.INT64_T), block, root)
            seen.append((digest(whole), digest(block)))
        got = np.full((3, room), -1)
        comm.Allgatherv(block, (got[0], (counts, displs)))
        comm.Allgatherv(block, (got[1], list(counts)))
        got[0] += comm.rank
        comm.Allgatherv(MPI.IN_PLACE, (got[0], (counts, displs)))
        counts, displs = uneven(comm.size, size, comm.rank)
        mine = data(comm, room)
        comm.Alltoallv((mine, counts), (got[2], (counts, displs)))
        comm.Alltoallv(MPI.IN_PLACE, (mine, (counts, displs)))
        seen.append((digest(got), digest(mine)))
    return seen


@case
def reduce_scatter(comm):
    seen = []
    for size in SIZES[1:]:
        mine, got = data(comm, comm.size * size), np.full(size, -1)
        comm.Reduce_scatter_block(mine, got)
        comm.Reduce_scatter_block(MPI.IN_PLACE, mine, MPI.MAX)
        seen.append((digest(got), digest(mine[:size])))
        counts = uneven(comm.size, size, 2)[0]
        mine, got = data(comm, counts.sum()), np.full(counts[comm.rank], -1)
        comm.Reduce_scatter(mine, got, counts)
        first = digest(got)
        comm.Reduce_scatter(mine, got, op=MPI.BOR)
        comm.Reduce_scatter(MPI.IN_PLACE, mine, counts)
        seen.append((first + digest(got), digest(mine[: len(got)])))
    return seen


@case
def many_in_flight(comm):
    seen = []
    for size in (0, 2, 600, 9000):
        n = comm.size
        mine, counts = data(comm, n * size), np.full(n, size)
        block, got = mine[:size], np.full((16, n * size), -1)
        got[0] = mine
        requests = [
            comm.Ibcast(got[0], 2),
            comm.Ibarrier(),
            comm.Ireduce(mine, got[1], MPI.SUM, 3),
            comm.Iallreduce(mine, got[2]),
            comm.Iscan(mine, got[3]),
            comm.Iexscan(mine, got[4]),
            comm.Igather(block, got[5], 1),
            comm.Igatherv(block, (got[6], counts), 2),
            comm.Iscatter(mine, got[7, :size], 3),
            comm.Iscatterv((mine, counts), got[8, :size], 1),
            comm.Iallgather(block, got[9]),
            comm.Iallgatherv(block, (got[10], counts)),
            comm.Ialltoall(mine, got[11]),
            comm.Ialltoallv((mine, counts), (got[12], counts)),
            comm.Ireduce_scatter_block(mine, got[13, :size]),
            comm.Ireduce_scatter(mine, got[14, :size], counts),
        ]
        comm.Allreduce(mine, got[15], MPI.MAX)
        for step in range(len(requests)):
            requests[(5 * step + 3 * comm.rank) % len(requests)].Wait()
        if comm.rank == 0:
            got[4] = 0
        seen.append([digest(row) for row in got])
    return seen


@case
def persistent(comm):
    seen = []
    for size in (2, 600, 9000):
        n = comm.size
        mine, counts = data(comm, n * size), np.full(n, size)
        block, got = mine[:size], np.full((15, n * size), -1)
        requests = [
            comm.Bcast_init(got[0], 2),
            comm.Barrier_init(),
            comm.Reduce_init(mine, got[1], MPI.SUM, 3),
            comm.Allreduce_init(mine, got[2]),
            comm.Scan_init(mine, got[3]),
            comm.Exscan_init(mine, got[4]),
            comm.Gather_init(block, got[5], 1),
            comm.Gatherv_init(block, (got[6], counts), 2),
            comm.Scatter_init(mine, got[7, :size], 3),
            comm.Scatterv_init((mine, counts), got[8, :size], 1),
            comm.Allgather_init(block, got[9]),
            comm.Allgatherv_init(block, (got[10], counts)),
            comm.Alltoall_init(mine, got[11]),
            comm.Alltoallv_init((mine, counts), (got[12], counts)),
            comm.Reduce_scatter_block_init(mine, got[13, :size]),
            comm.Reduce_scatter_init(mine, got[14, :size], counts),
        ]
        for _ in range(3):
            mine += comm.rank + 1
            got[0] = mine
            for request in requests:
                request.Start()
            MPI.Request.Waitall(requests)
            if comm.rank == 0:
                got[4] = 0
            seen.append([digest(row) for row in got])
        for request in requests:
            request.Free()
    return seen


def on_views(comm, step):
    seen = []
    for size in (2, 40, 700, 9000):
        n = comm.size
        mine = np.zeros(step * n * size, np.int64)[::step]
        mine[:] = data(comm, n * size)
        got = np.full((9, step * n * size), -1)[:, ::step]
        got[0] = mine
        comm.Bcast(got[0], 1)
        comm.Reduce(mine, got[1], MPI.SUM, 2)
        comm.Allreduce(mine, got[2])
        comm.Scan(mine, got[3])
        comm.Gather(mine[:size], got[4], 3)
        comm.Alltoall(mine, got[5])
        comm.Reduce_scatter_block(mine, got[6, :size])
        requests = [comm.Iallreduce(MPI.IN_PLACE, got[0]), comm.Iallgather(mine[:size], got[7])]
        requests.append(comm.Iscatter(mine, got[8, :size], 2))
        MPI.Request.Waitall(requests)
        seen.append(got.copy())
    return seen


strided_views = case(
    on_views,
    oracle=lambda comm, step: on_views(comm, 1),
    driver=lambda run, comm: run(comm, 3),
)


@case(quick=True, layouts=("threads", "shm"))
def long_run_of_rooted_calls(comm):
    """No call here makes all ranks wait, so the seats and the rooms are used up many times."""
    total = 0
    for step in range(300):
        size, root = (1, 3, 5, 120, 500)[step // 7 % 5], step // 100
        mine, got = data(comm, size) + step, np.zeros(size, np.int64)
        whole, counts = np.zeros(comm.size * size, np.int64), np.full(comm.size, size)
        comm.Reduce(mine, got, MPI.SUM, root)
        comm.Gatherv(mine, (whole, counts), root)
        total += digest(got) + digest(whole)
        comm.Scan(mine, got)
        comm.Bcast(mine, root)
        total += digest(got) + digest(mine)
    return total


@case(compiled=False, oracle=False, layouts=("threads", "shm"))
def senders_run_ahead(comm):
    """Each receiver comes to the collective only after its senders have left it."""
    mine, whole, first = data(comm, 3), np.zeros((comm.size, 3), np.int64), comm.rank == 0
    for senders, call in [
        (first, lambda: comm.Bcast(mine.copy())),
        (first, lambda: comm.Scatter(whole, mine.copy())),
        (first, lambda: comm.Scatterv(whole, mine.copy())),
        (first, lambda: comm.Exscan(mine, mine.copy())),
        (not first, lambda: comm.Gather(mine, whole)),
        (not first, lambda: comm.Gatherv(mine, whole)),
        (not first, lambda: comm.Reduce(mine, mine.copy())),
    ]:
        comm.Barrier()
        others = range(1, comm.size) if first else [0]
        if not senders:
            [comm.recv(source=rank) for rank in others]
        call()
        if senders:
            [comm.send(None, rank) for rank in others]
    assert not first or whole[:, 0].tolist() == [rank * 1_000_003 % 999_983 for rank in range(4)]


@case(compiled=False)
def one_shape_on_other_buffers(comm):
    seen, kept = [], []
    for step in range(12):
        both = np.concatenate([data(comm, 8) + step, data(comm, 8)])
        mine, got = (both[:8], both[8:]) if step % 3 else (both[:8].copy(), np.zeros(8, np.int64))
        counts = uneven(comm.size, 1, step // 4)[0]
        kept.append(both)
        for start, *arguments in (
            (comm.Iallreduce, mine, got, (MPI.SUM, MPI.MAX)[step // 6]),
            (comm.Iallreduce, MPI.IN_PLACE, got),
            (comm.Ialltoall, mine, got),
            (comm.Iallgatherv, mine[: counts[comm.rank]], (got, counts)),
            (comm.Ireduce_scatter_block, mine, got[:2]),
            (comm.Ibcast, got, step // 5),
        ):
            start(*arguments).Wait()
            seen.append(digest(got))
    return seen, [*map(digest, kept)]


@case(compiled=False)
def messages_move_during_a_collective(comm):
    other = comm.size - 1 - comm.rank
    mine, got = data(comm, 200_000), np.zeros(200_000, np.int64)
    if comm.rank < other:
        requests = [comm.Irecv(got, other), comm.Issend(mine, other)]
        comm.Barrier()
        MPI.Request.Waitall(requests)
    else:
        comm.Ssend(mine, other)
        comm.Recv(got, other)
        comm.Barrier()
    return digest(got)


@case(compiled=False)
def large_calls_reach_their_turns_in_any_order(comm):
    """Between machines these are the library's, and the early ones take longest to get there."""
    n, seen = comm.size, []
    mine, got = data(comm, 80_000), np.full((7, 80_000), -1)
    got[3] = mine
    counts = (np.arange(n) + comm.rank) % 3 * 4500
    requests = [
        comm.Iallreduce(mine, got[0]),
        comm.Ibarrier(),
        comm.Ireduce(mine[:5000], got[1, :5000], MPI.MAX, n - 1),
        comm.Ialltoallv((mine, counts), (got[2], counts)),
        comm.Ibcast(got[3], 1),
        comm.Ibarrier(),
    ]
    comm.Alltoall(mine[: 1100 * n], got[4, : 1100 * n])
    MPI.Request.Waitall(requests)
    persistent = [
        comm.Allreduce_init(mine, got[5]),
        comm.Allgather_init(mine[: 80_000 // n], got[6]),
    ]
    for _ in range(2):
        mine += 1
        MPI.Prequest.Startall(persistent)
        MPI.Request.Waitall(persistent)
        seen.append([*map(digest, got)])
    for request in persistent:
        request.Free()
    return seen
