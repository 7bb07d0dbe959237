"""`NUMBA_EP_TRACE`: what the timeline holds, however the job ends."""

import json
import signal
from collections import Counter

import pytest

from harness import network

HEAD = """
import os, time
import numpy as np
from mpi4py import MPI
from numba import njit
import numba_ep as ep
"""


class Timeline:
    def __init__(self, path):
        events = json.loads(path.read_text())["traceEvents"]
        self.tracks = {self.place(e): e["args"] for e in events if e["name"] == "thread_name"}
        self.slices, self.phases, self.compiling = (
            [e for e in events if e.get("cat") == kind] for kind in ("call", "phase", "compiling")
        )
        self.starts, self.ends = ([e for e in events if e["ph"] == phase] for phase in "sf")

    @staticmethod
    def place(event):
        return event["pid"], event["tid"]

    def of(self, track):
        return [e for e in self.slices if self.tracks[self.place(e)]["name"] == track]

    def around(self, end):
        (found,) = (
            e
            for e in self.slices
            if self.place(e) == self.place(end) and e["ts"] <= end["ts"] <= e["ts"] + e["dur"]
        )
        return found

    def arrows(self):
        """The slices at the two ends of each arrow. No end is loose."""
        starts = {e["id"]: e for e in self.starts}
        assert len(starts) == len(self.starts)
        assert sorted(starts) == sorted(e["id"] for e in self.ends)
        return [(self.around(starts[e["id"]]), self.around(e)) for e in self.ends]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.json"


@pytest.fixture
def traced(launch, path):
    def run(program, env=None, **options):
        launch(HEAD + program, env={"NUMBA_EP_TRACE": path, **(env or {})}, **options)
        assert [*path.parent.iterdir()] == [path]
        return Timeline(path)

    return run


EVERY_WAY = """
def talk(comm):
    right, left = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    room, status = np.empty(100), ep.Status()
    comm.Sendrecv(np.ones(1), right, 1, room, ep.ANY_SOURCE, ep.ANY_TAG, status)
    assert (status.source, status.tag, status.Get_count(ep.DOUBLE)) == (left, 1, 1)
    comm.Barrier()
    first, second = comm.Irecv(np.empty(9)), comm.Irecv(np.empty(9), left, 2)
    comm.Send(np.ones(2), right, 2)
    comm.Issend(np.ones(3), right, 2).Wait()
    while not second.Test():
        pass
    assert ep.Request.Waitany([second, first], status) == 1 and status.Get_count(ep.DOUBLE) == 2
    unwanted = comm.Irecv(room, left, 3)
    unwanted.Cancel()
    unwanted.Wait()
    comm.Barrier()
    requests = [comm.Recv_init(room, left, 3), comm.Send_init(np.ones(4), right, 3)]
    for _ in range(2):
        ep.Prequest.Startall(requests)
        ep.Request.Waitall(requests)
    comm.Send(np.ones(5), right, 4)
    comm.Mprobe(tag=4).Recv(room)
    comm.Send((room, 6, ep.DOUBLE), right, 5)
    assert len(ep.Request.Waitsome([comm.Irecv(room, tag=5)])) == 1
    comm.Send(room, ep.PROC_NULL)
    comm.Bcast(room, 1)
"""


@pytest.mark.parametrize(
    "layout", ["compiled", pytest.param("shm", marks=pytest.mark.quick), "tcp"]
)
def test_calls_and_arrows(traced, layout):
    if layout == "compiled":
        timeline = traced(EVERY_WAY + "ep.run(njit(talk), endpoints=4)")
    else:
        env = network() if layout == "tcp" else None
        timeline = traced(EVERY_WAY + "ep.run(talk, endpoints=2)", env, processes=2)
    assert sorted(t["name"] for t in timeline.tracks.values()) == [f"rank {r}" for r in range(4)]
    details = {e["name"]: e["args"] for e in timeline.of("rank 0")}
    assert details["Issend"] == {"peer": 1, "tag": 2, "bytes": 24}
    assert details["Irecv"] == {"peer": "any", "tag": 5, "bytes": 800}
    assert details["Sendrecv"]["received peer"] == 3
    assert details["Bcast"] == {"root": 1, "bytes": 800}
    pairs = Counter((a["name"], a["args"].get("bytes"), b["name"]) for a, b in timeline.arrows())
    assert pairs == {
        ("Sendrecv", 8, "Sendrecv"): 4,
        ("Send", 16, "Waitany"): 4,
        ("Issend", 24, "Test"): 4,
        ("Startall", None, "Waitall"): 8,
        ("Send", 40, "Mprobe"): 4,
        ("Send", 48, "Waitsome"): 4,
    }
    for send, receive in timeline.arrows():
        assert send["ts"] <= receive["ts"] + receive["dur"]
        ranks = [int(timeline.tracks[timeline.place(e)]["name"][-1]) for e in (send, receive)]
        assert ranks[1] == (ranks[0] + 1) % 4


def test_several_teams_and_a_pass_through_communicator_replace_an_old_file(traced, path):
    path.write_text("an earlier job's")
    program = """
def swap(comm):
    comm.sendrecv("hello", comm.size - 1 - comm.rank)
with ep.create_endpoints(MPI.COMM_WORLD.rank * 2) as outer:
    ep.run(swap, endpoints=2, parent=MPI.COMM_SELF)
    ep.run(swap, endpoints=1)
    outer.run(swap)
ep.Comm(MPI.COMM_WORLD).Barrier()
ep.create_endpoints(1).run(swap)  # never freed
"""
    timeline = traced(program, processes=2)
    assert len(timeline.tracks) == 12 and len(timeline.arrows()) == 10
    assert [e["name"] for e in timeline.of("MPI library")] == ["Barrier"] * 2


def test_derived_communicators_and_abort(traced):
    program = """
def work(comm):
    backwards = comm.Split(0, -comm.rank)
    if comm.rank:
        requests = [comm.Isend(np.ones(1), 0), backwards.Isend(np.ones(2), 1)]
        comm.Barrier()
    backwards.Recv(np.ones(2))
    comm.Irecv(np.ones(1)).Wait()
    comm.Abort(3)
ep.run(work, endpoints=1)
"""
    timeline = traced(program, processes=2, check=False)
    names = [e["name"] for e in timeline.of("rank 0")]
    assert names == ["Split", "Recv", "Irecv", "Wait", "Abort"]
    pairs = {a["args"]["bytes"]: b["name"] for a, b in timeline.arrows()}
    assert pairs == {16: "Recv", 8: "Wait"}


def test_windows(traced):
    program = """
def work(comm):
    win = ep.Win.Allocate(80, 8, comm=comm)
    win.Lock(1)
    win.Put(np.ones(3), 1)
    win.Unlock(1)
    win.Free()
ep.run(work, endpoints=2)
"""
    calls = traced(program).of("rank 0")
    names = [e["name"].removeprefix("Win.") for e in calls]
    assert names == ["Allocate", "Lock", "Put", "Unlock", "Free"]
    assert {"peer": 1, "bytes": 24}.items() <= calls[2]["args"].items()


def test_files(traced):
    program = """
def work(comm):
    file = ep.File.Open(comm, "data", ep.MODE_CREATE | ep.MODE_WRONLY)
    file.Write_at(24 * comm.rank, np.ones(3))
    file.Close()
ep.run(work, endpoints=2)
"""
    (write,) = (e for e in traced(program).of("rank 1") if e["name"] == "Write_at")
    assert write["args"]["bytes"] == 24


def test_a_full_track_keeps_its_first_and_last_calls(traced):
    program = """
def chatter(comm):
    for tag in range(5000):
        comm.Sendrecv_replace(np.ones(1), 0, tag)
ep.run(chatter, endpoints=1)
"""
    timeline = traced(program, {"NUMBA_EP_TRACE_EVENTS": 200})
    tags = [e["args"]["tag"] for e in timeline.slices]
    first = 136 - len(timeline.compiling)
    assert tags == [*range(first), *range(4936, 5000)] and len(timeline.arrows()) == first
    assert timeline.tracks[0, 0]["dropped"] == 5000 - len(tags)


PHASES = """
@njit
def step(comm, name):
    ep.begin_phase("solve")
    ep.begin_phase(name)
    comm.Barrier()
    ep.end_phase()
    ep.end_phase()

@ep.phase("output")
def output():
    ep.begin_phase("left open")
    raise KeyError

def work(comm):
    ep.end_phase()  # none is open
    with ep.phase("step"):
        for name in "ρ → 😀", "é" * 100:
            step(comm, name)
    try:
        output()
    except KeyError:
        ep.COMM_WORLD.Barrier()
"""


def test_phases_nest_and_compiling_shows(traced):
    timeline = traced(PHASES + "ep.run(work, endpoints=2)")
    phases = [e for e in timeline.phases if e["tid"] == 1]
    names = ["step", "solve", "ρ → 😀", "solve", "é" * 44, "output", "left open"]
    assert [e["name"] for e in phases] == names

    def around(inner):
        return [e["name"] for e in phases if 0 <= inner["ts"] - e["ts"] <= e["dur"] - inner["dur"]]

    assert [*map(around, timeline.of("rank 1"))] == [names[:3], [names[0], *names[3:5]], []]
    longest = max((e for e in timeline.compiling if e["tid"] == 1), key=lambda e: e["dur"])
    assert around(longest)[0] == "step"


def test_tracing_can_start_and_stop_after_the_import(launch, path):
    program = f"""
with ep.create_endpoints(2) as untraced:
    untraced.run(work)
    os.environ["NUMBA_EP_TRACE"] = {str(path)!r}
    ep.run(work, endpoints=3)
    untraced.run(work)
del os.environ["NUMBA_EP_TRACE"]
ep.run(work, endpoints=2)
"""
    launch(HEAD + PHASES + program)
    timeline = Timeline(path)
    assert len(timeline.tracks) == 3
    assert [e["name"] for e in timeline.slices] == ["Barrier"] * 9


def test_a_deadlock(traced):
    program = "ep.run(lambda comm: comm.Recv(np.ones(1), 1 - comm.rank, 7), endpoints=2)"
    timeline = traced(program, check=False)
    assert [e["args"] for e in timeline.slices] == [
        {"peer": peer, "tag": 7, "bytes": 8, "outcome": "raised"} for peer in (1, 0)
    ]


@pytest.mark.parametrize("handler", ["raise", "time.sleep(60)"], ids=["uncaught", "caught"])
def test_an_exception_that_aborts_other_processes(traced, handler):
    program = f"""
def work(comm):
    if comm.rank:
        comm.Sendrecv(np.ones(1), 0, 1, np.ones(1), 0, 2)
    comm.Recv(np.ones(1))
    raise KeyError
try:
    ep.run(work, endpoints=1)
except KeyError:
    {handler}
"""
    timeline = traced(program, processes=2, check=False)
    assert [e["args"].get("outcome") for e in timeline.of("rank 1")] == ["unfinished"]
    assert [(a["name"], b["name"]) for a, b in timeline.arrows()] == [("Sendrecv", "Recv")]


def test_report_recovers_a_job_that_was_killed(launch, path):
    program = """
def work(comm):
    if comm.rank:
        comm.Ssend(np.ones(1), 0, 9)
    comm.Probe()
    os.kill(os.getpid(), 9)
ep.run(work, endpoints=2)
"""
    env = {"NUMBA_EP_TRACE": path}
    assert launch(HEAD + program, env=env, check=False).returncode == -signal.SIGKILL
    output = launch(["-m", "numba_ep", "report", path], env=env).stdout
    assert "rank 1 ended in Ssend" in output and "tag 9" in output
    assert len(Timeline(path).slices) == 2 and [*path.parent.iterdir()] == [path]


def test_a_path_that_cannot_be_written_is_refused_at_once(launch, path):
    env = {"NUMBA_EP_TRACE": path / "missing" / "trace.json"}
    job = launch(HEAD + "ep.create_endpoints(1)", env=env, check=False)
    assert job.returncode and "NUMBA_EP_TRACE cannot be written" in job.stderr


def test_nothing_stands_in_when_it_is_off(launch):
    program = """
from numba_ep.jit.native import NATIVES
ep.run(lambda comm: comm.Barrier(), endpoints=2)
print(sum(native.slot.value != native._code for native in NATIVES.values()), os.listdir())
"""
    assert launch(HEAD + program, env={"NUMBA_EP_TRACE": ""}).stdout == "0 ['program.py']\n"
