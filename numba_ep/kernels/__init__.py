"""The njit kernels at the heart of the runtime: tags, rank maps and reductions.

Call them from Python, from `@njit` code or from the threads of a `prange` loop.
"""
