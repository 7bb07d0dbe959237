"""A step that is one collective: blocking, nonblocking, or persistent and started repeatedly."""

import numpy as np

from random_programs.actor import MPI, ORACLE, digest

_REDUCTIONS = ("Reduce", "Allreduce", "Reduce_scatter_block", "Reduce_scatter", "Scan", "Exscan")
_BETWEEN_GROUPS = (
    *("Barrier", "Bcast", "Reduce", "Allreduce", "Gather", "Gatherv", "Scatter", "Scatterv"),
    *("Allgather", "Allgatherv", "Alltoall"),
)
_WITHIN_GROUP = (*_BETWEEN_GROUPS, *_REDUCTIONS, "Alltoallv")
_NEIGHBOURS = tuple(f"Neighbor_all{name}" for name in ("gather", "gatherv", "toall", "toallv"))


def _first_odd(left, right, datatype):
    left, right = (np.frombuffer(side, datatype.typestr) for side in (left, right))
    np.copyto(right, left, where=left % 2 == 1)


FIRST_ODD = MPI.Op.Create(_first_odd, commute=False)


def _blocks(actor, counts):
    """A buffer specification with these counts, in any order and with gaps."""
    displacements, end = [0] * len(counts), 0
    order = list(range(len(counts)))
    if actor.own.random() < 0.5:
        actor.own.shuffle(order)
    gap = actor.own.choice([0, 0, 3])
    for index in order:
        displacements[index] = end
        end += counts[index] + gap
    return [actor.data(end), (counts, displacements)]


def _root(actor):
    """The root argument, whether this rank is the root, and whether it has a block of its own."""
    comm, side, draw = actor.comm, actor.shared.randrange(2), actor.shared.randrange(720)
    if not comm.Is_inter():
        return draw % comm.size, draw % comm.size == comm.rank, True
    if side != actor.side:
        return draw % actor.peers, False, True
    is_root = draw % comm.size == comm.rank
    return MPI.ROOT if is_root else MPI.PROC_NULL, is_root, False


def _arguments(actor, name):
    """The call's arguments, and the one whose contents are the result."""
    comm, choose, data, peers = actor.comm, actor.shared, actor.data, actor.peers
    rank, inter = comm.rank, comm.Is_inter()
    widest = max(peers, comm.size)
    count, counts = actor.count(widest), [actor.count(widest) for _ in range(widest)]
    root, is_root, has_block = _root(actor)
    in_place = choose.random() < 0.3 and not inter
    ops = [MPI.SUM, MPI.SUM, MPI.MAX, MPI.MIN, MPI.BXOR if actor.dtype.kind == "i" else MPI.SUM]
    op = choose.choice(ops + [FIRST_ODD] * (not inter))
    actor.notes += [count, counts, f"{root=} {in_place=} user_op={op is FIRST_ODD}"]

    def source(count):
        return MPI.IN_PLACE if in_place else data(count)

    if name == "Barrier":
        return (), None
    if name == "Bcast":
        return (buffer := data(count), root), buffer
    if name == "Reduce":
        mine = MPI.IN_PLACE if in_place and is_root else data(count) if has_block else None
        return (mine, result := data(count) if is_root else None, op, root), result
    if name in ("Allreduce", "Scan", "Exscan"):
        arguments = source(count), data(count), op
        return arguments, None if name == "Exscan" and rank == 0 else arguments[1]
    if name == "Reduce_scatter_block":
        return (data(count * peers), result := data(count), op), result
    if name == "Reduce_scatter":
        return (data(sum(counts)), result := data(counts[rank]), counts, op), result
    if name.startswith("Neighbor"):
        sources = [peer for axis in range(comm.Get_dim()) for peer in comm.Shift(axis, 1)]
        if not name.endswith("v"):
            mine = data(count if "gather" in name else count * len(sources))
            return (mine, result := data(count * len(sources))), result
        result = _blocks(actor, [counts[peer] if peer >= 0 else 0 for peer in sources])
        if "gather" in name:
            return (data(counts[rank]), result), result
        return (_blocks(actor, [counts[rank]] * len(sources)), result), result
    if name == "Alltoall":
        return (source(count * peers), result := data(count * peers)), result
    if name == "Alltoallv":
        skew = 1 if in_place else 2
        result = _blocks(actor, [counts[(skew * peer + rank) % peers] for peer in range(peers)])
        sent = [counts[(skew * rank + peer) % peers] for peer in range(peers)]
        return (MPI.IN_PLACE if in_place else _blocks(actor, sent), result), result
    varies = name.endswith("v")
    whole = _blocks(actor, counts[:peers]) if varies else data(count * peers)
    block = data(counts[rank] if varies else count)
    if name.startswith("Allgather"):
        return (MPI.IN_PLACE if in_place else block, whole), whole
    whole = whole if is_root else None
    block = MPI.IN_PLACE if in_place and is_root else block if has_block else None
    if name.startswith("Gather"):
        return (block, whole, root), whole
    return (whole, block, root), block


def _arrays(*arguments):
    firsts = (item[0] if isinstance(item, list) else item for item in arguments)
    return [item for item in firsts if isinstance(item, np.ndarray)]


def collective(actor):
    comm = actor.comm
    names = _BETWEEN_GROUPS if comm.Is_inter() else _WITHIN_GROUP
    name = actor.shared.choice(names + _NEIGHBOURS * 3 * (comm.Get_topology() == MPI.CART))
    form = actor.shared.choice(["blocking", "blocking", "immediate", "immediate", "persistent"])
    repeats = actor.shared.choice([0, 0, 1, 4])
    if name in _REDUCTIONS and actor.dtype.itemsize == 1:  # Open MPI's sums of bytes saturate
        actor.dtype = np.dtype("i4")
    actor.notes += [name, form, repeats]
    if ORACLE:  # the result is the same, and the libraries' other forms have more faults
        form = "blocking"
    arguments, result = _arguments(actor, name)
    persistent = getattr(comm, f"{name}_init")(*arguments) if form == "persistent" else None
    results = []
    for repeat in range(repeats + 1):
        for array in _arrays(*arguments):
            actor.fill(array)
        actor.dawdle()
        if form == "blocking":
            getattr(comm, name)(*arguments)
        else:
            if form == "persistent":
                persistent.Start()
                request = persistent
            else:
                request = getattr(comm, f"I{name.lower()}")(*arguments)
            if repeat == repeats:
                yield
            actor.complete([request])
        results += map(digest, _arrays(result))
    if form == "persistent":
        persistent.Free()
    return results
