"""Where compiled code is kept, and when it is stale.

Our own object code is filed under a hash of all that went into it, and written atomically, so a
reader needs no lock. Users' cached functions carry a `Stamp` that makes them miss once stale.
"""

from __future__ import annotations

import functools
import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import caching, registry

_PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(rb"^from (numba_ep[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
#: Whatever else is compiled in. The MPI binding adds the identity of its library.
SALT: list[object] = [numba.__version__, sys.version_info[:2]]
T = TypeVar("T")


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@functools.cache
def _source_digest(module: str) -> str:
    """Hash a module with all that it imports from this package."""
    text = Path(sys.modules[module].__file__ or "").read_bytes()
    imported = []
    for package, names in _IMPORT.findall(text):
        imported.append(package.decode())
        imported += [f"{package.decode()}.{name}" for name in re.findall(r"\w+", names.decode())]
    # A package only gathers names, and may import the very module that is being hashed.
    found = [name for name in imported if not hasattr(sys.modules.get(name, numba), "__path__")]
    return _digest(text, [_source_digest(name) for name in found])


@functools.cache
def fingerprint() -> str:
    """Identify this version of the whole package, on this MPI library."""
    return _digest(SALT, [path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py"))])


@functools.cache
def directory() -> Path | None:
    """Return where our object code is kept, by Numba's rules; None if nowhere is writable."""
    try:
        base = caching.FunctionCache(_digest).cache_path
    except RuntimeError:
        return None
    machine = registry.cpu_target.target_context.codegen().magic_tuple()
    compiler = [_source_digest(f"numba_ep.jit.{name}") for name in ("build", "native")]
    return Path(base, "native-" + _digest(SALT, machine, compiler))


def _lock(path: Path | str) -> Any:
    import filelock  # slow to import, and a warm start does not need it

    return filelock.FileLock(f"{path}.lock")


def cached(name: str, module: str, make: Callable[[], T]) -> T:
    """Return what `make` gives for the present source of `module`. One process makes it."""
    folder = directory()
    if folder is None:
        return make()
    path = folder / f"{name}-{_source_digest(module)}.unit"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with _lock(folder / name):
            if not path.exists():
                value, partial = make(), path.with_suffix(f".{os.urandom(8).hex()}")
                with partial.open("wb") as file:
                    pickle.dump(value, file)
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(path)
    return pickle.loads(path.read_bytes())  # type: ignore[no-any-return]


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


def _save_in_turn(self: Any, key: Any, data: Any) -> None:
    """Replace Numba's way to save, in which processes can file code under each other's keys."""
    with _lock(self._index_path):
        overloads = self._load_index()
        name = overloads.setdefault(key, self._data_name(len(overloads) + 1))
        self._save_data(name, data)  # before the index, which readers trust without the lock
        self._save_index(overloads)


caching.IndexDataCacheFile.save = _save_in_turn
