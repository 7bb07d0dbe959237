"""Random programs give the same results on endpoints as on mpi4py's processes."""

import itertools
import os
import shutil
import time

import pytest

from random_programs.batches import Batch, check, random_batch

SECONDS = float(os.environ.get("RANDOM_PROGRAMS_SECONDS", 0))
QUICK = {
    "threads2": Batch(seed=1, ranks=2, processes=1, tcp=False, programs=10),
    "shm3": Batch(seed=2, ranks=3, processes=2, tcp=False, programs=5),
    "tcp4": Batch(seed=3, ranks=4, processes=2, tcp=True, programs=4),
}


@pytest.mark.parametrize("name", QUICK)
def test_quick_set(name, tmp_path):
    check(QUICK[name], tmp_path)


@pytest.mark.skipif(not SECONDS, reason="RANDOM_PROGRAMS_SECONDS is not set")
def test_for_a_given_time(tmp_path):
    end = time.monotonic() + SECONDS
    for seed in itertools.count(int(os.environ.get("RANDOM_PROGRAMS_SEED", time.time()))):
        batch, directory = random_batch(seed), tmp_path / str(seed)
        print(batch, flush=True)
        directory.mkdir()
        check(batch, directory)
        shutil.rmtree(directory)
        if time.monotonic() > end:
            break


WINDOWS = Batch(seed=4, ranks=2, processes=1, tcp=False, programs=1, kinds=("window_burst",))


@pytest.mark.parametrize("processes", [1, 2])
def test_compiled_windows(processes, tmp_path):
    check(WINDOWS._replace(processes=processes, seed=5 * processes), tmp_path)


@pytest.mark.parametrize("fault", ["locks", "units"])
def test_a_planted_fault_in_windows_is_caught(fault, tmp_path):
    with pytest.raises(AssertionError, match="mpi4py    {"):
        check(WINDOWS, tmp_path, {"RANDOM_PROGRAMS_WINDOW_FAULT": fault})


OVERLAPS = Batch(seed=6, ranks=2, processes=1, tcp=False, programs=1, kinds=("overlap",))


def test_compiled_probes_and_nonblocking_collectives(tmp_path):
    check(OVERLAPS, tmp_path)


@pytest.mark.parametrize("fault", ["buffers", "tags"])
def test_a_planted_fault_in_probes_or_nonblocking_collectives_is_caught(fault, tmp_path):
    with pytest.raises(AssertionError, match="mpi4py    {"):
        check(OVERLAPS, tmp_path, {"RANDOM_PROGRAMS_OVERLAP_FAULT": fault})


def _loops(launch, *arguments, **options):
    command = ["-m", "random_programs.loops"]
    return launch(command, *map(str, arguments), env={"NUMBA_NUM_THREADS": 2}, **options)


def test_prange_bodies(launch):
    _loops(launch, 0, 2)


@pytest.mark.parametrize("fault", ["hoisting", "order"])
def test_a_planted_fault_in_prange_bodies_is_caught(launch, fault):
    assert "disagrees" in _loops(launch, 0, 10, fault, check=False).stderr


@pytest.mark.skipif(not SECONDS, reason="RANDOM_PROGRAMS_SECONDS is not set")
def test_prange_bodies_for_a_given_time(launch):
    end = time.monotonic() + SECONDS
    for seed in itertools.count(int(os.environ.get("RANDOM_PROGRAMS_SEED", time.time())), 10):
        print("seed", seed, flush=True)
        _loops(launch, seed, 10)
        if time.monotonic() > end:
            break
