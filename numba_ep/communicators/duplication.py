"""`Dup` and `Idup`: one broadcast of the new id. The duplicate shares its parent's rank maps."""

from __future__ import annotations

from numba_ep.collectives.entry import broadcast_within, start_broadcast_within
from numba_ep.communicators.attributes import copy_attributes
from numba_ep.communicators.contexts import View, everybody, propose_id, shared_context, side_of
from numba_ep.communicators.queries import local_size
from numba_ep.engine.comms import blank_comm, copy_neighbours, enter, new_comm, new_context
from numba_ep.errors import Site, call, check_mpi
from numba_ep.jit.native import function_address, native
from numba_ep.jit.primitives import call_c, stack
from numba_ep.jit.records import NULL, Int64s, Record
from numba_ep.passthrough.communicators import adopted, comm_dup, comm_dup_with_info, comm_idup
from numba_ep.passthrough.functions import declare, function_of
from numba_ep.passthrough.invocation import adopt_request
from numba_ep.state.comms import Comm, Context
from numba_ep.state.rankmaps import hold_rank_map

DUP, _IDUP = call("Dup"), declare("Idup", 0, "Comm_idup_with_info", large=False)
#: The id of a duplicate whose request is not complete.
_UNKNOWN_ID = -2


class _News(Record):
    id: int
    context: Context


_ID, _HANDLE = (Comm.layout()[0][name].offset for name in ("id", "handle"))


@native
def _copy_context(comm: Comm) -> int:
    old = comm.context
    context = new_context(hold_rank_map(old.group), hold_rank_map(old.remote), local_size(comm))
    context.both = hold_rank_map(old.both)
    return context.address


@native
def duplicate(comm: Comm) -> Comm:
    """Return a communicator of the same ranks, with no topology if they are endpoints.

    It is a part of the call in progress, and copies no attributes of an endpoint's.
    """
    if comm.is_passthrough:
        handle = stack(Int64s)
        return adopted(comm, comm_dup(comm.handle, handle), handle)
    ranks = everybody(comm, stack(View))
    is_local = not comm.is_inter and comm.context.group.process_count == 1
    news = stack(_News)
    if not ranks.rank:
        news.id = propose_id(comm)
        news.context = Context(_copy_context(comm) if is_local else 0)
    broadcast_within(ranks, news.address, _News.SIZE, 0)
    comm.sequence = ranks.sequence
    if not is_local:
        build = function_address(_copy_context)
        news.context = shared_context(comm, news.id, side_of(comm), build, comm.address)
    return new_comm(comm.endpoint, news.context, news.id, comm.rank, comm.call)


@native
def _inherit(new: Comm, comm: Comm) -> int:
    if comm.neighbours and not new.neighbours:
        new.neighbours = copy_neighbours(comm.neighbours)
    if comm.has_notes:
        copy_attributes(comm.word, new.word, comm.call)
    return new.word


@native(nogil=True)
def dup(word: int, info: int) -> int:
    """`Dup`. `info` is the library's handle of the hints, or 0."""
    comm = enter(word, DUP)
    if comm.is_passthrough and info:
        handle = stack(Int64s)
        return adopted(comm, comm_dup_with_info(comm.handle, info, handle), handle).word
    return _inherit(duplicate(comm), comm)


@native(nogil=True)
def begin_idup(word: int) -> int:
    """The first half of `Idup`: return the duplicate, which lacks its id or its library handle."""
    comm = enter(word, _IDUP)
    if comm.is_passthrough:
        new = blank_comm(comm.endpoint, _IDUP)
        new.is_passthrough, new.is_inter = comm.is_passthrough, comm.is_inter
        new.rank, new.size, new.peer_count = comm.rank, comm.size, comm.peer_count
        return _inherit(new, comm)
    comm.idups += 1
    side = (comm.idups << 32) | side_of(comm)
    context = shared_context(comm, comm.id, side, function_address(_copy_context), comm.address)
    return _inherit(new_comm(comm.endpoint, context, _UNKNOWN_ID, comm.rank, _IDUP), comm)


@native(nogil=True)
def start_idup(word: int, new_word: int, info: int) -> int:
    """The second half: return the request that fills in what the duplicate lacks."""
    comm = enter(word, _IDUP)
    new = enter(new_word, _IDUP)
    if comm.is_passthrough:
        site = stack(Site)
        site.call, site.rank = _IDUP, comm.rank
        request = stack(Int64s)
        if info:
            code = call_c(
                function_of(site).entry, comm.handle, info, new.address + _HANDLE, request
            )
        else:
            code = comm_idup(comm.handle, new.address + _HANDLE, request)
        check_mpi(comm, code)
        return adopt_request(site, request[0], NULL)
    ranks = everybody(comm, stack(View))
    if not ranks.rank:
        new.id = propose_id(comm)
    started = start_broadcast_within(ranks, new.address + _ID, 8, 0)
    comm.sequence = ranks.sequence
    return started
