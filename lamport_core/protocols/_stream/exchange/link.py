"""A member's exchanges with the server: their replies, their timing, and giving up.

Slowness is not silence. On a slow link a reply can wait behind megabytes for any length of time, so
time alone never shows that something was lost. A connection keeps its order, though. So when a
reply is late we send a probe, and once the probe is answered, all that was sent before it has got
through.
"""

from collections.abc import Callable, Collection
from itertools import count
from math import inf
from typing import NoReturn

from ....errors import DecodeError, GroupError, UnavailableError
from ..events import Event, Notice
from . import refusals
from .server import GetInfo, Info, Purge, Refusal, Reply, Request

LONGEST_STEP_S = 1.0
PROBE_EVERY_S = 0.5  # while they go unanswered
MAX_PROBES = 1024  # the replies to older ones are ignored
RETRY_REFUSED_S = 0.2
REPORT_SILENCE_S = 2.0

OnReply = Callable[[Reply], None]
Reason = str | GroupError
Fail = Callable[[Reason], None]


def as_error(reason: Reason) -> GroupError:
    return GroupError(reason) if isinstance(reason, str) else reason


def fail_member(reason: Reason) -> NoReturn:
    raise as_error(reason)


class Link:
    def __init__(self, node: int, stream_name: str, timeout_s: float, real_now: float) -> None:
        self.node, self.stream_name, self.timeout_s = node, stream_name, timeout_s
        self.who = f"node {node}"  # in messages
        self.domain: str | None = None
        self.has_joined = False
        self.outgoing: list[tuple[int, Request]] = []
        self.events: list[Event] = []
        self.real_now = real_now  # for leases
        # For every other wait. Leaves out the time for which this process stood still, which is no
        # fault of the server's.
        self.now = 0.0
        self.known_end = 0  # a position that the stream is known to have reached
        self.answered_probe_at = -1.0  # when the latest probe that has been answered was sent
        self.last_error = "no answer"
        # The reason to give, in place of an outage, while the stream seems to lack what was read.
        self.suspected_loss: str | None = None
        self.outage_ended_at = -inf
        self.troubles = 0  # counts refusals, losses and reconnects
        # From a reconnect or a lost message until the stream has the start of its server's present
        # run. Messages wait meanwhile, or they would pass for ones from before a loss. So do
        # purges, whose positions may now be those of other records.
        self.may_have_restarted = False
        self.calls: dict[Call, None] = {}
        self._handlers: dict[int, OnReply] = {}
        self._ids = count(1)
        self._probes: dict[int, None] = {}
        self._probed_at = -1.0
        self._heard_at = 0.0
        self._reported_outage = False

    def advance(self, real_now: float) -> None:
        self.now += min(real_now - self.real_now, LONGEST_STEP_S, self.timeout_s / 2)
        self.real_now = real_now

    def send(self, request: Request, on_reply: OnReply | None = None) -> int:
        """`on_reply` gets every reply, until the returned id is forgotten."""
        request_id = next(self._ids)
        self.outgoing.append((request_id, request))
        if on_reply:
            self._handlers[request_id] = on_reply
        return request_id

    def forget(self, request_id: int) -> None:
        self._handlers.pop(request_id, None)

    def on_reply(self, request_id: int, reply: Reply) -> None:
        if handler := self._handlers.get(request_id):
            handler(reply)

    def on_tick(self) -> None:
        for call in list(self.calls):
            if call in self.calls:
                call.on_tick()
        silence_s = self.now - self._heard_at
        if self._awaits_probe() or silence_s > min(REPORT_SILENCE_S, self.timeout_s) / 2:
            self.probe()
        if silence_s > self.timeout_s:
            fail_member(self.unavailable())
        if silence_s > REPORT_SILENCE_S and not self._reported_outage:
            self._reported_outage = True
            self.warn(
                f"is waiting for stream {self.stream_name} ({self.last_error}), for at most "
                f"timeout_s={self.timeout_s}"
            )

    def is_silent(self) -> bool:
        return self._reported_outage

    def heard(self) -> None:
        """The stream has shown that it is there."""
        if self._reported_outage:
            self._reported_outage, self.outage_ended_at = False, self.now
            self.warn(f"reached stream {self.stream_name} after {self.now - self._heard_at:.1f} s")
            self.last_error = "no answer"
        self._heard_at = self.now

    def heard_heartbeat(self) -> None:
        """A consumer goes on with its heartbeats even while the stream answers nothing."""
        if not self._awaits_probe():
            self.heard()

    def _awaits_probe(self) -> bool:
        return self.answered_probe_at < self._probed_at

    def probe(self) -> None:
        sent_at = self.now
        if sent_at <= self._probed_at + (PROBE_EVERY_S if self._awaits_probe() else 0):
            return

        def on_reply(reply: Reply) -> None:
            self.answered_probe_at = max(self.answered_probe_at, sent_at)
            if isinstance(reply, Info):
                self.known_end = max(self.known_end, reply.last_position)
                self.heard()
            elif isinstance(reply, Refusal):
                self.last_error = reply.description

        self._probed_at = sent_at
        self._probes[self.send(GetInfo(), on_reply)] = None
        if len(self._probes) > MAX_PROBES:
            self.forget(oldest := next(iter(self._probes)))
            del self._probes[oldest]

    def inform(self, text: str) -> None:
        self.events.append(Notice("info", f"{self.who} {text}"))

    def warn(self, text: str) -> None:
        self.events.append(Notice("warning", f"{self.who} {text}"))

    def unavailable(self) -> UnavailableError:
        where = f"in the domain {self.domain!r}" if self.domain else "here, or else in a domain="
        return UnavailableError(
            f"stream {self.stream_name} was unavailable for timeout_s={self.timeout_s} "
            f"({self.last_error}). Are most servers up, with JetStream on {where}?"
        )

    def history_lost(self, what: str, advice: str) -> str:
        return (
            f"stream {self.stream_name} no longer has {what}: history was lost to its limits or a "
            f"power cut, or deleted. {advice}"
        )

    def changed(self, position: int) -> str:
        return (
            f"stream {self.stream_name} no longer has what was read from it, up to record "
            f"{position}. It was replaced, or its server lost writes. A member that joins now "
            "can go on. A server with sync_interval: always loses none."
        )

    def unreadable(self, position: int, error: DecodeError) -> str:
        return f"cannot read record {position} of stream {self.stream_name}: {error}"


class Wait:
    """A wait for something from the server, which is over only if that cannot be on its way.

    After `seconds`, one probe shows that our request has reached the server. The server then gets
    half as long again, and a second probe shows that whatever it sent has reached us.
    """

    def __init__(self, link: Link, seconds: float) -> None:
        self._link, self._seconds = link, seconds
        self.restart()

    def restart(self) -> None:
        self._probe_at, self._has_arrived = self._link.now + self._seconds, False

    def is_late(self) -> bool:
        return self._has_arrived or self._link.now >= self._probe_at

    def is_over(self) -> bool:
        """Call this at every tick."""
        link = self._link
        if link.now < self._probe_at:
            return False
        if link.answered_probe_at < self._probe_at:
            link.probe()
            return False
        if not self._has_arrived:
            self._probe_at, self._has_arrived = link.now + self._seconds / 2, True
            return False
        return True


class Failures:
    """Decides when to give up on something that has failed every time that it was tried.

    An outage that ends within `timeout_s` may have used up nearly all of that time, so the count
    then begins again. It does so only once, or a link that keeps breaking would be tried for ever.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self.clear()

    def clear(self) -> None:
        self._since: float | None = None
        self._final_since: float | None = None
        self._has_begun_again = False

    def __bool__(self) -> bool:
        return self._since is not None

    def add(self, refusal: Refusal | None = None) -> Reason | None:
        """Count a refusal, or else a loss. Returns the reason to give up, if there is one."""
        link = self._link
        link.troubles += 1
        if self._since is None:
            self._since = link.now
        elif self._since < link.outage_ended_at and not self._has_begun_again:
            self._since, self._has_begun_again = link.outage_ended_at, True
        if refusal:
            link.last_error = refusal.description
            if not (final := refusals.final(refusal)):
                self._final_since = None
            else:
                if self._final_since is None:
                    self._final_since = link.now
                after_s = max(final.after_s, final.once_joined_s if link.has_joined else 0)
                if link.now - self._final_since >= min(after_s, link.timeout_s / 2):
                    cause = refusal.description
                    return f"NATS refused stream {link.stream_name}: {cause}. {final.way_out}"
        if link.now - self._since > link.timeout_s:
            return link.suspected_loss or link.unavailable()
        return None


class Call:
    """A request that is repeated until it is answered, or refused with an `expected` code.

    Even such a refusal is tried again for `doubt_s`. It is first sent after `delay_s`.
    """

    def __init__(
        self,
        link: Link,
        request: Request,
        on_answer: OnReply,
        *,
        expected: Collection[int] = (),
        fail: Fail = fail_member,
        doubt_s: float = 0,
        delay_s: float = 0,
    ) -> None:
        self._link, self._request, self._on_answer = link, request, on_answer
        self._expected, self._fail = expected, fail
        self._doubt_s, self._doubt_until = min(doubt_s, link.timeout_s / 2), inf
        self._ids: list[int] = []
        self._wait, self._failures = Wait(link, 1.0), Failures(link)
        self._retry_at: float | None = link.now + delay_s
        link.calls[self] = None
        if not delay_s:
            self.send()

    def send(self) -> None:
        if self._link.may_have_restarted and isinstance(self._request, Purge):
            self._retry_at = self._link.now
            return
        self._ids.append(self._link.send(self._request, self._on_reply))
        self._wait.restart()
        self._retry_at = None

    def cancel(self) -> None:
        self._link.calls.pop(self, None)
        for request_id in self._ids:
            self._link.forget(request_id)

    def on_tick(self) -> None:
        if self._retry_at is not None:
            if self._link.now >= self._retry_at:
                self.send()
        elif self._wait.is_over() and not self._give_up(None):
            self.send()

    def _on_reply(self, reply: Reply) -> None:
        if isinstance(reply, Refusal) and reply.code in self._expected and self._is_in_doubt():
            self._link.heard()
            self._retry_at = self._link.now + RETRY_REFUSED_S
        elif not isinstance(reply, Refusal) or reply.code in self._expected:
            self.cancel()
            self._link.heard()
            self._on_answer(reply)
        elif not self._give_up(reply):
            self._retry_at = self._link.now + RETRY_REFUSED_S

    def _is_in_doubt(self) -> bool:
        self._doubt_until = min(self._doubt_until, self._link.now + self._doubt_s)
        return self._link.now < self._doubt_until

    def _give_up(self, refusal: Refusal | None) -> bool:
        if reason := self._failures.add(refusal):
            self.cancel()
            self._fail(reason)
        return reason is not None
