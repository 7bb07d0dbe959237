"""A team's first communicator, and the end of any communicator."""

from __future__ import annotations

import contextlib
import sys
import time
from typing import Annotated

from mpi4py import MPI

from numba_ep import libmpi
from numba_ep.arguments.groups import drop_all_groups
from numba_ep.collectives.disagreement import check_past_meetings
from numba_ep.collectives.leaders import make_leaders, release_leaders
from numba_ep.collectives.ledger import free_ledger
from numba_ep.collectives.reuse import release_kept_schedules
from numba_ep.collectives.routes import is_on_one_machine
from numba_ep.collectives.seats import free_board
from numba_ep.communicators.attributes import delete_attributes, forget_notes
from numba_ep.communicators.contexts import propose_id
from numba_ep.engine.comms import COMMS, enter, find_comm, new_comm, new_context, release_record
from numba_ep.engine.teams import CREATE
from numba_ep.errors import call, check_mpi, fail, problem
from numba_ep.jit.callbacks import callback
from numba_ep.jit.callers import confine_to
from numba_ep.jit.native import native
from numba_ep.jit.primitives import fetch_add, load_acquire, load_relaxed
from numba_ep.jit.records import NULL
from numba_ep.jit.system import free
from numba_ep.libmpi import HANDLES
from numba_ep.passthrough.communicators import (
    pass_free,
)
from numba_ep.state import roles
from numba_ep.state.comms import Comm, Context
from numba_ep.state.endpoints import Team
from numba_ep.state.pools import record_at
from numba_ep.state.rankmaps import finish_rank_map, new_rank_map, release_rank_map

_FREE, _ABORT = call("Free"), call("Abort")
_abort = libmpi.function("Abort")
#: What `flush_output` calls.
OUTPUTS = [lambda: sys.stdout.flush(), lambda: sys.stderr.flush()]
#: How long mpiexec gets to pass on what has been printed.
_OUTPUT_SECONDS = 0.1
_PREDEFINED = problem(
    MPI.ERR_COMM,
    "COMM_WORLD, COMM_SELF and a team's first communicator cannot be freed",
)


@native
def _context_of(team: Team, first: int, size: int, users: int) -> Context:
    """Return a context of consecutive ranks of a team."""
    ranks = new_rank_map(size)
    for rank in range(size):
        ranks.rows[rank].endpoint = first + rank
    finish_rank_map(ranks, team.peers, team.processes)
    return new_context(ranks, NULL, users)


@native(nogil=True)
def make_first_comms(team: Team) -> None:
    """Give each local endpoint its COMM_WORLD, whose context has id 0, and its COMM_SELF."""
    if not team.count:
        return
    context = _context_of(team, 0, team.size, team.count)
    has_library = False
    for index in range(team.count):
        endpoint = team.endpoints[index]
        world = new_comm(endpoint, context, 0, endpoint.id, CREATE)
        team.comms[index] = world.word
        if not index and not is_on_one_machine(world):
            has_library = make_leaders(world)
        world.collectives.has_asked, world.collectives.has_library = True, has_library
        alone = _context_of(team, endpoint.id, 1, 1)
        endpoint.comm_self = new_comm(endpoint, alone, propose_id(world), 0, CREATE).word


@native
def drop_comm(comm: Comm) -> None:
    """Make a communicator's handle null. The last of a process frees what they share."""
    context = comm.context
    if comm.has_notes:
        forget_notes(abs(comm.word))
    comm.team = NULL
    free(comm.neighbours)
    release_kept_schedules(comm)
    release_leaders(comm.collectives.leaders)
    release_record(comm)
    if fetch_add(context.references, -1) == 1:
        release_rank_map(context.group)
        release_rank_map(context.remote)
        release_rank_map(context.both)
        free_board(load_relaxed(context.board))
        free_ledger(context)
        free(context)


@native(nogil=True)
def check_all_comms(team: Team) -> None:
    """Raise if ranks have disagreed in a collective in which none of them had to wait."""
    for index in range(1, load_acquire(COMMS.used) + 1):
        comm = Comm(record_at(COMMS, Comm.SIZE, index).address)
        if comm.team == team and not load_acquire(comm.collectives.in_use):
            check_past_meetings(comm)


@native(nogil=True)
def drop_all_comms(team: Team) -> None:
    """Free the communicators and the groups that a team that has stopped still has."""
    for index in range(1, load_acquire(COMMS.used) + 1):
        comm = Comm(record_at(COMMS, Comm.SIZE, index).address)
        if comm.team == team:
            drop_comm(comm)
    drop_all_groups(team)


@native
def _free_unless_predefined(comm: Comm) -> bool:
    if not comm.id or comm.word == comm.endpoint.comm_self:
        return False
    check_past_meetings(comm)
    if comm.has_notes:
        confine_to(comm.endpoint.team.word)
        delete_attributes(comm.word)
    drop_comm(comm)
    return True


@native(nogil=True)
def free_comm(word: Annotated[roles.Comm, _FREE], if_possible: bool) -> None:
    """`Free`. It waits for nobody: requests need only the id, which is never used again."""
    if if_possible and not find_comm(word):
        return
    comm = enter(word, _FREE)
    is_freed = pass_free(comm) if comm.is_passthrough else _free_unless_predefined(comm)
    if not is_freed and not if_possible:
        fail(comm, _PREDEFINED)


def flush_output() -> None:
    """Get what has been printed to the job's log, before the job is ended."""
    for flush in OUTPUTS:
        with contextlib.suppress(Exception):  # a stream may be closed or missing
            flush()
    time.sleep(_OUTPUT_SECONDS)


@callback
def _before_abort() -> int:
    flush_output()
    return 0


@native
def abort(word: Annotated[roles.Comm, _ABORT], code: int) -> None:
    """`Abort`."""
    comm = enter(word, _ABORT)
    _before_abort()
    check_mpi(comm, _abort(comm.handle if comm.is_passthrough else HANDLES.comm_world, code))
