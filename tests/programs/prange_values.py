"""What a `prange` body reads after a call is what the call wrote, however the call is reached."""

import ctypes
import tempfile
import warnings

import numba
import numpy as np
from numba import cfunc, njit, objmode, prange, types
from numba.experimental import jitclass
from numba.extending import overload, overload_method, register_jitable
from numba.typed import List

import numba_ep as ep
from harness.scenarios import main, scenario
from numba_ep import numba_mpi

warnings.simplefilter("ignore", numba.NumbaWarning)


@njit(cache=True)
def fences():
    """Between these, the test's window gets 1 from each rank."""
    comm = ep.current()
    win = ep.Win.fromint(window_handles()[comm.rank])
    win.Fence()
    win.Accumulate(np.ones(1), 0)
    win.Fence()


@njit(cache=True)
def window_handles():
    """The windows' integers, which only a message brings: no caller sees a type of ours."""
    handles = np.empty(2, np.int64)
    ep.COMM_WORLD.Recv(handles, ep.COMM_WORLD.rank, 5)
    return handles


@njit(cache=True)
def deep():
    fences()


@register_jitable
def jitable():
    deep()


def overloaded():
    raise NotImplementedError


@overload(overloaded)
def _overloaded():
    return lambda: jitable()


@overload_method(types.Array, "exchange")
def _exchange(array):
    return lambda array: deep()


@cfunc("void()", cache=True)
def callback():
    deep()


pointer = ctypes.CFUNCTYPE(None)(callback.address)


@njit
def through_python():
    with objmode():
        deep()


@jitclass([("unused", types.int64)])
class Hidden:
    def __init__(self):
        self.unused = 0

    def __getitem__(self, index):
        deep()
        return 0

    @property
    def exchanged(self):
        deep()
        return 0


def reads_around(call, operand=0):
    """Each rank launches a loop, which would see no change if it took the call to write nothing."""
    scope = dict(globals())
    source = f"""def loop(memory, operand, out):
        for i in prange(1):
            before = memory[0]
            out[1] = {call} or 0
            out[0] = memory[0] - before"""
    exec(source, scope)
    loop, memory = njit(parallel=True)(scope["loop"]), np.zeros(1)

    def rank(comm):
        win, out = ep.Win.Create(memory[: 1 - comm.rank], 8, comm=comm), np.zeros(2)
        comm.Send(np.array(comm.allgather(win.toint())), comm.rank, 5)
        loop(memory, operand, out)
        win.Free()
        return out[0]

    assert ep.run(rank, endpoints=2) == [2, 2], call


@scenario
def through_cached_helpers_and_overloads():
    for call in ("deep()", "overloaded()", "out.exchange()"):
        reads_around(call.replace(")", ") is None"))


@scenario
def through_pointers():
    for call in ("callback()", "pointer()", "through_python()"):
        reads_around(f"{call} is None")
    reads_around("operand() is None", callback)


@scenario
def through_a_jitclass():
    reads_around("operand[0][0] + operand[1]", (Hidden(), 0))
    reads_around("operand.exchanged", Hidden())


@njit(parallel=True, cache=True)
def with_numba_mpi(out):
    for i in prange(1):
        total = np.empty(1)
        numba_mpi.allreduce(np.ones(1), total)
        out[i] = total[0]


@scenario
def through_numba_mpi():
    outs = np.zeros((2, 1))
    ep.run(lambda comm: with_numba_mpi(outs[comm.rank]), endpoints=2)
    assert outs.tolist() == [[2], [2]]


@njit(cache=True)
def finish(handle):
    ep.Request.fromint(handle).Wait()


@njit(parallel=True, cache=True)
def wait_then_read(handles, buffer):
    for i in prange(2):
        finish(handles[i])
    first, total = buffer[0], 0.0
    for i in prange(2):
        total += buffer[i]
    return first, total


@scenario
def nothing_is_fused_or_moved_across_a_wait():
    with ep.create_endpoints(2) as team:
        buffer = np.zeros(2)
        requests = [team[i].Irecv(buffer[1 - i : 2 - i], 1 - i) for i in range(2)]
        sends = [team[i].Issend(np.full(1, 7.0), 1 - i) for i in range(2)]
        handles = np.array([request.toint() for request in requests])
        assert wait_then_read(handles, buffer) == (7, 14)
        for request in sends:
            request.Wait()


@njit(parallel=True, cache=True)
def post(team, requests, used):
    for i in prange(len(team)):
        data = np.empty(20_000)
        for j in range(used):
            data[j] = i
        requests[i] = team[i].Isend(data[:used], i)


@scenario
def iterations_do_not_share_an_allocation():
    with ep.create_endpoints(6) as team:
        requests, got = List([ep.REQUEST_NULL] * 6), np.zeros((6, 10_000))
        post(team, requests, 10_000)
        for i in range(6):
            team[i].Recv(got[i])
    assert got[:, 0].tolist() == [0, 1, 2, 3, 4, 5]


@njit(cache=True)
def prepare(data):
    return ep.COMM_WORLD.Send_init(data, ep.COMM_WORLD.rank).toint()


@njit(cache=True)
def deliver(handle):
    request, got = ep.Request.fromint(handle), np.zeros(4)
    request.Start()
    ep.COMM_WORLD.Recv(got)
    request.Wait()
    request.Free()
    return got.sum()


@njit(parallel=True, cache=True)
def stores_that_only_a_request_reads():
    data = np.zeros(4)
    handle = prepare(data)
    for i in prange(4):
        data[i] = i
    data[0] = 10
    data += 100
    return deliver(handle)


@scenario
def stores_are_kept():
    assert ep.run(lambda comm: stores_that_only_a_request_reads(), endpoints=1) == [416]


@njit(parallel=True, cache=True)
def array_expressions(comm, win, memory):
    """Numba makes a loop of each expression, and would like to merge them."""
    other, ghosts = 1 - comm.rank, np.zeros(4)
    request = comm.Irecv(ghosts, other)
    mine = np.arange(4.0) + 10 * comm.rank
    comm.Send(2 * mine, other)
    mine += 1
    request.Wait()
    received, before = (ghosts + mine).sum(), memory.sum()
    win.Fence()
    win.Put(mine, other)
    win.Fence()
    after, scaled = (memory * memory).sum(), mine / comm.allreduce(mine.max())
    comm.Allreduce(ep.IN_PLACE, scaled)
    memory[:] = 5
    win.Fence()
    win.Get(ghosts, other)
    win.Fence()
    return received, before, after, scaled.min(), (ghosts * mine).sum()


@scenario
def array_expressions_see_the_calls_between_them():
    def rank(comm, function):
        memory = np.ones(4)
        win = ep.Win.Create(memory, 8, comm=comm)
        found = function(comm, win, memory)
        win.Free()
        return found

    expected = ep.run(rank, array_expressions.py_func, endpoints=2)
    assert ep.run(rank, array_expressions, endpoints=2) == expected


@njit(parallel=True, cache=True)
def through_a_file(files, seen):
    total = 0.0
    for i in prange(2):
        data = np.empty(1)
        data[0] = i + 1
        files[i].Write_at_all(8 * np.int64(i), data)
        files[i].Read_at_all(0, seen[i])
        before = data[0]
        finish(files[i].Iread_at(8 - 8 * np.int64(i), data).toint())
        total += 10 * before * data[0] + seen[i, 0]
    return total


@scenario
def files_and_a_reduction_in_one_loop():
    with tempfile.TemporaryDirectory() as folder, ep.create_endpoints(2) as team:
        files = team.run(ep.File.Open, f"{folder}/file", ep.MODE_CREATE | ep.MODE_RDWR)
        assert through_a_file(tuple(files), np.zeros((2, 1))) == 42
        team.run(lambda comm: files[comm.rank].Close())


@njit(parallel=True, cache=True)
def whose(team):
    outer = ep.COMM_WORLD.rank
    ranks = np.full((2, 3), -1)
    for i in prange(2):
        ranks[i, 0] = ep.COMM_WORLD.rank
        team[i]
        ranks[i, 1] = ep.current().rank
        ranks[i, 2] = outer
    return ranks, ep.current().rank


@scenario
def workers_inherit_the_endpoint_until_they_take_one():
    with ep.create_endpoints(3) as team:
        team[2]
        ranks, after = whose(team)
    assert (ranks.tolist(), after) == ([[2, 0, 2], [2, 1, 2]], 2)


@njit(parallel=True, cache=True)
def each_worker_with_the_peers(got):
    """Worker i sends before worker i of the peer receives, and only then hears from the other."""
    for i in prange(2):
        comm, tag = ep.COMM_WORLD, np.int64(i)
        if comm.rank == 0:
            comm.Ssend(np.full(1, 1.0 + tag), 1, tag)
            comm.Recv(got[i], 1, 2 + tag)
        elif tag == 0:
            comm.Recv(got[1], 0, 1)
            comm.Recv(got[0], 0, 0)
            comm.Send(got[0], 0, 3)
            comm.Send(got[1], 0, 2)


@scenario
def the_workers_of_one_rank_run_side_by_side():
    got = np.zeros((2, 2, 1))
    ep.run(lambda comm: each_worker_with_the_peers(got[comm.rank]), endpoints=2)
    assert got.ravel().tolist() == [2, 1, 1, 2]


if __name__ == "__main__":
    main()
