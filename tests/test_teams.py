"""Making teams, their rank maps, and collectives on numbers of ranks that the cases lack."""

import os

import numpy as np
import pytest
from numba import njit

import numba_ep as ep
from harness import network


def test_a_team_is_a_sequence_of_ranks():
    with ep.create_endpoints(3) as team, ep.create_endpoints(1) as other:
        assert [(comm.rank, comm.size) for comm in team] == [(0, 3), (1, 3), (2, 3)]
        assert team[-1] == team[2] == ep.current() != other[0]
        with pytest.raises(IndexError):
            team[3]
        rank_map, first = team[0].rank_map, team[0]
    assert first == ep.COMM_NULL
    assert rank_map["local_rank"].tolist() == [0, 1, 2]
    assert not rank_map.flags.writeable


def test_the_default_count_is_the_cores():
    assert len(ep.run(lambda comm: None)) == len(os.sched_getaffinity(0))


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"count": -1}, "not -1"),
        ({"count": 0}, "at least one"),
        ({"count": 10**6}, "4096"),
        ({"count": 1.5}, "no integer"),
        ({"timeout": -3}, "positive"),
        ({"parent": "world"}, "intracommunicator"),
    ],
)
def test_bad_options(options, text):
    with pytest.raises(ep.Exception, match=text):
        ep.create_endpoints(**options)


@njit
def post(comm, data):
    return comm.Isend(data * 2, 1), comm.Irecv(data, 1)


def test_one_thread_drives_several_endpoints_and_requests_outlive_a_run():
    data, got = np.arange(100_000.0), np.empty(100_000)
    with ep.create_endpoints(2, timeout=60) as team:
        send, receive = post(team[0], data)
        request = team[1].Irecv(got)
        send.Wait()
        team.run(lambda comm: comm.rank and (request.Wait(), comm.Send(got + 1, 0)))
        receive.Wait()
    assert np.array_equal(data, 2 * np.arange(100_000.0) + 1)


def test_names_out_of_scope_say_what_to_use():
    with pytest.raises(NotImplementedError, match="use mpi4py"):
        ep.Open_port()


ANY_SIZE = """
import sys
import numpy as np
from mpi4py import MPI
import numba_ep as ep

def keep_left(left, inout, datatype):
    inout[:] = left

def check(comm):
    n, me = comm.size, comm.rank
    first = ep.Op.Create(keep_left)
    for size in (1, 70, 9001 if n < 20 else 600):
        every = np.arange(n * size).reshape(n, size) % 1009
        mine, root = every[me].copy(), n // 2
        for name, shape, args, expected in [
            ("Allreduce", size, (), every.sum(0)),
            ("Allreduce", size, (first,), every[0]),
            ("Reduce", size, (ep.SUM, root), every.sum(0) * (me == root)),
            ("Scan", size, (), every[: me + 1].sum(0)),
            ("Exscan", size, (), every[:me].sum(0)),
            ("Gather", (n, size), (root,), every * (me == root)),
            ("Allgather", (n, size), (), every),
            ("Scatter", size, (root,), every[me] + root),
            ("Alltoall", (n, size), (), every[me] + np.arange(n)[:, None]),
            ("Reduce_scatter_block", size, (), n * every[me] + n * (n - 1) // 2),
        ]:
            sent = every + me if "catter" in name or name == "Alltoall" else mine
            got = np.zeros((2, *np.atleast_1d(shape)), np.int64)
            getattr(comm, name)(sent, got[0], *args)
            getattr(comm, "I" + name.lower())(sent, got[1], *args).Wait()
            assert np.array_equal(got, [expected] * 2), (name, size, me)
    data = np.arange(5001 * min(n, 8)) * (me == n - 1)
    comm.Ibcast(data, n - 1).Wait()
    assert np.array_equal(data, np.arange(len(data)))
    rows = comm.rank_map[["process", "local_rank"]].tolist()
    assert rows == comm.allgather((comm.process, comm.local_rank))
    return comm.local_size

world = MPI.COMM_WORLD
parent = world.Split(0, -world.rank)
for layout in sys.argv[1:]:
    count = int(layout.split("+")[parent.rank])
    assert ep.run(check, endpoints=count, parent=parent) == [count] * count
    print(layout, flush=True)
"""


@pytest.mark.parametrize(
    ("layouts", "far"),
    [
        (["1", "2", "3", "5", "7", "19"], False),
        (["1+0+0", "1+1+1", "3+5+1", "9+2+7"], False),
        (["2+3+1+1+2", "1+1+1+1+1"], True),
    ],
)
def test_any_number_of_ranks_on_a_reversed_parent(launch, layouts, far):
    processes = layouts[0].count("+") + 1
    done = launch(ANY_SIZE, *layouts, processes=processes, env=network() if far else None)
    assert all(done.stdout.count(layout) >= processes for layout in layouts)


@pytest.mark.parametrize(
    ("start", "text"),
    [
        (lambda comm, a: comm.Ibcast(a, comm.rank), "has root [01] where this one has root [01]"),
        (lambda comm, a: comm.Ibcast(a, 1 - comm.rank), "has root"),
        (lambda comm, a: comm.Ibcast(a) if comm.rank else comm.Ibarrier(), "calls Ib.* calls Ib"),
        (
            lambda comm, a: comm.Iscan(ep.IN_PLACE, a, [ep.MIN, ep.MAX][comm.rank]),
            "with M.* with M",
        ),
        (lambda comm, a: comm.Iallreduce(ep.IN_PLACE, a[: 9000 * comm.rank + 1]), "72008 bytes"),
    ],
)
def test_nonblocking_collectives_that_disagree(start, text):
    with pytest.raises(ep.Exception, match=text):
        ep.run(lambda comm: start(comm, np.zeros(9001)).Wait(), endpoints=2, timeout=60)
