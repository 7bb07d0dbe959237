"""`python -m numba_ep`. The cache's tests cover `compile`."""

import json
import re
import shutil

import pytest
from matplotlib.image import imread

from harness import ROOT, library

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


def test_report_counts_the_bytes_of_every_chapter(launch, tmp_path):
    program = """
    import numpy as np
    import numba_ep as ep

    def work(comm):
        kib = np.ones(128)
        comm.Sendrecv_replace(kib, 1 - comm.rank)
        comm.Allreduce(ep.IN_PLACE, kib)
        request = comm.Bcast_init(kib)
        for _ in range(3):
            request.Start()
            request.Wait()
        request.Free()
        win = ep.Win.Allocate(2048, comm=comm)
        win.Fence()
        win.Put(np.ones(256), 1 - comm.rank)
        win.Fence()
        win.Free()

    ep.run(work, endpoints=2)
    """
    launch(program, env={"NUMBA_EP_TRACE": tmp_path / "trace.json"})
    output = launch([*COMMAND, "report", tmp_path / "trace.json"]).stdout
    assert "14 KiB moved (2 KiB point to point, 8 KiB in collectives, 4 KiB in windows)" in output


def test_report_finds_a_load_that_moves_between_the_ranks(launch, tmp_path):
    name, events = "$a_{$ \x1b[2J", []
    for rank in range(2):
        place = {"pid": 0, "tid": rank}
        heading = {"name": f"rank {rank}", "dropped": 0, "team": 7}
        events.append({"name": "thread_name", "ph": "M", "args": heading, **place})
        for step in range(4):  # of a second, in which one rank works for 0.9 s and one for 0.1 s
            work = 9e5 if step % 2 == rank else 1e5
            common = {"ph": "X", "args": {}, **place}
            events.append({"name": name, "cat": "phase", "ts": step * 1e6, "dur": 1e6, **common})
            call = {"ts": step * 1e6 + work, "dur": 1e6 - work}
            events.append({"name": "Barrier", "cat": "call", **call, **common})
    trace = tmp_path / "trace.json"
    trace.write_text(json.dumps({"traceEvents": events}))
    output = launch([*COMMAND, "report", trace, "--timeline", tmp_path / "calls.png"]).stdout
    assert re.search(r"^\$a_\{\$ \\x1b\[2J +4 +2.0 s +3.6 s +80% +1.6 s", output, re.MULTILINE)
    assert output.splitlines()[-1].startswith("What to do first: Uneven work costs 1.6 s, 40%")


def test_a_timeline_of_version_1_opens_with_the_parts_that_a_killed_job_left(launch, tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "stored" / "timeline-1", tmp_path / "stored")
    options = "--timeline", tmp_path / "calls.png"
    output = launch([*COMMAND, "report", folder / "trace.json", *options]).stdout
    assert "4 tracks, 8 messages received, 14.13 KiB moved (4.133 KiB point to point" in output
    assert len(re.findall(r"^rank \d( of team 1)? +[A-Z]", output, re.MULTILINE)) == 42
    assert "rank 1 of team 1 ended in Ssend" in output and "a call" not in output


@pytest.mark.parametrize("text", [None, "[1, 2]"], ids=["missing", "other"])
def test_report_refuses_what_is_no_timeline(launch, tmp_path, text):
    path = tmp_path / "trace.json"
    if text:
        path.write_text(text)
    job = launch([*COMMAND, "report", path], check=False)
    assert job.returncode == 1 and job.stderr.startswith(f"numba_ep: cannot read {path}")
    assert path.exists() == bool(text)
