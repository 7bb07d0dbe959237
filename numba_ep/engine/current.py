"""Each thread's current endpoint: the one that `run` gave it, or that it last took from a team."""

from __future__ import annotations

from mpi4py import MPI

from numba_ep.engine.comms import find_comm
from numba_ep.engine.teams import find_team
from numba_ep.errors import BadIndex, call, fail_call, problem
from numba_ep.jit.native import native
from numba_ep.jit.system import get_thread_value, set_thread_value
from numba_ep.state.endpoints import PROCESS
from numba_ep.supervision.crews import current_shift, enlist

_TEAM, _CURRENT = call("Team"), call("current")
_FREED = problem(MPI.ERR_COMM, "the team has been freed")
_NO_SUCH = problem(MPI.ERR_ARG, "index {0} is outside a team of {1} endpoints", BadIndex)
_NONE = problem(
    MPI.ERR_COMM,
    "this thread has no endpoint: it has to be one of run's, or take one with team[i]",
)


@native
def team_length(word: int) -> int:
    """Return the number of a team's endpoints in this process."""
    team = find_team(word)
    if not team:
        fail_call(_TEAM, -1, _FREED)
    return team.count


@native
def take_endpoint(word: int, index: int) -> int:
    """Return the communicator of one of a team's endpoints, which becomes the current one."""
    count = team_length(word)
    if not -count <= index < count:
        fail_call(_TEAM, -1, _NO_SUCH, index, count)
    team, place = find_team(word), index + count if index < 0 else index
    shift = current_shift()
    if shift:
        shift.taken = team.endpoints[place].id + 1
        enlist(shift.crew, word)
    comm = team.comms[place]
    set_thread_value(PROCESS.current_key, comm)
    return comm


@native
def set_current(word: int) -> None:
    """Make the endpoint of a communicator this thread's current one; 0 is none."""
    set_thread_value(PROCESS.current_key, word)


@native
def current_word() -> int:
    """Return the communicator of the current endpoint, or 0."""
    word = get_thread_value(PROCESS.current_key)
    return word if find_comm(word) else 0


@native
def require_current() -> int:
    """As `current_word`, where none is an error."""
    word = current_word()
    if not word:
        fail_call(_CURRENT, -1, _NONE)
    return word
