"""The tests that run only when they are asked for, so that the rest fit into CI.

Most repeat another test in one more layout. Those of the cache compile the runtime again.
"""

import re

_PATTERNS = r"""
    boards.*every_kind.*\[(1|2|26)\]
    caching.py::test_(?!compile_leaves)
    examples.py::test_example\[(?!heat|fft3d).*mpiexec
    hosts.py::test_(one_process_on_each|a_killed)
    install.*\[git\]
    kernels.*numpys_or_is_refused\[[bhHiIF]\]
    load.py.*\[(shm|tcp)\]
    load.py::test_more_than_2_gib
    plugin.*\[tcp\]
    prange.py::test_(loops|sharing)\[(workqueue|tbb)-
    random_programs.py::test_(a_planted_fault.*\[(units|tags|order)|compiled_windows\[2)
    random_programs.py::test_quick_set\[tcp
    teams.*reversed_parent\[layouts2
    trace.py::test_(calls_and_arrows\[tcp|a_full_track|several_teams)
"""
is_slow = re.compile("|".join(_PATTERNS.split())).search
