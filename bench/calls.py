"""Kernels for messages and communicators, in mpi4py's spelling.

A kernel `(comm, a, b, n)` returns the seconds that this rank takes for n operations on its own
buffers a and b. It runs as it is or compiled, and makes the same calls as its twin in peer.c.
"""

from numba import njit
from numba.extending import register_jitable

from bench.library import MPI, begin, now

IN_FLIGHT = 64


@njit(cache=True, nogil=True)
def use(a):
    """Update all that was received, as a real program would."""
    for i in range(a.size):
        a[i] = 0.25 * a[i] + 1.0


@register_jitable
def _round_trips(comm, a, source, tag, n):
    rank = comm.rank
    start = begin(comm)
    for _ in range(n):
        if rank == 0:
            comm.Send(a, 1, 0)
        comm.Recv(a, source, tag)
        if rank == 1:
            comm.Send(a, 0, 0)
    return (now() - start) / 2


def pingpong(comm, a, b, n):
    """One way of a round trip."""
    return _round_trips(comm, a, 1 - comm.rank, 0, n)


def pingpong_any(comm, a, b, n):
    """Ping-pong with wildcard receives."""
    return _round_trips(comm, a, MPI.ANY_SOURCE, MPI.ANY_TAG, n)


def pingpong_split(comm, a, b, n):
    """Ping-pong on a derived communicator."""
    derived = comm.Split(0, comm.rank)
    seconds = _round_trips(derived, a, 1 - comm.rank, 0, n)
    derived.Free()
    return seconds


def pingpong_used(comm, a, b, n):
    """Ping-pong in which the receiver updates the data."""
    rank = comm.rank
    start = begin(comm)
    for _ in range(n):
        if rank == 0:
            comm.Send(a, 1, 0)
        comm.Recv(a, 1 - rank, 0)
        use(a)
        if rank == 1:
            comm.Send(a, 0, 0)
    return (now() - start) / 2


def pingpong_packed(comm, a, b, n):
    """Ping-pong of the strided view a, which NumPy packs into b."""
    rank = comm.rank
    start = begin(comm)
    for _ in range(n):
        if rank == 0:
            b[...] = a
            comm.Send(b, 1, 0)
        comm.Recv(b, 1 - rank, 0)
        a[...] = b
        if rank == 1:
            b[...] = a
            comm.Send(b, 0, 0)
    return (now() - start) / 2


def stream(comm, a, b, n):
    """One message of a burst: an Isend or Irecv for each row of a, Waitall, and a reply."""
    rank, reply = comm.rank, b[0, :1]
    requests = [comm.Irecv(reply, MPI.PROC_NULL, 0)] * IN_FLIGHT  # made once, as in C
    MPI.Request.Waitall(requests[:1])
    start = begin(comm)
    for _ in range(n):
        if rank == 0:
            for k in range(IN_FLIGHT):
                requests[k] = comm.Isend(a[k], 1, 0)
            MPI.Request.Waitall(requests)
            comm.Recv(reply, 1, 1)
        else:
            for k in range(IN_FLIGHT):
                requests[k] = comm.Irecv(a[k], 0, 0)
            MPI.Request.Waitall(requests)
            comm.Send(reply, 0, 1)
    return (now() - start) / IN_FLIGHT


def ring(comm, a, b, n):
    """A Sendrecv around any number of ranks."""
    right, left = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    start = begin(comm)
    for _ in range(n):
        comm.Sendrecv(a, right, 0, b, left, 0)
    return now() - start


def allreduce(comm, a, b, n):
    """A sum whose result is the next one's operand."""
    start = begin(comm)
    for _ in range(n):
        comm.Allreduce(a, b)
        comm.Allreduce(b, a)
    return (now() - start) / 2


def allreduce_used(comm, a, b, n):
    """Allreduce in which every rank updates the result."""
    start = begin(comm)
    for _ in range(n):
        comm.Allreduce(a, b)
        use(b)
        comm.Allreduce(b, a)
        use(a)
    return (now() - start) / 2


def dup_free(comm, a, b, n):
    """Make and free a duplicate."""
    start = begin(comm)
    for _ in range(n):
        comm.Dup().Free()
    return now() - start
