"""Corners of the Python interface, one for each kind of failure that mpi4py's own suite showed."""

import copy
import pickle

import numpy as np
import pytest

from harness.chapter import MPI, case, raises
from harness.ring import neighbours

corner = case(compiled=False, derived=False, layouts=("threads", "shm2+2"))
#: For what mpi4py does only on some libraries.
on_threads = case(compiled=False, oracle=False, derived=False, layouts=("threads",))


def subtract(left, right, datatype):
    return left - right


@corner
def constants_are_their_own_copies(comm):
    constants = MPI.COMM_NULL, MPI.GROUP_EMPTY, MPI.REQUEST_NULL, MPI.MESSAGE_NO_PROC, MPI.WIN_NULL
    for constant in constants:
        assert pickle.loads(pickle.dumps(constant)) is copy.copy(constant) is constant
        other = copy.deepcopy(type(constant)(constant))
        assert other == constant and other is not constant


@on_threads
def names_of_null_handles(comm):
    assert (MPI.COMM_NULL.name, MPI.WIN_NULL.name) == ("MPI_COMM_NULL", "MPI_WIN_NULL")


@corner
def constructors_check_the_kind(comm):
    grid, request = comm.Create_cart([comm.size]), comm.Recv_init(None, MPI.PROC_NULL)
    wrong = (MPI.Intercomm, comm), (MPI.Topocomm, comm), (MPI.Graphcomm, grid)
    for cls, handle in (*wrong, (MPI.Grequest, request)):
        with pytest.raises(TypeError):
            cls(handle)
    assert MPI.Intracomm(grid) == MPI.Topocomm(grid) == grid and MPI.Prequest(request) == request
    grid.Free()
    request.Free()


@corner
def subclasses_with_their_own_new(comm):
    for base in (MPI.Request, MPI.Message, MPI.Group, MPI.Win, MPI.Op):

        class Mine(base):
            def __new__(cls, handle=None):
                return super().__new__(cls, handle)

        assert type(Mine(base())) is Mine and not Mine(base())


@on_threads
def integers_for_handles(comm):
    request = comm.Send_init(np.ones(1), comm.rank)
    request.Start()
    message, op = comm.Mprobe(comm.rank), MPI.Op.Create(subtract)
    pairs = (MPI.Request, request), (MPI.Message, message), (MPI.Op, op)
    numbers = [np.int32(handle.toint()) for _, handle in pairs]
    for (cls, handle), number in zip(pairs, numbers):
        found = cls.fromint(int(number))
        assert found == handle and type(found) is type(handle)
    message.Recv(np.empty(1))
    request.Wait()
    request.Free()
    op.Free()
    assert not any(cls.fromint(int(number)) for (cls, _), number in zip(pairs, numbers))


@corner
def a_pickled_operation(comm):
    op = MPI.Op.Create(subtract)
    twin = pickle.loads(pickle.dumps(op))
    op.Free()
    result = twin(5, 3), twin.is_commutative
    twin.Free()
    return result


@corner
def a_message_from_nobody_ends(comm):
    messages = [comm.Mprobe(MPI.PROC_NULL) for _ in range(4)]
    messages[0].Recv(None)
    messages[1].Irecv(None).Wait()
    messages[2].recv()
    MPI.MESSAGE_NO_PROC.Recv(None)
    return [bool(message) for message in (*messages, MPI.MESSAGE_NO_PROC)]


@corner
def statuses_grow_only_as_needed(comm):
    requests = [comm.irecv(source=comm.rank, tag=tag) for tag in range(3)]
    statuses = []
    assert MPI.Request.Testsome(requests, statuses) == statuses == []
    comm.ssend("one", comm.rank, 1)
    some = MPI.Request.waitsome(requests, statuses)
    for tag in (0, 2):
        comm.ssend(tag, comm.rank, tag)
    first = MPI.Status()
    MPI.Request.Waitall(requests, (first,))
    return some, [status.tag for status in statuses], first.tag


@on_threads
def an_empty_status_has_no_error(comm):
    status = MPI.Status()
    status.error = MPI.ERR_OTHER
    MPI.Request.Get_status_any([MPI.Request()], status)
    assert status.error == MPI.SUCCESS


@corner
def a_generalised_request_with_a_result(comm):
    request = MPI.Grequest.Start()
    request.complete("done")
    return request.wait(), request.wait()


@corner
def counts_of_no_axes(comm):
    left, right = neighbours(comm)
    got = np.zeros(3)
    comm.Sendrecv([np.ones(3), np.array(2)], right, 0, got, left)
    return got


@corner
def bad_specifications(comm):
    room, types = bytearray(4 * comm.size + 1), [MPI.BYTE] * comm.size
    with pytest.raises(KeyError):
        comm.Send([room, 0, "\0"], comm.rank)
    with pytest.raises(ValueError):
        comm.Send([room, None, MPI.DATATYPE_NULL], comm.rank)
    with pytest.raises(ValueError):
        comm.Alltoallv([room, MPI.INT], [room.copy(), MPI.INT])
    with pytest.raises(ValueError):
        comm.Alltoallw([MPI.BOTTOM, None, [0] * comm.size, types], [room, types])
    with pytest.raises(BufferError):
        MPI.Attach_buffer(bytes(1000))


@on_threads
def a_buffer_for_recv_is_deprecated(comm):
    comm.Barrier()
    if comm.rank == 0:  # a process has one filter of warnings
        with pytest.warns(UserWarning, match="deprecated"):
            comm.recv(bytearray(8), MPI.PROC_NULL)
    comm.Barrier()


@on_threads
def a_key_whose_function_raises(comm):
    keyval, own = MPI.Comm.Create_keyval(None, lambda *args: 1 / 0), comm.Dup()
    own.Set_attr(keyval, 1)
    with raises(MPI.ERR_OTHER, "ZeroDivisionError"):
        own.Delete_attr(keyval)
    assert own.Get_attr(keyval) is None
    own.Free()
    MPI.Comm.Free_keyval(keyval)


@on_threads
def a_dynamic_window_has_no_address(comm):
    win = MPI.Win.Create_dynamic(comm=comm)
    assert MPI.Get_address(win.tomemory()) == 0
    win.Free()


@corner
def blocks_at_addresses(comm):
    ring = comm.Create_cart([comm.size], [True])
    sent = [np.full(2, 10 * comm.rank + side, np.int32) for side in range(2)]
    got = [np.zeros(size, np.int32) for size in (2, 1 << 20)]  # on the heap, and far from it
    specs = [
        [MPI.BOTTOM, [2, 2], [*map(MPI.Get_address, arrays)], [MPI.INT, MPI.INT]]
        for arrays in (sent, got)
    ]
    ring.Neighbor_alltoallw(*specs)
    ring.Free()
    return [array[:3] for array in got]


@case(compiled=False, oracle=False, derived=False, layouts=("shm2+2",))
def the_first_memory_may_be_out_of_reach(comm):
    win = MPI.Win.Create(bytearray(10 + comm.rank), comm=comm)
    assert len(win.Shared_query(MPI.PROC_NULL)[0]) == (10 if comm.process == 0 else 0)
    win.Free()
