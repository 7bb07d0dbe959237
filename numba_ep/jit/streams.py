"""The random streams of a parallel loop that we run: one for each block, whichever thread runs it.

Numba keeps its generators by thread, so a thread exchanges its own for the block's while it works
there. Block 0 continues the stream of the thread that launched the loop. The others are derived
from that, and go on from loop to loop for as long as it is neither seeded nor drawn from between.
Once a loop has seeded its blocks itself, they go on until the launching thread is seeded.
"""

from __future__ import annotations

import ctypes
from typing import Annotated, Any

from numba import _helperlib

from numba_ep.jit.native import native
from numba_ep.jit.primitives import c_address, c_function, copy_bytes, uninitialised
from numba_ep.jit.records import Inline, Int32, Int32s, Int64s, Record, singleton
from numba_ep.jit.system import allocate_zeroed, free, get_thread_value, set_thread_value

#: Numba's functions that give this thread's state for `np.random` and for `random`.
GENERATORS = ("get_np_random_state", "get_py_random_state")
_SEEDS = 1 << len(GENERATORS)
EVERY_GENERATOR = _SEEDS - 1
_WORDS = 624
_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_FIRST_MIXER, _SECOND_MIXER = 0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64


class _Helpers:
    """Numba's C helpers, in the shape of a ctypes library."""

    def __getattr__(self, name: str) -> ctypes.c_void_p:
        return ctypes.c_void_p(_helperlib.c_helpers[name])


_numpy_state, _python_state = (c_function(name, _Helpers(), wide=True) for name in GENERATORS)


class State(Record):
    """A Mersenne Twister, laid out as Numba's."""

    index: Int32
    words: Annotated[Int32s, Inline(_WORDS)]
    has_gauss: Int32
    gauss: int
    is_initialized: Int32


class Streams(Record):
    """A launching thread's streams of one generator. There are two, and then the blocks' states."""

    #: The summary of the thread's own state when the others were derived, and after the last loop.
    seed: int
    left_at: int
    were_seeded: int
    #: How many blocks there is room for.
    room: int


class _Settings(Record):
    #: The key under which each thread keeps its `Streams`, which are freed when it ends.
    key: Int32


_SETTINGS = singleton(_Settings, "streams")
ctypes.pythonapi.pthread_key_create(
    ctypes.c_void_p(_SETTINGS.address), ctypes.c_void_p(c_address("free"))
)


def drawn_by(module: Any) -> int:
    """Return a bit for each generator that an LLVM module uses, and one if it seeds."""
    symbols = {function.name for function in module.functions}
    bits = sum(1 << bit for bit, name in enumerate(GENERATORS) if f"numba_{name}" in symbols)
    return bits + (_SEEDS if "numba_rnd_init" in symbols else 0)


@native(inline=True)
def _own_state(generator: int) -> State:
    return State(_python_state() if generator else _numpy_state())


@native(inline=True)
def _block_state(streams: Streams, generator: int, block: int) -> State:
    return State(streams[2].address)[2 * block + generator]


@native
def _mix(word: int) -> int:
    """SplitMix64's finaliser. The masks make the shifts unsigned."""
    word = (word ^ ((word >> 30) & (2**34 - 1))) * _FIRST_MIXER
    word = (word ^ ((word >> 27) & (2**37 - 1))) * _SECOND_MIXER
    return word ^ ((word >> 31) & (2**33 - 1))


@native
def _summarise(state: State) -> int:
    """Each draw changes the index, and a new seed or round changes the first words."""
    summary = 0
    for i in range(8):
        summary = _mix(summary + _GOLDEN + Int64s(state.address)[i])
    return summary


@native
def _derive(state: State, seed: int, block: int) -> None:
    counter = _mix(seed + _mix(block * _GOLDEN))
    for i in range(_WORDS):
        counter += _GOLDEN
        state.words[i] = _mix(counter)
    state.index, state.has_gauss, state.is_initialized = _WORDS, 0, 1


@native
def _own_streams(blocks: int) -> Streams:
    streams = Streams(get_thread_value(_SETTINGS.key))
    if not streams or streams.room < blocks:
        larger = Streams(allocate_zeroed(2 * (Streams.SIZE + blocks * State.SIZE)))
        if streams:
            used = 2 * (Streams.SIZE + streams.room * State.SIZE)
            copy_bytes(larger.address, streams.address, used)
            free(streams)
        streams, larger.room = larger, blocks
        set_thread_value(_SETTINGS.key, streams)
    return streams


@native
def lend_streams(draws: int, blocks: int) -> Streams:
    """Before a loop, return this thread's streams, with its own state as that of block 0."""
    streams = _own_streams(blocks)
    for generator in range(2):
        if draws & (1 << generator):
            own, stream = _own_state(generator), streams[generator]
            looks_fresh = own.index == _WORDS
            if _summarise(own) != stream.left_at and (looks_fresh or not stream.were_seeded):
                stream.seed, stream.were_seeded = _summarise(own), False
                for block in range(streams.room):
                    _block_state(streams, generator, block).is_initialized = 0
            stream.were_seeded |= draws & _SEEDS
            copy_bytes(_block_state(streams, generator, 0).address, own.address, State.SIZE)
    return streams


@native
def exchange_streams(streams: Streams, draws: int, block: int) -> None:
    """Exchange this thread's states for a block's. Doing so again undoes it."""
    spare = uninitialised(State)
    for generator in range(2):
        if draws & (1 << generator):
            own, state = _own_state(generator), _block_state(streams, generator, block)
            if not state.is_initialized:
                _derive(state, streams[generator].seed, block)
            copy_bytes(spare.address, own.address, State.SIZE)
            copy_bytes(own.address, state.address, State.SIZE)
            copy_bytes(state.address, spare.address, State.SIZE)


@native
def take_back_streams(streams: Streams, draws: int) -> None:
    """After the loop, go on from where block 0 stopped."""
    for generator in range(2):
        if draws & (1 << generator):
            own = _own_state(generator)
            copy_bytes(own.address, _block_state(streams, generator, 0).address, State.SIZE)
            streams[generator].left_at = _summarise(own)
