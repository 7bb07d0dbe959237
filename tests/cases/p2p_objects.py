"""The lowercase point-to-point calls, which carry any picklable object."""

import numpy as np

from cases.p2p import attached
from harness.chapter import MPI, case
from harness.ring import neighbours


def objects(rank):
    return [None, rank, 2.5, "text", b"\0b", {"key": [rank, (1, 2)]}, {rank}, np.eye(2).T, 2**80]


@case(compiled=False)
def blocking(comm):
    other, status, seen = comm.size - 1 - comm.rank, MPI.Status(), []
    for tag, item in enumerate([*objects(comm.rank), "x" * 300_000]):
        if comm.rank < other:
            (comm.ssend if tag % 2 else comm.send)(item, other, tag)
        seen.append((comm.recv(source=other, status=status), status.source, status.tag))
        if comm.rank > other:
            comm.send(obj=item, dest=other, tag=tag)
    return seen


@case(compiled=False)
def sendrecv(comm):
    left, right = neighbours(comm)
    status = MPI.Status()
    return (
        comm.sendrecv(objects(comm.rank), right, 3, None, left, 3, status),
        (status.source, status.tag),
        comm.sendrecv(np.arange(100_000) + comm.rank, dest=left, source=right).sum(),
        comm.sendrecv("lost", MPI.PROC_NULL, source=MPI.PROC_NULL),
        comm.recv(source=MPI.PROC_NULL),
    )


@case(compiled=False)
def receiver_gets_a_copy(comm):
    left, right = neighbours(comm)
    seen = []
    for source, dest in ((left, right), (comm.rank, comm.rank)):
        item = [comm.rank, np.zeros(2)]
        request = comm.isend(item, dest)
        item[1][0] = 1
        got = comm.recv(source=source)
        request.wait()
        got[1][1] = 2
        comm.barrier()
        seen.append((item, got))
    return seen


@case(compiled=False)
def nonblocking(comm):
    left, right = neighbours(comm)
    receives = [comm.irecv(source=left, tag=tag) for tag in range(4)]
    receives.append(comm.irecv(bytearray(200_000), left, 4))
    early = receives[0].test(), MPI.Request.testall(receives), MPI.Request.testany(receives)
    comm.barrier()
    with attached(10_000):
        comm.bsend(["bsend", comm.rank], right, 0)
        sends = [
            comm.ibsend("ibsend", right, 1),
            comm.issend("issend", right, 2),
            comm.isend(objects(comm.rank), right, 3),
            comm.isend("y" * 100_000, right, 4),
        ]
        status = MPI.Status()
        got = [receives[0].wait(status), status.tag]
        while not (tested := receives[1].test())[0]:
            pass
        got += [tested, MPI.Request.waitall(receives), MPI.Request.waitall(sends)]
    return early, got


@case(compiled=False)
def any_and_some(comm):
    left, right = neighbours(comm)
    requests = [comm.irecv(source=left, tag=tag) for tag in range(5)]
    polls = [
        (MPI.Request.waitany, lambda found: True),
        (MPI.Request.testany, lambda found: found[1]),
        (MPI.Request.waitsome, lambda found: True),
        (MPI.Request.testsome, lambda found: found[0]),
        (MPI.Request.testall, lambda found: found[0]),
    ]
    seen = []
    for tag, (poll, done) in zip((3, 0, 4, 1, 2), polls):
        comm.barrier()
        comm.send((tag, comm.rank), right, tag)
        while not done(found := poll(requests)):
            pass
        seen.append(found)
    return seen, MPI.Request.waitany(requests), MPI.Request.waitsome(requests)


@case(compiled=False)
def probes(comm):
    left, right = neighbours(comm)
    status = MPI.Status()
    seen = [comm.iprobe(), comm.improbe()]
    idle = comm.irecv(source=right, tag=9)
    idle.cancel()
    seen += [idle.wait(status), status.Is_cancelled()]
    comm.barrier()
    sends = [comm.isend([tag] * 10**tag, right, tag) for tag in range(6)]
    seen += [comm.probe(left, 5, status), status.tag, comm.iprobe(tag=1)]
    messages = [comm.mprobe(), comm.improbe(left), MPI.Message.probe(comm, tag=5)]
    messages.append(MPI.Message.iprobe(comm, left, 4))
    seen += [len(comm.recv()), len(comm.recv())]
    seen += [messages[1].recv(), messages[0].irecv().wait()]
    seen += [len(messages[2].irecv().wait()), len(messages[3].recv(status)), status.tag]
    MPI.Request.waitall(sends)
    return seen, [bool(message) for message in messages]
