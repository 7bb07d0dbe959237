"""The harness must notice wrong results, and leave nothing running."""

import numpy as np
import psutil
import pytest

from harness.compare import assert_same


@pytest.mark.parametrize(
    "found, expected",
    [
        ([1, [2]], [1, [3]]),
        ([1], [1, 1]),
        (None, 0),
        (0, None),
        (1.0, np.nextafter(1.0, 2)),
        (2**60, 2**60 + 1),
        ({"a": 1}, {"a": 2}),
        (np.zeros(2, "f4"), np.zeros(2)),
        (np.zeros((1, 2)), np.zeros(2)),
        (np.array([np.nan]), np.zeros(1)),
        (np.array([2**60]), np.array([2**60 + 1])),
        (np.zeros(1), 0),
    ],
)
def test_differences_are_noticed(found, expected):
    with pytest.raises(AssertionError):
        assert_same(found, expected, 0.0, "result")


def test_a_failing_program_fails_the_test(launch):
    with pytest.raises(AssertionError, match="(?s)exit status.*the cause"):
        launch("raise SystemExit('the cause')", processes=2)


def test_a_timeout_kills_every_rank(launch, tmp_path):
    source = "import os, time; open(str(os.getpid()), 'w'); time.sleep(600)"
    with pytest.raises(AssertionError, match="still running"):
        launch(source, processes=2, timeout=3, cwd=tmp_path)
    ranks = [p for p in psutil.process_iter() if (tmp_path / str(p.pid)).exists()]
    _, left = psutil.wait_procs(ranks, timeout=2)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in left)
