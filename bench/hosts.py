"""Allreduce and a halo exchange on three hosts, 1 ms apart: `python bench/hosts.py`.

Nine ranks are nine processes of mpi4py, or endpoints in two processes or in one on each host.
The hosts are those of the tests. They share this machine's cores, which inflates the times.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from harness import traffic
from harness.hosts import Hosts

REPEATS = 100
CONTESTANTS = {
    "mpi4py": ("mpi4py", traffic.COUNTS),
    "endpoints, 2 processes a host": ("endpoints", traffic.COUNTS),
    "endpoints, 1 process a host": ("endpoints", (3, 3, 3)),
}


def main():
    print("| call and bytes | ranks | TCP segments between hosts | ms |\n|---|---|---|---|")
    with Hosts() as hosts:
        results = {name: traffic.measure(hosts, *way, REPEATS) for name, way in CONTESTANTS.items()}
    for pattern in results["mpi4py"]:
        for name, figures in results.items():
            segments, microseconds = figures[pattern].values()
            print(f"| {pattern} | {name} | {segments:.1f} | {microseconds / 1000:.1f} |")


if __name__ == "__main__":
    main()
