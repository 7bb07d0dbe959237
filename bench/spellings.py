"""Kernels for Python: the calls of docs/calls.md, in the spellings that tutorials use.

Each is a statement for two ranks, with what precedes and follows its loop. `a` and `b` are arrays
of the row's size, and `wide` and `wider` have a block of that size for each rank. The collectives'
three forms on bare arrays are in collectives.py. The name of a row starts with `PREFIX`.
"""

import tempfile
from collections.abc import Callable, Iterable

PREFIX = "py_"
TEMPLATE = """
def {name}(comm, a, b, n):
    rank, size, peer, count = comm.Get_rank(), comm.Get_size(), 1 - comm.Get_rank(), a.size
    wide, wider = np.zeros(size * count), np.zeros(size * count)
    counts, displs = [count] * size, [r * count for r in range(size)]
    status, small = MPI.Status(), {{"a": 7, "b": 3.14}}
    {prepare}
    start = begin(comm)
    for _ in range(n):
        {step}
    seconds = now() - start
    {finish}
    return seconds
"""


def _in_turn(send: str, receive: str) -> str:
    return f"({send}, {receive}) if rank == 0 else ({receive}, {send})"


_PAIR = "[comm.Irecv(b, source=peer, tag=1), comm.Isend(a, dest=peer, tag=1)]"
_OBJECT_PAIR = "[comm.irecv(source=peer, tag=1), comm.isend(small, dest=peer, tag=1)]"
_VECTOR = "[{}, counts, displs, MPI.DOUBLE]"
_CART = "cart = comm.Create_cart([size], periods=[True])", "cart.Free()"
_GROUP = "group = comm.Get_group()", "group.Free()"
_WINDOW = "win = MPI.Win.Allocate(a.nbytes, 8, comm=comm)", "win.Free()"
_LOCKED = (
    f"{_WINDOW[0]}; win.Lock_all(); one, old = np.ones(1, 'l'), np.ones(1, 'l')",
    "win.Unlock_all(); win.Free()",
)

MESSAGES = {
    "send_typed": _in_turn(
        "comm.Send([a, MPI.DOUBLE], dest=peer, tag=7)",
        "comm.Recv([b, MPI.DOUBLE], source=peer, tag=7)",
    ),
    "ssend": _in_turn("comm.Ssend(a, dest=peer)", "comm.Recv(b, source=peer)"),
    "bsend": (
        "comm.Bsend(a, dest=peer); comm.Recv(b, source=peer)",
        "MPI.Attach_buffer(bytearray(1 << 16))",
        "MPI.Detach_buffer()",
    ),
    "recv_status": _in_turn(
        "comm.Send(a, dest=peer)",
        "comm.Recv(b, source=MPI.ANY_SOURCE, tag=MPI.ANY_TAG, status=status)",
    ),
    "sendrecv_counted": (
        "comm.Sendrecv([a, count, MPI.DOUBLE], dest=peer, recvbuf=[b, count, MPI.DOUBLE], "
        "source=peer)"
    ),
    "sendrecv_replace": "comm.Sendrecv_replace(a, dest=peer, source=peer)",
    "probe": _in_turn("comm.Send(a, peer)", "comm.Probe(peer, status=status), comm.Recv(b, peer)"),
    "mprobe": _in_turn("comm.Send(a, peer)", "comm.Mprobe(source=peer).Recv(b)"),
    "iprobe": "comm.Iprobe(source=peer, tag=9)",
    "improbe": "comm.Improbe(source=peer, tag=9)",
    "wait": f"first, second = {_PAIR}; first.Wait(); second.Wait()",
    "waitall": f"MPI.Request.Waitall({_PAIR})",
    "waitall_statuses": (
        f"MPI.Request.Waitall({_PAIR}, both)",
        "both = [status, MPI.Status()]",
        "",
    ),
    "waitany": f"pair = {_PAIR}; MPI.Request.Waitany(pair); MPI.Request.Waitany(pair)",
    "waitsome": f"pair = {_PAIR}; MPI.Request.Waitsome(pair); MPI.Request.Waitsome(pair)",
    "tests": (
        "pair[0].Test(); MPI.Request.Testall(pair); MPI.Request.Testany(pair)",
        "pair = [comm.Irecv(b, peer, 8), comm.Irecv(a, peer, 9)]",
        "pair[0].Cancel(); pair[1].Cancel(); MPI.Request.Waitall(pair)",
    ),
    "startall": (
        "MPI.Prequest.Startall(pair); MPI.Request.Waitall(pair)",
        "pair = [comm.Recv_init(b, peer), comm.Send_init(a, peer)]",
        "pair[0].Free(); pair[1].Free()",
    ),
}
COLLECTIVES = {
    "bcast_typed": "comm.Bcast([a, MPI.DOUBLE], root=0)",
    "reduce_typed": "comm.Reduce([a, MPI.DOUBLE], [b, MPI.DOUBLE], op=MPI.SUM, root=0)",
    "allreduce_in_place": "comm.Allreduce(MPI.IN_PLACE, a, op=MPI.MAX)",
    "gatherv_lists": f"comm.Gatherv(a, {_VECTOR.format('wide')}, root=0)",
    "scatterv_lists": f"comm.Scatterv({_VECTOR.format('wide')}, b, root=0)",
    "allgatherv_lists": f"comm.Allgatherv([a, MPI.DOUBLE], {_VECTOR.format('wide')})",
    "alltoallv_lists": f"comm.Alltoallv({_VECTOR.format('wide')}, {_VECTOR.format('wider')})",
    "alltoallw_lists": (
        "comm.Alltoallw([wide, counts, offsets, kinds], [wider, counts, offsets, kinds])",
        "offsets, kinds = [8 * start for start in displs], [MPI.DOUBLE] * size",
        "",
    ),
}
OBJECTS = {
    "send_object": _in_turn("comm.send(small, dest=peer, tag=1)", "comm.recv(source=peer, tag=1)"),
    "recv_object_status": _in_turn("comm.send(rank, dest=peer)", "comm.recv(status=status)"),
    "sendrecv_object": "comm.sendrecv(small, dest=peer, source=peer)",
    "wait_object": f"first, second = {_OBJECT_PAIR}; first.wait(); second.wait()",
    "waitall_object": f"MPI.Request.waitall({_OBJECT_PAIR})",
    "mprobe_object": _in_turn("comm.send(small, peer)", "comm.mprobe(source=peer).recv()"),
    "bcast_object": "comm.bcast(small if rank == 0 else None, root=0)",
    "scatter_object": "comm.scatter(counts if rank == 0 else None, root=0)",
    "gather_object": "comm.gather(small, root=0)",
    "allgather_object": "comm.allgather(rank)",
    "alltoall_object": "comm.alltoall(counts)",
    "reduce_object": "comm.reduce(0.5, op=MPI.SUM, root=0)",
    "allreduce_object": "comm.allreduce(0.5, op=MPI.MAX)",
    "scan_object": "comm.scan(rank)",
    "neighbor_object": ("cart.neighbor_allgather(rank)", *_CART),
}
LARGE_OBJECTS = {
    "sendrecv_large_object": "comm.sendrecv({'u': a}, dest=peer, source=peer)",
    "bcast_large_object": "comm.bcast({'u': a} if rank == 0 else None, root=0)",
}
QUERIES = {
    "get_rank": "comm.Get_rank()",
    "size_property": "comm.size",
    "compare_null": "comm != MPI.COMM_NULL",
    "shift": ("cart.Shift(0, 1)", *_CART),
    "get_coords": ("cart.Get_cart_rank(cart.Get_coords(peer))", *_CART),
    "dims": ("cart.dims", *_CART),
    "get_attr": "comm.Get_attr(MPI.TAG_UB)",
    "dup": "comm.Dup().Free()",
    "split": "comm.Split(color=rank % 2, key=rank).Free()",
    "create_cart": "comm.Create_cart([size], periods=[True]).Free()",
    "group_incl": ("group.Incl([peer]).Free()", *_GROUP),
    "translate_ranks": ("group.Translate_ranks([0, 1], group)", *_GROUP),
}
WINDOWS = {
    "put_typed": (
        "win.Put([a, MPI.DOUBLE], peer, (0, count, MPI.DOUBLE)); win.Flush(peer)",
        *_LOCKED,
    ),
    "get_flush": ("win.Get(b, target_rank=peer); win.Flush(peer)", *_LOCKED),
    "accumulate_op": ("win.Accumulate(a, peer, op=MPI.SUM); win.Flush(peer)", *_LOCKED),
    "compare_and_swap": ("win.Compare_and_swap(one, one, old, peer); win.Flush(peer)", *_LOCKED),
    "fetch_and_op": ("win.Fetch_and_op(one, old, peer, op=MPI.SUM); win.Flush(peer)", *_LOCKED),
    "rget": ("win.Rget(b, peer, target=0).Wait()", *_LOCKED),
    "lock_put": ("win.Lock(peer); win.Put(a, peer); win.Unlock(peer)", *_WINDOW),
    "fence_put": ("win.Put(a, peer); win.Fence()", f"{_WINDOW[0]}; win.Fence()", _WINDOW[1]),
}
FILES = {
    "write_at": (
        "file.Write_at(8 * rank, a); file.Read_at(8 * rank, b)",
        "file = MPI.File.Open(comm, comm.bcast(tempfile.mktemp()), SCRATCH)",
        "file.Close()",
    ),
}
SMALL = MESSAGES | COLLECTIVES | OBJECTS | QUERIES | WINDOWS | FILES
OTHERS = {
    # Its peer is the same call with an integer.
    "compiled_call": ("nothing(given)", "given = comm if IS_OURS else rank; nothing(given)", ""),
    "computing": "comm.allreduce(sum([i * i for i in range(5000)]))",
}


def rows(names: Iterable[str], size: int, target: float | None) -> dict[str, float | None]:
    """One target for each of the names."""
    return {f"{PREFIX}{name}/{size}": target for name in names}


def kernel(row_name: str) -> Callable:
    """The kernel of the rows of that name."""
    import numpy as np
    from numba import njit

    from bench.library import LIBRARY, MPI, begin, now  # which starts MPI, so not in the driver

    name = row_name.removeprefix(PREFIX)
    found = (SMALL | LARGE_OBJECTS | OTHERS)[name]
    step, prepare, finish = (found, "", "") if isinstance(found, str) else found
    scope = {
        "np": np, "MPI": MPI, "begin": begin, "now": now, "tempfile": tempfile,
        "nothing": njit(lambda given: None), "IS_OURS": LIBRARY == "numba_ep",
        "SCRATCH": MPI.MODE_CREATE | MPI.MODE_RDWR | MPI.MODE_DELETE_ON_CLOSE,
    }  # fmt: skip
    exec(TEMPLATE.format(name=name, prepare=prepare, step=step, finish=finish), scope)
    return scope[name]
