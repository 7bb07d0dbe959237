"""Mistakes in compiled code: the first lines name the call, the argument and the cure."""

import numpy as np
import pytest
from numba import njit, typeof
from numba.core.errors import TypingError

import numba_ep as MPI

MISTAKES = {
    "comm.isend(1, 0)": ("Comm.isend", "Python only", "use Isend"),
    "comm.irecv()": ("Comm.irecv", "Python only", "use Irecv"),
    "comm.Isend(a, 0).wait()": ("Request.wait", "Python only", "use Wait"),
    "MPI.Request.waitall([comm.Isend(a, 0)])": ("Request.waitall", "Python only", "use Waitall"),
    "comm.Get_name()": ("Comm.Get_name", "Python only", "from Python"),
    "comm.Dup_with_info(None)": ("Comm.Dup_with_info", "Python only", "use Dup"),
    "MPI.DOUBLE.Create_vector(2, 1, 2)": ("Datatype.Create_vector", "Python only", "from Python"),
    "MPI.Get_version()": ("Get_version", "Python only", "from Python"),
    "MPI.Status().py2f()": ("Status.py2f", "Python only"),
    "comm.Spawn('x')": ("Comm.Spawn", "Out of scope", "mpi4py"),
    "comm.AllReduce(a, a)": ("no attribute 'AllReduce'", "did you mean Allreduce"),
    "comm.get_rank()": ("no attribute 'get_rank'", "did you mean Get_rank"),
    "MPI.Request.WaitAll([comm.Isend(a, 0)])": ("no attribute 'WaitAll'", "did you mean Waitall"),
    "MPI.ANYSOURCE": ("no attribute 'ANYSOURCE'", "did you mean ANY_SOURCE"),
    "comm.Send(a)": ("Send:", "'dest'", "write Send(buf, dest, tag=...)"),
    "comm.Recv(a, src=0)": ("Recv:", "'src'", "source=..."),
    "comm.Allreduce(a, a, root=0)": ("Allreduce:", "'root'", "write Allreduce(sendbuf, recvbuf"),
    "comm.Barrier(0)": ("Barrier:", "too many", "write Barrier()"),
    "comm.Send(a, comm.size / 2)": ("Send: dest", "float64", "//"),
    "comm.Send(a, None)": ("Send: dest", "None", "PROC_NULL"),
    "comm.Send(a, 0, 'halo')": ("Send: tag", "a string"),
    "comm.Sendrecv(a, 0, a, 0)": ("Sendrecv: sendtag", "array", "order of the arguments"),
    "comm.Send([1.0, 2.0], 0)": ("Send: buf", "a list", "np.array"),
    "comm.Bcast('text')": ("Bcast: buf", "a string", "lowercase"),
    "comm.Send([a, 2.5, MPI.DOUBLE], 0)": ("Send: buf", "integer counts", "[array, count, data"),
    "comm.Allreduce(a, a, np.sum)": ("Allreduce: op", "a function", "MPI.SUM"),
    "comm.Reduce(a, a, 0)": ("Reduce: op", "int64", "MPI.SUM"),
    "comm.Recv(a, status=MPI.Status)": ("Recv: status", "MPI.Status()"),
    "MPI.Request.Waitall(comm.Isend(a, 0))": ("Waitall: requests", "Request", "[request]"),
    "MPI.Request.Waitall([comm.Send(a, 0)])": ("Waitall: requests", "Isend"),
    "comm.Create_cart(4)": ("Create_cart: dims", "put it in a list"),
    "comm.Create([0, 1])": ("Create: group", "Incl"),
    "comm.recv(source=0)": ("recv:", "buf", "such as 0.0"),
    "comm.send(a, 0)": ("send:", "obj", "use Send"),
    "comm.bcast({1: 2})": ("bcast:", "obj", "from Python"),
    "comm.scatter(None)": ("scatter:", "sendobj", "an empty one"),
    "comm.gather(a)": ("gather:", "sendobj", "use Gather"),
    "comm.reduce(a)": ("reduce:", "sendobj", "use Reduce"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_first_lines_give_the_cure(mistake):
    function = njit(eval(f"lambda comm, a: {mistake}", {"MPI": MPI, "np": np}))
    with pytest.raises(TypingError) as caught:
        function.compile((typeof(MPI.COMM_WORLD), typeof(np.zeros(1))))
    start = "\n".join(str(caught.value).splitlines()[:2])
    assert [words for words in MISTAKES[mistake] if words not in start] == [], start
