"""An exception is never lost, and never hangs a job or leaves parts of it behind."""

import contextlib
import re
import time
from pathlib import Path

import psutil
import pytest

from harness import scenarios


@pytest.mark.parametrize("name", scenarios.names("failures.py"))
def test_one_process(name):
    scenarios.check("failures.py", name)


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ("raises", ["in fail", "ValueError: the original", "endpoint of rank 3"]),
        ("catches", ["ValueError: the original", "endpoint of rank 3"]),
        ("exits_on_an_endpoint", ["SystemExit", "endpoint of rank 3"]),
        ("is_killed", []),
    ],
)
def test_the_job_ends(launch, job, words):
    env = {"NUMBA_NUM_THREADS": 2}
    result = launch(scenarios.PROGRAMS / "jobs.py", job, processes=2, env=env, check=False)
    assert result.returncode
    assert all(each in result.stderr for each in words), result.stderr
    for pid in re.findall(r"process (\d+) maps", result.stdout):
        with contextlib.suppress(psutil.NoSuchProcess):
            process, deadline = psutil.Process(int(pid)), time.monotonic() + 30
            while process.status() != psutil.STATUS_ZOMBIE:  # mpiexec does not await its victims
                assert time.monotonic() < deadline
                time.sleep(0.05)
    assert not [name for name in re.findall(r"/dev/shm/\S+", result.stdout) if Path(name).exists()]
