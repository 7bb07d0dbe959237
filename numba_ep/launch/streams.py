"""Each rank's own stream from the functions of `np.random` and of `random`, in Python.

Those functions are methods of one hidden generator each. It is the generators that change here, so
functions that were imported earlier, and libraries that hold the generators, follow.
"""

from __future__ import annotations

import _random
import functools
import os
import random
import sys
import threading
from collections.abc import Callable, Hashable
from types import ModuleType
from typing import Any

import numpy as np
from numba.extending import overload

from numba_ep.jit.thread_state import memory_at
from numba_ep.launch.identity import here

_get_bit_generator, _set_bit_generator = (  # which NumPy's type stubs leave out
    getattr(np.random, f"{verb}_bit_generator") for verb in ("get", "set")
)
_SEED_BYTES = 16
#: NumPy's `mt19937_state`: the words, and the position among them.
_TWISTER_BYTES = 4 * 625
_NUMPY: Any = np.random.mtrand._rand
_STANDARD: Any = random.seed.__self__  # type: ignore[attr-defined]


def draw_seeds() -> list[bytes]:
    """Draw a seed from this thread's `np.random`, and one from its `random`."""
    return [np.random.bytes(_SEED_BYTES), random.randbytes(_SEED_BYTES)]


class Streams:
    """The state of one rank's generators. Each is seeded when it is first used."""

    gauss_next: float | None = None
    #: What `get_state` gave when another rank's turn began.
    numpy: Any = None

    def __init__(self, seeds: list[bytes]) -> None:
        self.numpy_seed, self._standard_seed = map(int.from_bytes, seeds)

    @functools.cached_property
    def standard(self) -> _random.Random:
        """The core of its `random`."""
        return _random.Random(self._standard_seed)


class _Process:
    """The streams of the threads that are no ranks."""

    gauss_next: float | None = None
    numpy: Any = None
    standard = _STANDARD


def _own() -> Any:
    rank = here.rank
    return (rank and rank.streams) or _Process


class _Turns:
    """The lock of NumPy's generator, which loads the state of whoever takes it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.holder: Any = _Process
        #: While states are exchanged, the generator's memory, which is quicker than its `state`.
        self.memory: memoryview | None = None

    def acquire(self, *args: Any, **options: Any) -> bool:
        if not self.lock.acquire(*args, **options):
            return False
        try:
            if (own := _own()) is not self.holder and not self.memory:
                self.load(own)
        except BaseException:
            self.lock.release()
            raise
        return True

    def release(self, *exception: Any) -> None:
        self.lock.release()

    __enter__, __exit__ = acquire, release

    def load(self, streams: Any) -> None:
        generator: Any = _get_bit_generator()
        if getattr(generator, "lock", None) is not self:  # it has been replaced meanwhile
            return
        self.memory = generator.memory
        try:
            self.holder.numpy = _NUMPY.get_state(legacy=False)
            _NUMPY.set_state(streams.numpy or generator.plain(streams.numpy_seed).state)
            self.holder = streams
        finally:
            self.memory = None


_turns = _Turns()


@functools.cache
def _taking_turns(plain: Any) -> Any:
    """Return a bit generator of that class and name, whose lock is `_turns`."""
    is_twister = plain is np.random.MT19937

    def get_state(self: Any) -> Any:
        with _turns:
            if _turns.memory and is_twister:
                return {"bit_generator": plain.__name__, "state": bytes(_turns.memory)}
            return plain.state.__get__(self)

    def set_state(self: Any, state: Any) -> None:
        with _turns:
            if _turns.memory and isinstance(state["state"], bytes):
                _turns.memory[:] = state["state"]
            else:
                plain.state.__set__(self, state)

    def seed(self: Any, value: Any) -> None:
        with _turns:  # which NumPy takes by itself only from 2.4 on
            plain._legacy_seeding(self, value)

    def reduce(self: Any) -> Any:
        copy = plain(0)
        copy.state = self.state
        return copy.__reduce__()

    members = {"lock": _turns, "state": property(get_state, set_state), "plain": plain}
    members |= {"_legacy_seeding": seed, "__reduce__": reduce}
    generator = type(plain.__name__, (plain,), members)(0)
    generator.memory = memory_at(
        generator.ctypes.state_address, _TWISTER_BYTES if is_twister else 1
    )
    return generator


def _replace_generator(generator: Any) -> None:
    state = _NUMPY.get_state(legacy=False)
    _set_bit_generator(generator)
    _NUMPY.set_state(state)


def _on_own_core(name: str) -> Callable[..., Any]:
    function = getattr(_random.Random, name)
    return lambda self, *args: function(_own().standard, *args)


class _OwnCore(_random.Random):
    """Stands between `random.Random` and its core, and picks the calling rank's core."""

    __slots__ = ()
    random, getrandbits = _on_own_core("random"), _on_own_core("getrandbits")
    seed, getstate, setstate = map(_on_own_core, ("seed", "getstate", "setstate"))


class Random(random.Random, _OwnCore):
    """The class of the hidden generator of `random`."""

    gauss_next = property(
        lambda self: _own().gauss_next, lambda self, value: setattr(_own(), "gauss_next", value)
    )

    def __reduce__(self) -> tuple[Any, ...]:
        return random.Random, (), self.getstate()


# These two are builtins bound to the generator's core, so they alone have to be replaced.
_plain_random, _plain_getrandbits = random.random, random.getrandbits


def own_random() -> float:
    """`random.random`, on the calling rank's stream."""
    return _random.Random.random(_own().standard)


def own_getrandbits(k: int) -> int:
    """`random.getrandbits`, on the calling rank's stream."""
    return _random.Random.getrandbits(_own().standard, k)


_plain_set_state: Any = np.random.set_state


@functools.wraps(_plain_set_state)
def own_set_state(state: Any) -> None:
    with _turns:  # before 2.4, NumPy sets its spare normal number without the lock
        _plain_set_state(state)


overload(own_random)(lambda: lambda: _plain_random())
overload(own_getrandbits, strict=False)(lambda k: lambda k: _plain_getrandbits(k))


@functools.cache
def _separate_standard() -> None:
    _Process.gauss_next = _STANDARD.gauss_next
    _STANDARD.__class__ = Random
    replacements: dict[int, Any] = {
        id(_plain_random): own_random,
        id(_plain_getrandbits): own_getrandbits,
    }
    replacements[id(_plain_set_state)] = own_set_state
    for name, module in sys.modules.copy().items():
        if issubclass(type(module), ModuleType) and not name.startswith(("numba.", "numba_ep.")):
            names = object.__getattribute__(module, "__dict__")  # which loads no lazy module
            for key, value in names.copy().items():
                if id(value) in replacements:
                    names[key] = replacements[id(value)]
    lock = _turns.lock  # a child would wait for ever for a sibling that was drawing
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


_teams: set[Hashable] = set()
#: While `_teams` has any, NumPy's own bit generator and the one that stands in for it.
_generators: list[Any] = []


def separate(team: Hashable) -> None:
    """Have the generators tell ranks apart, until each team that asked has called `unite`."""
    with _turns.lock:
        _separate_standard()
        _teams.add(team)
        plain = _get_bit_generator()
        if plain not in _generators[1:]:
            kind: Any = type(plain)
            _generators[:] = plain, _taking_turns(kind)
            _turns.holder = _own()
            _replace_generator(_generators[1])


def unite(team: Hashable) -> None:
    """Give NumPy its own generator back after the last team, as it is quicker."""
    with _turns.lock:
        _teams.discard(team)
        if _generators and not _teams:
            if _get_bit_generator() is _generators[1]:
                _replace_generator(_generators[0])
            _generators.clear()
