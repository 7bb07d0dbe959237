"""A parallel loop as blocks of iterations, and the running of a block on any thread.

There is a block for each of `get_num_threads()`, with the iterations that Numba's OpenMP layer
would give that thread. A block's pieces run in order, one thread at a time, under the block's
thread id and random streams. Where the pieces begin depends only on the loop. So a result does not
depend on which threads took part.
"""

from __future__ import annotations

from typing import Annotated

from numba_ep.jit.native import Outcome, native
from numba_ep.jit.patches.loop_launch import Loop
from numba_ep.jit.patches.threads import THREADS
from numba_ep.jit.primitives import call_c, items_from, store_relaxed
from numba_ep.jit.records import INLINE, OWN_LINE, Atomic, Int64s, Record
from numba_ep.jit.streams import Streams, exchange_streams, lend_streams, take_back_streams
from numba_ep.jit.system import allocate_lines, free, get_thread_value, set_thread_value

#: The state of a block that has nothing left to run. It has the bit `HELD`.
DONE = -1
HELD = 1
_LINE = OWN_LINE.bytes
#: So many iterations dwarf the cost of a piece, whatever they do. A long block gets more pieces.
_AMPLE, _MOST_PIECES = 1 << 15, 256


class Block(Record):
    """The iterations of one thread id."""

    #: `DONE`, or twice the number of pieces that had run when it was last taken or let go, plus
    #: `HELD` while a thread has it.
    state: Annotated[Atomic, OWN_LINE]
    first_row: int
    rows: int
    #: What the pieces divide: the outermost indices of its only row, or else its rows.
    length: int
    pieces: int
    #: Room for the operands, the sizes and the row of one piece.
    room: Int64s
    outcome: Annotated[Outcome, INLINE]


class Job(Record):
    """A loop that is running. It lives on the stack of the thread that launched it."""

    loop: Loop
    blocks: Block
    #: The number of blocks, and of those that have iterations.
    count: int
    busy_count: int
    #: The launching thread's endpoint.
    current: int
    #: NULL if the blocks draw no random numbers, or from the stream of the thread that runs them.
    streams: Streams
    began: int


class Settings(Record):
    """What a thread had before it joined a job."""

    current: int
    block: int
    threads: int
    chunk_size: int


@native(inline=True)
def is_in_block() -> bool:
    """Tell whether this thread is running a block of some loop."""
    return get_thread_value(THREADS.block_key) != 0


@native(inline=True)
def _row(loop: Loop, index: int) -> Int64s:
    return Int64s(loop.operands[0] + index * loop.steps[0])


@native(inline=True)
def row_length(loop: Loop, index: int) -> int:
    """Return the number of outermost indices in a row."""
    if not loop.depth:
        return 1
    row = _row(loop, index)
    return max(row[loop.depth] - row[0] + 1, 0)


@native(inline=True)
def _count_pieces(length: int, blocks: int, pieces: int) -> int:
    if blocks == 1 or pieces == 1:
        return 1
    return max((pieces + blocks - 1) // blocks, min(length // _AMPLE, _MOST_PIECES))


@native
def open_job(job: Job, loop: Loop, pieces: int) -> None:
    """Divide a loop into blocks, and those into at least so many pieces in all; 1 cuts none."""
    count = call_c(THREADS.get_num_threads)
    room = (8 * (loop.operand_count + loop.size_count + 2 * loop.depth)) | (_LINE - 1)
    job.loop, job.count = loop, count
    job.current = get_thread_value(THREADS.current_key)
    job.blocks = Block(allocate_lines(count * (Block.SIZE + room + 1)))
    share, extra = loop.sizes[0] // count, loop.sizes[0] % count
    for index in range(count):
        block = job.blocks[index]
        block.first_row = index * share + min(index, extra)
        block.rows = share + (index < extra)
        block.length = row_length(loop, block.first_row) if block.rows == 1 else block.rows
        block.pieces = min(block.length, _count_pieces(block.length, count, pieces))
        block.room = Int64s(job.blocks[count].address + index * (room + 1))
        store_relaxed(block.state, 0 if block.pieces else DONE)
        job.busy_count += block.pieces != 0
    if loop.draws and count > 1 and not is_in_block():  # whose loop has this thread's streams
        job.streams = lend_streams(loop.draws, count)


@native
def close_job(job: Job) -> None:
    """End a job in which no thread is any more."""
    if job.streams:
        take_back_streams(job.streams, job.loop.draws)
    free(job.blocks)


@native
def join_job(job: Job, saved: Settings) -> None:
    """Give this thread the settings that a worker of the job has."""
    saved.current = get_thread_value(THREADS.current_key)
    saved.block = get_thread_value(THREADS.block_key)
    saved.threads = call_c(THREADS.get_num_threads)
    saved.chunk_size = call_c(THREADS.get_parallel_chunksize)
    set_thread_value(THREADS.current_key, job.current)
    call_c(THREADS.set_parallel_chunksize, 0)


@native
def leave_job(saved: Settings) -> None:
    """Give it back its own."""
    set_thread_value(THREADS.current_key, saved.current)
    set_thread_value(THREADS.block_key, saved.block)
    call_c(THREADS.set_num_threads, saved.threads)
    call_c(THREADS.set_parallel_chunksize, saved.chunk_size)


@native(inline=True)
def enter_block(job: Job, index: int) -> None:
    """Begin to work on a block that this thread holds."""
    set_thread_value(THREADS.block_key, index + 1)
    if job.streams:
        exchange_streams(job.streams, job.loop.draws, index)


@native(inline=True)
def leave_block(job: Job, index: int) -> None:
    """Stop working on it."""
    if job.streams:
        exchange_streams(job.streams, job.loop.draws, index)


@native
def run_piece(job: Job, block: Block, piece: int, outcome: Outcome) -> None:
    """Run one piece of a block. An exception goes to `outcome`."""
    loop = job.loop
    start, stop = block.length * piece // block.pieces, block.length * (piece + 1) // block.pieces
    operands = block.room
    sizes = items_from(operands, loop.operand_count)
    splits_row = block.rows == 1 and loop.depth != 0
    first_row = block.first_row if splits_row else block.first_row + start
    for i in range(loop.operand_count):
        operands[i] = loop.operands[i] + first_row * loop.steps[i]
    for i in range(1, loop.size_count):
        sizes[i] = loop.sizes[i]
    sizes[0] = 1 if splits_row else stop - start
    if splits_row:
        whole, part = _row(loop, first_row), items_from(sizes, loop.size_count)
        for i in range(2 * loop.depth):
            part[i] = whole[i]
        part[0], part[loop.depth] = whole[0] + start, whole[0] + stop - 1
        operands[0] = part.address
    call_c(THREADS.set_num_threads, job.count)  # an earlier piece may have changed it
    call_c(loop.function, operands, sizes, loop.steps, outcome)
