"""Gives every entry native a stand-in that records it, if tracing is on.

An entry declares what its arguments mean with the annotations of `state.roles`.
"""

from __future__ import annotations

import inspect
import typing
from typing import Any

from numba_ep.buffers.buffer import Buffer
from numba_ep.communicators import lifetime
from numba_ep.engine.comms import COMMS
from numba_ep.files.state import FILES, File
from numba_ep.jit.build import compiling
from numba_ep.jit.compilations import after_each_compilation
from numba_ep.jit.native import NATIVES, Native, native
from numba_ep.jit.primitives import stack
from numba_ep.jit.records import singleton
from numba_ep.p2p import completion, control, letters, probes, transfers
from numba_ep.state.comms import Comm
from numba_ep.state.requests import REQUESTS, Request
from numba_ep.state.roles import Subject
from numba_ep.state.tracks import TRACING
from numba_ep.state.windows import WINDOWS, Window
from numba_ep.tracing import marks, recorder, spools
from numba_ep.tracing.recorder import ABSENT, Invocation, Plan, record

#: The pool of each kind of handle, the size of its records, and where they hold a communicator.
_POOLS = {
    Subject.COMM: (COMMS, Comm.SIZE, 0),
    Subject.REQUEST: (REQUESTS, Request.SIZE, 0),
    Subject.WINDOW: (WINDOWS, Window.SIZE, Window.layout()[0]["comm"].offset),
    Subject.FILE: (FILES, File.SIZE, File.layout()[0]["comm"].offset),
}
_ACTIONS: dict[Any, int] = {
    lifetime.abort: recorder.ABORTS,
    letters.receive_letter: recorder.TRANSFERS,
    letters.exchange_letters: recorder.TRANSFERS,
    probes.probe: recorder.PROBES,
    control.start: recorder.STARTS,
    control.start_all: recorder.STARTS,
    completion.complete_one: recorder.COMPLETES,
    completion.complete_all: recorder.COMPLETES,
    completion.complete_any: recorder.COMPLETES_ANY,
    completion.complete_some: recorder.COMPLETES_SOME,
}


def _roles(entry: Native) -> list[tuple[Any, ...]]:
    """Return what the annotation of each parameter says beside its type."""
    hints = typing.get_type_hints(entry.function, include_extras=True)
    names = inspect.signature(entry.function).parameters
    return [getattr(hints[name], "__metadata__", ()) for name in names]


def _is_entry(entry: Native) -> bool:
    return any(isinstance(each, Subject) for role in _roles(entry)[:1] for each in role)


def _plan(entry: Native) -> Plan:
    roles, plan = _roles(entry), singleton(Plan, f"plan.{entry.symbol}")
    places = {role[0]: index for index, role in enumerate(roles) if role}
    buffers = [index for index, hint in enumerate(entry.hints[:-1]) if hint is Buffer]
    places.update(zip(("sent", "received"), buffers))
    for field in recorder.ARGUMENTS:
        setattr(plan, field, places.get(field, ABSENT))
    _, subject, *own_call = roles[0]
    plan.function, plan.own_call = entry.own_address(), sum(own_call)
    plan.pool, plan.size, plan.comm_offset = _POOLS[subject]
    transfer = entry.function.__module__ == transfers.__name__
    plan.action = recorder.TRANSFERS if transfer else _ACTIONS.get(entry, recorder.OTHER)
    return plan


def _make_stand_in(entry: Native) -> Any:
    plan = _plan(entry)

    # Every parameter of a native is one word, and those that the caller leaves out are ignored.
    def stand_in(
        a: int, b: int, c: int, d: int, e: int, f: int, g: int, h: int, i: int, j: int, k: int,
        m: int,
    ) -> int:  # fmt: skip
        run = stack(Invocation)
        w = run.words
        w[0], w[1], w[2], w[3], w[4], w[5] = a, b, c, d, e, f
        w[6], w[7], w[8], w[9], w[10], w[11] = g, h, i, j, k, m
        return record(plan, run)

    stand_in.__name__ = entry.symbol
    if entry.hints[-1] is bool:  # its callers have room for only a byte
        stand_in.__annotations__ = {**stand_in.__annotations__, "return": bool}
    return native(alone=True)(stand_in)


def install() -> None:
    """If `NUMBA_EP_TRACE` is set, have every entry recorded from now on."""
    if TRACING.is_on or not spools.wanted_path():
        return
    with compiling():
        for entry in filter(_is_entry, list(NATIVES.values())):
            entry.make_stand_in = _make_stand_in
            if entry.slot.value:
                entry.slot.value = _make_stand_in(entry).own_address()
        if not TRACING.is_on:
            after_each_compilation(marks.record_compilation)
        TRACING.is_on = True
