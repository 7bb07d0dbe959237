"""Derived datatypes in messages, and the spellings of buffers that name a datatype."""

import threading

import numpy as np
import pytest
from mpi4py.util import dtlib

from harness.chapter import ENDPOINTS, MPI, case, raises
from harness.random_types import filled, random_type
from harness.ring import neighbours

EVERYWHERE = (*ENDPOINTS, "passthrough")


def shift(comm, data, count, datatype, got, room, other):
    """Sends items to the right. Returns how many came, and how many elements."""
    left, right = neighbours(comm)
    status = MPI.Status()
    receive = comm.Irecv([got, room, other], left)
    comm.Send([data, count, datatype], right)
    receive.Wait(status)
    return status.Get_count(other), status.Get_elements(other)


def digest(array):
    return int(np.dot(array.astype(np.int64), np.arange(array.size) % 1009 + 1))


def one_random_type(run, comm):
    rng, results = np.random.default_rng(1), []
    for seed in range(40):
        datatype = random_type(rng)
        count = 1 + (0, 2, 6000, 90_000)[seed % 4] // datatype.extent * 3
        got = np.zeros((count + 1) * datatype.extent, np.uint8)
        data = filled(datatype, count, seed + comm.rank)
        results.append((run(comm, data, count, datatype, got, count + 1, datatype), digest(got)))
        datatype.Free()
    return results


random_types = case(shift, driver=one_random_type, quick=True)


def two_random_types(run, comm):
    rng, results = np.random.default_rng(2), []
    for seed in range(40):
        sent, received = (random_type(rng, MPI.DOUBLE) for _ in "sr")
        count = 1 + (0, 5000, 100_000)[seed % 3] // sent.size
        room = -(-count * sent.size // received.size)
        got, flat = np.zeros(room * received.extent, np.uint8), np.zeros(count * sent.size, "u1")
        data = filled(sent, count, seed + comm.rank)
        counts = run(comm, data, count, sent, got, room, received)
        run(comm, data, count, sent, flat, flat.size // 8, MPI.DOUBLE)
        results.append((counts[0] == MPI.UNDEFINED, counts[1], digest(got), digest(flat)))
        sent.Free()
        received.Free()
    return results


types_of_one_signature = case(shift, driver=two_random_types, compiled=False)


@case(compiled=False)
def long_runs_of_different_lengths(comm):
    """Between threads, these are copied with no packing."""
    data, results = np.arange(3 * 40_000.0) + comm.rank, []
    vectors = [MPI.DOUBLE.Create_vector(38_400 // n, n, 2 * n + 1) for n in (1, 64, 96, 640)]
    vectors.append(MPI.DOUBLE.Create_indexed([20_000, 100, 18_300], [70_000, 5, 900]))
    for sent in vectors:
        for received in vectors:
            got = np.zeros_like(data)
            shift(comm, data, 1, sent.Commit(), got, 1, received.Commit())
            results.append(digest(got))
    for vector in vectors:
        vector.Free()
    return results


@case(compiled=False)
def transposes_and_reversals(comm):
    left, right = neighbours(comm)
    data, got = np.arange(12.0).reshape(3, 4) + comm.rank, np.zeros((4, 12))
    column = MPI.DOUBLE.Create_vector(3, 1, 4)
    columns = column.Create_resized(0, 8).Commit()
    backwards = MPI.DOUBLE.Create_vector(3, 1, -2)
    below = backwards.Create_resized(0, 8).Commit()
    nothing = MPI.DOUBLE.Create_contiguous(0).Commit()
    comm.Sendrecv([data, 4, columns], right, 0, got[0], left)
    comm.Sendrecv([data, (2, 7), below], right, 0, got[1], left)
    comm.Sendrecv([data, 3, nothing], right, 0, [got[2], 5, nothing], left)
    got[3] = data.ravel()
    comm.Sendrecv_replace([got[3], (2, 1), columns], right, 0, left)
    for datatype in (column, columns, backwards, below, nothing):
        datatype.Free()
    return got


def at_addresses(run, comm):
    def describe(*arrays):
        addresses = [MPI.Get_address(array) for array in arrays]
        datatypes = [dtlib.from_numpy_dtype(array.dtype) for array in arrays]
        return MPI.Datatype.Create_struct([*map(len, arrays)], addresses, datatypes).Commit()

    data = np.arange(3000.0) + comm.rank, np.full(3, comm.rank, "i2")
    got = tuple(map(np.zeros_like, data))
    sent, received = describe(*data), describe(*got)
    run(comm, sent, received)
    sent.Free()
    received.Free()
    return got


@case(driver=at_addresses)
def bottom(comm, sent, received):
    left, right = neighbours(comm)
    comm.Sendrecv([MPI.BOTTOM, 1, sent], right, 0, [MPI.BOTTOM, 1, received], left)


@case(compiled=False)
def records_and_packing(comm):
    left, right = neighbours(comm)
    dtype = np.dtype([("id", "i2"), ("position", "f8", (3,)), ("alive", "?")], align=True)
    record = dtlib.from_numpy_dtype(dtype).Commit()
    data, got = np.zeros((2, 500), dtype)
    data["id"], data["position"], data["alive"] = comm.rank, np.arange(1500).reshape(-1, 3), True
    packed = bytearray(500 * record.size)
    status = MPI.Status()
    comm.Sendrecv([data, record], right, 0, [packed, MPI.PACKED], left, 0, status)
    comm.Sendrecv([packed, MPI.PACKED], right, 0, [got, record], left)
    count = status.Get_count(record)
    stream = bytearray(record.Pack_size(500, comm))
    assert record.Pack(got, stream, 0, comm) == record.Unpack(stream, 0, data, comm=comm)
    comm.Sendrecv_replace([stream, MPI.PACKED], right, 0, left)
    record.Unpack(stream, 0, got, comm)
    pairs = MPI.DOUBLE_INT.Create_vector(2, 1, 2).Commit()
    mine = np.zeros(3, np.dtype([("value", "f8"), ("index", "i4")], align=True))
    mine["index"], theirs = np.arange(3) + comm.rank, np.zeros_like(mine)
    comm.Sendrecv([mine, 1, pairs], right, 0, [theirs, MPI.DOUBLE_INT], left, 0, status)
    record.Free()
    pairs.Free()
    return got["id"].copy(), got["position"].copy(), count, theirs["index"].copy(), status.count


@case(compiled=False)
def operations_on_types_with_gaps(comm):
    """The function sees items as they lie in memory, and the gaps of the result stay."""
    results = []
    for fields, count in (("i2,f8", 1), ("i2,f8", 3000), ("f8,i2", 1), ("f8,i2", 7)):
        dtype = np.dtype(fields, align=True)

        def add(left, inout, datatype, dtype=dtype):
            for name in dtype.names:
                np.frombuffer(inout, dtype)[name] += np.frombuffer(left, dtype)[name]

        op, record = MPI.Op.Create(add, True), dtlib.from_numpy_dtype(dtype).Commit()
        data, got = np.zeros(count, dtype), np.full((2, count * 16), 9, np.uint8)
        data["f0"], data["f1"] = np.arange(count) + comm.rank, comm.rank**2
        comm.Allreduce([data, record], [got[0], record], op)
        request = comm.Iscan([data, record], [got[1], record], op)
        record.Free()
        request.Wait()
        op.Free()
        results.append(digest(got.ravel()))
    return results


@case(compiled=False)
def freed_while_in_use(comm):
    left, right = neighbours(comm)
    data, got = np.arange(60_000.0) + comm.rank, np.zeros(60_000)
    datatype = MPI.DOUBLE.Create_indexed([9000, 1, 7000], [30_000, 2, 5]).Commit()
    requests = [
        comm.Recv_init([got, 1, datatype], left),
        comm.Send_init([data, 1, datatype], right),
    ]
    datatype.Free()
    for count in range(1, 4):  # these take the freed handle, and its memory
        other = MPI.DOUBLE.Create_indexed([count, 2, 1], [7, 3, 0]).Commit()
        comm.Sendrecv([data, 1, other], right, 1, [got[100:], 1, other], left, 1)
        other.Free()
    early = got.copy()
    MPI.Prequest.Startall(requests)
    MPI.Request.Waitall(requests)
    for request in requests:
        request.Free()
    return digest(early), digest(got)


def free_from_another_thread(run, comm):
    datatype = MPI.DOUBLE.Create_indexed([2, 1], [3, 0]).Commit()
    got, word = np.zeros(5), np.zeros(1)

    def free_and_answer():
        comm.Recv(word, comm.rank, 1)
        datatype.Free()
        for _ in range(3):
            other = MPI.DOUBLE.Create_indexed([1, 2], [4, 1]).Commit()
            comm.Send([got, 1, other], MPI.PROC_NULL)
            other.Free()
        comm.Send(np.arange(1.0, 4.0), comm.rank, 2)

    thread = threading.Thread(target=free_and_answer)
    thread.start()
    run(comm, got, datatype)
    thread.join()
    assert list(got) == [3, 0, 0, 1, 2]


@case(oracle=False, driver=free_from_another_thread, layouts=("threads",), derived=False)
def freed_during_a_blocking_call(comm, got, datatype):
    comm.Sendrecv(1.0, comm.rank, 1, [got, 1, datatype], comm.rank, 2)


def misuse(run, comm):
    memory = np.zeros(30)
    got = memory[10:20]
    column = MPI.DOUBLE.Create_vector(4, 1, 3)
    backwards = MPI.DOUBLE.Create_vector(2, 1, -1).Commit()
    with raises(MPI.ERR_TYPE, "Recv", "Commit"):
        run(comm, got, 1, column)
    column.Commit()
    for array, count, datatype in [
        (got[:-1], 1, column), (got, 2, column), (got, 2**62, column), (got, 1, backwards),
        (got, -1, column),
    ]:  # fmt: skip
        with raises(MPI.ERR_COUNT, "Recv"):
            run(comm, array, count, datatype)
    run(comm, got, 1, column)
    comm = MPI.Comm(comm)  # as compiled pass-through is given mpi4py's own
    with raises(MPI.ERR_BUFFER, "contiguous"):
        comm.Recv([memory[::2], 1, column], MPI.PROC_NULL)
    with raises(MPI.ERR_BUFFER, "Get_address"):
        comm.Recv([MPI.BOTTOM, 1, column], MPI.PROC_NULL)
    with raises(MPI.ERR_COUNT, "give a count"):
        comm.Recv([memory[:15], column], MPI.PROC_NULL)
    with pytest.raises(TypeError, match="datatype"):
        comm.Recv([got, [1], [2]], MPI.PROC_NULL)
    with pytest.raises(ValueError, match="scalar"):
        comm.Recv(1.0, MPI.PROC_NULL)
    column.Free()
    backwards.Free()
    with raises(MPI.ERR_TYPE, "freed"):
        run(comm, got, 1, column)


@case(oracle=False, driver=misuse, layouts=("threads", "passthrough"), derived=False)
def bad_datatypes(comm, got, count, datatype):
    comm.Recv([got, count, datatype], MPI.PROC_NULL)


@case(compiled=False, oracle=False, layouts=("threads",), derived=False)
def padding_on_one_side_is_refused(comm):
    pairs = np.zeros(4, np.dtype("f8,i4", align=True))
    struct = dtlib.from_numpy_dtype(pairs.dtype).Commit()
    for padded in (pairs.copy(), [pairs.copy(), MPI.DOUBLE_INT]):
        with raises(MPI.ERR_TYPE, "padding"):
            comm.Sendrecv([pairs, struct], comm.rank, 0, padded, comm.rank)
    struct.Free()


@case
def lists(comm):
    left, right = neighbours(comm)
    data, got = np.arange(8.0) + 10 * comm.rank, np.full((3, 8), -1.0)
    comm.Sendrecv([data, MPI.DOUBLE], right, 0, recvbuf=[got[0], 8, MPI.DOUBLE], source=left)
    comm.Sendrecv([data, [2, 3], MPI.DOUBLE], right, 0, [got[1], (2, 1)], left)
    counts, starts = np.array([1, 2, 1, 3]), [7, 5, 3, 0]
    comm.Allgatherv([data, counts[comm.rank]], [got[2], counts, starts, MPI.DOUBLE])
    ranks = np.zeros(7, np.int64)
    comm.Allgatherv(np.full(counts[comm.rank], comm.rank), [ranks, counts])
    return got, ranks


@case(oracle=False, layouts=EVERYWHERE)
def scalars(comm):
    left, right = neighbours(comm)
    requests = [comm.Issend(comm.rank + 0.5 * step, right, step) for step in range(3)]
    value, total = np.zeros(1), np.zeros(1, np.int32)
    for step in range(3):
        comm.Recv(value, left, step)
        assert value[0] == left + 0.5 * step, "a scalar did not outlast its call"
    MPI.Request.Waitall(requests)
    comm.Allreduce([np.int32(comm.rank), MPI.INT], total)
    assert total[0] == 6, "a scalar was not reduced"
