"""What a rank has of its own, and what it inherits."""

import contextvars
import os
import pickle
import random
import threading
from random import getrandbits, random as uniform

import numba
import numpy as np
from numba import njit
from numpy.random import randn

import numba_ep as ep
from harness.scenarios import main, raised, scenario


@njit(cache=True)
def seed_compiled(seed):
    np.random.seed(seed)
    random.seed(seed)


@njit(cache=True)
def draw_compiled():
    return np.random.normal(), random.random(), random.getrandbits(9)


@njit("i8(b1[::1], i8)")
def flood(seen, cell):
    if cell == len(seen) or seen[cell]:
        return 0
    seen[cell] = True
    return 1 + flood(seen, cell + 1) + flood(seen, max(cell - 1, 0))


def seed(value):
    np.random.seed(value)
    random.seed(value)
    seed_compiled(value)


def draws(pause=lambda: None):
    """Normal numbers come in pairs, of which the generators keep one."""
    results = []
    for draw in 3 * [randn, uniform, random.gauss, lambda: getrandbits(70), draw_compiled]:
        results.append(draw())
        pause()
    return [*results, random.sample(range(99), 3), np.random.permutation(5).tolist()]


@scenario
def a_seed_gives_what_it_gives_in_a_process_and_lasts():
    expected = [seed(rank) or (draws(), draws()) for rank in range(3)]
    with ep.create_endpoints(3) as team:
        team.run(lambda comm: seed(comm.rank))
        seed(0)
        first = team.run(lambda comm: draws(comm.Barrier))
        assert draws() == expected[0][0]
        assert list(zip(first, team.run(lambda comm: draws()))) == expected
    assert draws() == expected[0][1]
    assert type(np.random.get_bit_generator()) is np.random.MT19937


@scenario
def unseeded_ranks_differ_and_follow_the_callers_seed():
    def run():
        return ep.run(lambda comm: draws(comm.Barrier), endpoints=2)

    first, second, again = seed(5) or run(), run(), seed(5) or run()
    assert first == again
    assert all(len(set(each)) == 4 for each in zip(*(each[:-2] for each in first + second)))


@scenario
def an_only_endpoint_continues_the_callers_streams():
    expected = seed(3) or [draws(), draws(), draws()]
    assert [seed(3) or draws(), *ep.run(lambda comm: draws(), endpoints=1), draws()] == expected


@scenario
def a_ranks_generators_can_be_saved_and_restored():
    def work(comm):
        randn(), random.gauss()
        states = np.random.get_state(), random.getstate()
        copies = pickle.loads(pickle.dumps((randn, random.gauss)))
        expected = randn(), random.gauss()
        comm.Barrier()
        np.random.set_state(states[0]), random.setstate(states[1])
        comm.Barrier()
        assert (randn(), random.gauss()) == expected == tuple(copy() for copy in copies)

    ep.run(work, endpoints=2)
    plain = np.random.get_bit_generator()
    np.random.set_bit_generator(np.random.PCG64(0))
    expected = [np.random.seed(rank) or np.random.rand() for rank in range(2)]
    drawn = ep.run(lambda c: np.random.seed(c.rank) or c.Barrier() or np.random.rand(), endpoints=2)
    assert drawn == expected
    np.random.set_bit_generator(plain)


@scenario
def settings_come_from_the_caller_and_a_ranks_own_last():
    variable = contextvars.ContextVar("variable", default="none")

    def look(comm):
        return variable.get(), np.geterr()["divide"], numba.get_num_threads()

    usual = look(None)
    with ep.create_endpoints(2) as team:
        threads = team.run(lambda comm: threading.current_thread())
        numba.set_num_threads(1)
        assert len(ep.run(id)) == 1
        with np.errstate(divide="raise"):
            assert team.run(look) == [("none", "raise", 1)] * 2
        numba.set_num_threads(usual[2])
        team.run(lambda comm: comm.rank and variable.set("own"))
        assert team.run(look) == [usual, ("own", *usual[1:])] and look(None) == usual
        variable.set("new")
        assert [each[0] for each in team.run(look)] == ["new", "new"]
        assert team.run(lambda comm: threading.current_thread()) == threads
    assert not any(thread.is_alive() for thread in threads)


@scenario
def threads_that_a_rank_starts_inherit_it():
    def work(comm):
        seen = []
        np.random.seed(comm.rank)
        thread = threading.Thread(target=lambda: seen.extend([ep.COMM_WORLD.allreduce(1), randn()]))
        thread.start()
        thread.join()
        assert seen == [2, np.random.RandomState(comm.rank).randn()] and not thread.daemon

    ep.run(work, endpoints=2)


@scenario
def a_rank_has_the_stack_of_a_process():
    assert ep.run(lambda comm: flood(np.zeros(30000, np.bool_), 0), endpoints=2) == [30000] * 2


@scenario
def a_rank_finalizes_for_itself():
    def work(comm):
        ep.Init()
        if comm.rank == 0:
            ep.Finalize()
            raised(ep.Exception, ep.Finalize, saying=["before"])
        return ep.Is_finalized()

    assert ep.run(work, endpoints=2) == [True, False] and not ep.Is_finalized()


@scenario
def a_forked_child_gets_new_threads():
    with ep.create_endpoints(2) as team:
        team.run(lambda comm: comm.allreduce(1))
        if not (child := os.fork()):
            os._exit(sum(team.run(lambda comm: comm.allreduce(1))))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 4


if __name__ == "__main__":
    main()
    ep.create_endpoints(2).run(id)  # which must not keep Python from exiting
