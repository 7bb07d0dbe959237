"""`python -m numba_ep`. The cache's tests cover `compile`."""

import re

import pytest
from matplotlib.image import imread

from harness import library

COMMAND = ["-m", "numba_ep"]
LATE = """
    import time
    import numpy as np
    import numba_ep as ep

    def work(comm):
        if comm.rank == 0:
            comm.Ssend(np.ones(1), 1)
            comm.Recv(np.empty(256), 1)
        else:
            comm.Recv(np.empty(1), 0)
            time.sleep(0.5)
            comm.Send(np.ones(256), 0)

    ep.run(work, endpoints=2)
"""


@pytest.mark.parametrize("processes", [None, 2], ids=["alone", "mpiexec"])
def test_info(launch, processes):
    output = launch([*COMMAND, "info"], processes=processes).stdout
    assert output.count({"mpich": "MPICH ", "openmpi": "Open MPI "}[library()]) >= 1
    assert output.count("THREAD_MULTIPLE") == 1
    assert re.search(r"^threading layer +(omp|tbb|workqueue)", output, re.MULTILINE)
    rows = re.findall(r"^ +(\d+)  \S+ +[\d,-]+ +[1-9]\d*$", output, re.MULTILINE)
    assert rows == ["0", "1"][: processes or 1]


def test_info_names_what_is_wrong_with_the_launch(launch):
    foreign = {"mpich": "OMPI_COMM_WORLD_SIZE", "openmpi": "PMI_SIZE"}[library()]
    assert "Problem: the mpiexec of" in launch([*COMMAND, "info"], env={foreign: 4}).stdout


def test_report(launch, tmp_path):
    trace, images = tmp_path / "trace.json", [tmp_path / "calls.png", tmp_path / "bytes.png"]
    launch(LATE, env={"NUMBA_EP_TRACE": trace})
    options = "--timeline", images[0], "--traffic", images[1]
    output = launch([*COMMAND, "report", trace, *options]).stdout
    assert "2 tracks, 2 messages received" in output
    assert re.search(r"^rank 0 +Recv +1 .* 2 KiB$", output, re.MULTILINE)
    assert re.search(r"^rank 0 +rank 1 +[\d.]+ m?s$", output, re.MULTILINE)
    assert all(imread(image).std() > 0.05 for image in images)


@pytest.mark.parametrize("text", [None, "[1, 2]"], ids=["missing", "other"])
def test_report_refuses_what_is_no_timeline(launch, tmp_path, text):
    path = tmp_path / "trace.json"
    if text:
        path.write_text(text)
    job = launch([*COMMAND, "report", path], check=False)
    assert job.returncode == 1 and job.stderr.startswith(f"numba_ep: cannot read {path}")
    assert path.exists() == bool(text)
