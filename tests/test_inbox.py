"""The inbox, with its bad interleavings forced: reserving and publishing are separate steps."""

import collections
import mmap

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from numba_ep.buffers.spans import Span
from numba_ep.engine import inbox
from numba_ep.state.inboxes import INBOX_LINES, INBOX_SLOTS, LINE, Envelope, Inbox


class Ring:
    def __init__(self, start=0):
        self.memory = np.frombuffer(mmap.mmap(-1, Inbox.SIZE + 4096), np.uint8)
        self.inbox = Inbox(self.memory.ctypes.data)
        self.header = Envelope(self.inbox[1].address)
        self.span = Span(self.header[1].address)
        self.inbox.tail.value = self.inbox.head.value = self.inbox.known_head.value = start
        for slot in range(INBOX_SLOTS * (start > 0)):  # as the lap before would have left them
            count = (start >> 31) - slot
            self.inbox.envelopes[(count - 1) % INBOX_SLOTS].stamp.value = count

    def reserve(self, size):
        return inbox.reserve(self.inbox, size)

    def publish(self, position, payload):
        data = np.frombuffer(payload, np.uint8)
        self.header.nbytes, self.span.data = len(data), data.ctypes.data
        inbox.publish(self.inbox, position, self.header, self.span, 0)

    def take(self):
        envelope = Envelope(inbox.peek(self.inbox))
        if not envelope:
            return None
        start = inbox.payload_of(self.inbox, envelope) - self.inbox.address
        payload = self.memory[start : start + envelope.nbytes].tobytes()
        inbox.consume(self.inbox, envelope)
        return payload


def test_a_stalled_sender_holds_back_those_after_it():
    ring = Ring()
    first, second = ring.reserve(100), ring.reserve(3)
    ring.publish(second, b"two")
    assert ring.take() is None
    ring.publish(first, b"1" * 100)
    assert [ring.take() for _ in range(3)] == [b"1" * 100, b"two", None]


@pytest.mark.parametrize(("size", "room"), [(8, INBOX_SLOTS), (4096, INBOX_LINES * LINE // 4096)])
def test_a_full_inbox_refuses_until_one_is_taken(size, room):
    ring = Ring()
    for _ in range(room):
        ring.publish(ring.reserve(size), bytes(size))
    assert ring.reserve(size) == inbox.FULL
    assert ring.take() == bytes(size)
    assert ring.reserve(size) != inbox.FULL
    assert ring.reserve(size) == inbox.FULL


def test_publishing_wakes_a_sleeper_once():
    ring = Ring()
    ring.inbox.asleep.value = 1
    position = ring.reserve(0)
    assert ring.inbox.asleep.value == 1
    ring.publish(position, b"")
    assert ring.inbox.asleep.value == 0


@settings(derandomize=True, deadline=None, database=None, max_examples=20)
@given(st.sampled_from([0, (2**31 - 60) << 31 | 2**31 - 5000]), st.integers(0, 2**32))
def test_any_interleaving_keeps_order_and_data_also_when_the_counts_wrap(start, seed):
    ring, random = Ring(start), np.random.default_rng(seed)
    expected, unpublished = collections.deque(), []
    for action in random.choice(3, 600, p=[0.4, 0.35, 0.25]):
        if action == 0:
            payload = random.bytes(random.choice([0, 16, 17, 64, 65, 4096, 16384]))
            if (position := ring.reserve(len(payload))) != inbox.FULL:
                unpublished.append((position, payload))
                expected.append((position, payload))
        elif action == 1 and unpublished:
            ring.publish(*unpublished.pop(random.integers(len(unpublished))))
        elif not expected or expected[0] in unpublished:
            assert ring.take() is None
        else:
            assert ring.take() == expected.popleft()[1]
