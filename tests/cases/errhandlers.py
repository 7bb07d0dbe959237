"""Error handlers of communicators, windows and files. test_handlers_and_tools.py has fatal ones."""

import contextlib
import tempfile

import numpy as np

from harness.chapter import ENDPOINTS, MPI, case, helper, raises


def _scratch_file(comm):
    mode = MPI.MODE_CREATE | MPI.MODE_WRONLY | MPI.MODE_DELETE_ON_CLOSE
    return MPI.File.Open(comm, comm.bcast(tempfile.mktemp()), mode)


@case(compiled=False, derived=False, quick=True)
def setting_and_calling(comm):
    seen = []
    for subject in comm.Dup(), MPI.Win.Allocate(8, comm=comm), _scratch_file(comm):
        first = subject.Get_errhandler()
        handler = subject.Create_errhandler(
            lambda given, code, subject=subject: seen.append((given == subject, code))
        )
        subject.Set_errhandler(handler)
        seen.append((first == MPI.ERRORS_RETURN, subject.Get_errhandler() == handler))
        handler.Free()
        subject.Call_errhandler(MPI.ERR_OTHER)
        subject.Set_errhandler(first)
        first.Free()
        seen.append((bool(handler), isinstance(handler, MPI.Errhandler)))
        subject.free()
    return seen


@case(compiled=False, derived=False)
def a_new_communicator_has_the_default(comm):
    parent = comm.Dup()
    parent.Set_errhandler(MPI.ERRORS_ARE_FATAL)
    children = parent.Dup(), parent.Split(), parent.Create_cart([comm.size])
    return [each.Get_errhandler() == MPI.ERRORS_RETURN for each in (parent, *children)]


@case(compiled=False, derived=False, oracle=False, layouts=("threads", "shm"))
def a_handler_ends_with_its_object(comm):
    for make in comm.Dup, lambda: MPI.Win.Allocate(8, comm=comm), lambda: _scratch_file(comm):
        for _ in range(3):
            subject = make()
            assert subject.Get_errhandler() == MPI.ERRORS_RETURN
            subject.Set_errhandler(MPI.ERRORS_ARE_FATAL)
            subject.free()


@case(compiled=False, derived=False, oracle=False, layouts=("threads", "shm"))
def each_error_of_a_file_reaches_its_handler_once(comm):
    file, seen = _scratch_file(comm), []
    handler = MPI.File.Create_errhandler(lambda given, code: seen.append((bool(given), code)))
    file.Set_errhandler(handler)
    for call, error_class in (
        (lambda: file.Read(np.zeros(1)), MPI.ERR_ACCESS),
        (lambda: file.Read_all(np.zeros(1)), MPI.ERR_ACCESS),
        (lambda: file.Write_at_all(-comm.rank, np.zeros(1)), MPI.ERR_ARG),
        (lambda: file.Seek(-1), MPI.ERR_ARG),
    ):
        with raises(error_class):
            call()
        assert seen == [(True, error_class)]
        seen.clear()
    file.Close()
    if comm.rank % 2:  # the handler of FILE_NULL is each rank's own
        MPI.FILE_NULL.Set_errhandler(handler)
    with raises(MPI.ERR_NO_SUCH_FILE):
        MPI.File.Open(comm, "no such file")
    MPI.FILE_NULL.Set_errhandler(MPI.ERRORS_RETURN)
    assert seen == [(False, MPI.ERR_NO_SUCH_FILE)] * (comm.rank % 2)
    assert MPI.File.fromhandle(MPI.FILE_NULL.handle) == MPI.FILE_NULL


@helper
def _send_to_nobody(comm):
    """Numba does not catch reliably in a function with two `try` statements."""
    try:
        comm.Send(np.zeros(1), 99)
    except Exception:
        return False
    return True


def _with_a_handler(run, comm):
    own, seen = comm.Dup(), []
    own.Set_errhandler(MPI.Comm.Create_errhandler(lambda given, code: seen.append(code)))
    run(own)
    assert seen == [MPI.ERR_RANK, MPI.ERR_TRUNCATE]
    with raises(MPI.ERR_TAG):
        own.Send(b"", 0, -5)
    with contextlib.suppress(MPI.Exception):
        comm.Send(b"", 99)
    assert seen[2:] == [MPI.ERR_TAG]
    with raises(MPI.ERR_ARG, "made for a Win"):
        own.Set_errhandler(MPI.Win.Create_errhandler(print))
    own.Free()


@case(oracle=False, driver=_with_a_handler, derived=False, layouts=ENDPOINTS)
def a_handler_sees_errors_that_are_caught(comm):
    request = comm.Irecv(np.zeros(1), comm.rank)
    _send_to_nobody(comm)
    comm.Send(np.zeros(2), comm.rank)
    try:
        return request.Wait()
    except Exception:
        return False
