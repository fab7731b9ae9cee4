"""Batches of stamped payloads, for both the mesh and NATS.

The loops over their messages are in the backend: pure/message_batch.py says what each does.
"""

from .._backend import Stamp, make_stamps, pack_batch, unpack_batch, unpack_messages
from .._clocks.accepted import Clock

__all__ = ["MESSAGE_OVERHEAD_BYTES", "pack_batch", "send_many", "unpack_batch", "unpack_messages"]

MESSAGE_OVERHEAD_BYTES = 128  # the memory that a queued message takes beyond its payload


def send_many(clock: Clock, count: int) -> list[Stamp]:
    """As `clock.send()` for each of one or more messages, in one step of the clock."""
    return make_stamps(clock.tick_many(count).start, count, clock.node)
