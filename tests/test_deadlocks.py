"""A deadlock is reported, and nothing else is taken for one."""

import pytest

from harness import network, scenarios

JOBS = scenarios.PROGRAMS / "jobs.py"
# Each process's part of the report, when every rank waits for its mirror image.
WAITS = [f"Recv receives from rank {3 - rank}, tag {40 + rank}" for rank in range(4)]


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
