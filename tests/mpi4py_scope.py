"""Which of mpi4py's tests are outside numba_ep's scope, and why. mpi4py_suite.py runs the rest."""

from fnmatch import fnmatchcase

#: The suite repeats its tests for each kind of array. The other kinds are GPU and DLPack buffers.
ARRAY_BACKENDS = "array", "numpy"
#: For each reason, patterns for a module or for `module.class.test`, without the first "test_".
EXCLUDED = {
    "MPI-IO": "file io",
    "spawning and connecting": "spawn dynproc",
    "sessions": "session",
    "fault tolerance": "ulfm",
    "error handlers": "errhandler",
    "partitioned communication": "p2p_buf_part",
    "derived datatypes": "datatype pack",
    "raw C handles": "handle cffi ctypes",
    "the mpi4py package itself, not the interface of mpi4py.MPI": (
        "doc mpiabi mpiapi package toplevel util_*"
    ),
}


def exclusion(name):
    """Return why a module or a test is out of scope, or None."""
    for reason, patterns in EXCLUDED.items():
        if any(fnmatchcase(name, f"test_{pattern}") for pattern in patterns.split()):
            return reason
    return None
