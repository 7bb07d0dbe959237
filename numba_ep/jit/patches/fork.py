"""A fork waits until no other thread is compiling.

Changes: `os.fork` holds the locks of Numba and LLVM. Otherwise the child of one rank could inherit
them from a sibling that does not exist there, and hang in its first compilation.

For: the process.

Assumes: these three are all the locks of the compiler, they are reentrant, and Numba takes them in
this order.
"""

from __future__ import annotations

import os
import threading

from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock
from numba.np.ufunc import parallel

from numba_ep.jit.patches.contract import require

_LOCKS = global_compiler_lock._lock, parallel._backend_init_thread_lock, ffi.lib._lock._lock

for _lock in reversed(_LOCKS):  # the hooks before a fork run last first
    require(isinstance(_lock, type(threading.RLock())), "the compiler's locks are RLocks")
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
