"""Gives every entry native a stand-in that records it, if tracing is on.

An entry is a `nogil` native whose first parameter is `word` or `requests`, and which either takes
`call` or names one. What its other parameters mean is read from their names, so a new call is
traced with no work of its own.
"""

from __future__ import annotations

import inspect
from typing import Any

from numba_ep import windows
from numba_ep.buffers.buffer import Buffer
from numba_ep.communicators import lifetime
from numba_ep.engine.comms import COMMS
from numba_ep.errors import is_call
from numba_ep.jit.build import compiling
from numba_ep.jit.compilations import after_each_compilation
from numba_ep.jit.native import NATIVES, Native, native
from numba_ep.jit.primitives import stack
from numba_ep.jit.records import singleton
from numba_ep.p2p import completion, control, probes, transfers
from numba_ep.state.comms import Comm
from numba_ep.state.pools import Pool
from numba_ep.state.requests import REQUESTS, Request
from numba_ep.state.tracks import TRACING
from numba_ep.state.windows import WINDOWS, Window
from numba_ep.tracing import marks, recorder, spools
from numba_ep.tracing.recorder import ABSENT, Invocation, Plan, record
from numba_ep.windows.lifetime import make_window

#: For each index in a `Plan`, the names that its parameter may have.
_NAMES = {
    "dest": ("dest", "rank"),
    "sendtag": ("sendtag", "tag"),
    "recvtag": ("recvtag", "tag"),
    **{name: (name,) for name in ("word", "call", "source", "root", "status")},
    **{name: (name,) for name in ("requests", "statuses", "found")},
}
_ACTIONS: dict[Any, int] = {
    lifetime.abort: recorder.ABORTS,
    probes.probe: recorder.PROBES,
    control.start: recorder.STARTS,
    control.start_all: recorder.STARTS,
    completion.complete_one: recorder.COMPLETES,
    completion.complete_all: recorder.COMPLETES,
    completion.complete_any: recorder.COMPLETES_ANY,
    completion.complete_some: recorder.COMPLETES_SOME,
}
_ON_REQUESTS = {
    control.start, control.start_all, control.cancel, control.free_request, probes.receive_message,
    completion.complete_one, completion.complete_all, completion.complete_any,
    completion.complete_some,
}  # fmt: skip


def _parameters(entry: Native) -> dict[str, Any]:
    return dict(zip(inspect.signature(entry.function).parameters, entry.hints))


def _own_call(entry: Native) -> int:
    """Return the call that an entry names, or 0."""
    values = map(entry.function.__globals__.get, entry.function.__code__.co_names)
    return next(filter(is_call, values), 0)


def _is_entry(entry: Native) -> bool:
    if not entry.nogil or entry.lazy:
        return entry in _ACTIONS
    names = list(_parameters(entry))
    return names[:1] in (["word"], ["requests"]) and bool("call" in names or _own_call(entry))


def _subject(entry: Native) -> tuple[Pool, int, int]:
    """Return the pool of an entry's handles, the size of its records, and `comm_offset`."""
    if entry in _ON_REQUESTS:
        return REQUESTS, Request.SIZE, 0
    if entry.function.__module__.startswith(windows.__name__) and entry is not make_window:
        return WINDOWS, Window.SIZE, Window.layout()[0]["comm"].offset
    return COMMS, Comm.SIZE, 0


def _plan(entry: Native) -> Plan:
    parameters = _parameters(entry)
    names, plan = list(parameters), singleton(Plan, f"plan.{entry.symbol}")
    for field, spellings in _NAMES.items():
        setattr(plan, field, next((names.index(n) for n in spellings if n in names), ABSENT))
    buffers = [index for index, hint in enumerate(parameters.values()) if hint is Buffer]
    plan.sent, plan.received = [*buffers, ABSENT, ABSENT][:2]
    plan.function, plan.own_call = entry.own_address(), _own_call(entry)
    plan.pool, plan.size, plan.comm_offset = _subject(entry)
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
