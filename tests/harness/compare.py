"""Compares a case's results with the oracle's."""

import numpy as np


def assert_same(found, expected, rtol, where):
    """Arrays must agree in dtype, shape and values; NaN equals NaN; `rtol` is for floats only."""
    __tracebackhide__ = True
    mismatch = f"{where}: found {found!r}, but mpi4py gives {expected!r}"
    if isinstance(expected, list):
        assert isinstance(found, list) and len(found) == len(expected), mismatch
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, rtol, f"{where}[{index}]")
    elif isinstance(expected, dict):
        assert isinstance(found, dict) and found.keys() == expected.keys(), mismatch
        for key in expected:
            assert_same(found[key], expected[key], rtol, f"{where}[{key!r}]")
    elif isinstance(expected, np.ndarray):
        assert isinstance(found, np.ndarray), mismatch
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), mismatch
        if expected.dtype.kind in "fc":
            np.testing.assert_allclose(found, expected, rtol=rtol, err_msg=where)
        else:
            np.testing.assert_array_equal(found, expected, err_msg=where)
    elif isinstance(expected, float | complex):
        assert isinstance(found, int | float | complex), mismatch
        assert np.isclose(found, expected, rtol=rtol, atol=0, equal_nan=True), mismatch
    else:
        assert not isinstance(found, np.ndarray) and found == expected, mismatch
