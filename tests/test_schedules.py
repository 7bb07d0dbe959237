"""How the schedules grow, for 128 endpoints in each of 1, 16 and 4,096 processes."""

import functools
import math
import runpy
from pathlib import Path

import pytest

counts = runpy.run_path(str(Path(__file__).parents[1] / "bench" / "counts.py"))
rank_map, count = functools.cache(counts["rank_map"]), counts["count"]
pytestmark = pytest.mark.parametrize("processes", [1, 16, 4096])


@pytest.mark.parametrize("name", [name for name in counts["KINDS"] if name != "ALLTOALL"])
def test_rounds_and_messages_are_logarithmic(name, processes):
    found = count(rank_map(processes), name, 8)
    depth = math.log2(128 * processes)
    assert 0 < found.rounds <= 2 * depth + 2
    assert found.messages <= 3 * depth
    assert found.far_messages <= 2 * math.log2(processes)


@pytest.mark.parametrize("name", ["BCAST", "REDUCE", "ALLREDUCE"])
def test_large_operands_are_sent_a_few_times_only(name, processes):
    assert 2**25 <= count(rank_map(processes), name, 2**26).sent_bytes <= 6 * 2**26


def test_a_small_alltoall_sends_one_message_to_each_process(processes):
    found = count(rank_map(processes), "ALLTOALL", 8)
    assert found.far_messages == processes - 1
    assert found.rounds <= 4
