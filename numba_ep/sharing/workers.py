"""Threads of our own for parallel loops. They are made when none is idle, and never end."""

from __future__ import annotations

import os
from typing import Annotated

from numba_ep.jit.native import Outcome, attempt, c_entry, native
from numba_ep.jit.primitives import (
    c_function,
    compare_exchange,
    exchange,
    load_acquire,
    relax,
    stack,
)
from numba_ep.jit.records import NULL, OWN_LINE, Atomic, Atomic32, Inline, Int64s, Record, singleton
from numba_ep.jit.system import (
    MICROSECOND,
    SECOND,
    allocate_lines,
    free,
    futex_wait,
    futex_wake,
    now,
    yield_core,
)
from numba_ep.state.locks import lock, unlock

_IDLE, _BUSY = 0, 1
#: Added to a worker's state by a thread that sleeps until the state changes.
_SLEEPER = 2
_SPINS = 100
#: Loops tend to come in series, and to wake a thread costs many microseconds.
STAY_AWAKE = 200 * MICROSECOND
#: What a process's main thread usually has. `ulimit -s unlimited` would give others much less.
_LEAST_STACK = 8 << 20
_MASK_WORDS = 64
_set_affinity = c_function("sched_setaffinity")
_init_attributes = c_function("pthread_attr_init")
_destroy_attributes = c_function("pthread_attr_destroy")
_get_stack_size = c_function("pthread_attr_getstacksize")
_set_stack_size = c_function("pthread_attr_setstacksize")
_create_thread = c_function("pthread_create")


class Worker(Record):
    """One thread."""

    state: Annotated[Atomic32, OWN_LINE]
    #: The native `(job, index)` that it is to run.
    function: int
    job: int
    index: int
    #: Whether it becomes idle by itself afterwards, since nobody waits for it.
    is_detached: int
    #: The next of the idle workers, or of those that one loop has hired.
    next: Worker


class _Pool(Record):
    lock: Atomic
    idle: Worker
    #: A `cpu_set_t` for new workers, if `is_placed`.
    is_placed: int
    cores: Annotated[Int64s, Inline(_MASK_WORDS)]


class _Attributes(Record):
    opaque: Annotated[Int64s, Inline(16)]


_POOL = singleton(_Pool, "workers")


def place_workers(cores: frozenset[int]) -> None:
    """Let new workers use these cores, although OpenMP may have pinned the thread that hires."""
    mask = sum(1 << core for core in cores)
    for index in range(_MASK_WORDS):
        _POOL.cores[index] = (mask >> (64 * index)) % 2**64
    _POOL.is_placed = True


def _forget_workers() -> None:
    _POOL.lock.value, _POOL.idle = 0, NULL


os.register_at_fork(after_in_child=_forget_workers)


@native
def _await_state(worker: Worker, wanted: int) -> None:
    spins, since = 0, 0
    while True:
        state = load_acquire(worker.state)  # pairs with the exchange in `_post_state`
        if state & _BUSY == wanted:
            return
        spins += 1
        if spins < _SPINS:
            relax()
            continue
        since = since or now()
        if now() - since < STAY_AWAKE:
            yield_core()
        elif compare_exchange(worker.state, state, state | _SLEEPER):
            futex_wait(worker.state, state | _SLEEPER, 3600 * SECOND)


@native
def _post_state(worker: Worker, state: int) -> None:
    if exchange(worker.state, state) & _SLEEPER:
        futex_wake(worker.state)


@native
def dismiss(worker: Worker) -> None:
    """Let others hire a worker that has nothing to do."""
    lock(_POOL.lock)
    worker.next = _POOL.idle
    _POOL.idle = worker
    unlock(_POOL.lock)


@native
def _serve(worker: Worker) -> int:
    outcome = stack(Outcome)
    if _POOL.is_placed:
        _set_affinity(0, 8 * _MASK_WORDS, _POOL.cores)
    while worker:
        _await_state(worker, _BUSY)
        is_detached = worker.is_detached
        attempt(outcome, worker.function, worker.job, worker.index)
        _post_state(worker, _IDLE)
        if is_detached:
            dismiss(worker)
    return 0


@native
def _start_worker() -> Worker:
    worker = Worker(allocate_lines(Worker.SIZE))
    attributes, word = stack(_Attributes), stack(Int64s)
    _init_attributes(attributes)
    _get_stack_size(attributes, word)
    _set_stack_size(attributes, max(word[0], _LEAST_STACK))
    error = _create_thread(word, attributes, c_entry(_serve), worker)
    _destroy_attributes(attributes)
    if error:
        free(worker)
        return NULL
    return worker


@native
def hire() -> Worker:
    """Return a worker that is the caller's alone, or NULL if the system has no more threads."""
    lock(_POOL.lock)
    worker = _POOL.idle
    if worker:
        _POOL.idle = worker.next
    unlock(_POOL.lock)
    return worker if worker else _start_worker()


@native
def assign(worker: Worker, function: int, job: int, index: int, is_detached: bool) -> None:
    """Have a worker call a native, which must not raise."""
    worker.function, worker.job, worker.index = function, job, index
    worker.is_detached = is_detached
    _post_state(worker, _BUSY)


@native
def await_worker(worker: Worker) -> None:
    """Wait until it has returned from that."""
    _await_state(worker, _IDLE)
