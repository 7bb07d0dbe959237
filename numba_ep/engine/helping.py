"""A waiting endpoint runs pieces of its siblings' parallel loops, which `sharing` offers."""

from __future__ import annotations

from typing import Annotated

from numba_ep.jit.native import call_native, native
from numba_ep.jit.primitives import load_acquire, load_relaxed
from numba_ep.jit.records import OWN_LINE, Atomic, Record, singleton
from numba_ep.state.endpoints import Endpoint
from numba_ep.state.tracks import HELPING, TRACING, record_aside


class _Offered(Record):
    #: A bit for each loop of the process that is on offer.
    loops: Annotated[Atomic, OWN_LINE]
    #: The native `take_pieces`, from before the first offer. Few programs need to load it.
    take_pieces: Atomic


OFFERED = singleton(_Offered, "offered")
_HASTE = 8


@native(inline=True)
def has_offers() -> bool:
    """Tell whether some loop of the process may have pieces to take."""
    return load_acquire(OFFERED.loops) != 0  # pairs with the exchange in `sharing.offers`


@native(inline=True)
def haste() -> int:
    """Return how many spins one counts for. Beside a loop, a wait spins for only one round trip."""
    return _HASTE if has_offers() else 1


@native(inline=True)
def help_siblings(endpoint: Endpoint, waited: int, moment: int) -> bool:
    """Run a few pieces, if there are any, and return whether there were. Do not hold the GIL."""
    if not has_offers():
        return False
    helped = call_native(load_relaxed(OFFERED.take_pieces), waited, moment, endpoint.index) != 0
    if helped and TRACING.is_on:
        record_aside(endpoint, HELPING, moment)
    return helped
