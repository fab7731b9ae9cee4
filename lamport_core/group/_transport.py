"""What a group needs from the way that its members are connected."""

import asyncio
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from .._backend import Stamp


@dataclass(eq=False)
class LockRequest:
    """One task's request for a lock. The transport fills it in, and then sets `changed`."""

    name: str
    tell_if_blocked: bool = False
    blocked: bool = False  # it is known not to have been free
    token: Stamp | None = None  # from the grant on
    released: bool = False  # the release has taken effect, or the lock was lost first
    is_in_doubt: bool = False  # for good: this member stood still for too long while it held it
    lost: str | None = None  # how the lock was lost while it was held
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class TransportStatus(NamedTuple):
    connected: bool
    unconfirmed: int  # our messages that have no place in the order yet
    undelivered: int  # messages that are in the order, and not yet among the engine's deliveries


class Transport(Protocol):
    """A transport reports back to the Engine that it was made with, and fails through it."""

    max_payload: int  # known once joined, as is the next
    batch_bytes: int

    @property
    def lease_s(self) -> float:
        """How long this member may be silent before it is taken for dead."""

    async def join(self) -> None: ...

    async def leave(self, *, hurried: bool) -> None:
        """See that all that was sent reaches the others, and give up every lock.

        When hurried, give up as soon as that has made no progress for HURRIED_PATIENCE_S.
        """

    async def close(self) -> None:
        """Let go of every connection and task, promptly, whatever has happened before."""

    def enqueue(self, data: bytes) -> Stamp:
        """Stamp a payload and add it to the batch being filled."""

    def enqueue_fenced(self, data: bytes, token: Stamp) -> Stamp:
        """Likewise, for a message that counts only if the token holds its lock."""

    def enqueue_many(self, payloads: list[bytes]) -> None:
        """The same for one or more payloads, which all fit in that batch."""

    def flush(self) -> None:
        """Send the batch being filled."""

    def can_send(self) -> bool:
        """Whether another batch may be started. Set the engine's `space` when that changes."""

    def request_lock(self, request: LockRequest) -> None: ...

    def release_lock(self, request: LockRequest) -> None:
        """Release the lock, or withdraw the request."""

    def lease_left_s(self) -> float:
        """For how long nobody else can be granted a lock that we hold. Any thread may call this."""

    def status(self) -> TransportStatus: ...

    async def members(self) -> dict[int, str]: ...

    def on_read_progress(self) -> None:
        """The application wants deliveries, and may have taken some."""

    def on_failure(self, reason: str) -> None:
        """The group is about to fail. Called once."""


HURRIED_PATIENCE_S = 0.7
