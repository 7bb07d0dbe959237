"""Fixtures and options for all tests. The harness is imported before anything can start MPI."""

import signal

import pytest

import harness
from harness.slow import is_slow
from harness.supervisor import Supervisor

# A shell's background job starts with SIGINT ignored, and so would all that the tests launch.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests that are marked slow")
    parser.addoption(
        "--case-timeout",
        type=float,
        default=60,
        help="seconds after which a case that neither ends nor compiles counts as hung",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Slow tests run if they are asked for: by --all, or by any -k or -m that they match."""
    for item in filter(lambda item: is_slow(item.nodeid), items):
        item.add_marker(pytest.mark.slow)
    if not (config.getoption("--all") or config.option.keyword or config.option.markexpr):
        slow = {item for item in items if item.get_closest_marker("slow")}
        config.hook.pytest_deselected(items=list(slow))
        items[:] = [item for item in items if item not in slow]


@pytest.fixture(scope="session")
def launch():
    """`harness.launch`: runs a script or source text, alone or under mpiexec."""
    return harness.launch


@pytest.fixture(scope="session")
def supervisor(request):
    """Runs the cases that were selected, and no others."""
    items = [item for item in request.session.items if "supervisor" in item.fixturenames]
    jobs = [item.callspec.params["job"] for item in items]
    return Supervisor(jobs, request.config.getoption("--case-timeout"))
