"""The collectives between the two groups of an intercommunicator."""

import numpy as np

from harness.chapter import ENDPOINTS, MPI, case, helper

SIZES = (0, 1, 3, 513, 9001)


def on_bridges(run, comm):
    """Groups of 2 and 2, side by side and interleaved, and of 3 and 1."""
    seen = []
    for first, leader in (((0, 1), 2), ((0, 2), 1), ((0, 1, 3), 2)):
        side = int(comm.rank not in first)
        half = comm.Split(side)
        inter = half.Create_intercomm(0, comm, 0 if side else leader)
        seen.append(run(inter, side))
        inter.Free()
        half.Free()
    return seen


@helper
def data(inter, side, size):
    return np.arange(size) * 7 + inter.rank * 1009 + side * 100_003


@helper
def digest(array):
    return ((array.ravel() + 1) * (np.arange(array.size) % 251 + 1)).sum()


@helper
def roots(inter, side):
    """This rank's argument for the first and the last rank of each group as the root."""
    found = []
    for rooted in range(2):
        for root in (0, (inter.size if rooted == side else inter.remote_size) - 1):
            mine = MPI.ROOT if root == inter.rank else MPI.PROC_NULL
            found.append(mine if rooted == side else root)
    return found


@helper
def uneven(ranks, size):
    return (np.arange(ranks) + 1) % 3 * size, (ranks - 1 - np.arange(ranks)) * (2 * size + 1)


@case(driver=on_bridges)
def rooted(inter, side):
    seen, peers = [], inter.remote_size
    for size in SIZES:
        for root in roots(inter, side):
            mine, got = data(inter, side, size), np.full((3, size), -1)
            whole, spread = np.full(peers * size, -1), np.full(peers * (2 * size + 1), -1)
            inter.Reduce(mine, got[0], MPI.SUM, root)
            if root < 0:  # only the arguments that matter
                inter.Reduce(None, got[2] if root == MPI.ROOT else None, MPI.MAX, root)
            else:
                inter.Reduce(mine, None, MPI.MAX, root)
            inter.Gather(mine, whole, root)
            inter.Scatter(whole + 1, got[1], root)
            count = (inter.rank + 1) % 3 * size
            block = data(inter, side, count)
            inter.Gatherv(block, (spread, uneven(peers, size)), root)
            inter.Scatterv((spread + 1, uneven(peers, size)), block, root)
            inter.Bcast(mine, root)
            seen.append((digest(got), digest(whole), digest(spread), digest(block), digest(mine)))
        inter.Barrier()
    return seen


@case(driver=on_bridges)
def unrooted(inter, side):
    seen, peers = [], inter.remote_size
    for size in SIZES:
        total, share = np.full(size, -1), np.full((2, 6 * size // inter.size), -1)
        inter.Allreduce(data(inter, side, size), total)
        inter.Reduce_scatter_block(data(inter, side, 6 * size), share[0])
        inter.Reduce_scatter(
            data(inter, side, 6 * size), share[1], np.full(inter.size, share.shape[1]), MPI.MAX
        )
        both = np.full((2, peers * (size + 1 - side)), -1)
        inter.Allgather(data(inter, side, size + side), both[0])
        inter.Alltoall(data(inter, side, peers * (size + side)), both[1])
        spread, count = np.full((2, peers * (2 * size + 1)), -1), (inter.rank + 1) % 3 * size
        inter.Allgatherv(data(inter, side, count), (spread[0], uneven(peers, size)))
        sent = data(inter, side, peers * count), np.full(peers, count)
        inter.Alltoallv(sent, (spread[1], uneven(peers, size)))
        seen.append((digest(total), digest(share), digest(both), digest(spread)))
    return seen


def _forms(inter, side, spell):
    """Start one of every collective, and return the requests and the buffers."""
    peers, root, mine = inter.remote_size, roots(inter, side)[1], data(inter, side, 6)
    got = np.full((11, 6), -1 - side)
    ones, places, words = [1] * peers, list(range(peers))[::-1], [MPI.INT64_T] * peers
    offsets = [8 * place for place in places]
    calls = {
        "Barrier": (),
        "Bcast": (got[0], root),
        "Reduce": (mine, got[1], MPI.SUM, root),
        "Allreduce": (mine, got[2]),
        "Gather": (mine[:1], got[3, :peers], root),
        "Scatter": (mine[:peers], got[4, :1], root),
        "Allgather": (mine[:1], got[5, :peers]),
        "Allgatherv": (mine[:1], [got[6], (ones, places)]),
        "Alltoall": (mine[:peers], got[7, :peers]),
        "Alltoallv": ([mine, (ones, places)], [got[8], ones]),
        "Alltoallw": ([mine, ones, offsets, words], [got[9], ones, offsets, words]),
        "Reduce_scatter_block": (mine, got[10, : 6 // inter.size]),
    }
    return [getattr(inter, spell(name))(*given) for name, given in calls.items()], mine, got


def _blocking(inter, side):
    return _forms(inter, side, str)[2]


# Neither library completes so many at once between two groups, so none of this passes through.
@case(driver=on_bridges, compiled=False, oracle=_blocking, layouts=ENDPOINTS)
def nonblocking(inter, side):
    requests, _, got = _forms(inter, side, lambda name: f"I{name.lower()}")
    MPI.Request.Waitall(requests[::-1])
    return got


@case(driver=on_bridges, compiled=False, oracle=_blocking, layouts=ENDPOINTS)
def persistent(inter, side):
    requests, mine, got = _forms(inter, side, "{}_init".format)
    for change in (5, -5):
        mine += change
        MPI.Prequest.Startall(requests)
        MPI.Request.Waitall(requests)
    for request in requests:
        request.Free()
    return got


@case(driver=on_bridges)
def scalars(inter, side):
    mine, seen = 10 * side + inter.rank + 1, [0]
    for root in roots(inter, side):
        value, total, items = (
            inter.bcast(mine, root),
            inter.reduce(mine, root=root),
            inter.gather(mine, root),
        )
        if root >= 0:
            seen.append(value)
        elif total is not None and items is not None:
            seen += [total + 0, sum(items), len(items)]
    pair = inter.allreduce((mine % 2, 7 * side + inter.rank), MPI.MINLOC)
    return seen, inter.allreduce(mine), inter.allgather(mine), pair


@case(driver=on_bridges, compiled=False)
def objects(inter, side):
    mine, seen = [side, "x" * 100 * inter.rank], []
    each = [(mine, peer) for peer in range(inter.remote_size)]
    for root in roots(inter, side):
        seen += [inter.bcast(mine, root), inter.gather(mine, root), inter.scatter(each, root)]
        seen.append(inter.reduce(mine, root=root))
    return seen, inter.allgather(mine), inter.alltoall(each), inter.allreduce(mine)
