"""Importing this applies the patches that every process gets."""

from numba_ep.jit.patches import (  # noqa: F401
    cache_files,
    cache_stamps,
    dead_code,
    fork,
    gil,
    loop_bodies,
    loop_launch,
    loop_order,
    opaque_calls,
    reach,
    thread_ids,
)

Runners = loop_launch.Runners
