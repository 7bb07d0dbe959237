"""Legal programs that could hang: unmatched floods, cancelled sends, and calls from finalizers."""

import gc
import sys
import time
import weakref

import numpy as np

from harness.chapter import ENDPOINTS, MPI, ORACLE, case, raises
from harness.ring import neighbours, pattern

SIZES = 0, 8, 5000, 70_000, 300_000


@case(compiled=False, oracle=False, quick=True)
def unmatched_messages_hold_up_no_later_one(comm):
    """Libfabric stops reading a connection that has 64 messages unmatched in the library."""
    left, right = neighbours(comm)
    sizes = [(8, 5000, 70_000, 9000)[i % 4] for i in range(160)]
    sends = [
        (comm.Isend if i % 5 else comm.Issend)(pattern(size, i), right)
        for i, size in enumerate(sizes)
    ]
    comm.Barrier()
    for i, size in enumerate(sizes):
        got = np.empty(size, np.uint8)
        comm.Recv(got, left)
        assert np.array_equal(got, pattern(size, i)), i
    MPI.Request.Waitall(sends)


@case(compiled=False, layouts=ENDPOINTS)
def posted_wildcard_receives_take_every_message(comm):
    """MPICH over UCX can lose such a receive, so the oracle is asked with its sources."""
    left, right = neighbours(comm)
    source = left if ORACLE else MPI.ANY_SOURCE
    got = np.zeros((40, 9000), np.uint8)
    requests = [comm.Irecv(row, source) for row in got]
    comm.Barrier()
    for i in range(len(got)):
        comm.Send(pattern((1, 9000)[i % 2], i + comm.rank), right)
    MPI.Request.Waitall(requests)
    comm.Barrier()
    return got.sum(axis=1)


@case(oracle=False)
def unmatched_synchronous_send_is_cancelled(comm):
    left, right = neighbours(comm)
    status = MPI.Status()
    for size in SIZES:
        data = np.ones(size, np.uint8)
        kept = comm.Isend(np.full(1, size), right, 3)
        request = comm.Issend(data, right, 3)
        request.Cancel()
        request.Wait(status)
        assert status.Is_cancelled(), "Issend was not cancelled"
        again = comm.Ssend_init(data, right, 3)
        again.Start()
        again.Cancel()
        again.Wait(status)
        assert status.Is_cancelled(), "Ssend_init was not cancelled"
        comm.Barrier()
        word = np.zeros(1, np.int64)
        comm.Recv(word, left, 3)
        assert word[0] == size and not comm.Iprobe(left, 3), "the wrong message was dropped"
        comm.Barrier()
        again.Start()
        comm.Recv(np.zeros(size, np.uint8), left, 3)
        again.Wait(status)
        assert not status.Is_cancelled(), "a cancellation outlived its start"
        again.Free()
        kept.Wait()


@case(compiled=False, oracle=False, quick=True)
def other_cancelled_sends_complete_with_no_receive(comm):
    left, right = neighbours(comm)
    status = MPI.Status()
    for size in SIZES:
        for step, probed in ((1, False), (2, False), (1, True)):
            data, got = np.repeat(pattern(size, comm.rank), step)[::step], np.empty(size, np.uint8)
            request = (comm.Issend if probed else comm.Isend)(data, right)
            message = comm.Mprobe(left) if probed else None
            comm.Barrier()
            request.Cancel()
            request.Wait(status)
            data[:] = 0
            comm.Barrier()
            message.Recv(got) if probed else comm.Recv(got, left)
            assert not status.Is_cancelled() and np.array_equal(got, pattern(size, left)), size


@case(compiled=False, oracle=False)
def statuses_say_which_request_failed(comm):
    left, right = neighbours(comm)
    for complete in ("Waitall", "Testall", "Waitsome", "Testsome", "waitall"):
        rooms = np.zeros(2), np.zeros(1), np.zeros(2, "i8"), np.zeros(3)
        requests = [comm.Irecv(room, left) for room in rooms]
        statuses = [MPI.Status() for _ in rooms]
        for status in statuses:
            comm.Send(np.ones(2), right)
            status.error = MPI.ERR_INTERN
        while not MPI.Request.Get_status_all(requests):
            pass
        with raises(MPI.ERR_TRUNCATE):
            getattr(MPI.Request, complete)(requests, statuses)
        found = [MPI.Get_error_class(status.error) for status in statuses]
        assert found == [MPI.SUCCESS, MPI.ERR_TRUNCATE, MPI.ERR_TYPE, MPI.SUCCESS], complete


def finalized_arrays(run, comm):
    finalized = []

    class Calling(bytearray):
        def __del__(self):
            comm.Irecv(np.zeros(1), MPI.PROC_NULL).Wait()
            finalized.append(len(self))

    for freed in (False, True):
        request = run(comm, np.frombuffer(Calling(100_000), np.uint8))
        request.Free() if freed else None
        comm.Barrier()
        comm.Recv(np.empty(100_000, np.uint8), neighbours(comm)[0])
        request.Wait()
    while len(finalized) < 2:
        comm.Iprobe()
        gc.collect(0)
    comm.Barrier()


@case(oracle=False, driver=finalized_arrays)
def finalizer_of_a_released_array_calls_the_endpoint(comm, data):
    return comm.Isend(data, neighbours(comm)[1])


@case(compiled=False, oracle=False, layouts=("passthrough",))
def finalizer_of_a_released_array_makes_a_pass_through_request(comm):
    left, right = neighbours(comm)
    finalized = []

    class Calling(bytearray):
        def __del__(self):
            finalized.append(comm.Irecv(np.zeros(1), MPI.PROC_NULL).Wait())

    for step in (1, 2):
        request = comm.Isend(np.frombuffer(Calling(100), np.uint8)[::step], right)
        comm.Recv(np.empty(100, np.uint8), left)
        request.Wait()
    assert finalized == [True, True]


def watched_arrays(run, comm):
    arrays = [np.zeros((3, 2)), np.zeros((3, 2))]
    alive = [weakref.ref(array) for array in arrays]
    requests = run(comm, *arrays)
    del arrays
    for tag, request in enumerate(requests):
        assert alive[1]() is not None and (tag > 4 or alive[0]() is not None), tag
        comm.Send(np.ones(2), neighbours(comm)[1], tag)
        request.Wait()
    deadline = time.monotonic() + 30  # a sibling's thread may be the one that frees it
    while any(ref() is not None for ref in alive):
        assert time.monotonic() < deadline, "an array outlived its requests"
        time.sleep(0.001)


@case(oracle=False, driver=watched_arrays, layouts=("threads",), derived=False)
def requests_hold_an_array_until_the_last_is_complete(comm, first, second):
    requests = []
    for k in range(3):
        requests.append(comm.Irecv(first[k], neighbours(comm)[0], 2 * k))
        requests.append(comm.Irecv(second[k], neighbours(comm)[0], 2 * k + 1))
    return requests


@case(quick=True)
def probed_message_goes_to_the_first_receive_that_matches(comm):
    left, right = neighbours(comm)
    status, got = MPI.Status(), np.zeros((3, 2))
    for tag in range(3):
        comm.Send(np.full(tag % 2 + 1, comm.rank + 10.0 * tag), right, tag)
    comm.Probe(left, MPI.ANY_TAG, status)
    seen = [status.tag, status.Get_count(MPI.DOUBLE)]
    comm.Recv(got[1], left, 1)
    request = comm.Irecv(got[0], left)
    while not comm.Iprobe(left, MPI.ANY_TAG, status):
        pass
    seen.append(status.tag)
    comm.Recv(got[2], left)
    request.Wait()
    return seen, got


def counted_views(run, comm):
    rows = np.ones((3, 2))
    before = sys.getrefcount(rows)
    run(comm, rows)
    assert sys.getrefcount(rows) == before


@case(oracle=False, python=False, driver=counted_views, layouts=("threads",), derived=False)
def failed_call_leaves_the_count_of_a_view_right(comm, rows):
    """Numba may drop its counting of references to such views: see `jit/pruning.py`."""
    failures = 0
    for k in range(len(rows)):
        comm.Send(rows[k], MPI.PROC_NULL)
        try:
            comm.Send(rows[k], comm.size)
        except Exception:
            failures += 1
    assert failures == 3 and rows.sum() == 6, "a call did not fail, or the array was freed"
