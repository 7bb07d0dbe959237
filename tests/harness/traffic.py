"""Runs programs/between_hosts.py on endpoints, and on mpi4py with as many ranks on each host."""

import json

from harness.hosts import PROCESSES, PROCESSES_EACH
from harness.launcher import TESTS, launch

COUNTS = 2, 1, 1, 2, 2, 1


def compare(hosts, repeats, counts=COUNTS):
    """The figures of mpi4py and of endpoints, by pattern, with 1 ms between the hosts."""
    slots = [sum(counts[i : i + PROCESSES_EACH]) for i in range(0, PROCESSES, PROCESSES_EACH)]
    ways = {
        "mpi4py": {"processes": sum(counts), "env": hosts.environment(slots)},
        "endpoints": {"processes": PROCESSES, "env": hosts.environment()},
    }
    hosts.delay = 0.001
    try:
        program = TESTS / "programs" / "between_hosts.py"
        jobs = [launch(program, name, repeats, *counts, **way) for name, way in ways.items()]
    finally:
        hosts.delay = 0
    return [json.loads(job.stdout) for job in jobs]
