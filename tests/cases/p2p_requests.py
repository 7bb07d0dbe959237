"""Requests: completing one, all, any and some; persistent, cancelled, freed and generalised."""

import numpy as np

from harness.chapter import MPI, case, helper
from harness.ring import neighbours, pattern


@helper
def post(comm, got):
    """One receive from the left for each element, with its index as the tag."""
    return [comm.Irecv(got[tag : tag + 1], neighbours(comm)[0], tag) for tag in range(len(got))]


@helper
def release(comm, tag):
    """Sends this tag to the right, once every rank has looked at its requests."""
    comm.Barrier()
    comm.Send(np.full(1, 10 * comm.rank + tag), neighbours(comm)[1], tag)


@helper
def arrived(request):
    while not request.Get_status():
        pass


@helper
def active(requests):
    return [request != MPI.REQUEST_NULL for request in requests]


@helper
def indices(found):
    """The list or None that the `some` calls give, as a list."""
    return [-1] if found is None else sorted([int(index) for index in found])


@case
def one(comm):
    got, status = np.full(3, -1), MPI.Status()
    requests = post(comm, got)
    alias = requests[0]
    flags = [alias.Test(), alias.Get_status(), bool(alias), alias == requests[0]]
    flags.append(alias == requests[1])
    for tag in range(3):
        release(comm, tag)
    flags.append(requests[0].Wait(status))
    seen = [(status.source, status.tag, status.count)]
    while not requests[1].Test(status):
        pass
    seen.append((status.source, status.tag, status.count))
    while not requests[2].Get_status(status):
        pass
    seen.append((status.source, status.tag, status.count))
    delivered, still_active = got.copy(), active(requests)
    requests[2].Wait()
    flags += [bool(alias), alias.Test(), alias.Get_status(), alias.Wait(status)]
    seen.append((status.source, status.tag, status.count))
    return flags, seen, delivered, still_active, active(requests)


@case
def all_of_them(comm):
    got = np.full(3, -1)
    statuses = [MPI.Status() for _ in range(3)]
    requests = post(comm, got)
    release(comm, 1)
    arrived(requests[1])
    flags = [MPI.Request.Testall(requests)]
    states = [active(requests)]  # a Testall that fails completes nothing
    release(comm, 0)
    release(comm, 2)
    arrived(requests[0])
    arrived(requests[2])
    states.append(active(requests))
    flags.append(MPI.Request.Testall(requests, statuses))
    states.append(active(requests))
    seen = [(status.source, status.tag, status.count) for status in statuses]

    requests = post(comm, got[:2])
    requests.insert(1, MPI.REQUEST_NULL)
    release(comm, 1)
    release(comm, 0)
    flags.append(MPI.Request.Waitall(requests, statuses))
    states.append(active(requests))
    seen += [(status.source, status.tag, status.count) for status in statuses]
    flags += [MPI.Request.Waitall(requests[:0]), MPI.Request.Testall(requests[:0])]
    return flags, states, seen, got


@case
def any_of_them(comm):
    got, status = np.full(3, -1), MPI.Status()
    requests = post(comm, got)
    found = [MPI.Request.Testany(requests)]
    release(comm, 2)
    waited = [MPI.Request.Waitany(requests, status)]
    tags = [status.tag]
    release(comm, 0)
    arrived(requests[0])
    states = [active(requests)]
    found.append(MPI.Request.Testany(requests, status))
    tags.append(status.tag)
    states.append(active(requests))
    release(comm, 1)
    waited += [MPI.Request.Waitany(requests, status), MPI.Request.Waitany(requests, status)]
    tags.append(status.tag)
    found.append(MPI.Request.Testany(requests))
    return found, waited, tags, states, got


@case
def some_of_them(comm):
    got = np.full(4, -1)
    statuses = [MPI.Status() for _ in range(4)]
    requests = post(comm, got)
    found = [indices(MPI.Request.Testsome(requests))]
    release(comm, 3)
    found.append(indices(MPI.Request.Waitsome(requests, statuses)))
    tags = [statuses[0].tag]
    release(comm, 0)
    release(comm, 2)
    arrived(requests[0])
    arrived(requests[2])
    states = [active(requests)]
    found.append(indices(MPI.Request.Testsome(requests, statuses)))
    tags += sorted([statuses[0].tag, statuses[1].tag])
    states.append(active(requests))
    release(comm, 1)
    found.append(indices(MPI.Request.Waitsome(requests, statuses)))
    found.append(indices(MPI.Request.Waitsome(requests, statuses)))
    found.append(indices(MPI.Request.Testsome(requests)))
    return found, tags, states, got


@case(oracle=False)
def looking_without_completing(comm):
    """No oracle: Open MPI lacks these calls, and polling MPICH's Get_status_some hangs."""
    got = np.full(3, -1)
    statuses = [MPI.Status() for _ in range(3)]
    requests = post(comm, got)
    assert not MPI.Request.Get_status_all(requests), "all, with none complete"
    assert MPI.Request.Get_status_any(requests) == (MPI.UNDEFINED, False), "any, with none"
    assert len(indices(MPI.Request.Get_status_some(requests, statuses))) == 0, "some, with none"
    release(comm, 2)
    while not MPI.Request.Get_status_any(requests, statuses[0])[1]:
        pass
    assert MPI.Request.Get_status_any(requests, statuses[0]) == (2, True), "any"
    assert statuses[0].tag == 2, "the status of any"
    release(comm, 0)
    while indices(MPI.Request.Get_status_some(requests, statuses)) != [0, 2]:
        pass
    release(comm, 1)
    while not MPI.Request.Get_status_all(requests, statuses):
        pass
    assert [status.tag for status in statuses] == [0, 1, 2], "the statuses of all"
    assert active(requests) == [True, True, True], "looking completed a request"
    MPI.Request.Waitall(requests)
    assert MPI.Request.Get_status_any(requests) == (MPI.UNDEFINED, True), "any, with null ones"
    assert MPI.Request.Get_status_some(requests, statuses) is None, "some, with null ones"


@case(compiled=False)
def status_lists_grow(comm):
    got, statuses = np.full(2, -1), []
    requests = tuple(post(comm, got))
    release(comm, 0)
    release(comm, 1)
    MPI.Request.Waitall(requests, statuses)
    return [(status.source, status.tag) for status in statuses], active(requests)


@case
def persistent(comm):
    """Each start sends what the buffer holds then; completion leaves the request inactive."""
    left, right = neighbours(comm)
    totals, flags = [], []
    status = MPI.Status()
    for size in (2, 20_000):
        data, got = np.zeros((3, size)), np.zeros((3, size))
        receives = [comm.Recv_init(got[tag], left, tag) for tag in range(3)]
        sends = [
            comm.Send_init(data[0], right, 0),
            comm.Ssend_init(data[1], right, 1),
            comm.Rsend_init(data[2], right, 2),
        ]
        flags.append(receives[0].Test())
        flags.append(MPI.Request.Waitany(sends) == MPI.UNDEFINED)
        for step in range(4):
            for tag in range(3):
                data[tag] = 100 * comm.rank + 10 * step + tag
            MPI.Prequest.Startall(receives)
            comm.Barrier()
            for request in sends:
                request.Start()
            receives[1].Wait(status)
            MPI.Request.Waitall(sends + receives)
            totals.append((got[0].sum(), got[1].sum(), got[2].sum(), status.tag, status.count))
        for request in sends + receives:
            flags.append(bool(request))
            request.Free()
            flags.append(bool(request))
    return totals, flags


@case
def cancel_and_free(comm):
    left, right = neighbours(comm)
    got, status = np.full(3, -1), MPI.Status()
    request = comm.Irecv(got[:1], left, 0)
    request.Cancel()
    request.Wait(status)
    cancelled = [status.Is_cancelled()]

    again = comm.Recv_init(got[1:2], MPI.ANY_SOURCE, 0)
    again.Start()
    again.Cancel()
    again.Wait(status)
    cancelled.append(status.Is_cancelled())
    again.Start()
    release(comm, 0)
    again.Wait(status)
    cancelled.append(status.Is_cancelled())
    again.Free()

    late = comm.Irecv(got[2:], left, 1)
    release(comm, 1)
    arrived(late)
    late.Cancel()
    late.Wait(status)
    cancelled.append(status.Is_cancelled())

    delivered = []
    for size in (8, 200_000):  # a send that is freed still goes
        data, back = pattern(size, comm.rank), np.empty(size, np.uint8)
        send = comm.Isend(data, right, 2)
        send.Free()
        comm.Recv(back, left, 2)
        comm.Barrier()
        delivered.append((not send, np.array_equal(back, pattern(size, left)), data[-1]))
    return cancelled, got, delivered


@case(compiled=False)
def waiting_advances_everything(comm):
    """A rank that is blocked in one call still serves its other transfers."""
    other = comm.size - 1 - comm.rank
    size = 2**20
    data, got, word = pattern(size, comm.rank), np.empty(size, np.uint8), np.zeros(1, np.uint8)
    if comm.rank < other:
        requests = [comm.Issend(data, other, 1), comm.Irecv(got, other, 1)]
        comm.Recv(word, other, 2)
        MPI.Request.Waitall(requests)
    else:
        comm.Recv(got, other, 1)
        comm.Ssend(data, other, 1)
        comm.Ssend(word, other, 2)
    return np.array_equal(got, pattern(size, other))


@case(compiled=False)
def stale_requests_stay_null(comm):
    """A completed request is not mistaken for a later one that took its place."""
    got = np.full(1, -1)
    old = post(comm, got)[0]
    release(comm, 0)
    old.Wait()
    new = post(comm, got)[0]
    seen = old.Test(), old == new, bool(old), bool(new)
    release(comm, 0)
    new.Wait()
    return seen, MPI.Request() == MPI.REQUEST_NULL


@case(compiled=False)
def classes(comm):
    plain, again = comm.Irecv(None, MPI.PROC_NULL), comm.Send_init(None, MPI.PROC_NULL)
    kinds = [isinstance(r, kind) for r in (plain, again) for kind in (MPI.Request, MPI.Prequest)]
    again.Start()
    MPI.Request.Waitall([plain, again])
    again.free()
    again.free()
    return kinds, bool(again), isinstance(comm, MPI.Intracomm), isinstance(comm, MPI.Comm)


@case(compiled=False)
def generalised(comm):
    calls = []

    def query(status, name, tag):
        status.Set_source(3)
        status.Set_tag(tag)
        status.Set_elements(MPI.BYTE, 5)

    request = MPI.Grequest.Start(
        query,
        lambda name, tag: calls.append(("free", name)),
        lambda completed, name, tag: calls.append(("cancel", completed)),
        args=("mine",),
        kwargs={"tag": 8},
    )
    got, statuses = np.full(1, -1), [MPI.Status(), MPI.Status()]
    requests = [request, *post(comm, got)]
    early = request.Test()
    release(comm, 0)
    first = MPI.Request.Waitany(requests)
    request.Cancel()
    request.Complete()
    MPI.Request.Waitall(requests, statuses)
    status = statuses[0]
    return early, first, calls, status.source, status.tag, status.count, active(requests), got
