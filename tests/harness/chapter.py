"""What a chapter of cases imports. This starts MPI, so the pytest process never imports it."""

import contextlib
import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass

from numba.extending import register_jitable as helper

from harness.layouts import ENDPOINTS, LIBRARIES

__all__ = ["ENDPOINTS", "MPI", "ORACLE", "PASSTHROUGH", "case", "helper", "raises"]

ORACLE = os.environ["HARNESS_LAYOUT"] == "oracle"
PASSTHROUGH = os.environ["HARNESS_LAYOUT"] == "passthrough"
MPI = importlib.import_module("mpi4py.MPI" if ORACLE else "numba_ep")


@dataclass(frozen=True)
class Case:
    """A case function and its options, which tests/README.md describes."""

    function: Callable
    python: bool = True
    compiled: bool = True
    oracle: bool | Callable = True
    driver: Callable = lambda function, comm: function(comm)
    layouts: tuple[str, ...] | None = None
    libraries: tuple[str, ...] = LIBRARIES
    derived: bool = True
    rtol: float = 0.0
    quick: bool = False

    def description(self):
        """All that the pytest process needs to know, as JSON."""
        everywhere = (*ENDPOINTS, "passthrough") if self.oracle else ENDPOINTS
        return {
            "modes": [mode for mode in ("python", "compiled") if getattr(self, mode)],
            "oracle": bool(self.oracle),
            "layouts": self.layouts or everywhere,
            "libraries": self.libraries,
            "derived": self.derived,
            "rtol": self.rtol,
            "quick": self.quick,
        }


def case(function=None, **options):
    """Marks `function(comm)` as a case, with or without options."""
    return Case(function, **options) if function else lambda function: Case(function, **options)


@contextlib.contextmanager
def raises(error_class, *words):
    """The block must raise `MPI.Exception` of this error class (None: any), and say these words."""
    try:
        yield
    except MPI.Exception as error:
        found = error.Get_error_class()
        assert error_class in (None, found), f"error class {found}, not {error_class}: {error}"
        for word in words:
            assert str(word) in str(error), f"{word!r} is missing from {str(error)!r}"
    else:
        raise AssertionError(f"no error of class {error_class} was raised")
