"""Fixtures and options for all tests. The harness is imported before anything can start MPI."""

import pytest

import harness
from harness.supervisor import Supervisor


def pytest_addoption(parser):
    parser.addoption(
        "--case-timeout",
        type=float,
        default=60,
        help="seconds after which a case that neither ends nor compiles counts as hung",
    )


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
