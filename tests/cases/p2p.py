"""Point to point: send modes, matching, ordering, sizes and probes."""

import contextlib

import mpi4py.MPI
import numpy as np

from harness.chapter import MPI, PASSTHROUGH, case, helper
from harness.ring import neighbours, pattern

# Each side of every size at which a transport is likely to change its protocol.
SIZES = np.array(
    [0, 1, 8]
    + [edge + step for edge in (16, 32, 64, 1024, 4096, 8192, 16384, 65536) for step in (-1, 0, 1)]
    + [300_001, 3 * 2**20 + 5]
)
GUARD = 255  # never part of a pattern


@helper
def envelope(status):
    return status.Get_source(), status.Get_tag(), status.Get_count(MPI.BYTE)


@contextlib.contextmanager
def attached(size):
    """Room for buffered sends. Those of a pass-through communicator are the library's."""
    module = mpi4py.MPI if PASSTHROUGH else MPI
    module.Attach_buffer(np.empty(size, np.uint8))
    yield
    module.Detach_buffer()


def with_buffer(run, comm):
    with attached(2**21):
        return run(comm)


@case
def ring(comm):
    left, right = neighbours(comm)
    mine, got, status = np.arange(3.0) + 10 * comm.rank, np.full(5, -1.0), MPI.Status()
    comm.Sendrecv(mine, right, 4, got, left, 4, status)
    fields = (status.source, status.tag, status.count, status.Get_count(MPI.DOUBLE))
    elements = status.Get_elements(MPI.DOUBLE)
    back = np.zeros(3)
    comm.Sendrecv(sendbuf=mine, dest=left, recvbuf=back, source=right)
    comm.Sendrecv_replace(mine, right, sendtag=comm.rank, status=status)
    queries = (comm.Get_rank(), comm.Get_size(), status.Is_cancelled())
    return got, fields, elements, back, mine, envelope(status), queries


@case(driver=with_buffer)
def send_modes(comm):
    """Blocking and nonblocking sends of each mode, into receives that are posted already."""
    left, right = neighbours(comm)
    got = np.zeros((8, 3), np.int64)
    data = np.arange(24).reshape(8, 3) + 100 * comm.rank
    requests = [comm.Irecv(got[tag], left, tag) for tag in range(8)]
    comm.Barrier()
    comm.Send(data[0], right)
    comm.Ssend(data[1], right, 1)
    comm.Bsend(data[2], dest=right, tag=2)
    comm.Rsend(data[3], right, 3)
    requests.append(comm.Isend(data[4], right, 4))
    requests.append(comm.Issend(data[5], right, 5))
    requests.append(comm.Ibsend(data[6], right, 6))
    requests.append(comm.Irsend(buf=data[7], dest=right, tag=7))
    MPI.Request.Waitall(requests)
    return got


@case(driver=with_buffer)
def buffered_sends_are_local(comm):
    """They complete with no receive in sight, and the buffer may then be overwritten."""
    left, right = neighbours(comm)
    data = pattern(200_000, comm.rank)
    comm.Bsend(data, right, 1)
    data[:] = 2
    comm.Ibsend(data, right, 2).Wait()
    data[:] = 3
    persistent = comm.Bsend_init(data, right, 3)
    persistent.Start()
    persistent.Wait()
    persistent.Free()
    data[:] = 0
    comm.Barrier()
    totals = []
    for tag in (3, 1, 2):
        comm.Recv(data, left, tag)
        totals.append((data.sum(), data[-1]))
    return totals


@case(compiled=False, layouts=("threads", "shm", "tcp", "machines"))
def detach_returns_the_buffer(comm):
    left, right = neighbours(comm)
    room = np.empty(1000 + MPI.BSEND_OVERHEAD, np.uint8)
    got = np.empty(1000, np.uint8)
    request = comm.Irecv(got, left)
    MPI.Attach_buffer(room)
    comm.Bsend(pattern(1000, comm.rank), right)
    returned = MPI.Detach_buffer()
    room[:] = 0
    request.Wait()
    return got, len(returned)


@case(compiled=False, libraries=("mpich",))
def buffer_of_a_communicator(comm):
    left, right = neighbours(comm)
    got = np.zeros((2, 500), np.uint8)
    for row, room in zip(got, (np.empty(4000, np.uint8), MPI.BUFFER_AUTOMATIC)):
        request = comm.Irecv(row, left)
        comm.Attach_buffer(room)
        comm.Bsend(pattern(500, comm.rank), right)
        comm.Flush_buffer()
        comm.Iflush_buffer().Wait()
        comm.Detach_buffer()
        request.Wait()
    return got


@case(compiled=False, libraries=("mpich",), layouts=("threads", "shm", "tcp", "machines"))
def automatic_buffer(comm):
    left, right = neighbours(comm)
    got = np.zeros(100, np.uint8)
    MPI.Attach_buffer(MPI.BUFFER_AUTOMATIC)
    comm.Bsend(pattern(100, comm.rank), right)
    comm.Recv(got, left)
    MPI.Flush_buffer()
    MPI.Iflush_buffer().Wait()
    MPI.Detach_buffer()
    return got


@case
def synchronous_sends_wait_for_their_match(comm):
    """Neither arrival nor a probe completes one, whatever its size."""
    left, right = neighbours(comm)
    early = 0
    for size in (0, 8, 5000, 100_000):
        data, got = pattern(size, comm.rank), np.empty(size, np.uint8)
        persistent = comm.Ssend_init(data, right, 2)
        requests = [comm.Issend(data, right, 1), persistent]
        persistent.Start()
        comm.Probe(left, 1)
        comm.Probe(left, 2)
        for _ in range(5):
            early += requests[0].Test() + requests[1].Test()
        comm.Barrier()
        comm.Recv(got, left, 1)
        comm.Recv(got, left, 2)
        MPI.Request.Waitall(requests)
        persistent.Free()

    word, other = np.zeros(1, np.uint8), comm.size - 1 - comm.rank
    if comm.rank < other:
        comm.Ssend(word, other, 1)
        comm.Send(word, other, 2)
    else:
        comm.Probe(other, 1)
        for _ in range(50):
            early += comm.Iprobe(other, 2)
        comm.Recv(word, other, 1)
        comm.Recv(word, other, 2)
    return early


@case
def sizes(comm):
    """Each size arrives before and after its receive is posted, in a buffer with room to spare."""
    left, right = neighbours(comm)
    status = MPI.Status()
    seen = []
    for size in SIZES:
        data, expected = pattern(size, comm.rank), pattern(size, left)
        for posted_first in (True, False):
            got = np.full(size + 16, GUARD, np.uint8)
            if posted_first:
                request = comm.Irecv(got[3:-3], left)
                comm.Barrier()
                comm.Send(data, right)
                request.Wait(status)
            else:
                request = comm.Isend(data, right)
                comm.Probe(left)
                comm.Recv(got[3:-3], left, status=status)
                request.Wait()
            intact = np.array_equal(got[3 : 3 + size], expected)
            seen.append((status.count, intact, np.sum(got == GUARD)))
    return seen


@case(compiled=False)
def large_replacement(comm):
    left, right = neighbours(comm)
    intact = []
    for size in (0, 5000, 2**20 + 1):
        data = pattern(size, comm.rank)
        comm.Sendrecv_replace(data, right, 0, left, 0)
        intact.append(np.array_equal(data, pattern(size, left)))
    return intact


@case
def nonblocking_sendrecv(comm):
    left, right = neighbours(comm)
    intact = []
    for size in (1, 100_000):
        data, got = pattern(size, comm.rank), np.empty(size, np.uint8)
        comm.Isendrecv(data, right, 1, got, left, 1).Wait()
        comm.Isendrecv_replace(data, left, 2, right, 2).Wait()
        intact.append(np.array_equal(got, pattern(size, left)))
        intact.append(np.array_equal(data, pattern(size, right)))
    return intact


@case
def wildcards(comm):
    """Everybody sends tags 0 to 3 to everybody, itself included."""
    rank, size = comm.rank, comm.size
    data = np.arange(4) + 10 * rank
    sends = [comm.Isend(data[t : t + 1], dest, t) for t in range(4) for dest in range(size)]
    word, status = np.zeros(1, np.int64), MPI.Status()
    table = np.full((size, 4), -1)
    for _ in range(size):
        comm.Recv(word, MPI.ANY_SOURCE, 2, status)
        table[status.source, status.tag] = word[0]
    first_tags = []
    for source in range(size):
        comm.Recv(word, source, MPI.ANY_TAG, status)
        first_tags.append(status.tag)
        table[status.source, status.tag] = word[0]
    arrivals = np.zeros(size, np.int64)
    for _ in range(2 * size):
        comm.Recv(word, status=status)
        table[status.source, status.tag] = word[0]
        arrivals[status.source] = 10 * arrivals[status.source] + status.tag
    MPI.Request.Waitall(sends)
    return table, first_tags, arrivals


@case
def ordering(comm):
    """No message overtakes one of another size or mode; receives match in the order of posting."""
    left, right = neighbours(comm)
    lengths = (1, 20_000, 2, 600, 1, 9000)
    count = 60
    seen = []
    for posted_first in (True, False):
        got = np.full((count, 20_000), -1)
        requests = []
        for phase in (True, False):
            for i in range(count):
                if phase == posted_first:
                    source = MPI.ANY_SOURCE if i % 3 else left
                    requests.append(comm.Irecv(got[i], source, MPI.ANY_TAG if i % 2 else 5))
                elif i % 5:
                    requests.append(comm.Isend(np.full(lengths[i % 6], i), right, 5))
                else:
                    requests.append(comm.Issend(np.full(lengths[i % 6], i), right, 5))
            comm.Barrier()
        MPI.Request.Waitall(requests)
        seen.append([(row[0], np.sum(row >= 0)) for row in got])
    return seen


@case
def flood(comm):
    """Far more messages than any queue holds, from three senders at once, taken out of order."""
    count = 1500
    data = np.arange(count) + count * comm.rank
    if comm.rank != 0:
        requests = [comm.Isend(data[i : i + 1], 0, i % 2) for i in range(count)]
        comm.Barrier()
        MPI.Request.Waitall(requests)
        return data[:0]
    comm.Barrier()
    got = np.empty(3 * count, np.int64)
    for i in range(3 * count):
        comm.Recv(got[i : i + 1], 3 - i // count, 1 if i % count < count // 2 else 0)
    return got


@case
def null_process_and_self(comm):
    data, got, status = np.arange(4.0), np.full(4, -1.0), MPI.Status()
    comm.Send(data, MPI.PROC_NULL)
    comm.Issend(data, MPI.PROC_NULL).Wait()
    comm.Recv(got, MPI.PROC_NULL, 3, status)
    seen = [envelope(status)]
    status.Set_source(1)
    status.Set_tag(1)
    found = comm.Iprobe(MPI.PROC_NULL, 3, status)
    seen.append(envelope(status))
    message = comm.Mprobe(MPI.PROC_NULL)
    no_process = message == MPI.MESSAGE_NO_PROC
    message.Recv(got)
    comm.Irecv(got, MPI.PROC_NULL).Wait()
    untouched = got.copy()

    up = comm.rank + 1 if comm.rank + 1 < comm.size else MPI.PROC_NULL
    down = comm.rank - 1 if comm.rank > 0 else MPI.PROC_NULL
    comm.Sendrecv(data + comm.rank, up, 0, got, down, 0, status)
    seen.append(envelope(status))

    intact = []
    for size in (1, 30_000):
        mine, back = np.arange(float(size)), np.zeros(size)
        comm.Sendrecv(mine, comm.rank, 0, back, comm.rank, 0, status)
        seen.append(envelope(status))
        request = comm.Issend(back + 1, comm.rank)
        comm.Recv(back, comm.rank, 0, status)
        request.Wait()
        intact.append(np.array_equal(back, mine + 1))
    return seen, found, no_process, untouched, got, intact


@case
def probes(comm):
    left, right = neighbours(comm)
    status = MPI.Status()
    flags = [comm.Iprobe(), comm.Iprobe(left, 1, status)]
    comm.Barrier()
    lengths = (3 + comm.rank, 40_000, 0)
    sends = [comm.Isend(np.full(lengths[tag], 1.5), right, tag) for tag in range(3)]
    while not comm.Iprobe(MPI.ANY_SOURCE, 2, status):
        pass
    seen = [envelope(status)]
    flags.append(comm.Iprobe(right))
    flags.append(comm.Iprobe(left, 9))
    totals = []
    for _ in range(3):
        for _ in range(2):  # probing takes nothing away
            flags.append(comm.Probe(status=status))
            seen.append(envelope(status))
        got = np.empty(status.Get_count(MPI.DOUBLE))
        comm.Recv(got, status.source, status.tag)
        totals.append(got.sum())
    flags.append(comm.Iprobe(left, 0))
    MPI.Request.Waitall(sends)
    return flags, seen, totals


@case
def matched_probes(comm):
    """A matched message belongs to its handle: other receives and probes pass it by."""
    left, right = neighbours(comm)
    nothing = comm.Improbe(left, 1) is None
    comm.Barrier()
    lengths = (2, 30_000, 3, 4, 5)
    sends = [comm.Isend(np.full(lengths[i], i + 1.0), right, 1) for i in range(5)]
    got, status = np.zeros((5, 30_000)), MPI.Status()
    first = comm.Mprobe(left, 1, status)
    seen = [envelope(status)]
    second = MPI.Message.Probe(comm, MPI.ANY_SOURCE, 1, status)
    seen.append(envelope(status))
    comm.Recv(got[2], left, 1)
    while True:
        fourth = comm.Improbe(left, status=status)
        if fourth is not None:
            fourth.Recv(got[3], status)
            break
    seen.append(envelope(status))
    while True:
        fifth = MPI.Message.Iprobe(comm, left, 1)
        if fifth is not None:
            fifth.Recv(got[4])
            break
    nulls = [first == MPI.MESSAGE_NULL, not first]
    second.Irecv(got[1]).Wait(status)
    seen.append(envelope(status))
    first.Recv(got[0])
    nulls += [first == MPI.MESSAGE_NULL, not second]
    MPI.Request.Waitall(sends)
    return nothing, seen, nulls, [row.sum() for row in got]


@case(compiled=False)
def communicators_do_not_mix(comm):
    left, right = neighbours(comm)
    twin = comm.Dup()
    got = np.zeros((2, 1), np.int64)
    receive = twin.Irecv(got[0])
    send = comm.Isend(np.full(1, 1), right)
    comm.Probe(left)
    early = receive.Test(), twin.Iprobe()
    comm.Barrier()
    twin.Send(np.full(1, 2), right)
    comm.Recv(got[1], left)
    MPI.Request.Waitall([send, receive])
    twin.Free()
    return early, got


@case(compiled=False)
def status_fields(comm):
    status = MPI.Status()
    fresh = status.source, status.tag, status.error, status.count
    status.source, status.tag = 2, 9
    status.Set_error(MPI.ERR_OTHER)
    status.Set_elements(MPI.INT, 3)
    status.Set_cancelled(True)
    counts = [status.Get_count(datatype) for datatype in (MPI.BYTE, MPI.INT, MPI.DOUBLE)]
    copy = MPI.Status(status)
    return fresh, envelope(copy), copy.Get_error(), counts, copy.cancelled, copy == status
