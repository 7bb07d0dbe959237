"""What the builtins behind Python's calls must get right: arguments, results and references."""

import copy
import functools
import gc
import sys
import tracemalloc
from unittest import mock

import numpy as np

from harness.chapter import MPI, case


@case(compiled=False, derived=False, quick=True)
def every_way_to_call(comm):
    sent, got, me = np.arange(3.0), np.zeros((4, 3)), comm.rank
    built = {"".join(["so", "urce"]): me}  # a keyword that is not interned
    comm.Sendrecv(sent, np.int8(me), recvbuf=got[0], **built)
    type(comm).Sendrecv(comm, source=me, recvbuf=got[1], dest=me, sendbuf=sent)
    functools.partial(comm.Sendrecv, sent, me)(True, got[2], me, 1)
    refused = []
    for args, keywords in ((sent,), {}), ((sent, me), {"dest": me}), ((sent, "0"), {}):
        try:
            comm.Send(*args, **keywords)
        except TypeError:
            refused.append(True)
    return got, refused


@case(compiled=False, derived=False)
def comparing_handles(comm):
    twin, group = comm.Dup(), comm.Get_group()
    others = comm, copy.copy(comm), twin, MPI.COMM_NULL, group, None, 0, mock.ANY
    seen = [[(comm == other, comm != other) for other in others] for _ in range(2)]
    twin.Free()
    group.Free()
    return seen, twin == MPI.COMM_NULL, twin != MPI.REQUEST_NULL, group != MPI.GROUP_NULL


@case(compiled=False, derived=False)
def every_form_of_a_target(comm):
    win = MPI.Win.Allocate(64, 8, comm=comm)
    memory = np.frombuffer(win.tomemory())
    memory[:] = 0
    forms = None, 1, np.int32(2), [3], (4, 1), [5, 1, MPI.DOUBLE], (np.int8(6), 1, MPI.DOUBLE)
    win.Fence()
    for value, target in zip(values := np.arange(1.0, 8).reshape(7, 1), forms):
        win.Put(value, (comm.rank + 1) % comm.size, target)
    win.Fence()
    result = memory.copy()
    win.Free()
    return result, values


@case(compiled=False, derived=False, oracle=False, layouts=("threads", "shm"))
def a_send_to_oneself_is_cancelled_at_once(comm):
    request, status = comm.issend("text", comm.rank), MPI.Status()
    request.cancel()
    assert request.get_status(status) and status.Is_cancelled()
    request.Free()


def _many_calls(comm, cart, group, array, item, status):
    me = comm.rank
    requests = [comm.Irecv([array, 1, MPI.DOUBLE], me), comm.Isend(b"8 bytes!", me)]
    MPI.Request.Testany([MPI.REQUEST_NULL])
    MPI.Request.Waitall(requests, [status])
    MPI.Request.waitall([comm.irecv(source=me), comm.isend(item, me)])
    comm.send(item, me)
    comm.mprobe(me).recv(status)
    comm.sendrecv(item, me, source=me)
    comm.Allgatherv(array[:1], [array[1:], [1] * comm.size])
    assert comm.allgather(item) and comm != cart
    assert cart.Shift(0, 1) and cart.dims and cart.coords and group.Translate_ranks()
    for bad in [array, 99, MPI.DOUBLE], [array, "text"], item:
        try:  # noqa: SIM105
            comm.Send(bad, me)
        except (MPI.Exception, TypeError):
            pass


@case(compiled=False, derived=False, oracle=False, layouts=("threads",))
def calls_and_caught_errors_leave_nothing(comm):
    cart, group = comm.Create_cart([comm.size]), comm.Get_group()
    given = comm, cart, group, np.zeros(5), {"key": 0.5}, MPI.Status()
    counts, sizes = [], []
    for calls in 20, 200:
        for _ in range(calls):
            _many_calls(*given)
        comm.Barrier()
        counts.append([sys.getrefcount(each) for each in given])
        if comm.rank == 0:
            tracemalloc.start()
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
        comm.Barrier()
    tracemalloc.stop()
    cart.Free()
    group.Free()
    assert np.ptp(counts, axis=0).max() < 20, counts  # another thread may still hold a few
    assert not sizes or sizes[1] - sizes[0] < 16 * 200 * comm.size, sizes
