"""Where compiled code is kept, and when it is stale.

Our own object code is filed under a hash of all that went into it, and written atomically, so a
reader needs no lock. Users' cached functions carry a `Stamp` that makes them miss once stale.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import hashlib
import os
import pickle
import re
import shutil
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import llvmlite
import numba
import numpy as np
from numba.core import caching, registry

_PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(rb"\nfrom (numba_ep[\w.]*) import (\([^)]*\)|.*)")
#: Whatever else is compiled in. The MPI binding adds the identity of its library.
SALT: list[object] = [numba.__version__, llvmlite.__version__, np.__version__, sys.version_info[:2]]
#: Each kind of processor and each MPI library has a folder. Only so many of the newest are kept.
_MOST_FOLDERS = 8
_NOTICE_AFTER_SECONDS = 2.0
T = TypeVar("T")


def _read_sources(folder: str, package: str) -> Iterator[tuple[str, bytes]]:
    for entry in os.scandir(folder):
        name = f"{package}.{entry.name.removesuffix('.py')}"
        if entry.name.endswith(".py"):
            with open(entry, "rb", buffering=0) as file:
                yield name.removesuffix(".__init__"), file.read()
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _read_sources(entry.path, name)


# Read on import, or an upgrade during a run would file the old code under the new hashes.
_SOURCES = dict(_read_sources(str(_PACKAGE), "numba_ep"))


def digest(*parts: object) -> str:
    """Return a short hash of things whose `repr` says all about them."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@functools.cache
def _examine(module: str) -> tuple[str, set[str]]:
    """Return the hash of a module's own text, and the modules of this package that it imports."""
    if module in _SOURCES:
        text = _SOURCES[module]
    else:
        text = Path(sys.modules[module].__file__ or "").read_bytes()
    imported = set()
    for package, names in _IMPORT.findall(text):
        imported.add(package.decode())
        imported.update(f"{package.decode()}.{name}" for name in re.findall(r"\w+", names.decode()))
    # The top of the package gathers every name, and has no native code.
    return hashlib.sha256(text).hexdigest(), (imported & _SOURCES.keys()) - {"numba_ep"}


@functools.cache
def _source_digest(module: str) -> str:
    """Hash a module with all that it imports from this package, however indirectly."""
    reached, fresh = {module}, {module}
    while fresh:
        fresh = set().union(*(_examine(name)[1] for name in fresh)) - reached
        reached |= fresh
    return digest(sorted(_examine(name)[0] for name in reached))


@functools.cache
def fingerprint() -> str:
    """Identify this version of the whole package, on this MPI library."""
    whole = hashlib.sha256(b"\0".join(_SOURCES[name] for name in sorted(_SOURCES)))
    return digest(SALT, whole.hexdigest())


def patches_digest() -> str:
    """Identify the patches to Numba, which shape the code of functions that never call us."""
    return _source_digest("numba_ep.jit.patches.all")


@functools.cache
def _folder_name() -> str:
    machine = registry.cpu_target.target_context.codegen().magic_tuple()
    return "native-" + digest(SALT, machine, _source_digest("numba_ep.jit.native"))


@functools.cache
def directory() -> Path | None:
    """Return where our object code is kept; None if nowhere is writable.

    Numba's rules choose as if the package were one file. Anything that we left inside it would
    outlast `pip uninstall`, and Python would then import the empty folder as `numba_ep`.
    """
    for kind in caching.CacheImpl._locator_classes:
        if locator := kind.from_function(digest, str(_PACKAGE)):
            return Path(locator.get_cache_path(), "numba_ep", _folder_name())
    return None


@contextlib.contextmanager
def _lock(path: Path | str) -> Iterator[None]:
    """Spare other processes the same work, where the file system has locks that die with us."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            file = stack.enter_context(open(f"{path}.lock", "ab"))
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _read(path: Path) -> Any:
    """Return what was written to a file, or None if that is missing or damaged."""
    try:
        data = path.read_bytes()
    except OSError:
        return None
    is_whole = len(data) > 4 and zlib.crc32(data[4:]).to_bytes(4) == data[:4]
    return pickle.loads(data[4:]) if is_whole else None


def _write(path: Path, name: str, value: Any) -> None:
    """File a unit, in place of all earlier ones of that name."""
    for superseded in path.parent.glob(f"{name}-*"):
        superseded.unlink(missing_ok=True)
    data, partial = pickle.dumps(value), path.with_suffix(f".{os.urandom(8).hex()}")
    partial.write_bytes(zlib.crc32(data).to_bytes(4) + data)
    partial.replace(path)


def _make_folder(folder: Path) -> None:
    """Make a folder that does not exist yet, and drop the oldest beside it."""
    folder.mkdir(parents=True)
    others = sorted(set(folder.parent.glob("native-*")) - {folder}, key=os.path.getmtime)
    for old in others[: 1 - _MOST_FOLDERS]:
        shutil.rmtree(old, ignore_errors=True)


class _Notice:
    """Says that a long wait is a compilation, once for all processes that share the cache."""

    seconds = 0.0

    @classmethod
    def add(cls, seconds: float, folder: Path | None) -> None:
        before, cls.seconds = cls.seconds, cls.seconds + seconds
        if not before <= _NOTICE_AFTER_SECONDS < cls.seconds:
            return
        text = "it has nowhere to keep the result, so set NUMBA_CACHE_DIR"
        if folder:
            try:
                (folder / f"announced-{fingerprint()}").touch(exist_ok=False)
            except FileExistsError:
                return
            except OSError:
                pass
            else:
                text = "later runs use the cache"
        print(f"numba_ep: compiling its runtime; {text}.", file=sys.stderr)


def cached(name: str, module: str, make: Callable[[], T]) -> T:
    """Return what `make` gives for the present source of `module`. One process makes it."""
    folder, file = directory(), f"{name}-{_source_digest(module)}.unit"
    value = _read(folder / file) if folder else None
    if value is None and not numba.config.CACHE_DIR:  # whoever installed it may have compiled it
        value = _read(_PACKAGE.parent / "__pycache__" / "numba_ep" / _folder_name() / file)
    if value is None:
        start = time.perf_counter()
        value = _make_in_turn(folder / file, name, make) if folder else make()
        _Notice.add(time.perf_counter() - start, folder)
    return value


def _make_in_turn(path: Path, name: str, make: Callable[[], Any]) -> Any:
    with contextlib.suppress(OSError):
        _make_folder(path.parent)
    with _lock(path.with_name(name)):
        value = _read(path)
        if value is None:
            value = make()
            with contextlib.suppress(OSError):  # a full disk costs only the next run's time
                _write(path, name, value)
    return value


class Stamp:
    """Travels in the cache entry of each function that calls us, however indirectly."""

    def __call__(self) -> None:
        """Numba calls this on loading. The check has happened by then, in unpickling."""

    def __reduce__(self) -> tuple[Any, ...]:
        return check_stamp, (fingerprint(),)


STAMP = Stamp()


def check_stamp(stored: str) -> Stamp:
    """Refuse a stale cache entry. Users' caches name this function, so it never moves."""
    if stored != fingerprint():
        raise OSError("compiled against another numba_ep or MPI")  # to Numba, a cache miss
    return STAMP


def is_stamped(library: Any) -> bool:
    """Tell whether the code in one of Numba's libraries may call us, however indirectly."""
    library._ensure_finalized()  # which gathers the stamps of what it calls
    return STAMP in library._reload_init
