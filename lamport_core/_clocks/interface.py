"""What every clock has. It needs `typing`, so the package loads it only when it is asked for."""

from typing import Protocol, TypeVar, runtime_checkable

StampT = TypeVar("StampT")


@runtime_checkable
class Clock(Protocol[StampT]):
    """A clock whose stamps are of the type StampT.

    If one event happened before another, its stamp is lower. A call that raises changes nothing.
    """

    @property
    def node(self) -> int | str:
        """The node whose events this clock counts."""

    def tick(self) -> StampT:
        """Count a local event and return its stamp."""

    def send(self) -> StampT:
        """Count the sending of a message and return the stamp for it to carry."""

    def recv(self, remote: StampT, /) -> StampT:
        """Count the receipt of a message with this stamp, and return the receipt's."""

    def merge(self, remote: StampT, /) -> None:
        """Put every later event after this stamp, without counting an event."""
