"""Runs a batch of programs in one launch on mpi4py and one on endpoints, and compares them."""

import json
import random
from typing import NamedTuple

import harness
from random_programs.generator import KINDS, draw_programs


class Batch(NamedTuple):
    seed: int
    ranks: int
    processes: int
    tcp: bool
    programs: int
    kinds: tuple = KINDS


def random_batch(seed):
    choose = random.Random(seed)
    ranks, processes = choose.choice([2, 2, 2, 3, 3, 4, 4, 5, 6]), choose.choice([1, 2, 2, 2, 3, 4])
    if choose.random() < 0.03:
        ranks = 18  # collectives change their ways above 16
    return Batch(seed, ranks, processes, processes > 1 and choose.random() < 0.5, 200 // ranks)


def _launch(side, processes, directory, env):
    env = env | {"RANDOM_PROGRAMS_SIDE": side}
    command = ["-m", "random_programs.interpreter"]
    harness.launch(command, processes=processes, env=env, cwd=directory, timeout=900)


def check(batch, directory, env=None):
    """Fails at the first step that differs. The programs and the results stay in `directory`."""
    programs = draw_programs(batch.seed, batch.programs, batch.ranks, batch.processes, batch.kinds)
    (directory / "programs.json").write_text(json.dumps(list(enumerate(programs))))
    _launch("oracle", batch.ranks, directory, {})
    _launch("endpoints", batch.processes, directory, harness.network() if batch.tcp else env or {})
    for index, program in enumerate(programs):
        layout = {key: value for key, value in program.items() if key != "steps"}
        for rank in range(batch.ranks):
            expected, found = (
                json.loads((directory / f"{side}.{index}.{rank}").read_text())
                for side in ("oracle", "endpoints")
            )
            for number, step in expected.items():
                assert found[number] == step, (
                    f"{batch[:5]}, program {index} {layout}, step {number}, rank {rank}:\n"
                    f"mpi4py    {step}\nendpoints {found[number]}"
                )
