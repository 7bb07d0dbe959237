"""Every change that numba_ep makes to Numba, one to a file.

Each file says what it changes, for whom, and what it assumes, and applies itself on import through
`contract`, which fails loudly if Numba is not as assumed. `tests/test_patches.py` has a contract
test for each. So to accept a new Numba, raise the bound in `pyproject.toml` and read the failures.
"""
