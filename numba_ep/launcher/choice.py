"""Which modules each rank gets a copy of. It is decided for a whole top-level package."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

_MPI = rb"(?:mpi4py|numba_mpi|numba_ep)\b"
_USES_MPI = re.compile(
    rb"^[ \t]*(?:from[ \t]+|import[ \t]+(?:[\w. \t]+,[ \t]*)*)" + _MPI
    + rb"|import\w*\(\s*['\"]" + _MPI,
    re.MULTILINE,
)  # fmt: skip
_IMPORT = re.compile(rb"\n(try:\s+|[ \t]*)(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))")
#: Large packages that keep no rank in their globals, and are not worth reading.
_NEVER_COPIED = frozenset(
    "numba_ep numba_mpi numba llvmlite numpy scipy matplotlib mpl_toolkits pandas sympy sklearn "
    "PIL IPython pytest _pytest setuptools pip torch jax jaxlib tensorflow dask xarray".split()
)
_NOT_CODE = frozenset({"tests", "test", "__pycache__"})
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


class _Survey(NamedTuple):
    """What the source of an installed package imports."""

    #: Whether its own source calls for a copy, whatever the packages that it imports do.
    is_private: bool = False
    #: The packages that it imports at the top of a module, and those that it may import later.
    needs: frozenset[str] = frozenset()
    may_need: frozenset[str] = frozenset()


def _places(name: str) -> list[Path] | None:
    """Return the file or the folders of a top-level module, or None if there is no such module."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    files = [spec.origin] if spec.has_location and spec.origin else []
    return [Path(place) for place in spec.submodule_search_locations or files]


def _is_installed(place: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(place.parts)


def _files(place: Path) -> Iterator[str]:
    if place.is_file():
        yield str(place)
    for folder, folders, names in os.walk(place):
        folders[:] = set(folders) - _NOT_CODE
        yield from (os.path.join(folder, name) for name in names)


def _read(places: list[Path]) -> _Survey:
    needs: set[str] = set()
    may_need: set[str] = set()
    is_pure = True
    for file in (file for place in places for file in _files(place)):
        is_pure &= not file.endswith(".so")
        if not file.endswith(".py") or not os.access(file, os.R_OK):
            continue
        text = b"\n" + Path(file).read_bytes()
        if (b"mpi" in text or b"numba_ep" in text) and _USES_MPI.search(text):
            return _Survey(is_private=True)
        for indent, package, listed in _IMPORT.findall(text):
            names = [package] if package else re.findall(rb"(?:^|,)\s*(\w+)", listed)
            (may_need if indent.isspace() else needs).update(name.decode() for name in names)
    # Extension modules hold on to the first copy of the Python around them, so such a package is
    # not copied for the sake of an import that it may never make.
    if not is_pure:
        return _Survey(False, frozenset(needs))
    # Solvers keep work arrays beside their compiled functions, which ranks run at the same time.
    return _Survey("numba" in needs, frozenset(needs), frozenset(may_need))


class Choice:
    """The decisions of one process."""

    def __init__(self, private: Iterable[str], shared: Iterable[str]) -> None:
        #: Whether each name is private, as far as that has been asked.
        self.known = dict.fromkeys((name.partition(".")[0] for name in sys.modules), False)
        self.known |= dict.fromkeys(_NEVER_COPIED, False)
        self.known |= dict.fromkeys(private, True) | dict.fromkeys(shared, False)
        self.known |= {"__main__": True, "mpi4py": True, "numba_ep": False, "": False}
        self._surveys: dict[str, _Survey] = {}
        self._reading = threading.Lock()

    def is_private(self, name: str) -> bool:
        """Tell whether each rank has its own copy of this top-level module."""
        if name not in self.known:
            places = _places(name)
            if places is None:
                return False
            if any(map(_is_installed, places)):
                verdict = self._needs_copy(name, set())
            else:
                verdict = not all(place.is_relative_to(_STANDARD_LIBRARY) for place in places)
            self.known.setdefault(name, verdict)
        return self.known[name]

    def _survey(self, name: str) -> _Survey:
        if name not in self._surveys:
            is_plain = name in sys.stdlib_module_names or self.known.get(name) is False
            places = [] if is_plain else _places(name) or []  # which may import, so hold no lock
            with self._reading:
                if name not in self._surveys:
                    self._surveys[name] = _read(places)
        return self._surveys[name]

    def _needs_copy(self, name: str, seen: set[str]) -> bool:
        seen.add(name)
        survey = self._survey(name)
        return (
            survey.is_private
            or any(self._needs_copy(each, seen) for each in survey.needs if each not in seen)
            or any(self._survey(each).is_private for each in survey.may_need)
        )
