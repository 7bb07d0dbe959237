"""What Numba, OpenMP and Linux keep for each thread, as far as a rank must inherit or own it."""

from __future__ import annotations

import ctypes
import os
import re
import threading
from pathlib import Path

import numba
from numba import _helperlib
from numba.np.ufunc import parallel

_WORDS = 624
_DRAWN_WORDS = 4
_CLONE_FS = 0x200
_OPENMP_BINDINGS = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


class _Twister(ctypes.Structure):
    """Numba's `rnd_state_t`."""

    _fields_ = (
        ("index", ctypes.c_int),
        ("words", ctypes.c_uint * _WORDS),
        ("has_gauss", ctypes.c_int),
        ("gauss", ctypes.c_double),
        ("is_initialized", ctypes.c_int),
    )


def memory_at(address: int, nbytes: int) -> memoryview:
    """Return a view of bytes that something else keeps alive."""
    return memoryview((ctypes.c_char * nbytes).from_address(address)).cast("B")


def _generators() -> tuple[int, int]:
    return _helperlib.rnd_get_np_state_ptr(), _helperlib.rnd_get_py_state_ptr()


def compiled_generators() -> list[memoryview]:
    """Return the state of this thread's `np.random` and `random` in compiled code."""
    return [memory_at(address, ctypes.sizeof(_Twister)) for address in _generators()]


def draw_compiled_seeds() -> list[bytes]:
    """Draw a seed from each of this thread's compiled generators."""
    seeds = []
    for address in _generators():
        state = _Twister.from_address(address)
        if state.index + _DRAWN_WORDS > _WORDS:
            _helperlib.rnd_shuffle(address)
            state.index = 0
        seeds.append(bytes(state.words)[4 * state.index : 4 * (state.index + _DRAWN_WORDS)])
        state.index += _DRAWN_WORDS
    return seeds


def seed_compiled(seeds: list[bytes]) -> None:
    """Seed each of this thread's compiled generators."""
    for address, seed in zip(_generators(), seeds):
        _helperlib.rnd_seed(address, seed)


def loop_settings() -> tuple[int, int] | None:
    """Return this thread's number of threads and chunk size, without starting Numba's pool."""
    if not parallel._is_initialized:
        return None
    return parallel._get_num_threads(), parallel._get_parallel_chunksize()


def set_loop_settings(threads: int, chunk_size: int) -> None:
    """Give this thread what `loop_settings` gave another."""
    numba.set_num_threads(threads)
    numba.set_parallel_chunksize(chunk_size)


def openmp_binds() -> bool:
    """Tell whether OpenMP has been asked to pin the threads that use it."""
    return any(name in os.environ for name in _OPENMP_BINDINGS)


def openmp_cores() -> set[int]:
    """Return the cores over which the loaded OpenMP runtimes spread their threads."""
    maps = Path("/proc/self/maps").read_text(errors="replace")
    cores: set[int] = set()
    for path in set(re.findall(r"/\S*/lib[gi]?omp5?(?:-\w+)?\.so[.\d]*$", maps, re.MULTILINE)):
        runtime = ctypes.CDLL(path)
        for place in range(runtime.omp_get_num_places()):
            ids = (ctypes.c_int * runtime.omp_get_place_num_procs(place))()
            runtime.omp_get_place_proc_ids(place, ids)
            cores.update(ids)
    return cores


def raise_in_thread(thread: threading.Thread, kind: type[BaseException] | None) -> None:
    """Have a thread raise this when it next runs Python, in place of any earlier one; or none."""
    exception = ctypes.py_object(kind) if kind else None
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), exception)


def unshare_directory() -> bool:
    """Give this thread a working directory and a umask of its own, if the system allows that."""
    return ctypes.CDLL(None).unshare(_CLONE_FS) == 0
