"""Lets several ranks of one process each run pytest, which takes the process for its own."""

from __future__ import annotations

import contextlib
import importlib
import os
from typing import Any

from numba_ep.launcher.program import Script


def adapt(script: Script) -> Script:
    """Return what to run in place of a script, if that is pytest."""
    if "pytest" not in (script.module, os.path.basename(script.file or "")):
        return script
    with contextlib.suppress(ImportError):  # which the script will report
        runner: Any = importlib.import_module("_pytest.runner")
        update = runner._update_current_test_var

        def update_shared_variable(*args: Any) -> None:
            with contextlib.suppress(KeyError):  # another rank has removed it from os.environ
                update(*args)

        runner._update_current_test_var = update_shared_variable
    # By default it redirects the file descriptors, which all the ranks share.
    return script._replace(argv=[script.argv[0], "--capture=sys", *script.argv[1:]])
