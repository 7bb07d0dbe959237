"""Random `prange` bodies, whose results must be those of the same lines in Python under `run`.

    python -m random_programs.loops FIRST_SEED COUNT [FAULT]

A body reads and writes memory around calls that do so behind the compiler's back. Each call is
written out, or hidden in helpers that get only integers. FAULT switches one of our patches off.
"""

import random
import sys
import warnings

import numba
import numpy as np
from numba import njit, prange

import numba_ep as ep
from numba_ep.jit.patches import loop_bodies, loop_order

RANKS = 2
PARAMETERS = "handles, pending, memory, shared, ghosts, outbox, late, seen, out"
#: How a body or a helper gets each of rank i's objects.
OBJECTS = {
    "comm": "ep.Comm.fromint(handles[i, 0])",
    "win": "ep.Win.fromint(handles[i, 1])",
    "into_ghost": "ep.Request.fromint(handles[i, 2])",
    "from_outbox": "ep.Request.fromint(handles[i, 3])",
}
#: Lines that start with ! are calls. `value` is all that the rank has seen so far.
STEPS = [
    """!comm.Reduce(np.full(1, value), shared[{k} : {k} + 1], ep.SUM, {root})
    !comm.Barrier()
    value += shared[{k}]
    !comm.Barrier()""",
    """data = np.{make}(2)
    !comm.Allreduce(np.full(2, value), data)
    value += data[{k}]""",
    """data = np.{make}(2)
    !comm.Iallreduce(np.full(2, value), data, ep.MAX).Wait()
    value += (2 * data).sum()""",
    """memory[i] = value
    !win.Fence(); win.Accumulate(np.full(1, value + 1), 1 - i); win.Fence()
    value += memory[i]""",
    """value += memory[{root}]
    !win.Fence(); win.Put(np.full(1, value), 1 - i); win.Fence()
    value += memory[{root}]
    !comm.Barrier()""",
    """value += ghosts[i]
    outbox[i] = value
    !into_ghost.Start(); from_outbox.Start(); into_ghost.Wait(); from_outbox.Wait()
    value += 3 * ghosts[i]
    outbox[i] = 0""",
    """data = np.{make}(2)
    !comm.Send(np.full(2, value), 1 - i, 7); comm.Probe(1 - i, 7); comm.Mprobe(1 - i, 7).Recv(data)
    value += data[{k}]""",
]
#: Then every program has a loop that receives these, and one that reads them in another order.
ENDING = "!comm.Send(np.full(1, value), 1 - i, 9); comm.Send(np.full(1, value + 1), 1 - i, 9)"


def draw(seed):
    """Return the source of the helpers, and the body of each loop as lines."""
    choose, helpers = random.Random(seed), []

    def call(text):
        for name, source in OBJECTS.items():
            text = text.replace(f"{name}.", f"{source}.")
        needs = "i, value, handles" + "".join(f", {x}" for x in ("data", "shared") if x in text)
        for _ in range(choose.choice([0, 0, 1, 2])):
            name = f"helper{len(helpers)}"
            helpers.append(f"@jit\ndef {name}({needs}):\n    {text}\n")
            text = f"{name}({needs})"
        return text

    def lines(step):
        text = step.format(
            k=choose.randrange(2), root=choose.randrange(RANKS),
            make=choose.choice(["empty", "zeros"]),
        )  # fmt: skip
        stripped = [line.strip() for line in text.splitlines()]
        found = [call(line[1:]) if line[0] == "!" else line for line in stripped]
        return [*found, "value %= 1009"]

    bodies = [[]]
    for step in choose.sample(STEPS, 3):
        if choose.random() < 0.3:
            bodies[-1] += ["for _ in range(2):", *(f"    {line}" for line in lines(step))]
        else:
            bodies[-1] += lines(step)
        if choose.random() < 0.3:
            bodies.append([])
    bodies[-1] += lines(ENDING)
    return "\n".join(helpers), bodies


def source(seed, in_prange):
    helpers, bodies = draw(seed)
    if in_prange:
        text, head, indent = f"def program({PARAMETERS}):\n", "    for k in prange(2):\n", 8 * " "
        first = ["i = np.int64(k)"]
    else:
        text, head, indent, first = f"def program(comm, {PARAMETERS}):\n", "", 4 * " ", []
        text += "    i = k = comm.rank\n"
    for body in bodies:
        body = [*first, "value = out[k]", *body, "out[k] = value"]
        text += head + "".join(f"{indent}{line}\n" for line in body)
        text += "" if in_prange else "    comm.Barrier()\n"
    head = "    for k in prange(4):\n" if in_prange else "    for k in (2 * i, 2 * i + 1):\n"
    text += f"{head}        pending[k].Start()\n        pending[k].Wait()\n"
    text += f"{head}        seen[k] = late[k]\n"
    return f"{helpers}\n{text}"


def results(seed, in_prange):
    scope = {"np": np, "ep": ep, "prange": prange, "jit": njit if in_prange else lambda f: f}
    exec(source(seed, in_prange), scope)
    handles = np.zeros((RANKS, len(OBJECTS)), np.int64)
    memory, shared, ghosts, outbox = np.zeros((4, RANKS))
    late, seen = np.zeros((2, 2 * RANKS))
    arrays = memory, shared, ghosts, outbox, late, seen, np.arange(1.0, RANKS + 1)

    def prepare(comm):
        i, mine = comm.rank, slice(comm.rank, comm.rank + 1)
        made = (
            comm, ep.Win.Create(memory[mine], 8, comm=comm), comm.Recv_init(ghosts[mine], 1 - i, 8),
            comm.Send_init(outbox[mine], 1 - i, 8),
        )  # fmt: skip
        handles[i] = [each.toint() for each in made]
        return made, tuple(comm.Recv_init(late[k:][:1], 1 - i, 9) for k in (2 * i + 1, 2 * i))

    with ep.create_endpoints(RANKS) as team:
        kept, pending = zip(*team.run(prepare))
        arguments = handles, sum(pending, ()), *arrays
        if in_prange:
            njit(parallel=True)(scope["program"])(*arguments)
        else:
            team.run(scope["program"], *arguments)
        del kept
    return [array.tolist() for array in arrays]


FAULTS = {"hoisting": (loop_bodies, "body_reaches"), "order": (loop_order, "reaches")}

if __name__ == "__main__":
    warnings.simplefilter("ignore", numba.NumbaWarning)
    first, count = int(sys.argv[1]), int(sys.argv[2])
    for fault in sys.argv[3:]:
        setattr(*FAULTS[fault], lambda statement: False)
    for seed in range(first, first + count):
        expected, found = results(seed, False), results(seed, True)
        if found != expected:
            sys.exit(f"{source(seed, True)}\nseed {seed} disagrees:\n{expected}\n{found}")
