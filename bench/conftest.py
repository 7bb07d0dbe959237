"""Lets pytest-benchmark run under mpirun: fixed counts on every process, one saved result."""

import numba
import pytest
from mpi4py import MPI

ROUNDS = 5


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Only rank 0 saves and prints the table."""
    if MPI.COMM_WORLD.rank > 0:
        config.option.benchmark_save = config.option.benchmark_json = None
        config.option.benchmark_autosave = False
        config.option.benchmark_quiet = True


@pytest.fixture(scope="session")
def team():
    """Two ranks: two endpoints of one process, or one endpoint in each of two."""
    import numba_ep

    processes = MPI.COMM_WORLD.size
    if processes > 2:
        pytest.skip(f"the benchmarks are for two ranks, not {processes} processes")
    numba.set_num_threads(min(2, numba.config.NUMBA_NUM_THREADS))  # 1 if bound to a core
    with numba_ep.create_endpoints(2 // processes) as endpoints:
        yield endpoints


@pytest.fixture
def timed(benchmark):
    """`timed(run, n)` benchmarks `run()`, which returns its own seconds for n operations.

    Calibration would give each process another count, and deadlock a collective. A round ends
    when the slowest rank does. `seconds_per_operation` in the saved extra_info leaves out the
    set-up that the table's times include.
    """

    def measure(run, n):
        slowest = []
        benchmark.pedantic(
            lambda: slowest.append(MPI.COMM_WORLD.allreduce(run(), MPI.MAX)),
            rounds=ROUNDS,
            warmup_rounds=1,
        )
        benchmark.extra_info.update(operations=n, seconds_per_operation=min(slowest) / n)

    return measure
