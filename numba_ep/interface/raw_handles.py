"""The library's own handles, which only the objects that the library has made can give."""

from __future__ import annotations

from typing import Any, ClassVar

from mpi4py import MPI

from numba_ep import errors
from numba_ep.jit.handles import Handle


class RawHandles(Handle):
    """What hands an object to C or Fortran, and takes one back."""

    __slots__ = ()
    #: mpi4py's class of the same name.
    _library_class: ClassVar[Any]
    #: mpi4py's object, if this one stands for one. Else it is None or missing.
    _library: Any

    def _for_library(self, call: str) -> Any:
        """Return mpi4py's object, or raise."""
        library = getattr(self, "_library", None) if self else self._library_class()
        if library is None:
            name = self._library_class.__name__
            raise errors.Exception(
                MPI.ERR_COMM if name == "Comm" else MPI.ERR_ARG,
                f"{call}: the MPI library has no handle for a {name} of endpoints. For C or "
                "Fortran, start from comm.to_mpi4py(); for an integer, use toint and fromint",
            )
        return library

    @property
    def handle(self) -> int:
        """The library's handle, which the objects of endpoints do not have."""
        return self._for_library("handle").handle

    def py2f(self) -> int:
        """Return the library's Fortran handle, which the objects of endpoints do not have."""
        return self._for_library("py2f").py2f()

    @classmethod
    def fromhandle(cls, handle: int) -> Any:
        """Return the object for a handle of the library's."""
        return cls._from_word(cls.numba_type.to_word(cls._library_class.fromhandle(handle)))

    @classmethod
    def f2py(cls, arg: int) -> Any:
        """Return the object for a Fortran handle of the library's."""
        return cls._from_word(cls.numba_type.to_word(cls._library_class.f2py(arg)))
