"""What a member tells the program that runs it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ..._backend import Stamp


class Joined(NamedTuple):
    pass


class Left(NamedTuple):
    pass


class Ordered(NamedTuple):
    """A batch of ours has its place in the stream. `records.final_time` gives the final stamps."""

    sent: Sequence[Stamp]
    time_before: int


class Delivered(NamedTuple):
    messages: list[tuple[Stamp, bytes]]


class ReadFailed(NamedTuple):
    """There will be no more deliveries. Sending and locks go on."""

    reason: str


class Granted(NamedTuple):
    key: object
    token: Stamp


class Released(NamedTuple):
    """A lock that was granted is no longer ours."""

    key: object
    lost: str | None  # the reason, if its lease ended first


class Notice(NamedTuple):
    """For the log. A "misuse" is also for the programmer."""

    level: Literal["debug", "info", "warning", "misuse"]
    text: str


Event = Joined | Left | Ordered | Delivered | ReadFailed | Granted | Released | Notice
