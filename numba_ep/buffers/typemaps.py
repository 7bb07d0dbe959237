"""Works out where the bytes of a derived datatype lie, from the constructors that made it.

What is regular stays a few axes, whatever its size. Only what is irregular is listed in blocks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike, NDArray

from numba_ep.buffers.spans import MAX_AXES

Integers = NDArray[np.int64]


class Typemap(NamedTuple):
    """A cell of blocks, repeated along axes that go from fast to slow. No block is empty."""

    offsets: Integers
    lengths: Integers
    #: The extent and the stride of each.
    axes: tuple[tuple[int, int], ...] = ()

    def bounds(self) -> tuple[int, int]:
        """Return the lowest byte, and the one past the highest."""
        if not len(self.offsets):
            return 0, 0
        reaches = [(extent - 1) * stride for extent, stride in self.axes]
        return (
            int(self.offsets.min()) + sum(reach for reach in reaches if reach < 0),
            int((self.offsets + self.lengths).max()) + sum(reach for reach in reaches if reach > 0),
        )

    def is_run_of(self, nbytes: int) -> bool:
        """Tell whether it is one contiguous run of that length."""
        return not self.axes and len(self.lengths) == 1 and self.lengths[0] == nbytes


def _integers(values: ArrayLike) -> Integers:
    return np.asarray(values, np.int64)


_EMPTY = Typemap(_integers([]), _integers([]))


def _listed(typemap: Typemap) -> Typemap:
    """Return the same bytes with no axes."""
    offsets = typemap.offsets
    for extent, stride in typemap.axes:
        offsets = np.add.outer(np.arange(extent) * stride, offsets).ravel()
    return Typemap(offsets, np.resize(typemap.lengths, len(offsets)))


def _step(starts: Integers) -> int | None:
    """Return the distance between evenly spaced starts, or None."""
    if len(starts) < 2:
        return 0
    step = int(starts[1] - starts[0])
    return step if (starts[1:] - starts[:-1] == step).all() else None


def _of_blocks(offsets: Integers, lengths: Integers) -> Typemap:
    """Join the blocks that follow on, and make an axis of them if they are regular."""
    if len(offsets) < 2:
        return Typemap(offsets, lengths)
    firsts = np.flatnonzero(np.append(True, offsets[1:] != offsets[:-1] + lengths[:-1]))
    offsets, lengths = offsets[firsts], np.add.reduceat(lengths, firsts)
    step = _step(offsets)
    if step is None or (lengths != lengths[0]).any():
        return Typemap(offsets, lengths)
    return _repeated(Typemap(offsets[:1], lengths[:1]), len(offsets), step)


def _shifted(typemap: Typemap, nbytes: int) -> Typemap:
    return typemap._replace(offsets=typemap.offsets + nbytes)


def _repeated(typemap: Typemap, count: int, stride: int) -> Typemap:
    if not count or not len(typemap.offsets):
        return _EMPTY
    if count == 1:
        return typemap
    if typemap.is_run_of(stride):
        return typemap._replace(lengths=typemap.lengths * count)
    if typemap.axes:
        extent, step = typemap.axes[-1]
        if extent * step == stride:
            return typemap._replace(axes=(*typemap.axes[:-1], (extent * count, step)))
    if len(typemap.axes) == MAX_AXES - 1:  # a layout needs one more, for a call's count
        typemap = _listed(typemap)
    return typemap._replace(axes=(*typemap.axes, (count, stride)))


def _placed(typemap: Typemap, starts: Integers) -> Typemap:
    step = _step(starts)
    if step is not None:
        return _shifted(_repeated(typemap, len(starts), step), starts[0] if len(starts) else 0)
    offsets, lengths, _ = _listed(typemap)
    return _of_blocks(np.add.outer(starts, offsets).ravel(), np.tile(lengths, len(starts)))


def _indexed(item: Typemap, extent: int, counts: ArrayLike, starts: Integers) -> Typemap:
    """Put so many items, `extent` apart, at each start."""
    numbers = np.broadcast_to(_integers(counts), starts.shape)
    numbers, starts = numbers[numbers > 0], starts[numbers > 0]
    if not len(starts):
        return _EMPTY
    if (numbers == numbers[0]).all():
        return _placed(_repeated(item, int(numbers[0]), extent), starts)
    if item.is_run_of(extent):
        return _of_blocks(starts + item.offsets[0], numbers * extent)
    before = np.cumsum(numbers) - numbers
    every = np.repeat(starts - before * extent, numbers) + np.arange(numbers.sum()) * extent
    return _placed(item, every)


def _joined(parts: Sequence[Typemap]) -> Typemap:
    parts = [part for part in parts if len(part.offsets)]
    if len(parts) < 2:
        return parts[0] if parts else _EMPTY
    offsets, lengths, _ = zip(*map(_listed, parts), strict=True)
    return _of_blocks(np.concatenate(offsets), np.concatenate(lengths))


def _fast_to_slow(given: dict[str, Any]) -> list[int]:
    axes = [*range(len(given["sizes"] if "sizes" in given else given["gsizes"]))]
    return axes[::-1] if given["order"] == MPI.ORDER_C else axes


def _subarray(item: Typemap, extent: int, given: dict[str, Any]) -> Typemap:
    for axis in _fast_to_slow(given):
        item = _repeated(item, given["subsizes"][axis], extent)
        item = _shifted(item, given["starts"][axis] * extent)
        extent *= given["sizes"][axis]
    return item


def _darray(item: Typemap, extent: int, given: dict[str, Any]) -> Typemap:
    place = np.unravel_index(given["rank"], given["psizes"])
    for axis in _fast_to_slow(given):
        size, ranks, block = (given[name][axis] for name in ("gsizes", "psizes", "dargs"))
        if given["distribs"][axis] == MPI.DISTRIBUTE_NONE:
            block = size if ranks == 1 else -(-size // ranks)
        elif block == MPI.DISTRIBUTE_DFLT_DARG:
            block = 1 if given["distribs"][axis] == MPI.DISTRIBUTE_CYCLIC else -(-size // ranks)
        starts = np.arange(place[axis] * block, size, max(ranks * block, 1))
        item = _indexed(item, extent, np.minimum(block, size - starts), starts * extent)
        extent *= size
    return item


def _constructed(combiner: str, item: Typemap, extent: int, given: dict[str, Any]) -> Typemap:
    scale = 1 if combiner.startswith("H") else extent
    if combiner in ("DUP", "RESIZED"):
        return item
    if combiner == "CONTIGUOUS":
        return _repeated(item, given["count"], extent)
    if combiner.endswith("VECTOR"):
        block = _repeated(item, given["blocklength"], extent)
        return _repeated(block, given["count"], given["stride"] * scale)
    if "INDEXED" in combiner:
        counts = given["blocklength" if combiner.endswith("BLOCK") else "blocklengths"]
        return _indexed(item, extent, counts, _integers(given["displacements"]) * scale)
    return (_subarray if combiner == "SUBARRAY" else _darray)(item, extent, given)


class Decoder:
    """Gives the typemap of a datatype, and collects the predefined datatypes in it.

    With `with_padding`, a pair such as DOUBLE_INT includes its padding, as it does in a message of
    such pairs alone.
    """

    def __init__(self, with_padding: bool) -> None:
        self.with_padding = with_padding
        self.basics: dict[int, MPI.Datatype] = {}

    def typemap(self, datatype: MPI.Datatype) -> Typemap:
        """Return where the bytes of one item lie."""
        if datatype.is_predefined:
            return self._basic(datatype)
        base, combiner, given = datatype.decode()
        parts = given["datatypes"] if combiner == "STRUCT" else [base]
        try:
            if not datatype.size:
                return _EMPTY
            if combiner != "STRUCT":
                return _constructed(combiner, self.typemap(base), base.extent, given)
            fields = zip(parts, given["blocklengths"], given["displacements"], strict=True)
            return _joined([
                _shifted(_repeated(self.typemap(part), count, part.extent), start)
                for part, count, start in fields if count
            ])  # fmt: skip
        finally:
            for part in parts:
                if not part.is_predefined:  # the library gave a new reference
                    part.Free()

    def _basic(self, datatype: MPI.Datatype) -> Typemap:
        size = datatype.size
        if not size:
            return _EMPTY
        self.basics[datatype.handle] = datatype
        if self.with_padding or size == datatype.extent:
            return Typemap(_integers([0]), _integers([datatype.extent]))
        index = MPI.INT.size  # only the pairs of a value and an int have padding
        offsets = [0, datatype.true_extent - index]
        return _of_blocks(_integers(offsets), _integers([size - index, index]))
