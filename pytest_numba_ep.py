"""The pytest plugin: `@pytest.mark.endpoints(n)` runs a test on `n` endpoints in each process.

pytest loads this in every project of the environment. So it lies outside the package, and starts
neither MPI nor Numba until a test asks for endpoints.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Generator, Iterator
from typing import Any

import pytest

_COUNT = "numba_ep_endpoints"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "endpoints(n, ..., timeout=None): run the test on n numba_ep endpoints in each process, "
        "once for each n; the fixture comm is the rank's communicator",
    )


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


@contextlib.contextmanager
def _heard_before_abort(config: pytest.Config) -> Iterator[None]:
    """If numba_ep has to end the job, its reason must not stay in pytest's capture."""
    capture = config.pluginmanager.getplugin("capturemanager")
    ending = sys.modules.get("numba_ep.launch.ending")
    if capture and ending:
        ending.BEFORE_ABORT["pytest"] = capture.stop_global_capturing
    yield


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Generator[None, Any, Any]:
    marker, test = pyfuncitem.get_closest_marker("endpoints"), pyfuncitem.obj
    if marker:
        from numba_ep.launch.testing import run_test

        counts = [pyfuncitem.funcargs[_COUNT]] if len(marker.args) > 1 else marker.args
        pyfuncitem.obj = lambda **fixtures: run_test(test, fixtures, *counts, **marker.kwargs)
    try:
        with _heard_before_abort(pyfuncitem.config):
            return (yield)
    finally:
        pyfuncitem.obj = test
