"""Turns a row into a kernel and its arguments. Nothing is compiled before it is called."""

import functools
import hashlib
import importlib
import math
import mmap
import types
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numba import njit, prange

from bench import applications, calls, collectives, datatypes, messages, sharing, spellings, windows
from bench.library import LIBRARY, MPI
from bench.rows import ON_GRID, split

APPLICATIONS = ("stencil", "cg", "particle_mesh")
FACES = {"face_j": np.s_[:, 0, :], "face_k": np.s_[:, :, 0]}


def lacks(row: str) -> bool:
    """Whether the library cannot make this row's calls."""
    return LIBRARY == "numba-mpi" and split(row)[0] not in MPI.KERNELS


def is_application(row: str) -> bool:
    """Whether the row has a checksum, which its kernel leaves in its last array."""
    return split(row)[0] in APPLICATIONS or hasattr(sharing, f"{split(row)[0]}_state")


@functools.cache
def plain(name: str) -> Callable:
    """The Python function behind the rows of that name."""
    if name.startswith(spellings.PREFIX):
        return spellings.kernel(name)
    if loop := windows.loop_of(name):
        return windows.kernel(name, loop)
    if name.endswith(ON_GRID):
        return collectives.on_grid(plain(name.removesuffix(ON_GRID)))
    for module in (datatypes, sharing):
        if hasattr(module, f"{name}_state"):
            return getattr(module, name)
    if name in FACES:
        return calls.pingpong_packed if LIBRARY == "mpi4py" else calls.pingpong
    if name == "exchange":  # only those who have this row can import it
        return importlib.import_module("bench.exchange").exchange
    name = name.removesuffix("_f32")
    module = applications if name.startswith(APPLICATIONS) else calls
    function = getattr(module, name, None) or messages.kernel(name) or collectives.kernel(name)
    if function is None:
        raise ValueError(f"no kernel is named {name!r}")
    return function


def _jit(function: Callable, name: str, parallel: bool = False, **scope: object) -> Callable:
    # Numba notices edits only in a cached function's own file, so the others' are in its name.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    copy = types.FunctionType(function.__code__, function.__globals__ | scope)
    copy.__qualname__ = f"{name}_{hashlib.sha256(sources).hexdigest()[:8]}"
    # numba-mpi calls through ctypes globals, which cannot be cached.
    return njit(copy, cache=LIBRARY != "numba-mpi", nogil=True, parallel=parallel)


@functools.cache
def _compiled_loop(loop: Callable) -> Callable:
    return _jit(loop, loop.__name__)


@functools.cache
def compiled(name: str) -> Callable:
    """The same function under njit."""
    if loop := windows.loop_of(name):
        return windows.kernel(name, _compiled_loop(loop))
    if name.endswith(ON_GRID):
        return collectives.on_grid(compiled(name.removesuffix(ON_GRID)))
    function = plain(name)
    return _jit(function, function.__name__, parallel=name.endswith("_fork_join"))


def _side_by_side(team, a, b, n, seconds):
    for i in prange(len(team)):
        seconds[i] = kernel(team[i], a[i], b[i], n)  # noqa: F821 (in_prange supplies it)


@functools.cache
def in_prange(name: str) -> Callable:
    """`(team, a, b, n, seconds)`: the kernel on every endpoint, from a user's parallel loop."""
    return _jit(_side_by_side, f"prange_{name}", parallel=True, kernel=compiled(name))


def _zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Page-aligned zeros that are really in memory, as the C peer has them."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.full(size + mmap.PAGESIZE, 0, np.uint8)
    offset = -memory.ctypes.data % mmap.PAGESIZE
    return memory[offset : offset + size].view(dtype).reshape(shape)


def arguments(row: str, rank: int, ranks: int) -> tuple:
    """The arrays that one rank passes to the row's kernel."""
    name, size = split(row)
    if is_application(row):
        module = applications if name in APPLICATIONS else sharing
        return *getattr(module, f"{name}_state")(size, rank, ranks), np.zeros(1)
    if hasattr(datatypes, f"{name}_state"):
        return getattr(datatypes, f"{name}_state")(size, rank, ranks)
    dtype = np.float32 if name.endswith("_f32") else np.float64
    count = size // np.dtype(dtype).itemsize
    if windows.loop_of(name):
        return tuple(_zeros((count,), dtype) for _ in range(3))
    if name in FACES:
        edge = math.isqrt(count)
        return _zeros((edge,) * 3, dtype)[FACES[name]], _zeros((edge, edge), dtype)
    if any(word in name for word in ("gather", "scatter", "alltoall")):
        count *= ranks
    shape = (blocks, count) if (blocks := messages.blocks_of(name)) else (count,)
    return _zeros(shape, dtype), _zeros(shape, dtype)
