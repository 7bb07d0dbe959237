"""What endpoints promise beyond the standard, and the errors after which they stay usable."""

import numpy as np
import pytest

from harness.chapter import MPI, case, raises
from harness.ring import neighbours, pattern


def assert_usable(comm):
    left, right = neighbours(comm)
    word, status = np.full(1, comm.rank), MPI.Status()
    comm.Barrier()
    comm.Sendrecv_replace(word, right, 77, status=status)
    assert (word[0], status.tag) == (left, 77), "a failed call left a message behind"
    comm.Barrier()


@case(oracle=False)
def tags_have_31_bits(comm):
    left, right = neighbours(comm)
    tags = (0, 2**15, 2**19, 2**29, 2**30, 2**31 - 2, 2**31 - 1)
    status = MPI.Status()
    for size in (1, 20_000):
        sends = [comm.Isend(np.full(size, tag), right, tag) for tag in tags]
        got = np.zeros(size, np.int64)
        for tag in tags[::-1]:
            comm.Recv(got, left, tag, status)
            assert status.tag == tag and got[-1] == tag, "a tag was cut short"
        MPI.Request.Waitall(sends)


@case(oracle=False)
def sends_of_64_kib_do_not_wait(comm):
    for other in (comm.rank ^ 1, comm.rank ^ 2, comm.rank ^ 3, comm.rank):
        for size in (0, 4097, 65535, 65536, 65536, 65536):
            data = pattern(size, comm.rank)
            comm.Send(data, other)
            data[:] = 0
            comm.Recv(data, other)
            assert np.array_equal(data, pattern(size, other)), "the message changed after Send"


def receive(comm, got, source, how):
    if how == "Recv":
        comm.Recv(got, source)
    elif how == "Irecv":
        comm.Irecv(got, source).Wait()
    else:
        comm.Mprobe(source).Recv(got)


def too_long(run, comm):
    left, right = neighbours(comm)
    for how in ("Recv", "Irecv", "Mprobe"):
        for sent, room in ((1, 0), (9, 8), (5001, 5000), (70_000, 8), (2**20, 2**20 - 1)):
            memory = np.full(2 * sent + 16, 255, np.uint8)
            got = memory[8 : 8 + room]
            send = comm.Issend(pattern(sent, 0), right)
            with raises(MPI.ERR_TRUNCATE, sent, room):
                run(comm, got, left, how)
            send.Wait()
            got[:] = 255
            assert np.all(memory == 255), (how, sent, room)
    assert_usable(comm)


truncation = case(receive, oracle=False, driver=too_long)


@case(compiled=False, oracle=False)
def truncation_of_posted_receives(comm):
    left, right = neighbours(comm)
    for sent in (4, 700, 40_000):
        memory, fine = np.zeros((2 * sent, 2)), np.zeros(1)
        contiguous, column = memory.ravel()[: sent - 1], memory[sent + 1 :, 0]
        requests = [comm.Irecv(got, left) for got in (contiguous, column, fine)]
        comm.Barrier()
        for size in (sent, sent, 1):
            comm.Send(np.ones(size), right)
        with raises(MPI.ERR_TRUNCATE):
            requests[0].Wait()
        with raises(None):
            MPI.Request.Waitall(requests[1:])
        requests[2].Wait()
        contiguous[:] = column[:] = 0
        assert fine[0] == 1 and not memory.any(), sent
    assert_usable(comm)


def mismatched(run, comm):
    left, right = neighbours(comm)
    for n in (3, 200):
        for data, got, words in [
            (np.ones(n * n, "f4"), np.zeros(n * n), ("float32", "float64")),
            (np.ones(n * n, "i8"), np.zeros(n * n), ("int64", "float64")),
            (np.ones((n, n), order="F"), np.zeros((n, n)), ("Fortran", "C")),
            (np.ones((n, n)), np.zeros((n, n), order="F"), ("Fortran", "C")),
            (np.ones((n, n), "u1").T, np.zeros((n, n), "u1"), ("ascontiguousarray",)),
            (np.ones((n, n), "i1"), np.zeros((n, n), "i1").T, ("ascontiguousarray",)),
            (np.ones((n, n), "S1").T, np.zeros((n, n), "S1"), ("ascontiguousarray",)),
        ]:
            for how in ("Recv", "Irecv", "Mprobe"):
                send = comm.Isend(data, right)
                with raises(None, *words):
                    run(comm, got, left, how)
                send.Wait()
    assert_usable(comm)


mismatched_receive = case(receive, oracle=False, driver=mismatched)


def bad_envelopes(run, comm):
    calls = ("Send", "Isend", "Ssend_init", "Recv", "Irecv", "Probe", "Iprobe", "Sendrecv")
    for call in calls:
        for peer in (comm.size, -77, 2**31 - 1):
            with raises(MPI.ERR_RANK, call, peer, comm.rank):
                run(comm, call, peer, 0)
        with raises(MPI.ERR_TAG, call, -55):
            run(comm, call, 0, -55)
        for peer, tag in ((2**32, 0), (0, 2**31), (0, 2**32)):  # nothing wraps around
            with pytest.raises((MPI.Exception, OverflowError)):
                run(comm, call, peer, tag)
    for call in calls[:3]:
        with raises(MPI.ERR_RANK, call):
            run(comm, call, MPI.ANY_SOURCE, 0)
        with raises(MPI.ERR_TAG, call):
            run(comm, call, 0, MPI.ANY_TAG)
    assert_usable(comm)


@case(oracle=False, driver=bad_envelopes)
def bad_rank_or_tag(comm, call, peer, tag):
    data = np.zeros(1)
    if call == "Send":
        comm.Send(data, peer, tag)
    elif call == "Isend":
        comm.Isend(data, peer, tag)
    elif call == "Ssend_init":
        comm.Ssend_init(data, peer, tag)
    elif call == "Recv":
        comm.Recv(data, peer, tag)
    elif call == "Irecv":
        comm.Irecv(data, peer, tag)
    elif call == "Probe":
        comm.Probe(peer, tag)
    elif call == "Iprobe":
        comm.Iprobe(peer, tag)
    else:  # the good half of the call must not go ahead
        comm.Sendrecv(data, comm.rank, 0, np.zeros(1), peer, tag)


def bad_counts(run, comm):
    for sending in (True, False):
        for count, displacement in ((-1, 0), (5, 0), (2, 3), (1, -1), (2**61, 0)):
            with pytest.raises((MPI.Exception, ValueError, OverflowError)):
                run(comm, sending, count, displacement)
    assert_usable(comm)


@case(oracle=False, driver=bad_counts)
def count_outside_the_buffer(comm, sending, count, displacement):
    buffer = (np.zeros(4), (count, displacement), MPI.DOUBLE)
    if sending:
        comm.Isend(buffer, comm.rank)
    else:
        comm.Irecv(buffer, comm.rank)


@case(compiled=False, oracle=False)
def not_a_buffer(comm):
    frozen = np.zeros(2)
    frozen.flags.writeable = False
    refusal = (MPI.Exception, TypeError, ValueError, BufferError)
    for source in ({}, "text", [1, 2, 3], np.array([None]), (np.zeros(3, "u1"), MPI.DOUBLE)):
        with pytest.raises(refusal):
            comm.Isend(source, comm.rank)
    for target in (frozen, b"bytes", np.array([None])):
        with pytest.raises(refusal):
            comm.Irecv(target, comm.rank)
    assert_usable(comm)


@case(compiled=False, oracle=False)
def misused_handles(comm):
    for call in (MPI.Request().Free, MPI.Request().Cancel, MPI.Prequest().Start):
        with raises(MPI.ERR_REQUEST):
            call()
    request = comm.Recv_init(np.zeros(1), comm.rank)
    request.Start()
    with raises(MPI.ERR_REQUEST, "Start"):
        request.Start()
    comm.Send(np.ones(1), comm.rank)
    request.Wait()
    request.Free()
    with raises(None):
        MPI.Message().Recv(np.zeros(1))
    with raises(MPI.ERR_COMM):
        MPI.COMM_NULL.Send(np.zeros(1), 0)
    assert_usable(comm)


@case(oracle=False)
def errors_can_be_caught_in_place(comm):
    word, caught = np.full(1, comm.rank), False
    try:
        comm.Send(word, comm.size)
    except Exception:
        caught = True
    assert caught, "no error was raised"
    left, right = neighbours(comm)
    comm.Sendrecv_replace(word, right)
    assert word[0] == left, "the endpoint is not usable"
