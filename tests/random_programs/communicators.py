"""Makes a communicator from another."""

from random_programs.actor import MPI


def derive(actor):
    """Returns the new communicator, which may be null, and this rank's side of it."""
    comm, choose = actor.comm, actor.shared
    ways = ["Merge"] if comm.Is_inter() else ["Split", "Split", "Create", "cart", "bridge"]
    way = choose.choice(["Dup", "Idup", *ways])
    actor.notes.append(way)
    actor.dawdle()
    if way == "Dup":
        return comm.Dup(), actor.side
    if way == "Idup":
        made, request = comm.Idup()
        actor.complete([request])
        return made, actor.side
    if way == "Merge":
        return comm.Merge(actor.side == choose.randrange(2)), 0
    order = choose.sample(range(comm.size), comm.size)
    if way == "Create":
        everyone = comm.Get_group()
        group = everyone.Incl(order[: max(1, comm.size - choose.randrange(2))])
        made = comm.Create(group)
        group.Free()
        everyone.Free()
        return made, 0
    if way == "cart":
        dims = MPI.Compute_dims(comm.size, choose.randint(1, 2))
        # Libraries disagree on the order of blocks where both neighbours are one rank.
        return comm.Create_cart(dims, [extent > 2 for extent in dims], False), 0
    key = order.index(comm.rank)
    if way == "Split" or comm.size == 1:
        colours = choose.choice([[0], [0], [0, 1], [0, 0, 0, MPI.UNDEFINED]])
        return comm.Split(actor.own.choice(colours), key), 0
    cut = choose.randrange(1, comm.size)
    side = int(key >= cut)
    half = comm.Split(side, key)
    # The leaders meet on a copy, where no wildcard of another step can take their messages.
    peer = comm.Dup()
    made = half.Create_intercomm(0, peer, order[0 if side else cut], 7)
    peer.Free()
    half.Free()
    return made, side
