"""What the pytest plugin does for a test that asks for endpoints."""

from __future__ import annotations

import contextlib
import functools
import pickle
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pytest
from mpi4py import MPI

from numba_ep import errors
from numba_ep.interface.comm import COMM_WORLD
from numba_ep.launch.identity import current_rank
from numba_ep.launch.team import run

_OUTCOMES: dict[type, Any] = {
    pytest.skip.Exception: pytest.skip,
    pytest.xfail.Exception: pytest.xfail,
}


class _Failure(NamedTuple):
    """An exception, in a form that reaches other processes. The least is the one to show."""

    is_consequence: bool
    is_outcome: bool
    process: int
    #: Raises it again.
    again: bytes


@functools.cache
def _processes() -> MPI.Intracomm:
    return MPI.COMM_WORLD.Dup()  # on which no test has left a message


def _raise(error: BaseException, text: str) -> None:
    error.add_note(text)
    raise error


def _describe(error: BaseException) -> _Failure:
    process, outcome = _processes().rank, _OUTCOMES.get(type(error))
    text = f"On process {process}:\n{''.join(traceback.format_exception(error))}"
    try:
        call = functools.partial(outcome, str(error)) if outcome else None
        again = pickle.dumps(call or functools.partial(_raise, error, text))
        pickle.loads(again)
    except Exception:
        again = pickle.dumps(functools.partial(pytest.fail, text, False))
    return _Failure(isinstance(error, errors.EndpointFailed), bool(outcome), process, again)


@contextlib.contextmanager
def same_outcome() -> Iterator[None]:
    """Make a block fail or skip in every process, if it does so in any."""
    __tracebackhide__ = True
    if current_rank():
        pytest.fail("this pytest runs on an endpoint, so run a marked test without the launcher")
    processes, error = _processes(), None
    try:
        yield
    except (Exception, SystemExit, pytest.skip.Exception, pytest.fail.Exception) as raised:
        error = raised
    own = _describe(error) if error is not None and processes.size > 1 else None
    first = min(filter(None, processes.allgather(own)), default=None)
    if first and not (own and own[:2] == first[:2]):
        pickle.loads(first.again)()
    if error is not None:
        raise error


def run_test(
    test: Callable[..., Any], fixtures: dict[str, Any], n: int = 1, timeout: float | None = None
) -> None:
    """Call a test on `n` endpoints of each process."""
    __tracebackhide__ = True

    def call(comm: Any) -> None:
        __tracebackhide__ = True
        test(**{name: comm if each is COMM_WORLD else each for name, each in fixtures.items()})

    with same_outcome():
        run(call, endpoints=n, timeout=timeout)
