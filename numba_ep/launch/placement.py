"""Which cores a process may use, and how the processes of one machine share them."""

from __future__ import annotations

import contextlib
import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numba

from numba_ep.jit import thread_state

_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


class Allowance(NamedTuple):
    """The processor time that one process can get."""

    cores: frozenset[int]
    #: How many cores' worth each control group around it may use, by the group's identity.
    quotas: dict[int, float]


def usable_cores() -> frozenset[int]:
    """Return the cores of this thread, or those that it had before OpenMP pinned it."""
    cores = os.sched_getaffinity(0)
    if thread_state.openmp_binds() and cores <= (places := thread_state.openmp_cores()):
        return frozenset(places)
    return frozenset(cores)


def cpu_quotas(membership: Path = _MEMBERSHIP, root: Path = _GROUPS) -> Iterator[tuple[int, float]]:
    """Yield the identity and the quota of each control group that limits this process."""
    lines = membership.read_text().splitlines() if membership.exists() else []
    for _, controllers, name in (line.split(":", 2) for line in lines):
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(name.lstrip("/"))
        for folder in (root / controllers / each for each in (group, *group.parents)):
            with contextlib.suppress(OSError, ValueError):  # "max" means that there is none
                quota, period = " ".join((folder / file).read_text() for file in files).split()
                if int(quota) > 0:
                    yield folder.stat().st_ino, int(quota) / int(period)


def allowance() -> Allowance:
    """Return this process's."""
    return Allowance(usable_cores(), dict(cpu_quotas()))


def fair_share(mine: Allowance, machine: Sequence[Allowance]) -> int:
    """Return a process's default count, given its allowance and that of each on its machine."""
    users = Counter(core for each in machine for core in each.cores)
    shares: list[Fraction | float] = [sum(Fraction(1, users[core]) for core in mine.cores)]
    for group, quota in mine.quotas.items():
        shares.append(quota / sum(group in each.quotas for each in machine))
    loops = thread_state.loop_settings()
    shares.append(loops[0] if loops else numba.config.NUMBA_NUM_THREADS)  # so that prange fits
    return max(1, math.floor(min(shares)))


def is_crowded(mine: Allowance, machine: Sequence[tuple[Allowance, int]]) -> bool:
    """Tell whether endpoints have to share cores, given each process's allowance and count."""
    load = sum(
        Fraction(count * len(each.cores & mine.cores), len(each.cores)) for each, count in machine
    )
    return load > len(mine.cores) or any(
        sum(count for each, count in machine if group in each.quotas) > math.ceil(quota)
        for group, quota in mine.quotas.items()
    )
