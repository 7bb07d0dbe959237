"""Runs programs/between_hosts.py on the three hosts, with 1 ms between them."""

import json

from harness.hosts import NAMES
from harness.launcher import TESTS, launch

COUNTS = 2, 1, 1, 2, 2, 1


def measure(hosts, side, counts, repeats):
    """The figures by pattern, for "endpoints", or for "mpi4py" with as many ranks on each host."""
    each = len(counts) // len(NAMES)
    slots = [sum(counts[i : i + each]) for i in range(0, len(counts), each)]
    slots = slots if side == "mpi4py" else [each] * len(NAMES)
    command = TESTS / "programs" / "between_hosts.py", side, repeats, *counts
    hosts.delay = 0.001
    try:
        job = launch(*command, processes=sum(slots), env=hosts.environment(slots))
    finally:
        hosts.delay = 0
    return json.loads(job.stdout)
