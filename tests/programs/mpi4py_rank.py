"""One rank of mpi4py_suite.py: runs the tests that the log lacks, and aborts at the first failure.

mpi4py_rank.py FOLDER LOG EVERY [WORD...]
"""

import faulthandler
import importlib
import json
import sys
import unittest
import zlib
from pathlib import Path

from mpi4py import MPI

from mpi4py_scope import ARRAY_BACKENDS, exclusion

#: A test that polls for ever ends its launch.
TEST_SECONDS = 300
folder, log, every, *words = sys.argv[1:]
world = MPI.COMM_WORLD.Dup()
done = {json.loads(line)[0] for line in Path(log).read_text().splitlines()}


def record(*line):
    if world.rank == 0:
        with open(log, "a") as file:
            print(json.dumps(line), file=file)


def is_wanted(name):
    is_named = not words or any(word in name for word in words)
    return is_named and name not in done and zlib.crc32(name.encode()) % int(every) == 0


def run(test):
    record(test.id(), "failed", "")  # which stands if the launch ends
    if world.rank == 0:
        faulthandler.dump_traceback_later(TEST_SECONDS, exit=True, file=sys.__stderr__)
    world.Barrier()
    result = unittest.TestResult()
    result.failfast = True
    unittest.TestSuite([test]).run(result)
    for _, trace in result.errors + result.failures:
        print(f"rank {world.rank}: {trace}", file=sys.stderr)
        world.Abort(1)
    skipped = min(world.allgather("".join(why or "no reason" for _, why in result.skipped[:1])))
    record(test.id(), "skipped" if skipped else "passed", skipped)


world.Barrier()  # every rank has read the log
# Many tests ask in passing for a Fortran handle, which an endpoint refuses. -1 says there is none.
MPI.Comm.py2f = lambda self: -1
sys.path.append(folder)
backends = importlib.import_module("arrayimpl").ArrayBackends
backends[:] = [each for each in backends if each.__name__ in ARRAY_BACKENDS]
for path in sorted(Path(folder).glob("test_*.py")):
    if not exclusion(path.stem):
        module = importlib.import_module(path.stem)
        for tests in unittest.defaultTestLoader.loadTestsFromModule(module):
            for test in (test for test in tests if is_wanted(test.id())):
                if exclusion(test.id()):
                    record(test.id(), "excluded", exclusion(test.id()))
                else:
                    run(test)
