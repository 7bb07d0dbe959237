"""A deadlock is reported, and nothing else is taken for one."""

import pytest

from harness import network, scenarios
from numba_ep.supervision import barriers

JOBS = scenarios.PROGRAMS / "jobs.py"
# Each process's part of the report, when every rank waits for its mirror image.
WAITS = [f"Recv receives from rank {3 - rank}, tag {40 + rank}" for rank in range(4)]
MIRRORS = """
from mpi4py.MPI import COMM_WORLD as comm
comm.Recv(bytearray(1), 3 - comm.rank, 40 + comm.rank)
"""


@pytest.mark.parametrize("name", scenarios.names("deadlocks.py"))
def test_one_process(name):
    scenarios.check("deadlocks.py", name)


@pytest.mark.parametrize(
    ("job", "over_tcp", "words"),
    [
        ("mirrors", False, ["deadlock, as no endpoint can go on", *WAITS]),
        ("sends_first", True, ["2097152 bytes to rank 2, tag 9", "rank 3 waits in Barrier"]),
        ("misses_a_barrier", True, ["rank 0 waits in Barrier", *WAITS[2:]]),
        ("crosses_teams", True, WAITS),
        ("times_out", False, ["timeout of 1 s", "process 0 gave up", *WAITS]),
        ("leaves", True, ["1 of the 2 processes left the team", *WAITS[:2]]),
        ("starves", False, ["no thread runs 1 of the 2 endpoints", "rank 0 waits in Barrier"]),
    ],
)
def test_between_processes(launch, job, over_tcp, words):
    result = launch(JOBS, job, processes=2, env=network() if over_tcp else None, check=False)
    assert result.returncode
    assert all(each in result.stderr for each in ["DeadlockError", *words]), result.stderr


def test_a_process_may_be_late_or_exit_long_before_the_others(launch):
    assert "Traceback" not in launch(JOBS, "is_slow", processes=2).stderr


def test_a_process_may_be_stopped_for_a_while(launch):
    assert "deadlock" not in launch(JOBS, "is_stopped", processes=2, env=network()).stderr


def test_under_the_launcher(launch, tmp_path):
    script = tmp_path / "mirrors.py"
    script.write_text(MIRRORS)
    result = launch(["-m", "numba_ep", "run", "-n", "2", script], processes=2, check=False)
    assert result.returncode
    assert all(each in result.stderr for each in ["DeadlockError", *WAITS]), result.stderr


@pytest.mark.quick
@pytest.mark.parametrize("size", [2, 3, 1000])
def test_a_barrier_with_all_its_processes_is_told_from_one_without(size):
    def sums(context, present):
        marks = (barriers.name_and_weight(context, range(size), index) for index in present)
        return sum(barriers.shares([each], 1) for each in marks)

    stuck = sums(2, range(1, size))
    assert not barriers.any_has_all(stuck)
    assert barriers.any_has_all(stuck + sums(4, range(size)))
