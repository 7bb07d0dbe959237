"""`Dup` and `Idup`: one broadcast of the new id. The duplicate shares its parent's rank maps."""

from __future__ import annotations

from typing import Annotated

from numba_ep.collectives.entry import broadcast_within, start_broadcast_within
from numba_ep.collectives.routes import ask_library
from numba_ep.communicators.attributes import copy_attributes
from numba_ep.communicators.contexts import View, everybody, propose_id, shared_context, side_of
from numba_ep.communicators.queries import local_size
from numba_ep.engine.comms import copy_neighbours, enter, new_comm, new_context
from numba_ep.errors import call
from numba_ep.jit.callers import confine_to
from numba_ep.jit.native import function_address, native
from numba_ep.jit.primitives import stack
from numba_ep.jit.records import Record
from numba_ep.passthrough.communicators import (
    IDUP,
    pass_begin_idup,
    pass_dup,
    pass_start_idup,
)
from numba_ep.state import roles
from numba_ep.state.comms import Comm, Context
from numba_ep.state.rankmaps import hold_rank_map

DUP = call("Dup")
#: The id of a duplicate whose request is not complete.
_UNKNOWN_ID = -2


class _News(Record):
    id: int
    context: Context


_ID = Comm.layout()[0]["id"].offset


@native
def _copy_context(comm: Comm) -> int:
    old = comm.context
    context = new_context(hold_rank_map(old.group), hold_rank_map(old.remote), local_size(comm))
    context.both = hold_rank_map(old.both)
    return context.address


@native
def duplicate(comm: Comm) -> Comm:
    """Return a communicator of the same ranks, which are endpoints, with no topology.

    It is a part of the call in progress, and copies no attributes.
    """
    ranks = everybody(comm, stack(View))
    is_local = not comm.is_inter and comm.context.group.process_count == 1
    news = stack(_News)
    if not ranks.rank:
        news.id = propose_id(comm)
        news.context = Context(_copy_context(comm) if is_local else 0)
    broadcast_within(ranks, news.address, _News.SIZE, 0)
    comm.collectives.sequence = ranks.collectives.sequence
    if not is_local:
        build = function_address(_copy_context)
        news.context = shared_context(comm, news.id, side_of(comm), build, comm.address)
    return new_comm(comm.endpoint, news.context, news.id, comm.rank, comm.call)


@native
def _inherit(new: Comm, comm: Comm) -> int:
    if comm.neighbours:
        new.neighbours = copy_neighbours(comm.neighbours)
    if comm.has_notes:
        confine_to(comm.endpoint.team.word)
        copy_attributes(comm.word, new.word, comm.call)
    return new.word


@native(nogil=True)
def dup(word: Annotated[roles.Comm, DUP], info: int) -> int:
    """`Dup`. `info` is the library's handle of the hints, or 0."""
    comm = enter(word, DUP)
    if comm.is_passthrough:
        return pass_dup(comm, info)
    return _inherit(ask_library(duplicate(comm)), comm)


@native(nogil=True)
def begin_idup(word: Annotated[roles.Comm, IDUP]) -> int:
    """The first half of `Idup`: return the duplicate, which lacks its id or its library handle."""
    comm = enter(word, IDUP)
    if comm.is_passthrough:
        return _inherit(pass_begin_idup(comm), comm)
    comm.collectives.idups += 1
    side = (comm.collectives.idups << 32) | side_of(comm)
    context = shared_context(comm, comm.id, side, function_address(_copy_context), comm.address)
    return _inherit(new_comm(comm.endpoint, context, _UNKNOWN_ID, comm.rank, IDUP), comm)


@native(nogil=True)
def start_idup(word: Annotated[roles.Comm, IDUP], new_word: int, info: int) -> int:
    """The second half: return the request that fills in what the duplicate lacks."""
    comm = enter(word, IDUP)
    new = enter(new_word, IDUP)
    if comm.is_passthrough:
        return pass_start_idup(comm, new, info)
    ranks = everybody(comm, stack(View))
    if not ranks.rank:
        new.id = propose_id(comm)
    started = start_broadcast_within(ranks, new.address + _ID, 8, 0)
    comm.collectives.sequence = ranks.collectives.sequence
    return started
