"""pytest-benchmark on the rows of `python -m bench`, for numba_ep alone."""

import numpy as np
import pytest

from bench import suites, workloads
from bench.rows import split
from bench.worker import CHECKED_STEPS, team_sample

ROWS = suites.THREADS | suites.WINDOWS | suites.FACES | suites.collectives("{}")
ROWS |= {"dup_free/0": None, "iallreduce/8": None, "allreduce_init/8": None}


def operations(row):
    """A count that takes some milliseconds: about 32 MiB of data, and at most 5,000 calls."""
    return int(np.clip(32 * suites.MiB // (split(row)[1] + 1), 2, 5000))


def under_run(team, row, kernel):
    """Each endpoint's arrays, and a function that runs n operations and returns the seconds."""
    arrays = team.run(lambda comm: workloads.arguments(row, comm.rank, comm.size))
    return arrays, lambda n: max(team.run(lambda comm: kernel(comm, *arrays[comm.local_rank], n)))


@pytest.mark.parametrize("row", ROWS)
def test_compiled(team, timed, row):
    """Compiled code under `run`."""
    _, sample = under_run(team, row, workloads.compiled(split(row)[0]))
    timed(lambda: sample(operations(row)), operations(row))


@pytest.mark.parametrize("row", suites.BASICS)
def test_prange(team, timed, row):
    """Compiled code in a user's parallel loop."""
    sample = team_sample(team, row)
    timed(lambda: sample(operations(row)), operations(row))


@pytest.mark.parametrize("row", suites.BASICS)
def test_python(team, timed, row):
    """Plain Python under `run`."""
    _, sample = under_run(team, row, workloads.plain(split(row)[0]))
    n = min(operations(row), 200)
    timed(lambda: sample(n), n)


@pytest.mark.parametrize("row", suites.APPLICATIONS)
def test_application(team, timed, row):
    """A whole application, which gives the answer of its fork-join version."""
    name = split(row)[0]
    arrays, sample = under_run(team, row, workloads.compiled(name))
    expected = workloads.arguments(row, 0, 1)
    workloads.plain(f"{name}_fork_join")(*expected, CHECKED_STEPS)
    sample(CHECKED_STEPS)
    assert arrays[0][-1] == pytest.approx(expected[-1], rel=1e-9)
    timed(lambda: sample(CHECKED_STEPS), CHECKED_STEPS)
