"""Prints the seconds that `Team.run` takes for a function that does nothing, on two endpoints."""

import timeit

import numba_ep as ep

RUNS = 500

with ep.create_endpoints(2) as team:
    print(min(timeit.repeat(lambda: team.run(id), number=RUNS, repeat=10)) / RUNS)
