"""The pytest plugin: `@pytest.mark.endpoints(n)` runs a test on `n` endpoints in each process.

pytest loads this in every project of the environment. So it lies outside the package, and starts
neither MPI nor Numba until a test asks for endpoints.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

_COUNT = "numba_ep_endpoints"
#: The session's configuration while it lasts. numba_ep then survives the failure of a team.
running: pytest.Config | None = None


@pytest.hookimpl(tryfirst=True)  # as a conftest.py may make a team
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    global running
    running = running or early_config  # a test may run pytest again


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "endpoints(n, ..., timeout=None): run the test on n numba_ep endpoints in each process, "
        "once for each n; the fixture comm is the rank's communicator",
    )


def pytest_unconfigure(config: pytest.Config) -> None:
    global running
    running = None if running is config else running


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("endpoints")
    if marker and len(marker.args) > 1:
        metafunc.fixturenames.append(_COUNT)
        metafunc.parametrize(_COUNT, marker.args, ids="endpoints={}".format)


@pytest.fixture
def comm(request: pytest.FixtureRequest) -> Any:
    """This rank's communicator. Without the marker `endpoints`, each process has one rank."""
    import numba_ep

    if not request.node.get_closest_marker("endpoints"):
        request.node.add_marker(pytest.mark.endpoints(1))
    return numba_ep.COMM_WORLD  # which other fixtures can hand on, as it follows the thread


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, Any, Any]:
    """A test that only some processes get to would wait for the others."""
    if not item.get_closest_marker("endpoints"):
        return (yield)
    from numba_ep.launch.testing import same_outcome

    with same_outcome():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Generator[None, Any, Any]:
    marker, test = pyfuncitem.get_closest_marker("endpoints"), pyfuncitem.obj
    if not marker:
        return (yield)
    from numba_ep.launch.testing import run_test

    counts = [pyfuncitem.callspec.params[_COUNT]] if len(marker.args) > 1 else marker.args
    pyfuncitem.obj = lambda **fixtures: run_test(test, fixtures, *counts, **marker.kwargs)
    try:
        return (yield)
    finally:
        pyfuncitem.obj = test
