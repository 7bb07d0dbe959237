"""pytest-benchmark on numba_ep.kernels, on one thread and on the threads of a prange loop.

Each of two parts works through its own row of data, so that nothing can be folded away, and the
results are checked.
"""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import njit, prange

import numba_ep as ep
from bench.library import now
from numba_ep import kernels
from numba_ep.communicators.splitting import split_map
from numba_ep.jit.views import array_viewer, count_references
from numba_ep.kernels.ranks import ROW
from numba_ep.state.comms import RankMap
from numba_ep.state.endpoints import Peer

PARTS, COUNT = 2, 1 << 16

pytestmark = pytest.mark.parametrize("parallel", [False, True], ids=["serial", "prange"])


def encode_matches(out, sources, tags):
    """Pack each envelope."""
    for part in prange(PARTS):
        for i in range(COUNT):
            out[part, i] = kernels.encode_match(sources[part, i], tags[part, i])


def decode_matches(words, sources, tags):
    """Unpack each envelope."""
    for part in prange(PARTS):
        for i in range(COUNT):
            sources[part, i], tags[part, i] = kernels.decode_match(words[part, i])


def encode_tags(out, endpoints, kinds, slots):
    """Pack each MPI tag."""
    for part in prange(PARTS):
        for i in range(COUNT):
            out[part, i] = kernels.encode_tag(endpoints[part, i], kinds[part, i], slots[part, i])


def decode_tags(tags, endpoints, kinds, slots):
    """Unpack each MPI tag."""
    for part in prange(PARTS):
        for i in range(COUNT):
            endpoints[part, i], kinds[part, i], slots[part, i] = kernels.decode_tag(tags[part, i])


def lookups(rank_map, ranks, processes, local_ranks):
    """Find each rank."""
    for part in prange(PARTS):
        for i in range(COUNT):
            processes[part, i], local_ranks[part, i] = kernels.lookup(rank_map, ranks[part, i])


def accumulations(op, targets, sources, repeats):
    """Reduce each source into its target."""
    for part in prange(PARTS):
        target, source = targets[part], sources[part]
        for _ in range(repeats):
            kernels.accumulate(op, target, source)


@functools.cache
def compiled(loop, parallel):
    """A loop under njit; not cached on disk, where `parallel` is no part of the key."""
    return njit(loop, parallel=parallel)


@pytest.fixture
def time_loop(timed, parallel):
    """`time_loop(loop, *args)` benchmarks a loop whose parts each make `calls` calls."""

    def measure(loop, *args, calls=COUNT):
        def run():
            start = now()
            compiled(loop, parallel)(*args)
            return now() - start

        timed(run, PARTS * calls)

    return measure


def below(*limits):
    """An array of random integers for each limit."""
    generator = np.random.default_rng(0)
    return [generator.integers(limit, size=(PARTS, COUNT)) for limit in limits]


@pytest.mark.parametrize("direction", ["encode", "decode"])
@pytest.mark.parametrize(
    ("encode", "decode", "limits"),
    [
        (encode_matches, decode_matches, (1 << 20, 1 << 31)),
        (encode_tags, decode_tags, (256, 2, 64)),
    ],
    ids=["match", "tag"],
)
def test_codes(time_loop, parallel, encode, decode, limits, direction):
    """Match words and MPI tags, which come back as they went in."""
    fields = below(*limits)
    words, decoded = np.zeros_like(fields[0]), np.zeros_like(fields)
    if direction == "encode":
        time_loop(encode, words, *fields)
        compiled(decode, parallel)(words, *decoded)
    else:
        compiled(encode, parallel)(words, *fields)
        time_loop(decode, words, *decoded)
    np.testing.assert_array_equal(decoded, fields)


def test_lookup(time_loop, team):
    """Rank-map lookups."""
    rank_map = team[0].rank_map
    ranks, processes, local_ranks = below(len(rank_map), 1, 1)
    time_loop(lookups, rank_map, ranks, processes, local_ranks)
    np.testing.assert_array_equal(processes, rank_map["process"][ranks])
    np.testing.assert_array_equal(local_ranks, rank_map["local_rank"][ranks])


@pytest.mark.parametrize("count", [1, 8192, 1 << 19])
@pytest.mark.parametrize(
    ("op", "dtype"), [("SUM", "float64"), ("SUM", "float32"), ("MAX", "float64"), ("BXOR", "int64")]
)
def test_accumulate(time_loop, parallel, op, dtype, count):
    """The reduction kernels."""
    sources = np.random.default_rng(0).integers(100, size=(PARTS, count)).astype(dtype)
    repeats = min((1 << 21) // count, COUNT)
    time_loop(
        accumulations, getattr(ep, op), np.zeros_like(sources), sources, repeats, calls=repeats
    )
    targets = np.full_like(sources, 50)
    expected = {"SUM": np.add, "MAX": np.maximum, "BXOR": np.bitwise_xor}[op](targets, sources)
    compiled(accumulations, parallel)(getattr(ep, op), targets, sources, 1)
    np.testing.assert_array_equal(targets, expected)


def test_split(timed, parallel):
    """Split's table work for 500,000 ranks of one colour, with shuffled keys, 128 to a process.

    In parallel, two threads each build a map, as the endpoints of two colours would.
    """
    size, each = 500_000, 128
    rows, wishes = np.zeros(size, ROW), np.zeros((size, 3), np.int64)
    peers = np.zeros(size, [("inbox", np.int64), ("process", np.int32), ("index", np.int32)])
    assert peers.itemsize == Peer.SIZE
    rows["endpoint"], peers["process"] = np.arange(size), np.arange(size) // each
    keys = wishes[:, 1] = np.random.default_rng(0).permutation(size)
    given = rows.ctypes.data, wishes.ctypes.data, size, 0, peers.ctypes.data, size // each + 1
    view = array_viewer(ROW, writable=False)

    def run():
        start = now()
        with ThreadPoolExecutor(PARTS) as pool:
            maps = list(pool.map(lambda _: split_map(*given), range(PARTS if parallel else 1)))
        seconds = now() - start
        for ranks in map(RankMap, maps):
            found = view(ranks.owner, ranks.rows.address, size)
            count_references(ranks.owner, False)
            np.testing.assert_array_equal(found["process"], np.argsort(keys) // each)
        return seconds

    timed(run, 1)
