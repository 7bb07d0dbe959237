"""Error handlers of communicators and windows. Those that end the job are in test_errors.py."""

import contextlib

import numpy as np

from harness.chapter import ENDPOINTS, MPI, case, raises


@case(compiled=False, derived=False, quick=True)
def setting_and_calling(comm):
    seen = []
    for subject in comm.Dup(), MPI.Win.Allocate(8, comm=comm):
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
        subject.Free()
    return seen


@case(compiled=False, derived=False)
def a_new_communicator_has_the_default(comm):
    parent = comm.Dup()
    parent.Set_errhandler(MPI.ERRORS_ARE_FATAL)
    children = parent.Dup(), parent.Split(), parent.Create_cart([comm.size])
    return [each.Get_errhandler() == MPI.ERRORS_RETURN for each in (parent, *children)]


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
    try:  # noqa: SIM105 - which does not compile
        comm.Send(np.zeros(1), 99)
    except Exception:
        pass
    comm.Send(np.zeros(2), comm.rank)
    try:  # noqa: SIM105
        request.Wait()
    except Exception:
        pass
