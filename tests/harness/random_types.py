"""Seeded random derived datatypes, in which no byte lies twice, so that they can be received."""

import numpy as np
from mpi4py import MPI

BASICS = MPI.BYTE, MPI.SHORT, MPI.INT, MPI.DOUBLE, MPI.C_DOUBLE_COMPLEX


def _counts_and_starts(rng, same):
    """Blocks in any order, with gaps or none between them. Some may be empty."""
    counts = rng.integers(0, 4, rng.integers(1, 6))
    counts[0] = max(counts[0], 1)
    counts = np.full_like(counts, counts[0]) if same else counts
    starts = np.cumsum(counts + rng.integers(0, 3, len(counts))) - counts
    order = rng.permutation(len(counts))
    return counts[order].tolist(), (starts[order] - rng.integers(0, 4)).tolist()


def _wrap(rng, old, basics):
    """One more constructor around a datatype whose extent covers its bytes."""
    extent, number = old.extent, lambda low, high: int(rng.integers(low, high))
    sign, order = number(0, 2) * 2 - 1, (MPI.ORDER_C, MPI.ORDER_F)[number(0, 2)]
    match number(0, 11):
        case 0:
            return old.Create_contiguous(number(1, 5))
        case 1:
            return old.Create_vector(number(1, 6), n := number(1, 4), sign * (n + number(1, 3)))
        case 2:
            n = number(1, 4)
            return old.Create_hvector(number(1, 6), n, sign * (n * extent + 16 * number(1, 3)))
        case 3:
            return old.Create_indexed(*_counts_and_starts(rng, False))
        case 4:
            counts, starts = _counts_and_starts(rng, False)
            return old.Create_hindexed(counts, [start * extent for start in starts])
        case 5:
            counts, starts = _counts_and_starts(rng, True)
            return old.Create_indexed_block(counts[0], starts)
        case 6:
            counts, starts = _counts_and_starts(rng, True)
            return old.Create_hindexed_block(counts[0], [start * extent for start in starts])
        case 7:
            sizes = [number(1, 6) for _ in range(number(1, 4))]
            parts = [number(1, size + 1) for size in sizes]
            starts = [number(0, size - part + 1) for size, part in zip(sizes, parts)]
            return old.Create_subarray(sizes, parts, starts, order)
        case 8:
            ways = [(MPI.DISTRIBUTE_BLOCK, MPI.DISTRIBUTE_CYCLIC)[number(0, 2)] for _ in "xy"]
            blocks = [
                2 if way == MPI.DISTRIBUTE_CYCLIC else MPI.DISTRIBUTE_DFLT_DARG for way in ways
            ]
            sizes = [number(4, 8), number(4, 8)]
            return old.Create_darray(4, number(0, 4), sizes, ways, blocks, [2, 2], order)
        case 9:
            other, after = basics[number(0, len(basics))], old.ub + extent + 16
            fields = [(2, 0, old), (number(1, 4), after + -after % 16, other)][::sign]
            return MPI.Datatype.Create_struct(*zip(*fields))
    return old.Dup()


def random_type(rng, basic=None, depth=3):
    """Return a committed datatype, whose item lies within its extent and not below its address.

    It is made of `basic` alone, if that is given.
    """
    basics = BASICS if basic is None else (basic,)
    datatype = basics[rng.integers(len(basics))].Dup()
    for _ in range(rng.integers(1, depth + 1)):
        wrapped = _wrap(rng, datatype, basics)
        moved = wrapped.Create_hindexed([1], [-wrapped.true_lb + 16 * int(rng.integers(0, 2))])
        resized = moved.Create_resized(0, moved.true_ub + -moved.true_ub % 16 * (basic is None))
        for done in (datatype, wrapped, moved):
            done.Free()
        datatype = resized
    return datatype.Commit()


def filled(datatype, count, seed):
    """Random bytes for so many items."""
    return np.random.default_rng(seed).integers(1, 256, count * datatype.extent, np.uint8)
