"""Derived datatypes in collectives, and the forms with a datatype for each block."""

import numpy as np

from harness.chapter import ENDPOINTS, MPI, case, helper, raises
from harness.random_types import filled, random_type


@helper
def digest(array):
    return (array.astype(np.int64) * (np.arange(array.size) % 1009 + 1)).sum()


@case(compiled=False)
def random_types_in_every_movement(comm):
    """The two sides have different types of one signature."""
    rng, seen, n = np.random.default_rng(5), [], comm.size
    ring = comm.Create_cart([n], [True])
    for seed in range(12):
        one, other = (random_type(rng, MPI.INT) for _ in "ab")
        nbytes = np.lcm(one.size, other.size)
        nbytes *= 1 + (0, 3000, 40_000)[seed % 3] // nbytes
        sent, received, root = nbytes // one.size, nbytes // other.size, seed % n
        data = filled(one, n * sent, seed + comm.rank)
        got = np.zeros((11, n * received * other.extent), np.uint8)
        block, blocks = [data, sent, one], [data, ([sent] * n, np.arange(n)[::-1] * sent), one]
        into = [[row, received, other] for row in got]
        spread = [[row, [received] * n, other] for row in got]
        comm.Bcast(block if comm.rank == root else into[0], root)
        comm.Gather(block, into[1], root)
        comm.Scatter(block, into[2], root)
        comm.Allgather(block, into[3])
        comm.Alltoall(block, into[4])
        comm.Alltoall(MPI.IN_PLACE, into[4])
        comm.Gatherv(block, spread[5], root)
        comm.Scatterv(blocks, into[6], root)
        comm.Allgatherv(block, spread[7])
        comm.Alltoallv(blocks, spread[8])
        requests = [comm.Ialltoallv(blocks, spread[9]), ring.Ineighbor_allgather(block, into[10])]
        one.Free()
        other.Free()
        MPI.Request.Waitall(requests)
        seen.append([*map(digest, got)])
    ring.Free()
    return seen


def dense(comm):
    """The libraries refuse a predefined operation on a derived datatype."""
    seen = []
    for count in (2, 700):
        mine = (np.arange(comm.size * count * 6) + comm.rank).reshape(-1, 2)
        got = np.zeros((3, len(mine)), np.int64)
        column = mine[:, 0].copy()
        comm.Allreduce(column, got[0])
        comm.Iscan(column, got[1]).Wait()
        comm.Reduce_scatter_block(column, got[2, : 3 * count])
        seen.append(got)
    return seen


@case(compiled=False, oracle=dense, layouts=ENDPOINTS)
def reductions_skip_the_gaps(comm):
    vector = MPI.INT64_T.Create_vector(3, 1, 2)
    columns, seen = vector.Create_resized(0, 48).Commit(), []
    for count in (2, 700):
        mine = (np.arange(comm.size * count * 6) + comm.rank).reshape(-1, 2)
        got = np.zeros((3, *mine.shape), np.int64)
        comm.Allreduce([mine, columns], [got[0], columns])
        comm.Iscan([mine, columns], [got[1], columns]).Wait()
        comm.Reduce_scatter_block([mine, columns], [got[2], count, columns])
        assert not got[..., 1].any()
        seen.append(got[..., 0])
    vector.Free()
    columns.Free()
    return seen


def slabs(shape, axis, ranks):
    """A subarray for each rank's share of an axis, as a pencil FFT has them."""
    cuts, kinds = np.arange(ranks + 1) * shape[axis] // ranks, []
    for start, end in zip(cuts[:-1].tolist(), cuts[1:].tolist()):
        sizes = [end - start if i == axis else extent for i, extent in enumerate(shape)]
        starts = [start if i == axis else 0 for i in range(len(shape))]
        kinds.append(MPI.C_DOUBLE_COMPLEX.Create_subarray(shape, sizes, starts).Commit())
    return kinds


def with_pencils(run, comm):
    seen = []
    for edge in (5, 30):
        share = (comm.rank + 1) * edge // comm.size - comm.rank * edge // comm.size
        a = (np.arange(share * edge * 7) + 1j * comm.rank).reshape(share, edge, 7)
        b, again = np.zeros((edge, share, 7), complex), np.zeros((2, *a.shape), complex)
        ours, theirs = slabs(a.shape, 1, comm.size), slabs(b.shape, 0, comm.size)
        run(comm, a, tuple(ours), b, tuple(theirs), again)
        assert (again == a).all()
        seen.append(b)
        [datatype.Free() for datatype in ours + theirs]
    return seen


@case(driver=with_pencils, quick=True)
def transposes(comm, a, ours, b, theirs, again):
    layout = np.ones(comm.size, np.int64), np.zeros(comm.size, np.int64)
    comm.Alltoallw((a, layout, ours), (b, layout, theirs))
    comm.Ialltoallw((b, layout, theirs), (again[0], layout, ours)).Wait()
    request = comm.Alltoallw_init((b, layout, theirs), (again[1], layout, ours))
    request.Start()
    request.Wait()
    request.Free()


@case(compiled=False)
def typed_blocks(comm):
    seen = []
    for size in (1, 900):
        pairs = MPI.INT.Create_vector(size, 1, 2).Commit()
        kinds = [MPI.DOUBLE if (comm.rank + rank) % 2 else pairs for rank in range(comm.size)]
        layout = [1 + (comm.rank + rank) % 2 for rank in range(comm.size)], np.arange(4) * 16 * size
        mine, got = np.arange(8 * size) * 70_001**2 + comm.rank, np.full((3, 8 * size), -1)
        comm.Alltoallw((mine, layout, kinds), (got[0], *layout, kinds))
        got[1:] = mine
        comm.Alltoallw(MPI.IN_PLACE, (got[1], layout, kinds))
        request = comm.Ialltoallw(MPI.IN_PLACE, (got[2], layout, kinds))
        pairs.Free()
        request.Wait()
        seen.append(got)
    return seen


def with_faces(run, comm):
    grid = comm.Create_cart([comm.size], [True])
    field = np.arange(6.0 * 700).reshape(700, 6) + comm.rank
    faces = [MPI.DOUBLE.Create_subarray((700, 6), (700, 1), (0, i)).Commit() for i in (1, 4, 0, 5)]
    run(grid, field, tuple(faces[:2]), tuple(faces[2:]))
    [each.Free() for each in (*faces, grid)]
    return field


@case(driver=with_faces)
def halo_by_datatypes(grid, field, inner, outer):
    layout = np.ones(2, np.int64), np.zeros(2, np.int64)
    grid.Neighbor_alltoallw((field.copy(), layout, inner), (field, layout, outer))
    field[:, 1:5] += field[:, :1] + 2 * field[:, 5:]
    grid.Ineighbor_alltoallw((field.copy(), layout, inner), (field, layout, outer)).Wait()


@case(compiled=False, oracle=False, layouts=(*ENDPOINTS, "passthrough"))
def bad_blocks_are_refused(comm):
    a, b, n = np.ones(8), np.zeros(8), comm.size
    wide = MPI.DOUBLE.Create_vector(2, 1, 7)
    good = [a, [1] * n, [0] * n, [MPI.DOUBLE] * n]
    with raises(MPI.ERR_TYPE, "commit"):
        comm.Alltoallw(good, [b, [1] * n, [0] * n, [wide] * n])
    wide.Commit()
    with raises(MPI.ERR_COUNT, "outside"):
        comm.Alltoallw(good, [b, [1] * n, [0, 0, 0, 8], [wide] * n])
    with raises(MPI.ERR_COUNT, "block 1"):
        comm.Allgatherv([a, 1, wide], [b, [1] * n, wide])
    wide.Free()
    assert not b.any()
