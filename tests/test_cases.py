"""One test for each case of tests/cases, layout, communicator and mode."""

import pytest

from harness.compare import assert_same
from harness.supervisor import all_jobs, catalogue

EVERY_CASE = "threads4", "world", "python"
QUICK_LAYOUTS = "threads4", "shm3+1", "tcp2+2", "passthrough"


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
    is_central = catalogue()["cases"][job.case]["quick"] and job.layout in QUICK_LAYOUTS
    is_quick = is_central or (job.layout, job.communicator, job.mode) == EVERY_CASE
    return pytest.param(job, id="-".join(job), marks=[pytest.mark.quick] * is_quick)


@pytest.mark.parametrize("job", [*map(marked, all_jobs())])
def test_case(job, supervisor):
    options = catalogue()["cases"][job.case]
    if options["oracle"] and lacks_a_call(supervisor.outcome(job.reference())):
        pytest.skip("mpi4py cannot run this case, as the MPI library lacks one of its calls")
    found = results(supervisor, job)
    if options["oracle"]:
        for rank, expected in enumerate(results(supervisor, job.reference())):
            assert_same(found[rank], expected, options["rtol"], f"rank {rank}: result")
