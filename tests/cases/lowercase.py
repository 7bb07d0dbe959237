"""Lowercase calls that compile, alone and where they meet Python, and objects with large arrays."""

import copy
import pickle

import numpy as np

from harness.chapter import MPI, case, raises
from harness.ring import neighbours


def _as_python(run, comm):
    """Run the case's own Python on odd ranks, so that the two modes meet."""
    return (getattr(run, "py_func", run) if comm.rank % 2 else run)(comm)


def _values_in_mpi4py(comm):
    left, right = neighbours(comm)
    sent = comm.rank + 0.5, (comm.rank, -(2**40), True, 1j)
    return [comm.sendrecv(each, right, 0, None, left) for each in sent], left, 300 * left


@case(oracle=_values_in_mpi4py, driver=_as_python, derived=False, quick=True)
def values_between_two_ranks(comm):
    left, right = neighbours(comm)
    number = comm.sendrecv(comm.rank + 0.5, right, source=left)
    several = comm.sendrecv((comm.rank, -(2**40), True, 1j), right, source=left)
    status = MPI.Status()
    comm.send(np.int16(300 * comm.rank), right, tag=5)
    wider = comm.recv(64, tag=5, status=status)
    return (number, several), status.source, wider


@case(driver=_as_python, derived=False)
def values_in_collectives(comm):
    rank, size = comm.rank, comm.size
    table = np.arange(6.0).reshape(2, 3).T * rank if rank == 2 else np.empty((0, 0))
    return (
        comm.bcast((rank, 0.5 * rank), root=1),
        comm.bcast(table, root=2),
        comm.bcast(np.full(20_000 * rank, rank), root=3).sum(),
        comm.scatter([10 * rank + i for i in range(size)], root=2),
        comm.alltoall([rank + 0.25 * i for i in range(size)]),
        comm.allgather(rank > 1),
        comm.gather(rank, root=2),
    )


def _each_kind_both_ways(run, comm):
    """Rank 0 is compiled, and sends back what Python has sent it."""
    record = np.array([(1, 0.5), (2, 1.5)], [("i", "i8"), ("x", "f8")])
    value = (
        np.uint64(2**63 + 1), -(2**63), np.float32(0.1), np.complex64(1 - 2j), (np.True_, False),
        np.datetime64("2020-02-29"), np.timedelta64(-3, "s"), np.uint8(255), np.int8(-128),
    )  # fmt: skip
    arrays = record, np.eye(3, dtype=bool)[::-1]
    if comm.rank == 0:
        run(comm, value, *arrays)
        return
    comm.bcast(value, 1)
    assert comm.bcast(None, 0) == value
    for array in arrays:
        comm.bcast(array, 1)
        back = comm.bcast(None, 0)
        assert back.dtype == array.dtype and np.array_equal(back, array) and back.flags.writeable


@case(oracle=False, python=False, driver=_each_kind_both_ways, layouts=("threads",), derived=False)
def every_kind_of_value(comm, value, records, flags):
    comm.bcast(comm.bcast(value, 1), 0)
    comm.bcast(comm.bcast(records, 1), 0)
    comm.bcast(comm.bcast(flags, 1), 0)


def _in_both_modes(run, comm):
    with raises(MPI.ERR_OTHER, "allreduce", "compile it on all ranks or on none"):
        _as_python(run, pair := comm.Split(comm.rank // 2))
    pair.Free()


@case(oracle=False, python=False, driver=_in_both_modes, layouts=("threads",), derived=False)
def a_reduction_in_both_modes(comm):
    return comm.allreduce(1.0)


def _from_other_types(run, comm):
    for sent, words in ((2.5, "2.5 came"), (300, "300 came"), ("text", "'text' came")):
        request = comm.isend(sent, comm.rank)
        with raises(MPI.ERR_TYPE, "recv", words):
            run(comm, comm.rank)
        request.wait()
    assert run(comm, MPI.PROC_NULL) == 7


@case(oracle=False, python=False, driver=_from_other_types, layouts=("threads",), derived=False)
def a_value_of_another_type(comm, source):
    return comm.recv(np.int8(7), source)


@case(derived=False)
def handles_and_names(comm):
    message = comm.Mprobe(MPI.PROC_NULL)
    before = message == MPI.MESSAGE_NO_PROC
    message.Recv(np.zeros(1))
    request = MPI.Request.fromint(comm.Ibarrier().toint())
    return before, message == MPI.MESSAGE_NULL, request.Wait(), MPI.Get_processor_name()


@case(compiled=False)
def objects_with_large_arrays(comm):
    left, right = neighbours(comm)
    columns = np.asfortranarray(np.arange(30_000.0).reshape(100, 300))
    item = {"u": np.arange(70_001) + comm.rank, "v": columns, "few": np.ones(3, np.int8)}
    request = comm.isend(item, right, 1)
    item["u"] += 1  # which the message must not see
    copies = [comm.irecv(1 << 20, left, 1).wait(), comm.sendrecv(item, right, 2, None, left, 2)]
    request.wait()
    copies += comm.bcast(item, 1), *comm.allgather(item), *comm.alltoall([item] * comm.size)
    for each in copies:
        each["u"] *= 2
        assert each["u"].flags.aligned and each["v"].flags.f_contiguous
    return item["u"], copies, comm.allreduce(item["u"])


@case(compiled=False, derived=False)
def a_large_object_is_a_pickle(comm):
    request, status = comm.isend([np.arange(20_000)], comm.rank), MPI.Status()
    comm.Probe(comm.rank, status=status)
    comm.Recv(data := bytearray(status.count), comm.rank)
    request.wait()
    return pickle.loads(data)


@case(compiled=False, derived=False)
def copies_of_the_first_communicator(comm):
    twins = copy.deepcopy([comm])[0], comm.bcast(comm)
    return [(twin.rank, twin.allreduce(1)) for twin in twins], comm.Split(np.bool_(True)).size
