"""Kernels for the other point-to-point calls, in the spellings that tutorials use.

They have the form of those in calls.py, and each has a twin in peer.c. Most differ only in a few
lines, which are put into a template.
"""

import textwrap
from collections.abc import Callable

from bench.calls import IN_FLIGHT
from bench.library import MPI, begin, now

_PINGPONG = """
def {name}(comm, a, b, n):
    rank, peer, status = comm.Get_rank(), 1 - comm.Get_rank(), MPI.Status()
    start = begin(comm)
    for _ in range(n):
        if rank == 0:
            {send}
{receive}
        if rank == 1:
            {send}
    return (now() - start) / 2
"""
_SEND, _RECV = "comm.Send(a, peer, 0)", "comm.Recv(a, peer, 0)"
_PROBED = "comm.Recv(a[: status.Get_count(MPI.DOUBLE)], status.Get_source(), status.Get_tag())"
#: One way of a round trip: how it is sent, and how it is received.
_PINGPONGS = {
    "pingpong_typed": (
        "comm.Send([a, MPI.DOUBLE], dest=peer, tag=7)",
        "comm.Recv([a, a.size, MPI.DOUBLE], source=peer, tag=7)",
    ),
    "pingpong_status": (_SEND, "comm.Recv(a, status=status)\nstatus.Get_count(MPI.DOUBLE)"),
    "pingpong_ssend": ("comm.Ssend(a, peer, 0)", _RECV),
    "pingpong_bsend": ("comm.Bsend(a, peer, 0)", _RECV),
    "pingpong_wait": ("comm.Isend(a, peer, 0).Wait()", "comm.Irecv(a, peer, 0).Wait()"),
    "pingpong_test": (_SEND, "r = comm.Irecv(a, peer, 0)\nwhile not r.Test():\n    pass"),
    "pingpong_probe": (_SEND, f"comm.Probe(status=status)\n{_PROBED}"),
    "pingpong_iprobe": (_SEND, f"while not comm.Iprobe(status=status):\n    pass\n{_PROBED}"),
    "pingpong_mprobe": (_SEND, "comm.Mprobe(peer, 0).Recv(a)"),
}

_STEP = """
def {name}(comm, a, b, n):
    circle = comm.Create_cart([comm.Get_size()], [True])
    left, right = circle.Shift(0, 1)
{before}
    start = begin(comm)
    for _ in range(n):
{step}
    seconds = now() - start
{after}
    circle.Free()
    return seconds
"""
_FOUR = """requests = [
    circle.{0}(b[0], left, 0), circle.{0}(b[1], right, 1),
    circle.{1}(a[0], right, 0), circle.{1}(a[1], left, 1),
]
"""
_HALO = _FOUR.format("Irecv", "Isend")
_WAITALL = "MPI.Request.Waitall(requests)"
#: One step on a periodic Cartesian communicator: the step, and what comes before and after all.
_STEPS = {
    "halo": (_HALO + _WAITALL, "", ""),
    "halo_waitany": (_HALO + "for _ in range(4):\n    MPI.Request.Waitany(requests)", "", ""),
    "halo_waitsome": (_HALO + "while MPI.Request.Waitsome(requests) is not None: pass", "", ""),
    "halo_testall": (_HALO + "while not MPI.Request.Testall(requests):\n    pass", "", ""),
    "halo_persistent": (
        f"MPI.Prequest.Startall(requests)\n{_WAITALL}",
        _FOUR.format("Recv_init", "Send_init"),
        "for request in requests:\n    request.Free()",
    ),
    "halo_sendrecv": (
        "circle.Sendrecv(a[0], dest=right, recvbuf=b[0], source=left)\n"
        "circle.Sendrecv(a[1], dest=left, recvbuf=b[1], source=right)", "", "",
    ),
    "shift_replace": ("circle.Sendrecv_replace(a[0], dest=right, source=left)", "", ""),
    "shift_wait": ("circle.Isendrecv(a[0], right, 0, b[0], left, 0).Wait()", "", ""),
    "cancel": ("r = circle.Irecv(b[0], left, 0)\nr.Cancel()\nr.Wait()", "", ""),
}  # fmt: skip


def stream_listed(comm, a, b, n):
    """As `stream`, with the list of requests made by a comprehension."""
    rank, reply = comm.rank, b[0, :1]
    start = begin(comm)
    for _ in range(n):
        if rank == 0:
            MPI.Request.Waitall([comm.Isend(a[k], 1, 0) for k in range(IN_FLIGHT)])
            comm.Recv(reply, 1, 1)
        else:
            MPI.Request.Waitall([comm.Irecv(a[k], 0, 0) for k in range(IN_FLIGHT)])
            comm.Send(reply, 0, 1)
    return (now() - start) / IN_FLIGHT


def blocks_of(name: str) -> int | None:
    """The number of blocks in each of a kernel's arrays, if it takes more than one."""
    return IN_FLIGHT if name.startswith("stream") else 2 if name in _STEPS else None


def kernel(name: str) -> Callable | None:
    """The function behind the rows of that name, if it is one of these."""
    if name in _PINGPONGS:
        send, receive = _PINGPONGS[name]
        source = _PINGPONG.format(name=name, send=send, receive=textwrap.indent(receive, " " * 8))
    elif name in _STEPS:
        step, before, after = map(textwrap.indent, _STEPS[name], (" " * 8, " " * 4, " " * 4))
        source = _STEP.format(name=name, step=step, before=before, after=after)
    else:
        return stream_listed if name == "stream_listed" else None
    scope = {"MPI": MPI, "begin": begin, "now": now, "__name__": __name__}
    exec(compile(source, __file__, "exec"), scope)  # with a file's name, Numba can cache it
    return scope[name]
