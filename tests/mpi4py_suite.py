"""Runs mpi4py's own test suite with endpoints in place of processes, and counts what passes.

Each endpoint imports its own copy of the test modules. In them `mpi4py.MPI` is numba_ep, plus
that endpoint's COMM_WORLD and COMM_SELF. mpi4py_scope.py lists what is left out, and why.
"""

import argparse
import builtins
import collections
import faulthandler
import functools
import json
import os
import sys
import tempfile
import threading
import types
import unittest
from pathlib import Path

import harness
from mpi4py_scope import ARRAY_BACKENDS, exclusion, takes_turns

REQUIRED = 0.98
#: After so long, a blocked call fails its test. A test that polls for ever ends its launch.
BLOCKED_SECONDS, TEST_SECONDS = 20, 300
_turn = threading.Lock()


class Streams(threading.local):
    """`sys` for the suite's capture of stderr, and the stderr that follows it in each thread."""

    stderr, platform, modules = sys.stderr, sys.platform, sys.modules

    def write(self, text):
        return self.stderr.write(text)

    def flush(self):
        self.stderr.flush()


def adapt():
    """Let tests in scope get past what they do, in passing, that is out of scope."""
    from mpi4py import MPI

    import numba_ep

    sys.stderr = Streams()
    for cls in (numba_ep.Comm, numba_ep.Win):  # fixtures ask for exceptions, which we always raise
        cls.Get_errhandler = lambda self: MPI.COMM_SELF.Get_errhandler()
        cls.Set_errhandler = lambda self, handler: None
    numba_ep.Comm.py2f = lambda self: -1  # which tells the suite that there is no such handle


def no_file(*args):
    raise NotImplementedError


class Copy:
    """One endpoint's copy of the suite."""

    def __init__(self, world, directory):
        import mpi4py

        import numba_ep

        self.directory = directory
        stand_in = types.ModuleType("mpi4py.MPI")
        # The modules mention names that are out of scope even where their tests do not.
        vars(stand_in).update(vars(mpi4py.MPI))
        vars(stand_in).update({name: getattr(numba_ep, name) for name in numba_ep.__all__})
        stand_in.COMM_WORLD, stand_in.COMM_SELF = world, world.Split(world.rank)
        world.name, stand_in.COMM_SELF.name = "MPI_COMM_WORLD", "MPI_COMM_SELF"
        stand_in.Exception = mpi4py.MPI.Exception  # the base of ours, which Info and Datatype raise
        stand_in.File = type("File", (mpi4py.MPI.File,), {"Open": no_file})
        package = types.ModuleType("mpi4py")
        vars(package).update(vars(mpi4py), MPI=stand_in)
        self.modules = {"mpi4py": package}
        self.module("mpitestutil").import_MPI = lambda: stand_in
        self.module("mpitestutil").sys = sys.stderr
        backends = self.module("arrayimpl").ArrayBackends
        backends[:] = [each for each in backends if each.__name__ in ARRAY_BACKENDS]

    def _import(self, name, scope=None, local=None, names=(), level=0):
        if name in ("cupy", "numba"):  # the suite wants them for GPU arrays only
            raise ImportError(name)
        if name in self.modules or (self.directory / f"{name}.py").exists():
            return self.module(name)
        return builtins.__import__(name, scope, local, names, level)

    def module(self, name):
        if name not in self.modules:
            module = self.modules[name] = types.ModuleType(name)
            module.__file__ = str(self.directory / f"{name}.py")
            module.__builtins__ = {**vars(builtins), "__import__": self._import}
            exec(compiled(module.__file__), vars(module))
        return self.modules[name]

    def tests(self, module):
        classes = unittest.defaultTestLoader.loadTestsFromModule(self.module(module))
        return [test.id() for tests in classes for test in tests]

    def run(self, name):
        """Return why the test was skipped, and its traceback. Either may be empty."""
        module, cls, method = name.split(".")
        result = unittest.TestResult()
        result.failfast = True
        test = getattr(self.module(module), cls)(method)
        if takes_turns(name):
            setattr(test, method, self._in_turn(getattr(test, method), module))
        unittest.TestSuite([test]).run(result)
        skips = [reason or "no reason" for _, reason in result.skipped]
        return "".join(skips[:1]), "".join(text for _, text in result.errors + result.failures)

    def _in_turn(self, function, module):
        @functools.wraps(function)
        def alone():
            with _turn:
                sys.modules[module] = self.module(module)  # where pickle looks for its functions
                function()

        return alone


@functools.cache
def compiled(path):
    return compile(Path(path).read_text(), path, "exec")


class Session:
    """A team, with a copy of the suite for each endpoint."""

    def __init__(self, directory, endpoints):
        import numba_ep

        self.team = numba_ep.create_endpoints(endpoints, timeout=BLOCKED_SECONDS)
        self.copies = self.team.run(Copy, directory)

    def run(self, name):
        return self.team.run(lambda comm: self.copies[comm.local_rank].run(name))


def read_log(path):
    """Return each test's outcome and detail. A later line replaces an earlier one."""
    return {name: tuple(rest) for name, *rest in map(json.loads, path.read_text().splitlines())}


def work(options):
    """In each process of a launch: run the tests that the log does not have yet."""
    from mpi4py import MPI

    world, directory = MPI.COMM_WORLD.Dup(), options.source / "test"
    done = world.bcast(read_log(options.log) if world.rank == 0 else None)

    def record(*line):
        if world.rank == 0:
            with options.log.open("a") as log:
                print(json.dumps(line), file=log)

    adapt()
    session = Session(directory, options.endpoints)
    modules = [path.stem for path in sorted(directory.glob("test_*.py"))]
    for module in (module for module in modules if not exclusion(module)):
        for name in session.copies[0].tests(module):
            if name in done or (options.k and not any(word in name for word in options.k)):
                continue
            if exclusion(name):
                record(name, "excluded", exclusion(name))
                continue
            record(name, "failed", "The launch ended during this test.")
            faulthandler.dump_traceback_later(TEST_SECONDS, exit=True, file=sys.__stderr__)
            results = [each for part in world.allgather(session.run(name)) for each in part]
            trace = "".join(f"rank {i}: {text}" for i, (_, text) in enumerate(results) if text)
            skip = min(reason for reason, _ in results)
            record(name, "failed" if trace else "skipped" if skip else "passed", trace or skip)
            if trace:  # the old team may have calls pending, so it cannot be freed
                session = Session(directory, options.endpoints)
    world.Barrier()
    MPI.Finalize()
    os._exit(0)


def supervise(options, log):
    """Launch until every test has an outcome, as a crash ends a launch."""
    while True:
        before = len(read_log(log))
        job = harness.launch(
            Path(__file__), *sys.argv[1:], "--worker", "--log", log, cwd=Path.cwd(),
            processes=options.processes, timeout=3600, check=False,
        )  # fmt: skip
        if job.returncode == 0:
            return read_log(log)
        print(job.stderr, file=sys.stderr)
        if len(read_log(log)) == before:
            sys.exit("The launch failed outside any test.")


def report(outcomes):
    """Print the failures and the counts, and return whether enough passed."""
    for name, (outcome, detail) in outcomes.items():
        if outcome == "failed":
            print(f"FAILED {name}\n{detail}")
    for (outcome, reason), count in sorted(collections.Counter(outcomes.values()).items()):
        if outcome in ("excluded", "skipped"):
            print(f"{count:4} {outcome}: {reason}")
    counts = collections.Counter(outcome for outcome, _ in outcomes.values())
    passed, in_scope = counts["passed"], counts["passed"] + counts["failed"]
    print(f"{passed} passed / {in_scope} in scope")
    return passed >= max(1, REQUIRED * in_scope)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="mpi4py's unpacked source distribution")
    parser.add_argument("--processes", type=int, help="by default one, without mpiexec")
    parser.add_argument("--endpoints", type=int, default=2, help="in each process")
    parser.add_argument("-k", nargs="+", help="only tests with one of these in their names")
    parser.add_argument("--log", type=Path, help="keep the outcomes here, and resume from them")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        work(options)
    with tempfile.TemporaryDirectory() as scratch:
        log = options.log or Path(scratch, "outcomes")
        log.touch()
        sys.exit(not report(supervise(options, log)))


if __name__ == "__main__":
    main()
