"""Users' cached functions are filed one to a file, under all that they were compiled against.

Changes: an entry of `cache=True` is a file whose name says what it is for, in place of a numbered
file and an index. Processes that save at once cannot mix entries up, so they need no lock that a
killed job could leave behind. The name also covers the MPI library, whose constants any function
may have compiled in, and these patches. So entries made without numba_ep are never used with it.

For: every cached function of the process.

Assumes: `IndexDataCacheFile` is used only through `load`, `save` and `flush`; `_save_data` is
atomic; a key that can match in another run has the same `repr` there.
"""

from __future__ import annotations

import contextlib
import glob
from pathlib import Path
from typing import Any

from numba.core import caching

from numba_ep.jit import cache
from numba_ep.jit.patches.contract import replaces


def _stem(files: Any) -> str:
    return f"{files._index_name.removesuffix('.nbi')}.ep"


def _edition(files: Any) -> str:
    """Return how the names begin for the present source of the function and of the patches."""
    return f"{_stem(files)}-{cache.digest(files._source_stamp, cache.patches_digest())}-"


def _name(files: Any, key: Any) -> str:
    return f"{_edition(files)}{cache.digest(cache.SALT, key)}.nbc"


def _entries(files: Any) -> list[Path]:
    return list(Path(files._cache_path).glob(f"{glob.escape(_stem(files))}-*.nbc"))


@replaces(caching.IndexDataCacheFile, "load")
def _load(original: Any, self: Any, key: Any) -> Any:
    try:
        stored_key, data = self._load_data(_name(self, key))
    except Exception:  # it is missing, damaged or stale, or names what another version had
        return None
    return data if stored_key == key else None


@replaces(caching.IndexDataCacheFile, "save")
def _save(original: Any, self: Any, key: Any, data: Any) -> None:
    self._save_data(_name(self, key), (key, data))
    for path in _entries(self):
        if not path.name.startswith(_edition(self)):
            with contextlib.suppress(OSError):
                path.unlink()


@replaces(caching.IndexDataCacheFile, "flush")
def _flush(original: Any, self: Any) -> None:
    original(self)
    for path in _entries(self):
        path.unlink(missing_ok=True)
