"""Every operation, users' own, and the lowercase collectives."""

import numpy as np
from numba import njit

from harness.chapter import ENDPOINTS, MPI, ORACLE, case, helper, raises

ARITHMETIC, ORDERED = ("SUM", "PROD"), ("MAX", "MIN")
LOGICAL, BITWISE = ("LAND", "LOR", "LXOR"), ("BAND", "BOR", "BXOR")


@case(compiled=False)
def predefined(comm):
    seen = []
    for dtypes, names in [
        ("bhilBHIL", ARITHMETIC + ORDERED + LOGICAL + BITWISE),
        ("fdg", ARITHMETIC + ORDERED),
        ("FDG", ARITHMETIC),
        ("?", LOGICAL),
    ]:
        for dtype in dtypes:
            mine = ((np.arange(70) >> comm.rank) % 3).astype(dtype)
            for name in names:
                seen.append(np.empty_like(mine))
                comm.Allreduce(mine, seen[-1], getattr(MPI, name))
    return seen


PAIR = np.dtype([("value", "f8"), ("index", "i4")], align=True)


@case
def locations(comm):
    mine, got = np.zeros(200, PAIR), np.zeros((2, 200), PAIR)
    mine["value"][:] = (np.arange(200) >> comm.rank) % 2
    mine["index"][:] = 9 - comm.rank
    comm.Allreduce((mine, MPI.DOUBLE_INT), (got[0], MPI.DOUBLE_INT), MPI.MAXLOC)
    comm.Scan((mine[:3], MPI.DOUBLE_INT), (got[1, :3], MPI.DOUBLE_INT), MPI.MINLOC)
    return got["value"].copy(), got["index"].copy()


def join_digits(left, inout, datatype):
    """Associative, and not commutative."""
    a, b = np.frombuffer(left, np.int64), np.frombuffer(inout, np.int64)
    for i in range(len(b)):
        b[i] += a[i] * 10 ** len(str(b[i]))


@helper
def in_rank_order(comm, op):
    seen = []
    for size in (1, 130, 1100):
        n = comm.size
        mine, got = (np.arange(n * size) + comm.rank) % 9 + 1, np.zeros((6, n * size), np.int64)
        comm.Allreduce(mine, got[0], op)
        comm.Reduce(mine, got[1], op, 2)
        comm.Scan(mine, got[2], op)
        comm.Reduce_scatter_block(mine, got[3, :size], op)
        got[4] = mine
        requests = [comm.Iallreduce(MPI.IN_PLACE, got[4], op), comm.Iexscan(mine, got[5], op)]
        MPI.Request.Waitall(requests)
        if comm.rank == 0:
            got[5] = 0
        seen.append(got)
    flags = (op.is_commutative, op.is_predefined, bool(op))
    op.Free()
    return seen, flags, op == MPI.OP_NULL


JOIN_DIGITS = join_digits if ORACLE else njit(join_digits)


@case(compiled=False)
def python_function(comm):
    return in_rank_order(comm, MPI.Op.Create(join_digits))


@case
def compiled_function(comm):
    return in_rank_order(comm, MPI.Op.Create(JOIN_DIGITS, commute=False))


@case
def lowercase_scalars(comm):
    rank, root = comm.rank, comm.size - 1
    comm.barrier()
    return (
        (comm.allreduce(rank + 0.5), comm.allreduce(rank, op=MPI.MAX), comm.allreduce(rank * 1j)),
        (comm.allreduce(rank > 1), comm.allreduce(rank > 0, MPI.LAND)),
        (comm.reduce(rank + 1, MPI.PROD, root), comm.scan(rank), comm.exscan(2.0 * rank)),
        (comm.bcast(7.5 if rank == root else None, root), comm.bcast(rank + 3)),
        (comm.gather(rank * rank, root), comm.allgather(rank / 4)),
        comm.allreduce(np.arange(6.0).reshape(2, 3).T * rank),
        (
            comm.allreduce((rank // 2 * 1.5, rank), MPI.MAXLOC),
            comm.allreduce((rank % 2, -rank), MPI.MINLOC),
        ),
    )


@case(compiled=False)
def lowercase_objects(comm):
    rank, size = comm.rank, comm.size
    mine = [rank]
    seen = [comm.bcast({"text": "x" * length}, 1) for length in (0, 90, 100, 110, 70_000)]
    seen += [
        comm.gather((rank, "g" * 3000 * rank), 2),
        comm.scatter([[i] * i for i in range(size)] if rank == 3 else None, 3),
        comm.allgather({rank: None}),
        comm.alltoall([(rank, i) for i in range(size)]),
        [comm.reduce(mine, root=root) for root in range(size)],
        comm.allreduce(str(rank)),
        comm.allreduce(mine, op=lambda a, b: b + a),
        (comm.scan(mine), comm.exscan(mine), mine),
    ]
    return seen


@case(compiled=False, oracle=False)
def the_same_bits_everywhere(comm):
    for size in (1, 100, 50_000):
        mine = np.random.default_rng(comm.rank).normal(size=size) * 10.0 ** (4 * comm.rank)
        got = np.empty((4, size))
        for row in got[:2]:
            comm.Allreduce(mine, row)
        MPI.Request.Waitall([comm.Iallreduce(mine, row) for row in got[2:]])
        assert len(set(comm.allgather(got.tobytes()))) == 1
        assert np.array_equal(got[::2], got[1::2])


@case(compiled=False, oracle=False)
def dtypes_that_mpi_lacks(comm):
    for dtype in ("float16", "m8[ms]"):
        mine = (np.arange(600) % 7 + comm.rank).astype(dtype)
        comm.Allreduce(MPI.IN_PLACE, mine)
        assert np.array_equal(mine, (4 * (np.arange(600) % 7) + 6).astype(dtype))
    mine = np.array([(comm.rank, b"ab")], "i2,S3")
    got = np.zeros(comm.size, mine.dtype)
    comm.Allgather(mine, got)
    assert got.tolist() == [(rank, b"ab") for rank in range(comm.size)]


@case(compiled=False, oracle=False, layouts=ENDPOINTS)
def bad_arguments(comm):
    a, b = np.zeros(4), np.zeros(4)
    for error, words, call in [
        (MPI.ERR_ROOT, ("Bcast", 9), lambda: comm.Bcast(a, 9)),
        (MPI.ERR_OP, ("BAND", "float64"), lambda: comm.Allreduce(a, b, MPI.BAND)),
        (MPI.ERR_OP, ("REPLACE",), lambda: comm.Iallreduce(a, b, MPI.REPLACE)),
        (MPI.ERR_OP, ("null",), lambda: comm.Scan(a, b, MPI.OP_NULL)),
        (MPI.ERR_ARG, (32, 24), lambda: comm.Allreduce(a, b[:3])),
        (MPI.ERR_TYPE, ("float64", "int64"), lambda: comm.Allreduce(a, b.view(int))),
        (MPI.ERR_COUNT, ("blocks",), lambda: comm.Allgather(a[:1], b[:3])),
        (MPI.ERR_TRUNCATE, (16, 8), lambda: comm.Allgather(a[:2], b)),
        (MPI.ERR_COUNT, ("block 3",), lambda: comm.Alltoallv(a, (b, [1, 1, 1, 2]))),
        (MPI.ERR_ARG, (4, 3), lambda: comm.Allgatherv(a[:1], (b, [1, 1, 1]))),
        (MPI.ERR_BUFFER, ("IN_PLACE",), lambda: comm.Allreduce(a, MPI.IN_PLACE)),
    ]:
        with raises(error, *words):
            call()
    assert comm.allreduce(1) == comm.size


@case(compiled=False, oracle=False, layouts=("threads", "shm"))
def disagreements_name_both_sides(comm):
    """Where all ranks wait for all, each raises, and the communicator stays usable."""
    odd = comm.rank == 2
    for size in (1, 5000):
        a, b = np.ones(size + 1), np.zeros(size + 1)
        with raises(None, "Barrier", "Allreduce"):
            comm.Barrier() if odd else comm.Allreduce(a, b)
        with raises(MPI.ERR_OP, "SUM", "MAX"):
            comm.Allreduce(a, b, MPI.MAX if odd else MPI.SUM)
        with raises(MPI.ERR_TRUNCATE, 8 * size, 8 * size + 8):
            comm.Allreduce(a[odd:], b[odd:])
        whole = np.zeros((comm.size, size + 1), int if odd else float)
        with raises(MPI.ERR_TYPE, "float64", "int64"):
            comm.Allgather(a.view(whole.dtype), whole)
        counts = [size, 1, 0, 0][:: -1 if odd else 1]
        with raises(MPI.ERR_COUNT, "other counts"):
            comm.Reduce_scatter(a, b[: counts[comm.rank]], counts)
        assert not b.any() and not whole.any()
    assert comm.allreduce(1) == comm.size
