"""The comparisons and their targets, as data.

A target is our speed as a multiple of the fastest peer's in that row. A row whose target is None
is only shown.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from bench import spellings
from bench.contestants import LIBRARIES, Contestant
from bench.rows import COLLECTIVES, ON_GRID

KiB, MiB = 1 << 10, 1 << 20
SIZES = (8, KiB, 64 * KiB, MiB, 16 * MiB)
BETWEEN = (64, 256, 4 * KiB, 16 * KiB, 256 * KiB, 4 * MiB)
COLLECTIVE_SIZES = (8, 64 * KiB, 4 * MiB)
COPY_SLACK = 1.25  # a collective also meets its target within this multiple of the bare copy

Targets = dict[str, float | None]


@dataclass(frozen=True)
class Table:
    """One comparison. `others` are shown where they were measured, and do not count."""

    suite: str
    title: str
    ours: Contestant
    peers: tuple[Contestant, ...]
    targets: Targets
    others: tuple[Contestant, ...] = ()
    limits: dict[str, float] = field(default_factory=dict)  # in the row's own unit
    copy: Contestant | None = None
    plus_barrier: bool = False  # a row also meets its target within the peer's time and barrier

    @property
    def columns(self) -> list[Contestant]:
        """Everybody, in the order shown."""
        return [self.ours, *self.peers, *filter(None, [self.copy]), *self.others]


def rows(names: str, sizes: Iterable[int], target: float | None = None) -> Targets:
    """One target for each of the names at each of the sizes."""
    return {f"{name}/{size}": target for name in names.split() for size in sizes}


def by_size(name: str, *targets: float) -> Targets:
    """A target for each of the last of SIZES."""
    return {f"{name}/{size}": t for size, t in zip(SIZES[-len(targets) :], targets, strict=True)}


def collectives(form: str, sizes: Iterable[int] = COLLECTIVE_SIZES) -> Targets:
    """Every collective in one form."""
    return {
        f"{form.format(name)}/{size}": 1.2
        for name in COLLECTIVES
        for size in ((0,) if name == "barrier" else sizes)
    }


def on_both(interface: str, processes: int = 2) -> tuple[Contestant, ...]:
    """An interface on each MPI library."""
    return tuple(Contestant(interface, library, processes) for library in LIBRARIES)


THREADS = (
    by_size("pingpong", 1.8, 1.5, 2, 2, 2)
    | by_size("pingpong_used", 2, 2, 1.3)
    | by_size("allreduce", 2.5, 2, 3, 2, 2)
    | by_size("allreduce_used", 2, 2, 1.5)
    | {"stream/8": 1.5, "barrier/0": 1.5}
)
SHAPES = (
    rows("pingpong allreduce", sorted((*BETWEEN, 24, 1000, 8200, 100_008, 3_000_008)))
    | rows("pingpong_f32 allreduce_f32", (4, 4100, 1_000_004))
    | rows("pingpong_any ring", (8, 4 * KiB, MiB))
    | rows("stream", (KiB, 16 * KiB))
)
# The other point-to-point calls, in the spellings of messages.py.
HALOS = {"stream_listed/8": 1.5} | rows("halo", (24, 8 * KiB), 1.2)
MESSAGES = HALOS | rows(
    "halo_waitany halo_waitsome halo_testall halo_persistent halo_sendrecv shift_replace shift_wait"
    " cancel", (24,), 1.2,
) | rows(
    "pingpong_typed pingpong_status pingpong_ssend pingpong_bsend pingpong_wait pingpong_test"
    " pingpong_probe pingpong_iprobe pingpong_mprobe", (8,), 1.2,
)  # fmt: skip
WINDOWS = {"accumulate/8": 2, "fetch_and_op/8": 2, "put/8": 1.5}
WINDOWS |= rows("accumulate", SIZES[1:4], 1) | rows("put", SIZES[3:4])
ONE_SIDED = rows(
    "get get_accumulate compare_and_swap rput rget raccumulate rget_accumulate flushes epoch_shared"
    " epoch_exclusive epoch_contended epoch_all epoch_fence epoch_post epoch_life", (8,), 1.2,
)  # fmt: skip
# Accesses that the library carries, against the same from C.
BACKED = rows("put_created get_created accumulate_hinted", (8, 4 * KiB, 2 * MiB), 0.85) | rows(
    "rput_created rget_created get_waiting_created put_dynamic get_accumulate_hinted"
    " raccumulate_hinted rget_accumulate_hinted fetch_and_op_hinted compare_and_swap_hinted",
    (8,), 0.85,
)  # fmt: skip
PROCESSES = dict.fromkeys(THREADS | rows("pingpong allreduce", BETWEEN), 1.2)
PROCESSES |= {"pingpong/8": 1.8, "stream/8": 1.5, "barrier/0": 2, "allreduce/8": 2.5}
PROCESSES |= rows("allreduce", (*BETWEEN[:2], KiB), 1.2)
PROCESSES |= rows("allreduce", (*BETWEEN[2:], *SIZES[2:]), 2)
BASICS = rows("pingpong allreduce", SIZES) | {"stream/8": None, "barrier/0": None}
NETWORK = dict.fromkeys(BASICS, 0.8) | rows("pingpong", (8, MiB), 0.85)
NETWORK |= rows("pingpong", (64 * KiB,), 0.9) | rows("allreduce", SIZES, 0.9) | {"barrier/0": 0.9}
# Only on MPICH: on one machine, Open MPI's windows use shared memory whatever it is told.
NETWORK_WINDOWS = rows("accumulate put", (8, 2 * MiB), 0.85) | {"fetch_busy_created/8": None}
FACES = rows("face_j face_k", [8 * edge**2 for edge in (34, 130)], 1.5)
APPLICATIONS = {"stencil/64": 1.7, "cg/1024": 1.4, f"particle_mesh/{MiB}": 2, "stencil/2048": None}
SHARING = rows("moving_load", (100, 1000, 20_000), 1.6) | rows("even_load", (100, 20_000), 0.97)
SHARING |= rows("hot_spot", (4096,))
CROWD = rows("ring allreduce bcast alltoall", (8, 64 * KiB), 1) | {"barrier/0": 1}

RUN = Contestant("run", threads=2)
C = on_both("C")
ALL_C = (*C, Contestant("threadcomm", threads=2))
IN_PYTHON = (*on_both("numba-mpi"), *on_both("mpi4py"))


def _one_process() -> Iterator[Table]:
    yield Table("threads", "Two endpoints under run", RUN, ALL_C, THREADS, IN_PYTHON)
    in_prange = replace(RUN, interface="prange")
    yield Table("prange", "Two endpoints in a prange loop", in_prange, ALL_C, THREADS)
    yield Table("shapes", "Other sizes and shapes, two endpoints", RUN, ALL_C, SHAPES)
    yield Table("messages", "Other point-to-point calls, two endpoints", RUN, C, MESSAGES)
    derived = {"dup_free/0": 3, "pingpong_split/8": THREADS["pingpong/8"]}
    yield Table("communicators", "Communicators", RUN, ALL_C, derived)
    yield Table("windows", "Windows, two endpoints in one process", RUN, C, WINDOWS | ONE_SIDED)
    title = "Strided faces of a cube (C: derived datatype; mpi4py: packed with NumPy)"
    yield Table("faces", title, RUN, (*ALL_C, *on_both("mpi4py")), FACES)
    fork_join = (Contestant("fork-join", threads=2),)
    title = "Whole applications, per step"
    yield Table("applications", title, RUN, IN_PYTHON, APPLICATIONS, fork_join)
    title = "Loads that waiting endpoints share, against processes of one thread, per step"
    yield Table("sharing", title, RUN, on_both("numba-mpi"), SHARING)


def _collectives() -> Iterator[Table]:
    copy, apart = Contestant("copy", "openmpi", 2), Contestant("run", processes=2)
    on_grid = collectives("{}" + ON_GRID, (24,)) | {f"iallgather{ON_GRID}/24": 1.2}
    yield Table("collectives", "Blocking collectives", RUN, ALL_C, collectives("{}"), copy=copy)
    yield Table("collectives", "On a Cartesian communicator", RUN, C, on_grid)
    title = "Blocking collectives between processes"
    yield Table("collectives", title, apart, C, collectives("{}"), copy=copy)
    yield Table("collectives", "On a Cartesian communicator, between processes", apart, C, on_grid)
    for suite, form in (("nonblocking", "i{}"), ("persistent", "{}_init")):
        title = f"{suite.capitalize()} collectives"
        yield Table(suite, title, RUN, C, collectives(form))
        yield Table(suite, f"{title} between processes", apart, C, collectives(form, (8, 5000)))
    names = "allreduce bcast reduce allgather alltoall alltoallv reduce_scatter"
    for library, name in LIBRARIES.items():
        ours, in_c = Contestant("run", library, 2, tcp=True), Contestant("C", library, 2, tcp=True)
        targets = rows(names, SIZES[2:4], 0.9) | {"barrier/0": 0.9}
        title = f"Collectives over loopback TCP on {name}"
        yield Table("network", title, ours, (in_c,), targets, plus_barrier=True)
        ours, in_c = Contestant("pass-through", library, 2), Contestant("C", library, 2)
        title = f"Pass-through collectives on {name}"
        yield Table("pass-through", title, ours, (in_c,), rows(names, (8, 64 * KiB), 0.95))


def _two_processes(library: str) -> Iterator[Table]:
    name, ours, in_c = (
        LIBRARIES[library],
        Contestant("run", library, 2),
        Contestant("C", library, 2),
    )
    yield Table("processes", f"Two processes on {name}", ours, C, PROCESSES)
    title = f"Halos and lists of requests, two processes on {name}"
    yield Table("messages", title, ours, C, HALOS)
    title = f"numba-mpi's own interface, two processes on {name}"
    yield Table(
        "messages", title, ours, (replace(in_c, interface="numba-mpi"),), {"exchange/8": 1.5}
    )
    yield Table("windows", f"Windows, two processes on {name}", ours, C, WINDOWS)
    for tcp, where in ((False, "on one machine"), (True, "over loopback TCP")):
        title = f"Windows over arrays, two processes {where} on {name}"
        yield Table("windows", title, replace(ours, tcp=tcp), (replace(in_c, tcp=tcp),), BACKED)
    yield Table(
        "network",
        f"Loopback TCP on {name}",
        replace(ours, tcp=True),
        (replace(in_c, tcp=True),),
        NETWORK | (NETWORK_WINDOWS if library == "mpich" else {}),
        limits={"fetch_busy_created/8": 5e-3},
    )
    for peer, target in (("C", 0.95), ("numba-mpi", 1.0)):
        yield Table(
            "pass-through",
            f"Pass-through on {name}, against {peer}",
            replace(ours, interface="pass-through"),
            (replace(in_c, interface=peer),),
            dict.fromkeys(BASICS, target),
        )


def _python_rows(target: float) -> Targets:
    """Every blocking collective, some of their other forms, and the spellings of tutorials."""
    names = [name for name in COLLECTIVES if name != "barrier"]
    names += ["iallreduce", "ialltoallv", "allreduce_init"]
    small = rows(" ".join(names), (8,), target) | spellings.rows(spellings.SMALL, 8, target)
    large = rows("pingpong allreduce", SIZES[2:], 1)
    large |= spellings.rows(spellings.LARGE_OBJECTS, 4 * MiB, 2)
    return dict.fromkeys(BASICS, target) | small | large


def _from_python() -> Iterator[Table]:
    peers, computing = on_both("mpi4py"), spellings.rows(["computing"], 8, None)
    title = "Plain Python, two endpoints that share the GIL"
    threads = Contestant("python", threads=2)
    yield Table("python", title, threads, peers, _python_rows(0.5) | computing)
    title = "Plain Python, two processes of one endpoint"
    targets = _python_rows(1) | spellings.rows(["compiled_call"], 8, 0.25)
    yield Table("python", title, Contestant("python", processes=2), peers, targets)
    some = "sendrecv_counted waitall allgatherv_lists send_object bcast_object allreduce_object"
    targets = rows("pingpong allreduce", (8, MiB), 1) | spellings.rows(some.split(), 8, 1)
    title = "Free-threaded Python, two endpoints in one process"
    peer = Contestant("mpi4py", "free", 2)
    yield Table("free", title, replace(threads, library="free"), (peer,), targets | computing)


def _datatypes_and_files() -> Iterator[Table]:
    peers = on_both("mpi4py")
    typed = rows("subarray_j subarray_k", [8 * 130**2], 1) | {"transposes/128": 2}
    title = "Subarray faces, and the four transposes of a complex pencil FFT"
    yield Table("datatypes", title, RUN, peers, typed)
    writes = rows("write_slabs write_columns", [256 * MiB], 1)
    title = "A collective write of a block-decomposed array"
    yield Table("datatypes", title, replace(RUN, interface="python"), peers, writes)


def _crowds_and_startup() -> Iterator[Table]:
    three, eight = replace(RUN, threads=3), replace(RUN, threads=8)
    yield Table("crowd", "Three endpoints, three processes", three, on_both("C", 3), CROWD)
    title = "Eight endpoints, eight processes"
    yield Table("crowd", title, eight, on_both("C", 8), CROWD)
    title = "Memory of eight endpoints and of eight Numba processes"
    yield Table("crowd", title, eight, on_both("numba-mpi", 8), {"memory/0": 3})
    small = Contestant("small")
    yield Table("startup", "Start-up", small, (Contestant("one_line"),), {"later_run/0": 0.5})
    limits = {
        "first_run/0": 30.0,
        "ten_calls/0": 1.0,
        "endpoint_memory/0": MiB,
        "team_run/0": 60e-6,
    }
    title = "First run, compile time, an endpoint's memory and `Team.run`"
    yield Table("startup", title, small, (), dict.fromkeys(limits), limits=limits)


TABLES = [
    *_one_process(),
    *_collectives(),
    *(table for library in LIBRARIES for table in _two_processes(library)),
    *_from_python(),
    *_datatypes_and_files(),
    *_crowds_and_startup(),
]
SUITES = list(dict.fromkeys(table.suite for table in TABLES))
TABLES.sort(key=lambda table: SUITES.index(table.suite))
