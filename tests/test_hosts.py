"""Real jobs on three hosts, with two processes on each. HOSTS_TESTS=all runs the long ones too."""

import contextlib
import os
import subprocess
import time

import psutil
import pytest

from harness import ROOT, traffic
from harness.hosts import NAMES, PROCESSES, PROCESSES_EACH, Hosts, Unavailable
from harness.launcher import TESTS, started
from harness.supervisor import Supervisor, all_jobs, catalogue
from random_programs.batches import Batch, check
from test_cases import test_case as check_case

IS_WHOLE = os.environ.get("HOSTS_TESTS") == "all"
SIDES = "mpi4py", "endpoints"
long = pytest.mark.skipif(not IS_WHOLE, reason="HOSTS_TESTS is not 'all'")


@pytest.fixture(scope="module")
def hosts():
    with contextlib.ExitStack() as stack:
        try:
            made = stack.enter_context(Hosts())
        except Unavailable as reason:
            pytest.skip(f"cannot make hosts on this machine: {reason}")
        yield made


def jobs():
    """What runs over TCP on one machine, and does not count on every process being apart."""
    for job in all_jobs():
        options = catalogue()["cases"][job.case]
        if (job.layout, job.communicator) == ("tcp2+2", "world") and (
            "machines" in options["layouts"]
        ):
            if IS_WHOLE or (options["quick"] and job.mode == "python"):
                yield job._replace(layout="hosts2+1+0+1+0+0")
            if IS_WHOLE:
                yield job._replace(layout="hosts1+0+0+2+0+1")


@pytest.fixture(scope="module")
def across_hosts(request, hosts):
    items = [item for item in request.session.items if "across_hosts" in item.fixturenames]
    chosen = [item.callspec.params["job"] for item in items]
    return Supervisor(chosen, request.config.getoption("--case-timeout"), hosts.environment())


@pytest.mark.parametrize("job", [*jobs()], ids="-".join)
def test_across_hosts(job, across_hosts):
    check_case(job, across_hosts)


@long
@pytest.mark.parametrize(("seed", "ranks"), [(11, 5), (12, 8)])
def test_random_programs(hosts, seed, ranks, tmp_path):
    check(Batch(seed, ranks, PROCESSES, False, programs=4), tmp_path, hosts.environment())


@long
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_examples_check_themselves(hosts, launch, example):
    assert launch(example, processes=PROCESSES, env=hosts.environment()).stdout


def test_one_process_on_each_host_sends_no_more_than_mpi4py(hosts):
    theirs, ours = (traffic.measure(hosts, side, (3, 3, 3), 30) for side in SIDES)
    # The fewest that three hosts can do with. Barriers blur the count a little.
    for pattern, least in (("allreduce/8", 4), ("halo/2048", 6)):
        assert 0 < ours[pattern]["segments"] < least + 1, ours
        assert ours[pattern]["segments"] < theirs[pattern]["segments"] + 1, (theirs, ours)


def test_a_small_allreduce_crosses_once_for_each_host_however_many_processes_it_has(hosts):
    ours = traffic.measure(hosts, "endpoints", traffic.COUNTS, 30)
    assert 0 < ours["allreduce/8"]["segments"] < 5.5, ours  # 4, where six leaders would need 7


def wait_until(condition, seconds):
    end = time.monotonic() + seconds
    while not condition() and time.monotonic() < end:
        time.sleep(0.1)
    return condition()


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextlib.contextmanager
def doomed(hosts, folder):
    """A job and its processes, in full swing. They must end after the block, and leave nothing."""

    def errors():
        return "\n".join(f"{p.name}: {p.read_text()}" for p in sorted(folder.glob("errors.*")))

    program = [TESTS / "programs" / "doomed.py", *traffic.COUNTS]
    with (
        open(folder / "errors.mpiexec", "w") as log,
        started(program, PROCESSES, hosts.environment(), cwd=folder, stdout=log, stderr=log) as job,
    ):
        try:
            wait_until(lambda: job.poll() or len([*folder.glob("running.*")]) == PROCESSES, 600)
            assert job.poll() is None, errors()
            processes = [psutil.Process(int(p.suffix[1:])) for p in sorted(folder.glob("run*"))]
            yield job, processes
            assert wait_until(lambda: all(map(has_ended, processes)), 60), errors()
            assert wait_until(lambda: not hosts.shared_files(), 10), hosts.shared_files()
        finally:
            hosts.end_jobs()
            hosts.cut.clear()


def test_a_cut_link_ends_every_host_with_a_report(hosts, tmp_path):
    with doomed(hosts, tmp_path):
        hosts.cut.add(2)
    reports = [(tmp_path / f"errors.{process}").read_text() for process in range(PROCESSES)]
    for side in (reports[:-PROCESSES_EACH], reports[-PROCESSES_EACH:]):
        assert any("waits in" in report for report in side), reports


def test_a_killed_process_ends_every_host_with_a_report(hosts, tmp_path):
    with doomed(hosts, tmp_path) as (job, processes):
        processes[-1].kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.wait(60)
    assert job.returncode
    assert NAMES[-1] in (tmp_path / "errors.mpiexec").read_text()
