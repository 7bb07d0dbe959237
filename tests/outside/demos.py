"""Runs those of mpi4py's demos that are in scope, one after another, from its source folder."""

import contextlib
import io
import os
import runpy
import sys
import traceback
from pathlib import Path

from mpi4py import MPI
from outcomes import record

#: What these print is the same in every run.
EXACT = "helloworld.py mpi-ref-v1/ex-*.py threads/sendrecv.py sequential/test_seq.py"
#: These print times, or sums whose last digits depend on the library. Left out is
#: nxtval-mpi3.py, which lets other ranks use its counter before rank 0 has zeroed it.
INEXACT = (
    "compute-pi/cpi-cco.py compute-pi/cpi-rma.py reductions/test_reductions.py "
    "nxtval/nxtval-onesided.py nxtval/nxtval-scalable.py "
    "nxtval/nxtval-threads.py"
)

DEMOS = Path("demo").resolve()

for pattern in f"{EXACT} {INEXACT}".split():
    for path in sorted(DEMOS.glob(pattern)):
        os.chdir(path.parent)
        sys.path.insert(0, str(path.parent))
        sys.argv, sys.stdin, outcome = [str(path)], io.StringIO("100\n0\n"), "passed"
        with contextlib.redirect_stdout(io.StringIO()) as output:
            try:
                runpy.run_path(str(path), run_name="__main__")
            except SystemExit as end:
                outcome = "failed" if end.code else outcome
            except Exception:
                traceback.print_exc()
                outcome = "failed"
        record(path.name, f"{outcome} {output.getvalue() if pattern in EXACT else ''}")
        MPI.COMM_WORLD.Barrier()
