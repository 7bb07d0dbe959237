"""The ways in which four ranks are spread over processes, and the communicators made from them."""

from dataclasses import dataclass

from harness.launcher import LIBFABRIC, network

RANKS = 4
LIBRARIES = ("mpich", "openmpi")


@dataclass(frozen=True)
class Layout:
    kind: str
    counts: tuple[int, ...]  # ranks in each process
    derived: tuple[str, ...] = ()  # communicators that cases run on, besides "world"
    libraries: tuple[str, ...] = LIBRARIES
    libfabric: bool = False  # MPICH's other network module, which otherwise is UCX

    def environment(self):
        if self.kind == "tcp":
            return network() | (LIBFABRIC if self.libfabric else {})
        if self.kind == "machines":
            return {"MPIR_CVAR_NUM_CLIQUES": "2", "UCX_TLS": "tcp,self"}
        return {}


LAYOUTS = {
    # The oracle's second run shows that a case's results depend on nothing but the rank.
    "oracle": Layout("oracle", (1, 1, 1, 1), ("merged",)),
    "threads4": Layout("threads", (4,), ("duplicated", "reversed")),
    "shm2+2": Layout("shm", (2, 2), ("interleaved",)),
    "shm3+1": Layout("shm", (3, 1), ("merged",)),
    "shm1+0+3": Layout("shm", (1, 0, 3)),
    "tcp2+2": Layout("tcp", (2, 2), ("interleaved",)),
    "tcp3+1": Layout("tcp", (3, 1), ("reversed",)),
    "tcp1+0+3": Layout("tcp", (1, 0, 3)),
    "tcp2+2ofi": Layout("tcp", (2, 2), libraries=("mpich",), libfabric=True),
    "machines": Layout("machines", (1, 1, 1, 1), libraries=("mpich",)),
    # Two processes on each of three hosts. Only test_hosts.py uses these.
    "hosts1+0+0+2+0+1": Layout("hosts", (1, 0, 0, 2, 0, 1)),
    "hosts2+1+0+1+0+0": Layout("hosts", (2, 1, 0, 1, 0, 0)),
    "passthrough": Layout("passthrough", (1, 1, 1, 1)),
}
ENDPOINTS = ("threads", "shm", "tcp", "machines")


def _merged(world):
    odd = world.rank % 2
    half = world.Split(odd, world.rank)
    bridge = half.Create_intercomm(0, world, 1 - odd, 7)
    merged = bridge.Merge(not odd)
    bridge.Free()
    half.Free()
    return merged


COMMUNICATORS = {
    "world": lambda world: world,
    "duplicated": lambda world: world.Dup(),
    "reversed": lambda world: world.Split(0, world.size - world.rank),
    "interleaved": lambda world: world.Split(0, world.rank % 2),
    "merged": _merged,
}
