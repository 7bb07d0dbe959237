"""What the cases cannot show of derived datatypes: their life across runs, and over many."""

GLOBAL = """
import sys, warnings
import numpy as np
from numba import njit
import numba_ep as ep

warnings.simplefilter("ignore")
EVERY = ep.INT64_T.Create_vector(3, 1, int(sys.argv[1])).Commit()

@njit(cache=True)
def pick(comm, data, got):
    comm.Sendrecv([data, 1, EVERY], 0, 0, got)

def main(comm):
    got = np.zeros(3, np.int64)
    pick(comm, np.arange(9), got)
    print(got)
    EVERY.Free()
    other = ep.INT64_T.Create_contiguous(3).Commit()  # which may get the same handle
    comm.Send([got, 1, other], ep.PROC_NULL)
    try:
        pick(comm, np.arange(9), got)
    except ep.Exception as error:
        print(error)

ep.run(main, endpoints=1)
"""

MANY = """
import numpy as np
import psutil
import numba_ep as ep

def main(comm):
    data, starts = np.zeros(100_000), np.cumsum(np.arange(20_000) % 3 + 2).tolist()
    for step in range(220):
        if step == 20:
            before = psutil.Process().memory_info().rss
        datatype = ep.DOUBLE.Create_indexed_block(1, starts).Commit()
        request = comm.Isend([data, 1, datatype], ep.PROC_NULL)
        datatype.Free()
        request.Wait()
    return psutil.Process().memory_info().rss - before

print(ep.run(main, endpoints=1)[0])
"""


def test_a_global_datatype_is_never_stale(launch, tmp_path):
    program = tmp_path / "program.py"
    program.write_text(GLOBAL)
    for stride, expected in (("2", "[0 2 4]"), ("3", "[0 3 6]")):
        output = launch(program, stride).stdout
        assert expected in output and "has been freed" in output, output


def test_freed_datatypes_give_their_memory_back(launch):
    assert int(launch(MANY).stdout) < 16 << 20  # their blocks add up to 64 MiB
