"""One record for each thread that calls native code, which shows whether it is in a call.

A call costs its thread two plain stores, and nothing that another thread shares. The rare reader
pays instead, with `fence_all_threads`. Records are never freed, so their list needs no lock.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Annotated, Any

from llvmlite import binding, ir

from numba_ep.jit.native import Native, native
from numba_ep.jit.primitives import (
    c_address,
    compare_exchange,
    compiler_fence,
    load_acquire,
    load_relaxed,
    store_relaxed,
    store_release,
)
from numba_ep.jit.records import (
    OWN_LINE,
    WORD,
    Atomic,
    Record,
    singleton,
    symbol_address,
)
from numba_ep.jit.system import (
    allocate_lines,
    get_thread_value,
    new_thread_key,
    set_thread_value,
    task_id,
    thread_id,
)

# The fields of `Caller.state`, from its low bits up. The end of a call restores the first three.
#: The number of calls that are in progress, one within another.
DEPTH_MASK = 0xFF
#: How many of those, from the outermost on, are confined to one team.
_CONFINED_SHIFT = 8
#: That team, as the index in its handle, or 0.
_TEAM_SHIFT, _TEAM_MASK = 16, (1 << 24) - 1
#: The number of outermost calls that have ended.
ENDED_SHIFT = 40
_LOOKUP, _KEY = "numba_ep.caller_lookup", "numba_ep.caller_key"


class Caller(Record):
    """A thread. A new one takes over the record of one that has ended, if it has its identity."""

    #: Only its thread writes it.
    state: Annotated[Atomic, OWN_LINE]
    #: As `threading.get_ident` and `threading.get_native_id`.
    thread: int
    task: int
    #: Whether it runs a chunk of a parallel loop, and whether it ever has.
    on_duty: Atomic
    has_served: int
    #: What it last showed of a long wait, or 0.
    wait: Atomic
    next: Caller


class _Callers(Record):
    first: Atomic
    key: int


_CALLERS = singleton(_Callers, "callers")
_CALLERS.key = new_thread_key()


@native(inline=True)
def first_caller() -> Caller:
    """Return the start of the list of all callers."""
    return Caller(load_acquire(_CALLERS.first))  # pairs with the exchange in `enrol`


@native
def enrol() -> Caller:
    """Return this thread's record, which it may not have yet."""
    caller = Caller(get_thread_value(_CALLERS.key))
    if caller:
        return caller
    caller = first_caller()
    while caller and caller.thread != thread_id():
        caller = caller.next
    if not caller:
        caller = Caller(allocate_lines(Caller.SIZE))
        caller.thread = thread_id()
        caller.next = first_caller()
        while not compare_exchange(_CALLERS.first, caller.next.address, caller.address):
            caller.next = first_caller()
    caller.task = task_id()
    caller.has_served = False
    set_thread_value(_CALLERS.key, caller)
    return caller


@native(inline=True)
def this_caller() -> Caller:
    """Return this thread's record."""
    caller = Caller(get_thread_value(_CALLERS.key))
    return caller if caller else enrol()


@native(inline=True)
def begin_call(caller: Caller) -> int:
    """Show that this thread is in a call, before it looks a handle up. Return the old state."""
    state = load_relaxed(caller.state)
    store_relaxed(caller.state, state + 1)
    compiler_fence()  # the processor's part is `fence_all_threads`
    return state


@native(inline=True)
def end_call(caller: Caller, state: int) -> None:
    """Show that the call is over, given what `begin_call` returned."""
    ended = 0 if state & DEPTH_MASK else 1 << ENDED_SHIFT
    store_release(caller.state, state + ended)  # pairs with the load in `may_touch`


@native(inline=True)
def _team_of(state: int) -> int:
    return (state >> _TEAM_SHIFT) & _TEAM_MASK


@native(inline=True)
def _confined_depth(state: int) -> int:
    return (state >> _CONFINED_SHIFT) & DEPTH_MASK


@native(inline=True)
def confine(caller: Caller, team: int) -> int:
    """Promise that this call touches only the team of a handle, or none if that is 0.

    That holds until the call ends, or until `resume` gets the state that this returns.
    """
    before = state = load_relaxed(caller.state)
    index = abs(team) & _TEAM_MASK  # the handle of a team that has stopped is negative
    if not _team_of(state):
        state |= index << _TEAM_SHIFT
    if _confined_depth(state) + 1 == state & DEPTH_MASK and (not index or index == _team_of(state)):
        state += 1 << _CONFINED_SHIFT
    store_release(caller.state, state)  # pairs with the load in `may_touch`
    return before


@native(inline=True)
def confine_to(team: int) -> int:
    """`confine` a call that may block outside `pause`, as in the library or in the user's code."""
    return confine(this_caller(), team)


@native(inline=True)
def step_aside() -> int:
    """Confine this call to no team, so that `Team.Free` never waits for it."""
    return confine_to(0)


@native(inline=True)
def resume(caller: Caller, state: int) -> None:
    """End a confinement. The handles of other teams have to be looked up anew."""
    store_relaxed(caller.state, state)
    compiler_fence()  # as in `begin_call`


@native
def may_touch(caller: Caller, seen: int, team: int) -> bool:
    """Tell whether a thread is still in the call that it was seen in, and may touch a team."""
    state = load_acquire(caller.state)
    if not state & DEPTH_MASK or (state >> ENDED_SHIFT) != (seen >> ENDED_SHIFT):
        return False
    return _confined_depth(state) != state & DEPTH_MASK or _team_of(state) == abs(team) & _TEAM_MASK


@native
def is_within_wait(team: int) -> bool:
    """Tell whether this thread runs Python code in the middle of its own wait in a team."""
    return _team_of(load_relaxed(this_caller().state)) == team & _TEAM_MASK


def _emit_caller(context: Any, builder: Any) -> Any:
    """Emit `this_caller()`, in a form that LLVM moves out of loops, as it does with `errno`."""
    lookup = builder.module.globals.get(_LOOKUP)
    if lookup is None:
        lookup = ir.Function(builder.module, ir.FunctionType(WORD, [WORD]), _LOOKUP)
        set.update(lookup.attributes, ("readnone", "nounwind", "willreturn", "speculatable"))
    key = builder.sub(builder.ptrtoint(symbol_address(builder, _KEY), WORD), WORD(1))
    known, before = builder.call(lookup, [key]), builder.block
    with builder.if_then(builder.icmp_signed("==", known, WORD(0)), likely=False):
        new, inside = enrol.emit_loaded(context, builder), builder.block  # type: ignore[attr-defined]
    caller = builder.phi(WORD)
    caller.add_incoming(known, before)
    caller.add_incoming(new, inside)
    return builder.inttoptr(caller, WORD.as_pointer())  # to `state`, which comes first


def _emit_begin(context: Any, builder: Any) -> Callable[[], None]:
    """Emit `begin_call` in a user's function, and return what emits `end_call`."""
    cell = _emit_caller(context, builder)
    state = builder.load_atomic(cell, "monotonic", 8)
    builder.store_atomic(builder.add(state, WORD(1)), cell, "monotonic", 8)

    def emit_end() -> None:
        is_nested = builder.icmp_signed("!=", builder.and_(state, WORD(DEPTH_MASK)), WORD(0))
        ended = builder.select(is_nested, WORD(0), WORD(1 << ENDED_SHIFT))
        builder.store_atomic(builder.add(state, ended), cell, "release", 8)

    return emit_end


def _forget_other_threads() -> None:
    """A child of `fork` has only the thread that made it."""
    caller = Caller(_CALLERS.first.value)
    while caller:
        if caller.thread != threading.get_ident():
            caller.state.value = (caller.state.value >> ENDED_SHIFT) << ENDED_SHIFT
            caller.on_duty.value = False
        caller = caller.next


binding.add_symbol(_LOOKUP, c_address("pthread_getspecific"))
binding.add_symbol(_KEY, _CALLERS.key + 1)  # a symbol is a constant to LLVM, and cannot be 0
Native.emit_begin, Native.prerequisite = staticmethod(_emit_begin), enrol  # type: ignore[assignment]
os.register_at_fork(after_in_child=_forget_other_threads)
