"""`Errhandler`, and the chapter on error handlers that communicators, windows and files share.

An object with a handler has a key in its `Site`, which its requests copy. `errors.fail` passes that
key here before it raises, so a handler runs in compiled code too, and before any `except`.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import mpi4py
from mpi4py import MPI

from numba_ep import errors
from numba_ep.communicators import lifetime
from numba_ep.engine.comms import find_comm
from numba_ep.errors import Site
from numba_ep.interface.raw_handles import RawHandles
from numba_ep.jit.callbacks import callback
from numba_ep.jit.native import native
from numba_ep.passthrough.comms import word_of

_POLICY = getattr(mpi4py.rc, "errors", "exception")
_CHOSEN = {"fatal": MPI.ERRORS_ARE_FATAL, "abort": MPI.ERRORS_ABORT, "exception": MPI.ERRORS_RETURN}
#: What the library's handles stand for.
_by_handle: dict[int, Any] = {
    each.handle: each for each in (MPI.ERRHANDLER_NULL, *_CHOSEN.values())
}
#: By key: an object that was given a handler, and that handler.
_handled: dict[int, tuple[Any, Any]] = {}
#: By address, so that a record that is used again takes over its key.
_keys: dict[int, int] = {}
_new_keys = itertools.count(1)
_MOST_KEYS = 2**15 - 1


class _Thread(threading.local):
    #: Whether it is within `reporting`.
    defers = False


_THREAD = _Thread()


@dataclass(eq=False)
class _Function:
    """A user's handler, for the objects of one class."""

    function: Callable[[Any, int], None]
    owner: Any

    @functools.cached_property
    def library(self) -> MPI.Errhandler:
        """The same handler, for pass-through objects."""
        create = self.owner._library_class.Create_errhandler
        library = create(lambda given, code: self.function(self.owner(given), code))
        _by_handle[library.handle] = self
        return library


class _ErrhandlerClass(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, MPI.Errhandler) or super().__instancecheck__(instance)


class Errhandler(metaclass=_ErrhandlerClass):
    """What is done about an error. The predefined ones are mpi4py's own objects."""

    __slots__ = ("__weakref__", "_action")
    #: One of mpi4py's handlers, or a `_Function`.
    _action: Any

    def __new__(cls, errhandler: Any = None) -> Self:
        self = super().__new__(cls)
        self._action = MPI.ERRHANDLER_NULL if errhandler is None else _action_of(errhandler)
        return self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Errhandler):
            return NotImplemented
        return self._action == _action_of(other)

    def __copy__(self) -> Self:
        return type(self)(self)

    def __bool__(self) -> bool:
        return bool(self._action)

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self._action, _Function):
            raise ValueError("cannot pickle an Errhandler, which means nothing elsewhere")
        return type(self), (self._action,)

    def Free(self) -> None:
        """Make this reference null. The objects that have the handler keep it."""
        if not self:
            raise errors.Exception(MPI.ERR_ARG, "Errhandler.Free: the handler is null")
        self.free()

    def free(self) -> None:
        """`Free`, unless it is null."""
        self._action = MPI.ERRHANDLER_NULL

    @property
    def _library(self) -> MPI.Errhandler:
        return getattr(self._action, "library", self._action)

    @property
    def handle(self) -> int:
        """The library's handle."""
        return self._library.handle

    def py2f(self) -> int:
        """Return the library's Fortran handle."""
        return self._library.py2f()

    def toint(self) -> int:
        """Return an integer that stands for the handler in this process."""
        return self._library.toint()

    @classmethod
    def fromhandle(cls, handle: int) -> Errhandler:
        """Return the handler for what `handle` gave."""
        return cls(MPI.Errhandler.fromhandle(handle))

    @classmethod
    def f2py(cls, arg: int) -> Errhandler:
        """Return the handler for what `py2f` gave."""
        return cls(MPI.Errhandler.f2py(arg))

    @classmethod
    def fromint(cls, arg: int) -> Errhandler:
        """Return the handler for what `toint` gave."""
        return cls(MPI.Errhandler.fromint(arg))


def _action_of(errhandler: Any) -> Any:
    if isinstance(errhandler, MPI.Errhandler):
        return _by_handle.get(errhandler.handle, errhandler)
    if isinstance(errhandler, _Function):
        return errhandler
    if not isinstance(errhandler, Errhandler):
        raise TypeError(f"expected an Errhandler, not {type(errhandler).__name__}")
    return errhandler._action


def _act(action: Any, subject: Any, error: MPI.Exception) -> None:
    if isinstance(action, _Function):
        try:
            action.function(subject, error.Get_error_code())
            return
        except Exception:  # which ends the job in mpi4py too
            traceback.print_exc()
    elif action == MPI.ERRORS_RETURN:
        return
    sys.stdout.flush()
    print(f"numba_ep: the error handler ends the job: {error}", file=sys.stderr, flush=True)
    lifetime.abort(word_of(MPI.COMM_WORLD), error.Get_error_class() or 1)


def _handle(key: int, error: MPI.Exception) -> None:
    if not _THREAD.defers:
        subject, action = _handled.get(key) or (None, _CHOSEN.get(_POLICY, MPI.ERRORS_ARE_FATAL))
        _act(action, subject, error)


@contextlib.contextmanager
def reporting(subject: Handled) -> Iterator[None]:
    """Give an object's handler, once, the error of a call that is made of several others."""
    action, deferred = subject.Get_errhandler()._action, _THREAD.defers
    _THREAD.defers = True
    try:
        yield
    except errors.Exception as error:
        _THREAD.defers = deferred
        if not deferred and type(error) is errors.Exception:
            _act(action, subject, error)
        raise
    finally:
        _THREAD.defers = deferred


def inherited(parent: Handled) -> Errhandler:
    """Return the handler for a new object. mpi4py gives each the one that `rc.errors` chooses."""
    return Errhandler(_CHOSEN[_POLICY]) if _POLICY in _CHOSEN else parent.Get_errhandler()


class Handled(RawHandles):
    """An object whose errors go to a handler."""

    __slots__ = ()
    #: What the standard gives a new object.
    _standard_handler: ClassVar[MPI.Errhandler] = MPI.ERRORS_ARE_FATAL

    def _site(self, name: str) -> Site:
        """Return the native record, or raise if the object is null."""
        raise NotImplementedError

    def _own_action(self) -> Any:
        key = self._site("Get_errhandler").handler
        return _handled[key][1] if key else None

    def _set_action(self, action: Any) -> None:
        _attach(self, self._site("Set_errhandler"), action)

    @classmethod
    def Create_errhandler(cls, errhandler_fn: Callable[[Any, int], None]) -> Errhandler:
        """Make a handler that calls `errhandler_fn(object, error code)`, before the exception."""
        if not callable(errhandler_fn):
            raise errors.BadType(
                MPI.ERR_ARG, f"Create_errhandler: {errhandler_fn!r} is no function"
            )
        name = cls._library_class.__name__
        owner = next(base for base in reversed(cls.__mro__) if base.__name__ == name)
        return Errhandler(_Function(errhandler_fn, owner))

    def Get_errhandler(self) -> Errhandler:
        """Return the error handler."""
        if self._library is not None:
            return Errhandler(self._library.Get_errhandler())
        return Errhandler(self._own_action() or _CHOSEN.get(_POLICY, self._standard_handler))

    def Set_errhandler(self, errhandler: Errhandler) -> None:
        """Set the error handler. With ERRORS_RETURN, the default, an error is just an exception."""
        action = _action_of(errhandler)
        if isinstance(action, _Function) and not isinstance(self, action.owner):
            text = f"Set_errhandler: the handler was made for a {action.owner.__name__}"
            raise errors.Exception(MPI.ERR_ARG, text)
        if self._library is not None:
            self._library.Set_errhandler(Errhandler(action)._library)
        elif isinstance(action, _Function) or (action and action.handle in _by_handle):
            self._set_action(action)
        else:
            text = "Set_errhandler: the handler is null, or was not made by Create_errhandler"
            raise errors.Exception(MPI.ERR_ARG, text)

    def Call_errhandler(self, errorcode: int) -> None:
        """Call the error handler. No exception follows."""
        if self._library is not None:
            self._library.Call_errhandler(errorcode)
        else:
            text = f"Call_errhandler: {MPI.Get_error_string(errorcode)}"
            _act(self.Get_errhandler()._action, self, errors.Exception(errorcode, text))


def _attach(subject: Handled, site: Site, action: Any) -> None:
    if action == _CHOSEN.get(_POLICY):
        site.handler = 0
        return
    key = _keys.get(site.address) or _keys.setdefault(site.address, next(_new_keys))
    if key > _MOST_KEYS:
        text = f"Set_errhandler: a process can have {_MOST_KEYS} objects with handlers of their own"
        raise errors.Exception(MPI.ERR_NO_MEM, text)
    _handled[key] = subject, action
    site.handler = key


@callback
def _copy_handler(word: int, key: int) -> int:
    if _POLICY not in _CHOSEN:  # else mpi4py gives each new communicator the chosen one
        parent, action = _handled[key]
        parent._from_word(word)._set_action(action)
    return 0


@native
def inherit_handler(word: int, parent_word: int) -> int:
    """Give a new communicator what it inherits of its parent's handler, and return its word."""
    parent = find_comm(parent_word)
    if parent and parent.handler and word:
        _copy_handler(word, parent.handler)
    return word


errors.set_handling(_handle, everywhere=_POLICY != "exception")
