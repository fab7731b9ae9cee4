"""Back-pressure by credits. One credit stands for 1/64 of the sender's `window_bytes`.

Each packet says how many credits its sender spent on it. Each member returns those credits once
its application has read the packet's messages. A sender waits while any member has yet to return
a whole window of credits.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..._backend import Stamp
from ...errors import DecodeError

CREDITS_PER_WINDOW = 64


class UnreadPacket(NamedTuple):
    last_stamp: Stamp
    credits: int


class Window:
    def __init__(self, members: Iterable[int], window_bytes: int) -> None:
        self.bytes_per_credit = max(1, window_bytes // CREDITS_PER_WINDOW)
        self._uncharged_bytes = 0  # sent, but not yet enough to cost a whole credit
        self._unreturned = dict.fromkeys(members, 0)  # our credits, by the member that has them
        self._unread: dict[int, deque[UnreadPacket]] = {node: deque() for node in self._unreturned}

    # As a sender

    def can_send(self) -> bool:
        return max(self._unreturned.values()) < CREDITS_PER_WINDOW

    def spend(self, size: int) -> int:
        """Count `size` bytes as sent to every member. Returns the credits that they cost."""
        credits, self._uncharged_bytes = divmod(self._uncharged_bytes + size, self.bytes_per_credit)
        if credits := min(credits, CREDITS_PER_WINDOW):
            self._unreturned = {node: held + credits for node, held in self._unreturned.items()}
        return credits

    def on_credits_returned(self, node: int, credits: int) -> None:
        if credits > self._unreturned[node]:
            raise DecodeError("it gave back more credit than it had")
        self._unreturned[node] -= credits

    def remove(self, node: int) -> None:
        del self._unreturned[node], self._unread[node]

    # As a receiver

    def add_unread(self, sender: int, last_stamp: Stamp, credits: int) -> None:
        if len(self._unread[sender]) >= 2 * CREDITS_PER_WINDOW:
            raise DecodeError("it sent past its window")
        self._unread[sender].append(UnreadPacket(last_stamp, credits))

    def blocks_a_sender(self) -> bool:
        """Whether this member has a whole window of some sender's messages unread."""
        return any(
            sum(packet.credits for packet in packets) >= CREDITS_PER_WINDOW
            for packets in self._unread.values()
        )

    def credits_to_return(self, first_unread_key: int) -> Iterator[tuple[int, int]]:
        """Remove the packets that have been read in full, and yield (sender, credits) for each."""
        for sender, packets in self._unread.items():
            while packets and packets[0].last_stamp.key < first_unread_key:
                yield sender, packets.popleft().credits
