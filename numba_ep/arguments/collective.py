"""The record of one rank's call of a collective, and the terms on which all ranks must agree."""

from __future__ import annotations

from typing import Annotated

from mpi4py import MPI

from numba_ep.buffers.buffer import Buffer, agree, mismatch
from numba_ep.buffers.spans import Span
from numba_ep.errors import CALL_OPTION_BITS, FORMATS, Site, call_name, problem
from numba_ep.jit.native import native
from numba_ep.jit.records import INLINE, Int8, Int16, Int32, Int64s, Record
from numba_ep.kernels.operations import Reduction
from numba_ep.state.comms import Neighbours, RankMap

# The kinds of collective. Those up to REDUCE have a root, and those from it on an operation.
BCAST, SCATTER, GATHER, REDUCE, ALLREDUCE, SCAN, EXSCAN, REDUCE_SCATTER = range(8)
BARRIER, ALLGATHER, ALLTOALL, NEIGHBOR_ALLGATHER, NEIGHBOR_ALLTOALL = range(8, 13)
_SEND_BLOCKS = sum(1 << kind for kind in (SCATTER, REDUCE_SCATTER, ALLTOALL, NEIGHBOR_ALLTOALL))
#: A call's options are its kind, shifted by this, with VECTOR, HELD and PERSISTENT.
KIND_SHIFT = 8
#: The option of the forms in which each rank has a count of its own.
VECTOR = 16
#: With VECTOR: each block has a datatype of its own.
TYPED = 1 << 12
#: The option of a collective that is a part of another call, whose name it bears in errors only.
WITHIN = 1 << 13
#: In the `form` of terms on a board: the rank waits for all others at this meeting.
WAITS_FOR_ALL = 1 << 14
_OPTIONS = (1 << CALL_OPTION_BITS) - 1

FORMATS["collective"] = lambda name: call_name((name & 0xFFFFFFFF) << CALL_OPTION_BITS)
_OTHER_CALL = problem(
    MPI.ERR_OTHER, "rank {0} calls {1:collective} where this one calls {2:collective}"
)
_OTHER_MODE = problem(
    MPI.ERR_OTHER,
    "of this rank and rank {0}, only one makes the call in compiled code, where it reduces numbers "
    "and not objects: compile it on all ranks or on none, or use the uppercase call on arrays",
)
_OTHER_ROOT = problem(MPI.ERR_ROOT, "rank {0} has root {1} where this one has root {2}")
_OTHER_COUNTS = problem(MPI.ERR_COUNT, "rank {0} gives other counts than this one")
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
    #: If the blocks have datatypes of their own: a span for each, at whose start it lies.
    parts: Span


class Terms(Record):
    """What must be the same on all ranks. Where a form lets one differ, it is 0."""

    signature: Int32
    name: Int32
    #: Where there is no root, a hash of any counts that all ranks give.
    root: Int32
    #: The options of the call.
    form: Int16
    op: Int8
    element: Int8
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
    #: The address of the team, or 0 if the schedule is only counted.
    team: int
    #: Whether the leaders call the MPI library; and for a leader, the address of its `Leaders`.
    uses_library: int
    leaders: int
    #: 0, or a native `(call, senders)` that sets up `receive` once the senders' sizes are known.
    make_room: int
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
def is_rooted(kind: int) -> bool:
    """Tell whether a kind of collective has a root."""
    return kind <= REDUCE


@native(inline=True)
def sends_blocks(kind: int) -> bool:
    """Tell whether a sender has a different block for each receiver."""
    return (_SEND_BLOCKS >> kind) & 1 != 0


@native(inline=True)
def block_offset(side: Side, index: int) -> int:
    """Return where a block starts in its side."""
    return side.table[2 * index] if side.table else index * side.stride


@native(inline=True)
def block_size(side: Side, index: int) -> int:
    """Return the bytes of a block."""
    return side.table[2 * index + 1] if side.table else side.size


@native
def hash_of_counts(side: Side, blocks: int) -> int:
    """Return a hash of the sizes of a side's blocks."""
    mixed = 0
    for index in range(blocks):
        mixed = (mixed + block_size(side, index)) * 0x1E3779B97F4A7C15
    return mixed >> 32


@native(inline=True)
def span_of(side: Side, index: int) -> Span:
    """Return the span in which a block is at its `block_offset`."""
    return side.parts[index] if side.parts else Span(side.address)


@native(inline=True)
def blocks_in(call: Call, sending: bool) -> int:
    """Return the number of blocks in a side of a call, if that has a table."""
    if call.kind >= NEIGHBOR_ALLGATHER:
        return call.neighbours.destination_count if sending else call.neighbours.source_count
    return call.remote.size if call.remote and call.kind != REDUCE_SCATTER else call.group.size


@native(inline=True)
def slot_of(receiver: int, sender: int) -> int:
    """Return the place of a block among those that a rank has for the others."""
    return receiver - (receiver > sender)


@native(inline=True)
def part_of_call(site: Site, inner: int) -> int:
    """Return the number of a collective that is a part of the call in progress."""
    return (site.call & ~_OPTIONS) | (inner & _OPTIONS) | WITHIN


@native(inline=True)
def begin_terms(terms: Terms, number: int) -> None:
    """Fill in what zeroed terms have from a call's number."""
    terms.name = number >> CALL_OPTION_BITS
    terms.form = number & _OPTIONS


@native(inline=True)
def copy_terms(target: Terms, terms: Terms) -> None:
    """Copy them field by field, which is how they were just stored."""
    target.signature = terms.signature
    target.name = terms.name
    target.root = terms.root
    target.form = terms.form
    target.op = terms.op
    target.element = terms.element
    target.nbytes = terms.nbytes


@native(inline=True)
def _identity(terms: Terms) -> int:
    """Return what tells one collective from another.

    The name of an enclosing call is left out, since another thread may have overwritten it.
    """
    name = 0 if terms.form & WITHIN else terms.name & 0xFFFFFFFF
    return ((terms.form & ~WAITS_FOR_ALL) << 32) | name


@native(inline=True)
def hash_of_terms(terms: Terms) -> int:
    """Return a word that differs between any two sets of terms, all but surely.

    It leaves out the signature, as two different ones may agree.
    """
    mixed = _identity(terms) * 0x1E3779B97F4A7C15
    mixed += ((terms.root << 16) ^ (terms.op << 8) ^ terms.element) * 0x3F58476D1CE4E5B9
    return mixed + terms.nbytes * 0x14D049BB133111EB


@native
def note_trouble(trouble: Trouble, problem: int, rank: int, theirs: int, ours: int) -> None:
    """Note a problem, unless there is one already or the two values are equal."""
    if theirs != ours and not trouble.problem:
        trouble.problem = problem
        trouble.rank = rank
        trouble.theirs = theirs
        trouble.ours = ours


@native(inline=True)
def compare_signatures(trouble: Trouble, ours: int, theirs: int, rank: int) -> bool:
    """Return whether two signatures agree, and else note that."""
    if agree(ours, theirs):
        return True
    note_trouble(trouble, mismatch(OTHER_TYPE, ours, theirs), rank, theirs, ours)
    return False


@native
def compare_terms(trouble: Trouble, ours: Terms, theirs: Terms, rank: int) -> None:
    """Note the first thing on which another rank disagrees."""
    if _identity(ours) != _identity(theirs):
        their_call = _identity(theirs) | (theirs.name & 0xFFFFFFFF)
        our_call = _identity(ours) | (ours.name & 0xFFFFFFFF)
        other_call = _OTHER_CALL
        if not (ours.name ^ theirs.name) & 0xFFFFFFFF and (ours.form ^ theirs.form) & VECTOR:
            if reduces(kind_of(theirs.form if ours.form & VECTOR else ours.form)):
                other_call = _OTHER_MODE
        note_trouble(trouble, other_call, rank, their_call, our_call)
    kind = kind_of(ours.form)
    other_root = _OTHER_ROOT if is_rooted(kind) else _OTHER_COUNTS
    note_trouble(trouble, other_root, rank, theirs.root, ours.root)
    if ours.form & VECTOR and not reduces(kind):
        return  # each rank has its own size and signature
    note_trouble(trouble, _OTHER_OP, rank, theirs.op, ours.op)
    compare_signatures(trouble, ours.signature, theirs.signature, rank)
    note_trouble(trouble, _OTHER_ELEMENT, rank, theirs.element, ours.element)
    note_trouble(trouble, OTHER_SIZE, rank, theirs.nbytes, ours.nbytes)
