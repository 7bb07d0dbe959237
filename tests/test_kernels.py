"""The tag, rank-map and reduction kernels, from Python and on the threads of a parallel loop."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from numba import njit, prange

import numba_ep as ep
from numba_ep import kernels

seeded = settings(derandomize=True, deadline=None, database=None)
ranks = tags = st.integers(0, 2**31 - 1)
RULES = {
    "SUM": (np.add, "iufcm"),
    "PROD": (np.multiply, "iufc"),
    "MAX": (np.maximum, "iufmM"),
    "MIN": (np.minimum, "iufmM"),
    "LAND": (np.logical_and, "biu"),
    "LOR": (np.logical_or, "biu"),
    "LXOR": (np.logical_xor, "biu"),
    "BAND": (np.bitwise_and, "biu"),
    "BOR": (np.bitwise_or, "biu"),
    "BXOR": (np.bitwise_xor, "biu"),
}


@seeded
@given(ranks, tags, ranks, tags, st.booleans(), st.booleans())
def test_match_words(source, tag, other_source, other_tag, any_source, any_tag):
    word = kernels.encode_match(source, tag)
    assert kernels.decode_match(word) == (source, tag)
    mask = kernels.match_mask(any_source, any_tag)
    for s, t in [(source, tag), (source, other_tag), (other_source, tag)]:
        expected = (any_source or s == source) and (any_tag or t == tag)
        assert ((kernels.encode_match(s, t) ^ word) & mask == 0) == expected


@seeded
@given(st.integers(0, 127), st.integers(0, 2), st.integers(0, 63))
def test_tags_of_128_endpoints_fit_every_library(endpoint, kind, slot):
    tag = kernels.encode_tag(endpoint, kind, slot)
    assert 0 <= tag < 2**15
    assert kernels.decode_tag(tag) == (endpoint, kind, slot)


@njit(parallel=True)
def use_all(rank_map, targets, sources):
    found = np.empty((len(rank_map), 2), np.int64)
    for rank in prange(len(rank_map)):
        word = kernels.encode_match(*kernels.lookup(rank_map, rank))
        found[rank, 0], found[rank, 1] = kernels.decode_match(word)
        kernels.accumulate(ep.SUM, targets[rank], sources[rank])
    return found


def test_on_the_threads_of_a_parallel_loop():
    rank_map = np.zeros(50, kernels.ROW)
    rank_map["process"], rank_map["local_rank"] = np.divmod(np.arange(50), 7)
    targets, sources = np.ones((50, 33)), np.arange(50 * 33.0).reshape(50, 33)
    assert use_all(rank_map, targets, sources).tolist() == [[r // 7, r % 7] for r in range(50)]
    assert np.array_equal(targets, sources + 1)


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLefdgFDG", "m8[ms]", "M8[D]"])
def test_each_operation_is_numpys_or_is_refused(dtype):
    a, b = np.random.default_rng(0).integers(-5, 120, (2, 131)).astype(dtype)
    if a.dtype.kind in "fmM":
        a[3] = b[70] = np.array("nan" if a.dtype.kind == "f" else "NaT", dtype)
    for name, (ufunc, kinds) in RULES.items():
        target = a.copy()
        if a.dtype.kind in kinds:
            kernels.accumulate(getattr(ep, name), target, b)
            np.testing.assert_array_equal(target, ufunc(b, a).astype(dtype), name)
        else:
            with pytest.raises(ep.Exception, match=f"{name} is not defined"):
                kernels.accumulate(getattr(ep, name), target, b)
            np.testing.assert_array_equal(target, a)


@pytest.mark.parametrize("dtype", ["f8,i4", "i2,i8", np.dtype("g,i4", align=True)], ids=str)
def test_locations_take_the_lower_index_on_a_tie(dtype):
    source = np.array([(1, 5), (2, 5), (3, 5), (2, 0)], dtype)
    for op, expected in [
        (ep.MAXLOC, [(2, 1), (2, 1), (3, 5), (2, 0)]),
        (ep.MINLOC, [(1, 5), (2, 1), (2, 1), (2, 0)]),
    ]:
        target = np.array([(2, 1)] * 4, dtype)
        kernels.accumulate(op, target, source)
        assert target.tolist() == expected


def test_views_and_unlike_arrays():
    grid = np.arange(12.0).reshape(3, 4)
    kernels.accumulate(ep.SUM, grid[:, 0], grid[::-1, 1])
    assert grid[:, 0].tolist() == [9, 9, 9]
    for source in (np.ones(2), np.ones(3, np.int64)):
        with pytest.raises(ep.Exception, match="the buffers differ"):
            kernels.accumulate(ep.SUM, grid[:, 0], source)
