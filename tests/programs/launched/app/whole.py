"""An mpi4py program that leans on all that a process has of its own. It prints what it finds."""

import argparse
import atexit
import builtins
import contextlib
import dataclasses
import functools
import importlib
import io
import logging
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import mpi4py

mpi4py.rc.initialize = False
import mpi4py.MPI  # noqa: E402
import numpy as np  # noqa: E402

MPI = mpi4py.MPI
before = MPI.Is_initialized()
MPI.Init_thread()
comm = MPI.COMM_WORLD
rank, size = comm.rank, comm.size
report = sys.stdout


def show(*things):
    report.write(f"{rank}: {' '.join(map(str, things))}\n")
    report.flush()


@dataclasses.dataclass
class Particle:
    owner: int


class Stop(Exception):
    pass


def imports():
    import mesher
    import solver.left
    from solver import kernels

    late = importlib.import_module(".right", "solver")
    show(solver.TOTAL, solver.left.across(), late.back(), mesher.PART)
    show(sys.modules[__name__].rank, sys.modules["solver.left"] is solver.left)
    show(importlib.import_module("mpi4py.MPI") is MPI, isinstance(np, type(sys)))
    if rank == 1:
        importlib.reload(late)
    show(kernels.frozen(), kernels.by_overload(), kernels.same(1))
    show(kernels.standard_name(), kernels.passes_module(), kernels.computed())
    state = kernels.State(1)
    show([kernels.apply(each, state) for each in (kernels.same, kernels.plus_rank)])
    show(type(kernels.echo(state)) is kernels.State)
    kernels.note()
    with contextlib.suppress(kernels.Diverged):
        kernels.diverge()
    comm.Barrier()
    show(kernels.CALLS)


def objects():
    got = comm.sendrecv(Particle(rank), (rank + 1) % size)
    show(got, type(got) is Particle, MPI.COMM_SELF.size, MPI.Is_thread_main())
    floats = np.zeros(2)
    comm.Sendrecv(np.arange(2), (rank + 1) % size, recvbuf=floats)
    show(floats.view(int))
    try:
        MPI.Info.Create().Delete("missing")
    except MPI.Exception:
        show("caught")


def utilities():
    from mpi4py.futures import MPICommExecutor
    from mpi4py.util import dtlib, pkl5, sync

    show(pkl5.Intracomm(comm).bcast(np.arange(3) + rank), dtlib.from_numpy_dtype("f8").size)
    counter = sync.Counter(comm=comm)
    show(sorted(comm.allgather(next(counter))))
    counter.free()
    with MPICommExecutor() as executor:
        if executor:
            show(list(executor.map(Particle, range(5))))


def threads():
    def work():
        from solver import left

        show("thread", left.RANK, MPI.COMM_WORLD.allreduce(1), MPI.Is_thread_main())

    global pool
    pool = ThreadPoolExecutor(1)  # which is never shut down
    pool.submit(work).result()
    np.random.seed(rank), random.seed(rank)
    comm.Barrier()
    show(np.random.rand(), random.random())


def settings():
    parser = argparse.ArgumentParser()
    parser.add_argument("-n")
    show(parser.prog, parser.parse_args(), sys.argv.pop(), os.path.basename(__file__))
    logging.basicConfig(stream=report, level=10 * rank + 10, format=f"{rank}: %(lineno)d %(msg)s")
    warnings.simplefilter("error" if rank % 2 else "ignore")
    with contextlib.redirect_stdout(io.StringIO()) as caught:
        comm.Barrier()
        print("to", rank)
        comm.Barrier()
    logging.getLogger("app").warning(caught.getvalue().strip())
    try:
        warnings.warn("beware", stacklevel=1)
    except UserWarning:
        show("warned")
    warnings.resetwarnings()
    logging.disable()
    multiprocessing.set_start_method("spawn" if rank % 2 else "fork")
    if rank:
        builtins.print = functools.partial(print, "from", rank)
    comm.Barrier()
    print(multiprocessing.get_start_method(), file=(caught := io.StringIO()))
    show(caught.getvalue().strip())
    home = os.getcwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        comm.Barrier()
        show(os.path.samefile(".", folder))
        with open("case.py", "w") as case:
            case.write(f"NUMBER = {rank}")
        sys.path.insert(0, folder if rank % 2 else ".")
        comm.Barrier()
        show(importlib.import_module("case").NUMBER)
        os.chdir(home)


def signals():
    def handler(number, frame):
        show("handler of", MPI.COMM_WORLD.rank)
        raise Stop

    show(signal.signal(signal.SIGUSR1, handler), signal.getsignal(signal.SIGUSR1) is handler)
    processes = comm.allgather(os.getpid())
    try:
        if processes.index(os.getpid()) == rank:
            time.sleep(0.3)
            os.kill(os.getpid(), signal.SIGUSR1)
        time.sleep(600)
    except Stop:
        show("stopped", comm.allreduce(1))


def farewell():
    show("at exit", len(finished))
    MPI.Finalize()
    show(MPI.Is_finalized())


show(before, MPI.Is_initialized(), size)
for part in imports, objects, threads, settings, signals:
    part()
finished = []
threading.Thread(target=lambda: (time.sleep(0.1), finished.append(1))).start()
atexit.register(farewell)
unclosed = open(f"unclosed{rank}", "w")
unclosed.write("kept")
rest = comm.Split(rank == 0)
if rank == 0:
    sys.exit()
time.sleep(0.2)
show(rest.allreduce(1), MPI.Is_finalized())
