"""The record of one rank's call of a collective, and the terms on which all ranks must agree."""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep.buffers.buffer import Buffer, agree
from numba_ep.buffers.spans import Span
from numba_ep.errors import CALL_OPTION_BITS, FORMATS, Site, call_name, problem
from numba_ep.jit.native import native
from numba_ep.jit.records import INLINE, Int16, Int32, Int64s, Record
from numba_ep.kernels.operations import Reduction
from numba_ep.state.comms import Neighbours, RankMap

# The kinds of collective. Those up to REDUCE have a root, and those from it on an operation.
BCAST, SCATTER, GATHER, REDUCE, ALLREDUCE, SCAN, EXSCAN, REDUCE_SCATTER = range(8)
BARRIER, ALLGATHER, ALLTOALL, NEIGHBOR_ALLGATHER, NEIGHBOR_ALLTOALL = range(8, 13)
#: A call's options are its kind, shifted by this, with VECTOR, HELD and PERSISTENT.
KIND_SHIFT = 8
#: The option of the forms in which each rank has a count of its own.
VECTOR = 16
PACKED_BYTES = 16

FORMATS["collective"] = lambda name: call_name((name & 0xFFFFFFFF) << CALL_OPTION_BITS)
_OTHER_CALL = problem(
    MPI.ERR_OTHER, "rank {0} calls {1:collective} where this one calls {2:collective}"
)
_OTHER_ROOT = problem(MPI.ERR_ROOT, "rank {0} has root {1} where this one has root {2}")
_OTHER_OP = problem(MPI.ERR_OP, "rank {0} reduces with {1:op} where this one does with {2:op}")
_OTHER_ELEMENT = problem(MPI.ERR_TYPE, "rank {0} has {1:element} where this one has {2:element}")
OTHER_TYPE = problem(MPI.ERR_TYPE, "rank {0} has {1:signature} where this one has {2:signature}")
OTHER_SIZE = problem(MPI.ERR_TRUNCATE, "rank {0} has {1} bytes where this one has {2} bytes")


class Side(Span):
    """What a rank sends or receives: one block, or one for each of the other ranks."""

    #: What the user gave, or NULL if this rank has no such side.
    buffer: Buffer
    #: The size of each block, and the distance between them, which is 0 for one block.
    size: int
    stride: int
    #: In place of those two: the offset and the size of each block.
    table: Int64s


class Terms(Record):
    """What must be the same on all ranks. Where a form lets one differ, it is 0."""

    signature: Int32
    name: Int32
    root: Int32
    op: Int16
    element: Int16
    rank: Int32
    nbytes: int


class Call(Record):
    """A call whose arguments have been checked."""

    terms: Annotated[Terms, INLINE]
    #: Its number, which has its name and its options.
    number: int
    kind: int
    is_vector: int
    in_place: int
    spans_machines: int
    rank: int
    root: int
    group: RankMap
    remote: RankMap
    neighbours: Neighbours
    send: Annotated[Side, INLINE]
    receive: Annotated[Side, INLINE]
    reduction: Annotated[Reduction, INLINE]


class Trouble(Record):
    """A problem about another rank, with its value and ours."""

    problem: int
    rank: int
    theirs: int
    ours: int


@native(inline=True)
def kind_of(call: int) -> int:
    """Return the kind of collective for a call's number."""
    return (call >> KIND_SHIFT) & 15


@native(inline=True)
def reduces(kind: int) -> bool:
    """Tell whether a kind of collective has an operation."""
    return REDUCE <= kind <= REDUCE_SCATTER


@native(inline=True)
def block_offset(side: Side, index: int) -> int:
    """Return where a block starts in its side."""
    return side.table[2 * index] if side.table else index * side.stride


@native(inline=True)
def block_size(side: Side, index: int) -> int:
    """Return the bytes of a block."""
    return side.table[2 * index + 1] if side.table else side.size


@native(inline=True)
def begin_terms(terms: Terms, site: Site, number: int) -> None:
    """Fill in what zeroed terms have from a call's number and its communicator."""
    terms.name = number >> CALL_OPTION_BITS
    terms.rank = site.rank


@native(inline=True)
def copy_terms(target: Terms, terms: Terms) -> None:
    """Copy them field by field, which is how they were just stored."""
    target.signature = terms.signature
    target.name = terms.name
    target.root = terms.root
    target.op = terms.op
    target.element = terms.element
    target.rank = terms.rank
    target.nbytes = terms.nbytes


@native(inline=True)
def hash_of_terms(terms: Terms) -> int:
    """Return a word whose high bits differ between any two sets of terms, all but surely."""
    mixed = ((terms.name << 32) ^ terms.root) * 0x1E3779B97F4A7C15
    mixed += ((terms.signature << 32) ^ (terms.op << 16) ^ terms.element) * 0x3F58476D1CE4E5B9
    return mixed + terms.nbytes * 0x14D049BB133111EB


@native(inline=True)
def pack_terms(words: Int64s, terms: Terms) -> None:
    """Put terms into `PACKED_BYTES`, but for the signature, which each message carries anyway."""
    words[0] = (terms.name << 32) | (terms.root & 0xFFFFFFFF)
    words[1] = (terms.nbytes << 16) | (terms.op << 8) | terms.element


@native
def unpack_terms(terms: Terms, words: Int64s) -> None:
    """The reverse of `pack_terms`."""
    terms.name, terms.root = words[0] >> 32, words[0]
    terms.nbytes, terms.op, terms.element = words[1] >> 16, (words[1] >> 8) & 255, words[1] & 255


@native
def note_trouble(trouble: Trouble, problem: int, rank: int, theirs: int, ours: int) -> None:
    """Note a problem, unless there is one already or the two values are equal."""
    if theirs != ours and not trouble.problem:
        trouble.problem = problem
        trouble.rank = rank
        trouble.theirs = theirs
        trouble.ours = ours


@native
def compare_terms(trouble: Trouble, ours: Terms, theirs: Terms) -> None:
    """Note the first thing on which two ranks disagree."""
    rank = theirs.rank
    note_trouble(trouble, _OTHER_CALL, rank, theirs.name, ours.name)
    note_trouble(trouble, _OTHER_ROOT, rank, theirs.root, ours.root)
    note_trouble(trouble, _OTHER_OP, rank, theirs.op, ours.op)
    if not agree(ours.signature, theirs.signature):
        note_trouble(trouble, OTHER_TYPE, rank, theirs.signature, ours.signature)
    note_trouble(trouble, _OTHER_ELEMENT, rank, theirs.element, ours.element)
    note_trouble(trouble, OTHER_SIZE, rank, theirs.nbytes, ours.nbytes)
