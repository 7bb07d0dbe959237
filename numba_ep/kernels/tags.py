"""Tag encoding and decoding.

A message's source and tag form one match word, and a receive's wildcards form a mask, so matching
is an XOR and an AND. The MPI tag under which data crosses between processes holds none of the
user's tag, since the standard promises only 15 bits.
"""

from __future__ import annotations

from numba_ep.jit.build import kernel

SOURCE_MASK, TAG_MASK = -1 << 32, 2**32 - 1
SLOT_BITS = 6
#: The kinds of MPI message: an envelope for an endpoint, a payload that an endpoint sends unasked,
#: and a payload that an endpoint has cleared, in one of its slots.
ENVELOPE, PUSHED_PAYLOAD, PULLED_PAYLOAD = range(3)
_KIND_BITS = 2
_SLOT_MASK = 2**SLOT_BITS - 1


@kernel
def encode_match(source: int, tag: int) -> int:
    """Pack a source and a tag, each of 32 bits, into a match word."""
    return (source << 32) | (tag & TAG_MASK)


@kernel
def decode_match(word: int) -> tuple[int, int]:
    """Return the source and the tag of a match word."""
    return word >> 32, (word << 32) >> 32


@kernel
def match_mask(any_source: bool, any_tag: bool) -> int:
    """Return the bits of a match word that a receive cares about."""
    return (0 if any_source else SOURCE_MASK) | (0 if any_tag else TAG_MASK)


@kernel
def encode_tag(endpoint: int, kind: int, slot: int) -> int:
    """Pack an endpoint's index in its process, a kind and a payload slot into an MPI tag."""
    return (((endpoint << _KIND_BITS) | kind) << SLOT_BITS) | slot


@kernel
def decode_tag(tag: int) -> tuple[int, int, int]:
    """Return the endpoint, the kind and the slot of an MPI tag."""
    return (
        tag >> (SLOT_BITS + _KIND_BITS),
        (tag >> SLOT_BITS) & (2**_KIND_BITS - 1),
        tag & _SLOT_MASK,
    )
