"""Zeroed memory for the ranks that can address one another: their locks, and what they allocate.

Within a process it is one mapping. Between processes it is a file in /dev/shm, which each rank
maps, and which has a name only until all have. A mapping lasts as long as any array over it.
"""

from __future__ import annotations

import mmap
import os
import secrets

from numba_ep.jit.callbacks import callback
from numba_ep.jit.native import c_entry, native
from numba_ep.jit.primitives import c_function
from numba_ep.jit.records import Record
from numba_ep.jit.system import new_meminfo, owned_memory

_mmap, _munmap, _close = c_function("mmap", wide=True), c_function("munmap"), c_function("close")
_READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
_PRIVATE, _SHARED = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, mmap.MAP_SHARED


class _Mapping(Record):
    start: int
    nbytes: int


def _path(name: int) -> str:
    return f"/dev/shm/numba_ep-{name:x}"


@callback
def create_file() -> int:
    """Make an empty file for a segment. Return its name, or 0."""
    name = secrets.randbits(62) + 1
    try:
        os.close(os.open(_path(name), os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600))
    except OSError:
        return 0
    return name


@callback
def remove_file(name: int) -> int:
    """Take away a file's name."""
    os.unlink(_path(name))
    return 0


@callback
def _open_file(name: int, guards: int, offset: int, nbytes: int) -> int:
    try:
        descriptor = os.open(_path(name), os.O_RDWR)
    except OSError:
        return -1
    try:  # without this, a full file system would show as SIGBUS on some later store
        os.posix_fallocate(descriptor, 0, guards)
        if nbytes:
            os.posix_fallocate(descriptor, offset, nbytes)
    except OSError:
        os.close(descriptor)
        return -1
    return descriptor


@native
def _unmap(mapping: _Mapping, size: int, unused: int) -> None:
    _munmap(mapping.start, mapping.nbytes)


@native
def _map(nbytes: int, flags: int, descriptor: int) -> int:
    start = _mmap(0, nbytes, _READ_WRITE, flags, descriptor, 0)
    if start == -1:
        return 0
    segment = new_meminfo(_Mapping.SIZE, c_entry(_unmap))
    mapping = _Mapping(owned_memory(segment))
    mapping.start = start
    mapping.nbytes = nbytes
    return segment


@native
def map_private(nbytes: int) -> int:
    """Return the meminfo of a new segment for this process, or 0."""
    return _map(nbytes, _PRIVATE, -1)


@native
def map_file(name: int, total: int, guards: int, offset: int, nbytes: int) -> int:
    """Return the meminfo of a file's segment, or 0. Reserve the guards and this rank's part."""
    descriptor = _open_file(name, guards, offset, nbytes)
    if descriptor < 0:
        return 0
    segment = _map(total, _SHARED, descriptor)
    _close(descriptor)
    return segment


@native(inline=True)
def segment_start(segment: int) -> int:
    """Return the address of a segment's memory."""
    return _Mapping(owned_memory(segment)).start
