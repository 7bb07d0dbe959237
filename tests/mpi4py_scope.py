"""Which of mpi4py's tests are outside numba_ep's scope, and why. mpi4py_suite.py runs the rest.

A pattern matches a module or `module.class.test`, without the leading "test_". A test of something
in scope is never listed, even where numba_ep differs on purpose: it counts as a failure.
"""

from fnmatch import fnmatchcase

#: The suite repeats its tests for each kind of array. The other kinds are GPU and DLPack buffers.
ARRAY_BACKENDS = "ArrayArray", "ArrayNumPy"
EXCLUDED = {
    "spawning and connecting": "spawn dynproc util_pool *.testGetParent *.testDisconnect",
    "sessions": "session exceptions.TestExcSession* errhandler.*Session* *CreateFromGroup*",
    "fault tolerance": "ulfm",
    "partitioned communication": "p2p_buf_part",
    "GPU and DLPack buffers": "msgspec.*DLPack* msgspec.*CAIBuf* msgspec.*CuPy* msgspec.*Numba*",
    "raw C handles": (
        "handle cffi ctypes objmodel.*.test*Handle* objmodel.*.testAddressOf objmodel.*.testSizeOf "
        "objmodel.*.testCAPI p2p_buf.*.testConstructor grequest.*.testConstructor"
    ),
    "mpi4py's package and internals, not the interface of mpi4py.MPI": (
        "doc mpiabi mpiapi package toplevel p2p_obj.*.testCommLock"
    ),
}
#: These are in scope and fail, as they expect a refusal or a limit that numba_ep does not have.
_DIFFERENT = (
    "errhandler.*.testCreate op.*.testCreateMany msgspec.*.testByteOrder "
    "msgspec.*.testNotContiguous msgspec.TestMessageSimple.testMessageBad"
)


def _matches(name, patterns):
    return any(fnmatchcase(name, f"test_{pattern}") for pattern in patterns.split())


def is_known_to_differ(name):
    """Tell whether a test's failure is expected."""
    return _matches(name, _DIFFERENT)


def exclusion(name):
    """Return why a module or a test is out of scope, or None."""
    return next((why for why, patterns in EXCLUDED.items() if _matches(name, patterns)), None)
