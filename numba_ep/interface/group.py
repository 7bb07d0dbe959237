"""`Group`: an ordered set of ranks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from mpi4py import MPI
from numba.extending import register_jitable

from numba_ep import errors, libmpi
from numba_ep.arguments import groups
from numba_ep.communicators import algebra
from numba_ep.communicators.algebra import WHOLE_TEAM
from numba_ep.interface.raw_handles import RawHandles
from numba_ep.interface.scope import refuse_the_rest
from numba_ep.jit.handles import (
    allocating_method,
    compile_methods,
    method,
    new_word_type,
    python_conversion,
    word_function,
    wrap,
)
from numba_ep.jit.results import as_list
from numba_ep.jit.shapes import conversion
from numba_ep.passthrough.groups import from_library

_WRAP = errors.call("Group")
#: Our groups for those of mpi4py's that were given as arguments, by their ranks in COMM_WORLD.
_borrowed: dict[tuple[int, ...], int] = {}


def _word_of(group: Any) -> int:
    if isinstance(group, Group):
        return group._word
    if not isinstance(group, MPI.Group):
        raise TypeError(f"expected a group, not {type(group).__name__}")
    if not group:
        return 0
    libmpi.load_world()
    ranks = tuple(group.Translate_ranks())
    if not groups.live_group(_borrowed.get(ranks, 0)):
        _borrowed[ranks] = from_library(libmpi.handle_of(group), _WRAP)
    return _borrowed[ranks]


@conversion()
@register_jitable
def _other_word(group: Group | None) -> int:
    return WHOLE_TEAM if group is None else group_word(group)


@python_conversion
def _make_null(group: Group) -> Group:
    """All empty groups have one handle, which stays live."""
    if group is not GROUP_EMPTY:
        group._word = 0
    return group


class Group(RawHandles):
    """A group, as the endpoint that made it sees it. `Group(mpi_group)` takes one of mpi4py's."""

    __slots__ = ()
    _library_class = MPI.Group

    def __new__(cls, group: Any = None) -> Self:
        return wrap(cls, 0 if group is None else _word_of(group))

    @method
    def __bool__(self) -> bool:
        return groups.live_group(self._word) != 0

    @method
    def Get_size(self) -> int:
        """Return the number of ranks."""
        return algebra.group_size(self._word)

    @method
    def Get_rank(self) -> int:
        """Return this endpoint's rank, or UNDEFINED."""
        return algebra.group_rank(self._word)

    size, rank = property(Get_size), property(Get_rank)

    @allocating_method
    def Translate_ranks(
        self, ranks: Sequence[int] | None = None, group: Group | None = None
    ) -> list[int]:
        """Return what some ranks, by default all, are in another group, by default the team."""
        return as_list(algebra.translate(self._word, ranks, _other_word(group)))  # type: ignore[arg-type]

    @method
    def Compare(self, group: Group) -> int:
        """Return IDENT, SIMILAR or UNEQUAL."""
        return algebra.compare_groups(self._word, group_word(group))

    @method
    def Dup(self) -> Group:
        """Return a group of the same ranks."""
        return wrap(Group, algebra.dup_group(self._word))

    @classmethod
    @method
    def Union(cls, group1: Group, group2: Group) -> Group:
        """Return the ranks of the first group, then the others of the second."""
        return wrap(Group, algebra.combine(group_word(group1), group_word(group2), algebra.UNION))

    @classmethod
    @method
    def Intersection(cls, group1: Group, group2: Group) -> Group:
        """Return the ranks of the first group that are in the second."""
        first, second = group_word(group1), group_word(group2)
        return wrap(Group, algebra.combine(first, second, algebra.INTERSECTION))

    Intersect = Intersection

    @classmethod
    @method
    def Difference(cls, group1: Group, group2: Group) -> Group:
        """Return the ranks of the first group that are not in the second."""
        first, second = group_word(group1), group_word(group2)
        return wrap(Group, algebra.combine(first, second, algebra.DIFFERENCE))

    @method
    def Incl(self, ranks: Sequence[int]) -> Group:
        """Return the group of these ranks, in this order."""
        return wrap(Group, algebra.select(self._word, algebra.INCL, ranks))  # type: ignore[arg-type]

    @method
    def Excl(self, ranks: Sequence[int]) -> Group:
        """Return the group of all but these ranks."""
        return wrap(Group, algebra.select(self._word, algebra.EXCL, ranks))  # type: ignore[arg-type]

    @allocating_method
    def _select_ranges(self, call: int, ranges: Sequence[tuple[int, int, int]]) -> Group:
        numbers = np.empty(3 * len(ranges), np.int64)
        for i in range(len(ranges)):
            numbers[3 * i], numbers[3 * i + 1], numbers[3 * i + 2] = ranges[i]
        return wrap(Group, algebra.select(self._word, call, numbers))  # type: ignore[arg-type]

    @allocating_method
    def Range_incl(self, ranks: Sequence[tuple[int, int, int]]) -> Group:
        """`Incl`, of ranges `(first, last, stride)`."""
        return self._select_ranges(algebra.RANGE_INCL, ranks)

    @allocating_method
    def Range_excl(self, ranks: Sequence[tuple[int, int, int]]) -> Group:
        """`Excl`, of ranges `(first, last, stride)`."""
        return self._select_ranges(algebra.RANGE_EXCL, ranks)

    @method
    def Free(self) -> None:
        """Free the group."""
        groups.free_group(self._word)
        _make_null(self)

    @method
    def free(self) -> None:
        """`Free`, unless it is null."""
        if self:
            self.Free()

    @method
    def toint(self) -> int:
        """Return an integer of 32 bits that stands for the group in this process."""
        return groups.group_to_int(self._word)

    @classmethod
    @method
    def fromint(cls, arg: int) -> Group:
        """Return the group for what `toint` gave."""
        return wrap(Group, groups.group_from_int(arg))

    @property
    def _library(self) -> MPI.Group | None:
        return MPI.GROUP_EMPTY if self == GROUP_EMPTY else None


Group.numba_type = new_word_type(
    "Group", (Group, MPI.Group), _word_of, Group._from_word, live=groups.live_group,
    is_stable=lambda word: word <= 0,
)  # fmt: skip
#: Returns the handle of one of our groups or of mpi4py's, for `arguments.groups.enter_group`.
group_word = word_function(Group.numba_type, "a group")
refuse_the_rest(Group, MPI.Group)
compile_methods(Group.numba_type, Group)
GROUP_NULL, GROUP_EMPTY = Group(), wrap(Group, groups.EMPTY)
