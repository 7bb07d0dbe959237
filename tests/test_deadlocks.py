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
    ("job", "words"),
    [
        ("times_out", ["timeout of 1 s", "process 0 gave up", *WAITS]),
        ("leaves", ["1 of the 2 processes left the team", *WAITS[:2]]),
        ("starves", ["no thread runs 1 of the 2 endpoints", "rank 0 waits in Barrier"]),
    ],
)
def test_between_processes(launch, job, words):
    env = network() if job == "leaves" else None
    result = launch(JOBS, job, processes=2, env=env, check=False)
    assert result.returncode
    assert all(each in result.stderr for each in ["DeadlockError", *words]), result.stderr


def test_a_process_may_exit_long_before_the_others(launch):
    assert "Traceback" not in launch(JOBS, "is_slow", processes=2).stderr
