"""Handles as values in compiled code, and the lifetime of the buffers that they refer to."""

import gc
import weakref

import mpi4py.MPI
import numpy as np
from numba import typed

from harness.chapter import MPI, ORACLE, case, helper
from harness.ring import neighbours

REQUEST = None if ORACLE else MPI.types.request


def across_the_boundary(run, comm):
    left, right = neighbours(comm)
    got, status = np.full(2, -1), MPI.Status()
    inbound = comm.Irecv(got[:1], left, 1)
    same, outbound = run(comm, inbound, status, got[1:])
    assert inbound == MPI.REQUEST_NULL, "completion in compiled code did not null the request"
    assert (status.source, status.tag, got[0]) == (left, 1, left)
    assert same == comm and isinstance(outbound, MPI.Request) and outbound
    comm.Barrier()
    comm.Send(np.full(1, 42), right, 2)
    outbound.Wait()
    assert got[1] == 42


@case(oracle=False, driver=across_the_boundary)
def passed_in_and_returned(comm, request, status, got):
    left, right = neighbours(comm)
    comm.Send(np.full(1, comm.rank), right, 1)
    request.Wait(status)
    return comm, comm.Irecv(got, left, 2)


@case(oracle=False, python=False)
def kept_in_containers(comm):
    left, right = neighbours(comm)
    data, got = np.full(1, comm.rank), np.full((3, 1), -1)
    comms = [comm, comm]
    listed = typed.List.empty_list(REQUEST)
    listed.append(comms[0].Irecv(got[0], left, 0))
    keyed = {7: comms[1].Irecv(got[1], left, 1)}
    pair = (comm.Irecv(got[2], left, 2), comm.Isend(data, right, 2))
    everything = [listed[0], keyed[7], pair[0], pair[1]]
    for tag in range(2):
        comm.Send(data, right, tag)
    MPI.Request.Waitall(listed)
    keyed[7].Wait()
    MPI.Request.Waitall(pair)
    assert np.all(got == left), "wrong data"
    for request in everything:
        assert request == MPI.REQUEST_NULL, "a reference to a completed request is not null"


@case
def optional_arguments_and_foreign_constants(comm):
    left, right = neighbours(comm)
    status, got = MPI.Status(), np.zeros(2)
    start = MPI.Wtime()
    request = comm.Isend((np.full(2, comm.rank + 0.5), mpi4py.MPI.DOUBLE), np.int32(right), 3)
    comm.Recv(got, mpi4py.MPI.ANY_SOURCE, mpi4py.MPI.ANY_TAG, status if comm.rank % 2 else None)
    request.Wait()
    comm.Send(got if comm.rank == 0 else None, mpi4py.MPI.PROC_NULL)
    return got, status.source, status.tag, MPI.Wtime() >= start, MPI.Wtick() > 0


@helper
def post_temporaries(comm, size):
    left, right = neighbours(comm)
    return [comm.Irecv(np.empty(size), left, 1), comm.Issend(np.full(size, 1.0), right, 2)]


@case(oracle=False)
def requests_keep_their_buffers(comm):
    """Were the temporaries freed, the arrays made next would take their memory."""
    left, right = neighbours(comm)
    for size in (4, 3000, 50_000):
        requests = post_temporaries(comm, size)
        bystanders = [np.full(size, 7.0) for _ in range(6)]
        comm.Barrier()
        got = np.zeros(size)
        comm.Sendrecv(np.full(size, 2.0), right, 1, got, left, 2)
        MPI.Request.Waitall(requests)
        assert np.all(got == 1.0), "a send read freed memory"
        for bystander in bystanders:
            assert np.all(bystander == 7.0), "a receive wrote into freed memory"


def watch_buffer(run, comm):
    got = np.zeros(3)
    reference = weakref.ref(got)
    request = run(comm, got)
    del got
    gc.collect(0)
    assert reference() is not None, "the buffer was dropped while its receive was pending"
    comm.Send(np.ones(3), comm.rank)
    request.Wait()
    gc.collect(0)
    assert reference() is None, "the buffer was kept after its receive had completed"


@case(oracle=False, driver=watch_buffer)
def completion_lets_the_buffer_go(comm, got):
    return comm.Irecv(got, comm.rank)


@case
def stores_into_persistent_buffers_stay(comm):
    """Nothing reads `data` after the stores, and Numba drops those where there is a closure."""
    left, right = neighbours(comm)
    data, got = np.zeros(1), np.zeros(1)
    requests = [comm.Send_init(data, right), comm.Recv_init(got, left)]

    def exchange():
        MPI.Prequest.Startall(requests)
        MPI.Request.Waitall(requests)

    data[0] = comm.rank + 1.0
    exchange()
    first = got[0]
    data[0] = comm.rank + 11.0
    exchange()
    for request in requests:
        request.Free()
    return first, got[0]
