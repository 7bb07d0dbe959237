"""Buffers: element types, specifications, memory orders and strided views."""

import array

import numpy as np

from harness.chapter import MPI, case
from harness.ring import neighbours

NUMBA_TYPES = "? i1 u1 i2 u2 i4 u4 i8 u8 f4 f8 c8 c16".split()
RECORD = np.dtype([("id", "i2"), ("position", "f8", (3,)), ("alive", "?")])


def shift(comm, data, got):
    """Sends `data` to the right, and receives `got` from the left."""
    left, right = neighbours(comm)
    comm.Sendrecv(data, right, 0, got, left, 0)


def shifted(run, comm, data, got):
    run(comm, data, got)
    return got


def every_type(run, comm):
    samples = [((np.arange(7) * 37 + comm.rank) % 5 - 2).astype(code) for code in NUMBA_TYPES]
    return [shifted(run, comm, data, np.zeros_like(data)) for data in samples]


numeric_types = case(shift, driver=every_type)


def types_beyond_mpi4py(run, comm):
    def samples(rank):
        records = np.zeros(3000, RECORD)
        records["id"], records["position"] = rank, np.arange(9000).reshape(-1, 3)
        ticks = np.arange(4) + rank
        return records, ticks.astype("M8[s]"), ticks.astype("m8[ms]")

    for data, expected in zip(samples(comm.rank), samples(neighbours(comm)[0])):
        assert np.array_equal(shifted(run, comm, data, np.zeros_like(data)), expected), data.dtype


records_and_times = case(shift, oracle=False, driver=types_beyond_mpi4py)


@case(compiled=False, oracle=False)
def types_that_numba_lacks(comm):
    left = neighbours(comm)[0]
    for dtype in (np.float16, np.longdouble, np.clongdouble):
        got = shifted(shift, comm, np.arange(5).astype(dtype) / 3 + comm.rank, np.zeros(5, dtype))
        assert np.array_equal(got, np.arange(5).astype(dtype) / 3 + left), dtype


@case(compiled=False)
def buffer_protocol(comm):
    rank = comm.rank
    return [
        bytes(shifted(shift, comm, b"rank %d" % rank, bytearray(8))),
        list(shifted(shift, comm, array.array("i", [rank, 5]), array.array("i", [0, 0, 9]))),
        shifted(shift, comm, memoryview(np.full(2, rank + 0.5)), np.zeros(2)),
        bytes(shifted(shift, comm, bytearray([rank] * 2), memoryview(bytearray(4))[1:3]).obj),
        shifted(shift, comm, [None, 0, MPI.INT], [None, MPI.INT])[0],
    ]


def every_shape(run, comm):
    block = np.arange(24.0).reshape(2, 3, 4) + 100 * comm.rank
    frozen = block.ravel().copy()
    frozen.flags.writeable = False
    pairs = [
        (np.array(comm.rank + 0.5), np.array(0.0)),
        (np.empty(0), np.ones(2)),
        (frozen, np.zeros(24)),
        (block, np.zeros((4, 3, 2))),
        (block.T, np.zeros((4, 3, 2), order="F")),
        (block.T, np.zeros(24)),
        (block.ravel(), np.zeros((4, 3, 2), order="F")),
    ]
    return [shifted(run, comm, data, got) for data, got in pairs]


shapes_and_orders = case(shift, driver=every_shape)


@case
def specifications(comm):
    left, right = neighbours(comm)
    data, got, status = np.arange(6.0) + 10 * comm.rank, np.full((5, 6), -1.0), MPI.Status()
    comm.Sendrecv((data, MPI.DOUBLE), right, 0, (got[0], MPI.DOUBLE), left)
    comm.Sendrecv((data, 2, MPI.DOUBLE), right, 0, (got[1], 4, MPI.DOUBLE), left)
    comm.Sendrecv((data, 3), right, 0, (got[2], 3), left)
    comm.Sendrecv((data, (2, 3), MPI.DOUBLE), right, 0, (got[3], (2, 1), MPI.DOUBLE), left)
    comm.Sendrecv((data, 16, MPI.BYTE), right, 0, (got[4], MPI.BYTE), left, 0, status)
    return got, status.Get_count(MPI.DOUBLE), status.Get_count(MPI.DOUBLE_COMPLEX)


@case(compiled=False)
def specifications_from_python(comm):
    data = np.arange(6, dtype="i4") + 10 * comm.rank
    spellings = [
        lambda buffer: [buffer, MPI.INT],
        lambda buffer: [buffer, "i"],
        lambda buffer: [buffer, 2],
        lambda buffer: [buffer, np.int64(2), "i"],
        lambda buffer: [buffer, None, MPI.INT32_T],
        lambda buffer: [buffer, (2, 3)],
        lambda buffer: [buffer, (None, 4), MPI.INT],
        lambda buffer: [buffer, 2, 1, MPI.INT],
        lambda buffer: [buffer, 0, MPI.INT],
        lambda buffer: [buffer, 1, MPI.DOUBLE],
    ]
    got = np.full((len(spellings), 6), -1, "i4")
    for row, spell in zip(got, spellings):
        shift(comm, spell(data), spell(row))
    return got


@case(compiled=False, oracle=False)
def bytes_and_explicit_types_match_anything(comm):
    data = np.arange(4, dtype="f4") + comm.rank
    expected = np.arange(4, dtype="f4") + neighbours(comm)[0]
    raw, wide, narrow = bytearray(16), np.zeros(2), np.zeros(4, "f4")
    shift(comm, data, raw)
    shift(comm, data, (wide, MPI.FLOAT))
    shift(comm, data.tobytes(), narrow)
    small = shifted(shift, comm, data, np.zeros(16, np.uint8))
    assert bytes(raw) == wide.tobytes() == narrow.tobytes() == small.tobytes() == expected.tobytes()


@case(compiled=False, oracle=False)
def counts_are_in_records(comm):
    data, got = np.zeros(5, RECORD), np.zeros(5, RECORD)
    data["id"] = np.arange(5) + 1
    shift(comm, (data, (2, 1)), (got, (2, 3)))
    assert list(got["id"]) == [0, 0, 0, 2, 3]


def every_view(run, comm):
    """The view of a cube lands in the same view of another, and nothing else changes."""
    views = [
        lambda u: u[:, 0, 1],
        lambda u: u[::-1, 2, 2],
        lambda u: u[1, 1, ::3],
        lambda u: u[:, :, -1],
        lambda u: u[1:-1, 0, 1:-1],
        lambda u: u[::2, ::-1, 1],
        lambda u: u[:0, :, 0],
        lambda u: u.T[1:-1, 1, 1:-1],
    ]
    for n in (5, 110):
        cube = np.arange(float(n**3)).reshape(n, n, n)
        mine, theirs = cube + comm.rank / 4, cube + neighbours(comm)[0] / 4
        for number, view in enumerate(views):
            got, expected = np.zeros((3, n, n, n)), np.zeros_like(cube)
            view(expected)[...] = view(theirs)
            view(got[2])[...] = view(mine)
            run(comm, view(mine), *map(view, got))
            for call in range(3):
                assert np.array_equal(got[call], expected), (n, number, call)


@case(oracle=False, driver=every_view)
def strided_views(comm, data, nonblocking, persistent, replaced):
    left, right = neighbours(comm)
    again = comm.Recv_init(persistent, left, 1)
    again.Start()
    requests = [again, comm.Irecv(nonblocking, left, 0), comm.Isend(data, right, 0)]
    comm.Send(data, right, 1)
    MPI.Request.Waitall(requests)
    again.Free()
    comm.Sendrecv_replace(replaced, right, 2, left, 2)


@case(compiled=False, oracle=False)
def strided_views_travel_in_their_own_order(comm):
    grid = np.arange(30.0).reshape(5, 6)
    for view, order in ((grid[1:4, ::2], "C"), (grid.T[::2, 1:4], "F")):
        assert np.array_equal(shifted(shift, comm, view, np.zeros(9)), view.ravel(order)), order
    assert list(shifted(shift, comm, np.broadcast_to(2.0, 3), np.zeros(3))) == [2, 2, 2]
    records = np.zeros(4, RECORD)
    shift(comm, np.arange(4, dtype="i2"), records["id"])
    assert list(records["id"]) == [0, 1, 2, 3] and not records["position"].any()
    got = np.full((4, 4), -1.0)  # a short message fills the start of a view and keeps the rest
    shift(comm, np.array([1.0, 2.0, 3.0]), got[:, 1:3])
    assert list(got[:, 1:3].ravel()) == [1, 2, 3, -1, -1, -1, -1, -1] and np.sum(got == -1) == 13


@case(compiled=False, oracle=False)
def persistent_views_are_read_at_each_start(comm):
    left, right = neighbours(comm)
    u = np.zeros((6, 4))
    requests = [comm.Recv_init(u[:, 0], left), comm.Send_init(u[:, 2], right)]
    for step in range(3):
        u[:, 2] = 10 * step + comm.rank
        MPI.Prequest.Startall(requests)
        MPI.Request.Waitall(requests)
        assert np.all(u[:, 0] == 10 * step + left), "a stale column was sent"
    for request in requests:
        request.Free()


PAIR = np.dtype([("value", "f8"), ("index", "i4")], align=True)


@case
def counts_leave_out_padding(comm):
    left, right = neighbours(comm)
    mine, got, status = np.zeros(3, PAIR), np.zeros(5, PAIR), MPI.Status()
    mine["index"][:] = comm.rank
    comm.Sendrecv((mine, MPI.DOUBLE_INT), right, 0, (got, MPI.DOUBLE_INT), left, 0, status)
    return got["index"].copy(), status.Get_count(MPI.DOUBLE_INT), status.count
