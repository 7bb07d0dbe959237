"""`run`: one thread for each endpoint, and the first exception for the caller."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from mpi4py import MPI

from numba_ep import errors
from numba_ep.engine import diagnosis
from numba_ep.engine.failure import fail_team
from numba_ep.engine.state import Team
from numba_ep.launch.ending import end_job

#: How long Ctrl-C waits for endpoints that compute, before it leaves them behind.
_PATIENCE_SECONDS = 0.3


def run_endpoints(team: Team, work: Callable[[int], Any]) -> list[Any]:
    """Return `work(index)` for each local endpoint, or raise the first exception."""
    count, address = team.count, team.address
    live, results = set(range(count)), [None] * count
    if diagnosis.RUNNING.setdefault(address, live) is not live:
        raise errors.Exception(MPI.ERR_OTHER, "Team.run: the team's endpoints are running already")
    failures: list[BaseException] = []
    over = threading.Event()

    def fail(error: BaseException, index: int) -> None:
        failures.append(error)
        if team.processes > 1:
            end_job(error)
        fail_team(team, team.endpoints[index].id)

    def leave(index: int) -> None:
        live.discard(index)
        if not live and not over.is_set():
            if diagnosis.RUNNING.get(address) is live:
                diagnosis.RUNNING.pop(address, None)
            over.set()

    def endpoint(index: int) -> None:
        try:
            results[index] = work(index)
        except BaseException as error:
            error.add_note(f"numba_ep: raised on the endpoint of rank {team.endpoints[index].id}")
            fail(error, index)
        finally:
            leave(index)

    threads = [
        threading.Thread(target=endpoint, args=(index,), name=f"endpoint {index}", daemon=True)
        for index in range(count)
    ]
    try:
        leave(-1)
        for thread in threads:
            thread.start()
        while not over.wait(0.1):  # a signal that another thread caught wakes nobody
            pass
    except BaseException as error:
        fail(error, 0)
        for index, thread in enumerate(threads):
            if thread.ident is None:
                leave(index)
        over.wait(_PATIENCE_SECONDS)
        raise
    for thread in threads:
        thread.join()
    if failures:
        raise min(failures, key=lambda error: isinstance(error, errors.EndpointFailed))
    return results
