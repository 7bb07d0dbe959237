"""`Comm` and its subclasses, put together from the chapters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mpi4py import MPI

from numba_ep import errors
from numba_ep.communicators import grids, groups, intercommunicators, queries, splitting
from numba_ep.engine.comms import SELF, WORLD
from numba_ep.interface import graphs
from numba_ep.interface.attributes import Attributes
from numba_ep.interface.base import CommBase, comm_word, or_mpi4py, word_of
from numba_ep.interface.buffering import Buffering
from numba_ep.interface.derivation import Derivation
from numba_ep.interface.errhandlers import inherit_handler
from numba_ep.interface.grids import Edges, Grids, TopologyKind, periods_for
from numba_ep.interface.group import Group, group_word
from numba_ep.interface.movement import NeighborMovement
from numba_ep.interface.objects import NeighborObjects, ObjectCollectives, ObjectScans
from numba_ep.interface.p2p_objects import PointToPointObjects
from numba_ep.interface.reductions import Reductions, Scans
from numba_ep.interface.scope import refuse_the_rest
from numba_ep.interface.typed_blocks import NeighborTypedBlocks, TypedBlocks
from numba_ep.jit.handles import allocating_method, compile_methods, method, wrap


class Comm(
    PointToPointObjects,
    Buffering,
    ObjectCollectives,
    Reductions,
    TypedBlocks,
    Derivation,
    Attributes,
    TopologyKind,
):
    """One endpoint's communicator. `Comm(mpi_comm)` wraps one of mpi4py's."""

    __slots__ = ()

    def __new__(cls, comm: Any = None) -> Any:
        word = 0 if comm is None else word_of(comm)
        actual = _class_of(word)
        wanted = next(base for base in cls.__mro__ if base.__module__ == __name__)
        if actual is not Comm and not issubclass(actual, wanted):
            text = f"{cls.__name__}: the communicator is of another kind, {actual.__name__}"
            raise errors.BadType(MPI.ERR_COMM, text)
        return wrap(actual if cls is Comm else cls, word)

    @classmethod
    def Get_parent(cls) -> Intercomm:
        """Return the processes that spawned this one with mpi4py, or else COMM_NULL."""
        return Intercomm(MPI.Comm.Get_parent())


class Intracomm(Comm, Scans, ObjectScans):
    """A communicator within one group."""

    __slots__ = ()

    @method
    def Create_group(self, group: Group, tag: int = 0) -> Intracomm:
        """As `Create`, but only the members of the group call it."""
        word = splitting.create_group(self._word, group_word(group), tag)
        return wrap(Intracomm, inherit_handler(word, self._word))

    @method
    def Create_intercomm(
        self, local_leader: int, peer_comm: Comm, remote_leader: int, tag: int = 0
    ) -> Intercomm:
        """Connect this group to another, whose leader the local one reaches on `peer_comm`."""
        peer = comm_word(peer_comm)
        word = intercommunicators.create_intercomm(
            self._word, local_leader, peer, remote_leader, tag
        )
        return wrap(Intercomm, inherit_handler(word, self._word))

    @allocating_method
    def Create_cart(
        self, dims: Sequence[int], periods: Sequence[bool] | None = None, reorder: bool = False
    ) -> Cartcomm:
        """Lay a grid over the first ranks. With `reorder`, each process gets a compact block."""
        flags = periods_for(periods, dims)
        word = grids.create_cart(self._word, dims, flags, bool(reorder))
        return wrap(Cartcomm, inherit_handler(word, self._word))

    @allocating_method
    def Cart_map(self, dims: Sequence[int], periods: Sequence[bool] | None = None) -> int:
        """Return the rank that `Create_cart` with `reorder` would give, or UNDEFINED."""
        return grids.cart_map(self._word, dims, periods_for(periods, dims))

    def Create_graph(
        self, index: Sequence[int], edges: Sequence[int], reorder: bool = False
    ) -> Graphcomm:
        """Lay a graph over the first ranks. Endpoints are not reordered for any graph."""
        if self._library:
            return Graphcomm(self._library.Create_graph(index, edges, reorder))
        return wrap(Graphcomm, inherit_handler(graphs.make_graph(self, index, edges), self._word))

    @or_mpi4py
    def Graph_map(self, index: Sequence[int], edges: Sequence[int]) -> int:
        """Return the rank that `Create_graph` would give, or UNDEFINED."""
        nodes = len(graphs.checked_graph("Graph_map", self, index, edges)[0])
        return self.rank if self.rank < nodes else MPI.UNDEFINED

    def Create_dist_graph_adjacent(
        self, sources: Sequence[int], destinations: Sequence[int],
        sourceweights: Sequence[int] | None = None, destweights: Sequence[int] | None = None,
        info: MPI.Info = MPI.INFO_NULL, reorder: bool = False,
    ) -> Distgraphcomm:  # fmt: skip
        """Make a graph of which each rank gives its own edges."""
        given = sources, destinations, sourceweights, destweights, info
        if self._library:
            return Distgraphcomm(self._library.Create_dist_graph_adjacent(*given, reorder))
        return wrap(Distgraphcomm, inherit_handler(graphs.make_adjacent(self, *given), self._word))

    def Create_dist_graph(
        self, sources: Sequence[int], degrees: Sequence[int], destinations: Sequence[int],
        weights: Sequence[int] | None = None, info: MPI.Info = MPI.INFO_NULL,
        reorder: bool = False,
    ) -> Distgraphcomm:  # fmt: skip
        """Make a graph of which any rank may give any edges."""
        given = sources, degrees, destinations, weights, info
        if self._library:
            return Distgraphcomm(self._library.Create_dist_graph(*given, reorder))
        return wrap(
            Distgraphcomm, inherit_handler(graphs.make_distributed(self, *given), self._word)
        )


class Topocomm(Intracomm, Edges, NeighborMovement, NeighborObjects, NeighborTypedBlocks):
    """An intracommunicator with a topology."""

    __slots__ = ()


class Cartcomm(Topocomm, Grids):
    """A communicator whose ranks are the cells of a grid."""

    __slots__ = ()


class Graphcomm(Topocomm, graphs.Graphs):
    """A communicator whose ranks are the nodes of a graph that all of them know."""

    __slots__ = ()


class Distgraphcomm(Topocomm, graphs.DistributedGraphs):
    """A communicator whose ranks are the nodes of a graph, and know their own edges."""

    __slots__ = ()


_TOPOLOGIES = {MPI.CART: Cartcomm, MPI.GRAPH: Graphcomm, MPI.DIST_GRAPH: Distgraphcomm}


class Intercomm(Comm):
    """A communicator between two groups."""

    __slots__ = ()

    @method
    def Get_remote_group(self) -> Group:
        """Return the other group."""
        return wrap(Group, groups.get_group(self._word, True))

    @method
    def Get_remote_size(self) -> int:
        """Return the number of ranks in the other group."""
        return queries.remote_size_of(self._word)

    remote_group, remote_size = property(Get_remote_group), property(Get_remote_size)

    @method
    def Merge(self, high: bool = False) -> Intracomm:
        """Return the communicator of both groups. That which says `high` comes last."""
        word = intercommunicators.merge(self._word, bool(high))
        return wrap(Intracomm, inherit_handler(word, self._word))


def _plain_class(is_inter: bool) -> type[Comm]:
    return Intercomm if is_inter else Intracomm


def _class_of(word: int) -> type[Comm]:
    if word in (WORLD, SELF):
        return Intracomm
    if not word or not queries.live_comm(word):  # so that importing compiles nothing
        return Comm
    return _TOPOLOGIES.get(queries.topology_of(word)) or _plain_class(queries.is_inter(word))


CommBase._class_of, CommBase._plain_class = _class_of, _plain_class
refuse_the_rest(Comm, MPI.Intracomm, MPI.Intercomm)
compile_methods(CommBase.numba_type, Cartcomm, Intercomm, Graphcomm)
COMM_NULL = Comm()
#: Those of the endpoint that `current()` gives, looked up at each use.
COMM_WORLD, COMM_SELF = wrap(Intracomm, WORLD), wrap(Intracomm, SELF)
