"""One test for each case of tests/cases, layout, communicator and mode."""

import pytest

from harness.compare import assert_same
from harness.layouts import ENDPOINTS
from harness.supervisor import all_jobs, catalogue

EVERY_CASE = "threads4", "world", "python"
QUICK_LAYOUTS = "threads4", "shm3+1", "tcp2+2", "passthrough"
#: By default, every case runs in these, and the chapters named below in one more layout each.
USUAL = {
    *((layout, "world") for layout in ("oracle", "threads4", "shm3+1", "tcp3+1", "passthrough")),
    ("threads4", "reversed"),
    ("shm2+2", "interleaved"),
    ("tcp2+2", "interleaved"),
}
USUAL_CHAPTERS = {"tcp2+2ofi": ("p2p.", "p2p_progress."), "machines": ("collectives.", "windows.")}


def results(supervisor, job):
    outcome = supervisor.outcome(job)
    if isinstance(outcome, str):
        pytest.fail(f"{'-'.join(job)}: {outcome}", pytrace=False)
    return outcome


def lacks_a_call(outcome):
    return isinstance(outcome, str) and "\nNotImplementedError" in outcome


@pytest.mark.quick
def test_every_chapter_imports():
    assert not catalogue()["broken"], "\n".join(catalogue()["broken"].values())


def marked(job):
    """The quick set has every case on threads from Python, and the central ones in all ways."""
    options = catalogue()["cases"][job.case]
    is_central = options["quick"] and job.layout in QUICK_LAYOUTS
    is_quick = is_central or (job.layout, job.communicator, job.mode) == EVERY_CASE
    is_usual = (
        (job.layout, job.communicator) in USUAL
        or job.case.startswith(USUAL_CHAPTERS.get(job.layout, ()))
        or (job.layout in options["layouts"] and not {*ENDPOINTS} <= {*options["layouts"]})
        or (job.communicator == "world" and job.layout == "shm1+0+3" and options["quick"])
    )
    marks = [pytest.mark.quick] * is_quick + [pytest.mark.slow] * (not is_quick and not is_usual)
    return pytest.param(job, id="-".join(job), marks=marks)


@pytest.mark.parametrize("job", [*map(marked, all_jobs())])
def test_case(job, supervisor):
    options = catalogue()["cases"][job.case]
    if options["oracle"] and lacks_a_call(supervisor.outcome(job.reference())):
        pytest.skip("mpi4py cannot run this case, as the MPI library lacks one of its calls")
    found = results(supervisor, job)
    if options["oracle"]:
        for rank, expected in enumerate(results(supervisor, job.reference())):
            assert_same(found[rank], expected, options["rtol"], f"rank {rank}: result")
