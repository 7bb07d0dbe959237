"""The marker `endpoints` and the fixture `comm`, as a user's project meets them."""

import re
import shutil

import pytest

from harness import ROOT, network

# The plugin is named, so that the tests also pass where the package is not installed.
PYTEST = "-p", "pytest_numba_ep", "-p", "no:cacheprovider", "-v", "--strict-markers"


@pytest.mark.parametrize("layout", [pytest.param("alone", marks=pytest.mark.quick), "shm", "tcp"])
def test_each_test_has_its_own_outcome_in_every_process(launch, tmp_path, layout):
    shutil.copy(ROOT / "tests" / "programs" / "marked_tests.py", tmp_path)
    (tmp_path / "main.py").write_text(
        "import os, sys\n"
        "name = os.environ.get('PMI_RANK') or os.environ.get('OMPI_COMM_WORLD_RANK') or '0'\n"
        "os.dup2(os.open(f'{name}.log', os.O_WRONLY | os.O_CREAT), 1)\n"
        "import pytest\n"
        "status = pytest.main(sys.argv[1:])\n"
        "sys.exit(status != pytest.ExitCode.TESTS_FAILED)\n"
    )
    processes = None if layout == "alone" else 2
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, **(network() if layout == "tcp" else {})}
    main = tmp_path / "main.py"
    launch(main, *PYTEST, "marked_tests.py", processes=processes, env=env, cwd=tmp_path)
    for process in range(processes or 1):
        log = (tmp_path / f"{process}.log").read_text()
        outcomes = re.findall(r"^marked_tests.py::\S*_([a-z]+)(?:\[.*\])? ([A-Z]+)", log, re.M)
        assert len(outcomes) == 14, log
        assert all(wanted.upper().startswith(found) for wanted, found in outcomes), log
        for words in "the last rank objects", "the last rank gives up", "DeadlockError", "tag 77":
            assert words in log
