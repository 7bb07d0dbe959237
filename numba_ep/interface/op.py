"""`Op`: mpi4py's predefined operations, and users' own, compiled or not."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Annotated, Any, Self

import numpy as np
from mpi4py import MPI
from numba import carray, njit
from numba.extending import is_jitted

from numba_ep import errors
from numba_ep.arguments import user_ops
from numba_ep.buffers.from_compiled import datatype_type
from numba_ep.interface.raw_handles import RawHandles
from numba_ep.jit.bridge import DECLINED, Scratch
from numba_ep.jit.handles import (
    CompiledClass,
    compile_methods,
    compiled_as,
    method,
    new_word_type,
    word_as,
    word_function,
    wrap,
)
from numba_ep.jit.marshal import TypingError, void_pointer
from numba_ep.jit.native import native
from numba_ep.jit.records import Inline, Int64s, Record, singleton
from numba_ep.jit.users import address_function
from numba_ep.kernels.reductions import OPERATION_CODES, OPERATIONS
from numba_ep.state.pools import SHORT_MASK

_PREDEFINED = [getattr(MPI, name) for name in OPERATIONS]
_CODES = {op.handle: code for code, op in enumerate(_PREDEFINED)}
_REDUCE_LOCAL = errors.call("Reduce_local")
_as_datatype = word_as(datatype_type)


_PREDEFINED_COUNT = len(_PREDEFINED)


class _Objects(Record):
    predefined: Annotated[Int64s, Inline(_PREDEFINED_COUNT)]


_OBJECTS = singleton(_Objects, "operation_objects")
for _code, _op in enumerate(_PREDEFINED):
    _OBJECTS.predefined[_code] = id(_op)


@native
def predefined_word(op: int, unused: int, scratch: Scratch) -> int:
    """The native form of `op_word`."""
    for code in range(_PREDEFINED_COUNT):
        if _OBJECTS.predefined[code] == op:
            return code
    return DECLINED


@functools.cache
def _adopted(handle: int, commutative: bool) -> int:
    """Return a word for an operation that mpi4py's `Op.Create` has made."""

    def function(left: Any, inout: Any, datatype: MPI.Datatype) -> None:
        MPI.Op.fromhandle(handle).Reduce_local([left, datatype], [inout, datatype])

    word = user_ops.new_python_op(id(function), commutative)
    user_ops.UserOp(int(user_ops.find_op(word, 0))).handle = handle
    return word


def _word_of(op: Any) -> int:
    if isinstance(op, MPI.Op):
        code = _CODES.get(op.handle)
        return _adopted(op.handle, op.is_commutative) if code is None else code
    if isinstance(op, Op):
        return op._word
    raise errors.BadType(MPI.ERR_OP, f"expected an operation such as SUM, not {op!r}")


@functools.cache
def _address_of(function: Any) -> Any:
    """Return a function that gives a `Reduction` the address of a user's compiled function."""

    def adapter(key: int, left: int, inout: int, nbytes: int, datatype: int) -> int:
        function(
            carray(void_pointer(left), nbytes, np.uint8),
            carray(void_pointer(inout), nbytes, np.uint8),
            _as_datatype(datatype),
        )
        return 0

    return address_function(njit(adapter), 5)


def _compiled_create(cls: Any, function: Any, commute: Any = False) -> Any:
    if not hasattr(function, "dispatcher"):
        raise TypingError(f"in compiled code, Op.Create takes an @njit function, not {function}")
    address = _address_of(function.dispatcher)
    return lambda cls, function, commute=False: wrap(Op, user_ops.new_op(address(), commute))


class _OpClass(CompiledClass):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, MPI.Op) or super().__instancecheck__(instance)


class Op(RawHandles, metaclass=_OpClass):
    """A reduction operation. The predefined ones are mpi4py's own objects."""

    __slots__ = ("_function",)
    _library_class = MPI.Op
    _function: Any

    def __new__(cls, op: Any = None) -> Self:
        self = wrap(cls, 0 if op is None else _word_of(op))
        self._function = getattr(op, "_function", None)
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self and getattr(self, "_function", None):
            return type(self).Create, (self._function, self.is_commutative)
        return super().__reduce__()

    @classmethod
    def _from_word(cls, word: int) -> Any:
        return _PREDEFINED[word] if word < len(_PREDEFINED) else wrap(Op, word)

    @classmethod
    @compiled_as(_compiled_create)
    def Create(
        cls, function: Callable[[Any, Any, MPI.Datatype], None], commute: bool = False
    ) -> Op:
        """Make an operation from `function(inbuf, inoutbuf, datatype)`, which updates `inoutbuf`.

        The buffers hold bytes: view them with `np.frombuffer`. The function may be `@njit`.
        """
        if is_jitted(function):
            op = wrap(cls, user_ops.new_op(_address_of(function)(), bool(commute)))
        elif callable(function):
            op = wrap(cls, user_ops.new_python_op(id(function), bool(commute)))
        else:
            raise errors.BadType(MPI.ERR_ARG, f"Op.Create: {function!r} is not a function")
        op._function = function
        return op

    @property
    def _library(self) -> MPI.Op | None:
        return _PREDEFINED[self._word] if self._word < len(_PREDEFINED) else None

    def __call__(self, x: Any, y: Any) -> Any:
        """Apply it to two objects, as the lowercase reductions do."""
        if self._word < len(_PREDEFINED):
            return _PREDEFINED[self._word](x, y)
        if not self or getattr(self, "_function", None) is None:
            raise errors.BadValue(MPI.ERR_OP, "this operation is freed, or is for buffers only")
        return self._function(x, y, None)

    @method
    def __bool__(self) -> bool:
        return user_ops.live_op(self._word) != 0

    @method
    def Free(self) -> None:
        """Free a user's operation."""
        user_ops.free_op(self._word)

    @method
    def free(self) -> None:
        """`Free`, unless it is null or predefined."""
        if user_ops.live_op(self._word) >= OPERATION_CODES:
            user_ops.free_op(self._word)

    @method
    def Is_commutative(self) -> bool:
        """Tell whether the order of the operands makes no difference."""
        return bool(user_ops.is_commutative(self._word))

    is_commutative = property(Is_commutative)

    def toint(self) -> int:
        """Return an integer of 32 bits that stands for the operation in this process."""
        word = user_ops.live_op(self._word)
        # Negative, because the library's numbers for the predefined ones are not.
        return _PREDEFINED[word].toint() if word < len(_PREDEFINED) else -1 - (word & SHORT_MASK)

    @classmethod
    def fromint(cls, arg: int) -> Any:
        """Return the operation for what `toint` gave."""
        return cls._from_word(user_ops.op_from_int(-1 - arg)) if arg < 0 else MPI.Op.fromint(arg)

    @property
    @method
    def is_predefined(self) -> bool:
        """Whether it is one of MPI's own."""
        return user_ops.live_op(self._word) < OPERATION_CODES

    @method
    def Reduce_local(self, inbuf: Any, inoutbuf: Any) -> None:
        """`inoutbuf = inbuf op inoutbuf`."""
        user_ops.reduce_local(_REDUCE_LOCAL, self._word, inbuf, inoutbuf)


Op.numba_type = new_word_type(
    "Op", (Op, MPI.Op), _word_of, Op._from_word, live=user_ops.live_op,
    is_stable=lambda word: word < OPERATION_CODES,
)  # fmt: skip
compile_methods(Op.numba_type, Op)
#: The word of an operation.
op_word = word_function(Op.numba_type, "an operation such as SUM", predefined_word)
SUM = MPI.SUM
