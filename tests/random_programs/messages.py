"""Point-to-point steps. Each posts all its receives before it yields, and has its own tags."""

from typing import NamedTuple

from random_programs.actor import KIB, MPI, digest


class Letter(NamedTuple):
    source: tuple[int, int]  # the side of an intercommunicator, or 0, and the rank
    dest: tuple[int, int]
    tag: int
    count: int


def _route(actor):
    comm = actor.comm
    if not comm.Is_inter():
        return [(0, actor.shared.randrange(comm.size)) for _ in range(2)]
    sizes = {actor.side: comm.size, 1 - actor.side: actor.peers}
    return [(side, actor.shared.randrange(sizes[side])) for side in actor.shared.sample([0, 1], 2)]


def _tag(actor):
    return 100 + 4 * actor.number + actor.shared.randrange(3)


class Exchange:
    """One rank's part in delivering a list of letters."""

    def __init__(self, actor):
        self.actor, self.comm = actor, actor.comm
        self.requests, self.persistent = [], []
        self.received = []  # each a buffer, with a status or the index of a request

    def _start(self, name, form, *args):
        if form == "persistent":
            request = getattr(self.comm, f"{name}_init")(*args)
            self.persistent.append(request)
            request.Start()
        else:
            request = getattr(self.comm, f"I{name.lower()}")(*args)
        self.requests.append(request)

    def send(self, letter, may_block, ready=False):
        actor = self.actor
        name = actor.own.choice(["Send"] * 4 + ["Ssend", "Bsend"] + ["Rsend"] * ready)
        form = actor.own.choice(["immediate"] * 2 + ["persistent"] + ["blocking"] * 4 * may_block)
        data = actor.data(letter.count)
        actor.dawdle()
        if form == "blocking":
            getattr(self.comm, name)(data, letter.dest[1], letter.tag)
            data[...] = 0  # the buffer is ours again
        else:
            self._start(name, form, data, letter.dest[1], letter.tag)

    def receive(self, source, tag, room, may_block):
        actor, comm, status = self.actor, self.comm, MPI.Status()
        blocking = ["Recv"] * 5 + ["Probe", "Iprobe", "Mprobe", "Improbe"]
        form = actor.own.choice(["immediate"] * 2 + ["persistent"] + blocking * may_block)
        buffer = actor.blank(room + actor.own.choice([0, 0, 0, 1, 40]))
        actor.dawdle()
        if form in ("immediate", "persistent"):
            status = len(self.requests)
            self._start("Recv", form, buffer, source, tag)
        elif form == "Recv":
            comm.Recv(buffer, source, tag, status)
        else:
            while not (found := getattr(comm, form)(source, tag, status)):
                actor.dawdle()
            actor.dawdle()
            if form in ("Probe", "Iprobe"):
                comm.Recv(buffer, status.source, status.tag)
            elif actor.own.random() < 0.5:
                found.Recv(buffer)
            else:
                self.requests.append(found.Irecv(buffer))
        self.received.append((buffer, status))

    def finish(self):
        """What came from each source with each tag, in the order of the receives."""
        statuses = self.actor.complete(self.requests)
        for request in self.persistent:
            request.Free()
        results = []
        for buffer, status in self.received:
            status = statuses[status] if isinstance(status, int) else status
            count = status.Get_count(MPI.BYTE) // buffer.itemsize
            flat = buffer.reshape(-1)
            rest = set(flat[count:][:50].tolist()) - {self.actor.blank(1).item()}
            results.append((status.source, status.tag, count, digest(flat[:count]), len(rest)))
        return sorted(results, key=lambda result: result[:2])


def _deliver(actor, letters):
    style = actor.shared.choice(["lockstep"] * 2 + ["early", "late", "ready", "source", "anything"])
    actor.notes += [style, len(letters), letters[:12]]
    me, exchange = (actor.side, actor.comm.rank), Exchange(actor)
    outgoing = [letter for letter in letters if letter.source == me]
    incoming = [letter for letter in letters if letter.dest == me]

    def receive_in_order(letter, may_block):
        tag = actor.own.choice([letter.tag, MPI.ANY_TAG])
        exchange.receive(letter.source[1], tag, letter.count, may_block)

    if style == "lockstep":  # all follow one order, so any call may block
        for letter in letters:
            if letter.source == me:
                exchange.send(letter, letter.dest != me)
            if letter.dest == me:
                receive_in_order(letter, True)
    elif style in ("early", "ready"):
        for letter in incoming:
            receive_in_order(letter, False)
        if style == "ready":
            actor.comm.Barrier()
        for letter in outgoing:
            exchange.send(letter, True, style == "ready")
    else:
        for letter in outgoing:
            exchange.send(letter, False)
        if actor.shared.random() < 0.3:
            actor.comm.Barrier()
        room = max((letter.count for letter in incoming), default=0)
        for letter in actor.own.sample(incoming, len(incoming)):
            source = letter.source[1] if style == "late" else MPI.ANY_SOURCE
            exchange.receive(source, MPI.ANY_TAG if style == "anything" else letter.tag, room, True)
    if style == "anything":  # no later message may be on its way while such a receive is open
        results = exchange.finish()
        actor.comm.Barrier()
        if actor.comm.Is_inter():  # the first one says nothing of the own side
            actor.comm.Barrier()
        return results
    yield
    return exchange.finish()


def messages(actor):
    number = actor.shared.randint(1, 16)
    letters = [Letter(*_route(actor), _tag(actor), actor.count()) for _ in range(number)]
    return _deliver(actor, letters)


def flood(actor):
    """More small messages than an inbox holds, or more large ones than may be in flight."""
    choose = actor.shared
    number, sizes = choose.choice(
        [(1300, [0, 8, 16]), (1300, [8, 24, KIB]), (150, [4 * KIB, 17 * KIB]), (90, [8, 66 * KIB])]
        + [(80, [66 * KIB])]
    )
    routes = [_route(actor)] * 15 + [_route(actor), _route(actor)]
    counts = [size // actor.dtype.itemsize for size in sizes]
    actor.delays /= 10
    letters = [
        Letter(*choose.choice(routes), _tag(actor), choose.choice(counts)) for _ in range(number)
    ]
    return _deliver(actor, letters)


def shift(actor):
    """Rounds of exchanges with the neighbours on a ring or a line."""
    comm, count, tag = actor.comm, actor.count(), _tag(actor)
    distance, closed = actor.shared.randint(0, 2), actor.shared.random() < 0.7
    dest, source = comm.rank + distance, comm.rank - distance
    if comm.Is_inter():
        dest = source = comm.rank if comm.rank < actor.peers else MPI.PROC_NULL
    elif closed:
        dest, source = dest % comm.size, source % comm.size
    else:
        dest, source = (r if 0 <= r < comm.size else MPI.PROC_NULL for r in (dest, source))
    out, into, results = actor.blank(count), actor.blank(count), []
    pair = [comm.Recv_init(into, source, tag), comm.Send_init(out, dest, tag)]
    for _ in range(actor.shared.randint(1, 8)):
        actor.fill(out)
        actor.dawdle()
        form = actor.own.choice(["Sendrecv", "replace", "persistent"])
        if form == "Sendrecv":
            comm.Sendrecv(out, dest, tag, into, source, tag)
        elif form == "replace":
            comm.Sendrecv_replace(out, dest, tag, source, tag)
        else:
            MPI.Prequest.Startall(pair)
            actor.complete(pair)
        results.append((digest(out), digest(into)))
    yield
    for request in pair:
        request.Free()
    return results


def cancel(actor):
    """A receive that nothing matches stands among those of later steps."""
    source = actor.own.choice([MPI.ANY_SOURCE, 0])
    request, status = actor.comm.Irecv(actor.blank(actor.count()), source, 99), MPI.Status()
    yield
    request.Cancel()
    request.Wait(status)
    return status.Is_cancelled()
