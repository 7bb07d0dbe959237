"""Endpoints in the user's `prange`, on each threading layer."""

import sys
from pathlib import Path

import pytest

from harness import ENVIRONMENT, scenarios

FOLDERS = [f"{sys.prefix}/lib", *ENVIRONMENT.get("LD_LIBRARY_PATH", "").split(":")]
TBB = any(Path(folder, "libtbb.so.12").exists() for folder in FOLDERS)
needs_tbb = pytest.mark.skipif(not TBB, reason="tbb is not installed")


@pytest.mark.parametrize("name", scenarios.names("prange_loops.py"))
@pytest.mark.parametrize("layer", ["omp", "workqueue", pytest.param("tbb", marks=needs_tbb)])
def test_loops(layer, name):
    env = {"NUMBA_THREADING_LAYER": layer, "EXPECTED_LAYER": layer, "NUMBA_NUM_THREADS": 4}
    scenarios.check("prange_loops.py", name, **env)


@needs_tbb
def test_installing_tbb_changes_nothing(launch):
    env = {"NUMBA_THREADING_LAYER": None, "EXPECTED_LAYER": "omp", "NUMBA_NUM_THREADS": 4}
    job = launch(scenarios.PROGRAMS / "prange_loops.py", "endpoints_run_side_by_side", env=env)
    assert "passed" in job.stdout, job.stdout
