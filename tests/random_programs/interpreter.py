"""The program that mpiexec starts: runs programs.json on mpi4py's processes or on endpoints.

All ranks start the steps in one order, so a step may block. One that is a generator yields once
it has started its requests, and completes them some steps later.
"""

import faulthandler
import inspect
import json
import os
import sys
import traceback
from pathlib import Path

from mpi4py.MPI import COMM_WORLD

from random_programs.actor import MPI, ORACLE, Actor
from random_programs.bursts import burst
from random_programs.collectives import collective
from random_programs.communicators import derive
from random_programs.messages import cancel, flood, messages, shift
from random_programs.overlaps import overlap
from random_programs.window_bursts import window_burst
from random_programs.windows import window

STEPS = {
    step.__name__: step
    for step in (burst, cancel, collective, flood, messages, overlap, shift, window, window_burst)
}
PATIENCE = 40


class Run:
    """One rank's run of one program."""

    def __init__(self, world, program):
        self.program = program
        self.comms = [(world.Dup(), 0)]  # each with this rank's side; null where it is no member
        self.pending = []
        self.results = {}
        self.actor = None

    def start(self, number, step):
        slot = -1 - step["comm"] % len(self.comms)
        comm, side = self.comms[slot]
        if step["kind"] == "free":
            if len(self.comms) > 1:
                self.comms.pop(slot)
                if comm != MPI.COMM_NULL:
                    comm.Free()
            return
        if comm == MPI.COMM_NULL:
            self.comms += [(comm, 0)] * (step["kind"] == "derive")
            return
        self.actor = actor = Actor(comm, side, step["seed"], number, self.program["delays"])
        actor.notes += [
            step["kind"],
            f"rank {comm.rank} of {comm.size}",
            f"inter={comm.Is_inter()}",
        ]
        if step["kind"] == "derive":
            made, side = derive(actor)
            self.comms.append((made, side))
            self.record(actor, made != MPI.COMM_NULL and (made.rank, made.size))
        elif inspect.isgenerator(outcome := STEPS[step["kind"]](actor)):
            self.advance(actor, outcome, number + step["overlap"])
        else:
            self.record(actor, outcome)

    def advance(self, actor, generator, due):
        self.actor = actor
        try:
            next(generator)
            self.pending.append((actor, generator, due))
        except StopIteration as end:
            self.record(actor, end.value)

    def record(self, actor, result):
        actor.check_guards()
        self.results[actor.number] = {"step": f"{actor.dtype} {actor.notes}", "result": result}

    def complete(self, number):
        for entry in [entry for entry in self.pending if entry[2] <= number]:
            self.pending.remove(entry)
            self.advance(*entry)

    def to_end(self):
        for number, step in enumerate(self.program["steps"]):
            self.start(number, step)
            self.complete(number)
        self.complete(float("inf"))
        for comm, _ in self.comms:
            if comm != MPI.COMM_NULL:
                comm.Free()


def run_rank(world, index, program):
    run = Run(world, program)
    try:
        run.to_end()
    except BaseException:
        step = run.actor and f"step {run.actor.number}: {run.actor.notes}"
        print(f"program {index}, {step}\n{traceback.format_exc()}", file=sys.stderr, flush=True)
        os._exit(1)
    Path(f"{'oracle' if ORACLE else 'endpoints'}.{index}.{world.rank}").write_text(
        json.dumps(run.results)
    )


def run_on_endpoints(index, program):
    from numba_ep.engine.waiting import SPINS
    from numba_ep.launch.team import _wirings

    count, helped = program["counts"][COMM_WORLD.rank], program["progress_thread"]
    with MPI.create_endpoints(count, progress_thread=helped, timeout=PATIENCE / 2) as team:
        # Left alone, the number of cores would decide which paths are tested.
        for local in range(count):
            _wirings[team._word].team.endpoints[local].spins = SPINS * program["spinning"]
        COMM_WORLD.Barrier()
        team.run(run_rank, index, program)


def main():
    faulthandler.enable()
    if ORACLE:
        MPI.Attach_buffer(MPI.Alloc_mem(1 << 28))
    for index, program in json.loads(Path("programs.json").read_text()):
        # Any program may be the first to use a part of the package, and have to compile it.
        faulthandler.dump_traceback_later(PATIENCE * (1 if ORACLE else 6), exit=True)
        if ORACLE:
            run_rank(COMM_WORLD, index, program)
            COMM_WORLD.Barrier()
        else:
            run_on_endpoints(index, program)


if __name__ == "__main__":
    main()
