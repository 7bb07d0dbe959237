"""One test for each case of tests/cases, layout, communicator and mode."""

import pytest

from harness.compare import assert_same
from harness.supervisor import all_jobs, catalogue


def results(supervisor, job):
    outcome = supervisor.outcome(job)
    if isinstance(outcome, str):
        pytest.fail(f"{'-'.join(job)}: {outcome}", pytrace=False)
    return outcome


def test_every_chapter_imports():
    assert not catalogue()["broken"], "\n".join(catalogue()["broken"].values())


@pytest.mark.parametrize("job", list(all_jobs()), ids="-".join)
def test_case(job, supervisor):
    options = catalogue()["cases"][job.case]
    found = results(supervisor, job)
    if options["oracle"]:
        for rank, expected in enumerate(results(supervisor, job.reference())):
            assert_same(found[rank], expected, options["rtol"], f"rank {rank}: result")
