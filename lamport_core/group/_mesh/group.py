"""Joins the links to the broadcast and mutex state machines."""

import asyncio
import math
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal, SupportsIndex

from ..._backend import Stamp
from ..._clocks.accepted import Clock
from ..._common import checks
from ...errors import DecodeError, OrderError
from ...protocols import Broadcast, MutexMessage
from .._base import MESSAGE_COST, Group, Waiters, seconds, wake
from . import wire
from .addresses import Tls, check_security, checked_members
from .door import Door
from .link import Link
from .locks import MUTEXES, Claim, Locks
from .window import Window
from .wire import Frame

BEATS = 8  # in the shortest timeout of any member
LINGER_S = 1.0  # for the cause of a failure to reach the peers


class MeshGroup(Group):
    """Total-order broadcast and locks among a fixed set of processes, with nothing to install.

    `members` maps every node, this one too, to "HOST:PORT" or "unix:PATH", and is
    the same at each. If one dies or is silent for `timeout_s`, the rest raise
    GroupError. Addresses beyond loopback need `tls`, or `insecure=True`.

    Senders wait once they are `window_bytes` ahead of the slowest reader. A member
    that never reads its deliveries should pass `deliver=False`.
    """

    _max_payload = wire.MAX_PAYLOAD

    def __init__(
        self,
        node: SupportsIndex,
        members: Mapping[int, str],
        *,
        clock: Clock | None = None,
        deliver: bool = True,
        mutex: Literal["ricart-agrawala", "lamport"] = "ricart-agrawala",
        timeout_s: float = 10,
        join_timeout_s: float = 30,
        window_bytes: SupportsIndex = 2**25,
        tls: Tls | None = None,
        insecure: bool = False,
    ) -> None:
        super().__init__(node, clock, deliver, timeout_s)
        self._members = checked_members(members, self._node)
        check_security(self._members, tls, insecure)
        if mutex not in list(MUTEXES):
            raise ValueError(f"mutex must be one of {list(MUTEXES)}, got {mutex!r}")
        self._join_timeout_s = seconds(join_timeout_s, "join_timeout_s")
        self._window = Window(self._members, checks.integer(window_bytes, "window_bytes", 2**40))
        self._batch_bytes = min(2**18, self._window.portion_bytes)
        peers = self._members.keys() - {self._node}
        self._core: Broadcast[bytes] = Broadcast(
            self._node, peers, clock=self._clock, max_pending=checks.MAX_COUNT
        )
        self._locks = Locks(MUTEXES[mutex], peers, self._clock, self._send_lock)
        self._door = Door(
            self._members, self._clock, mutex, tls, self._admit, self._fail, self._is_over_for
        )
        self._links: dict[int, Link] = {}  # of the peers that are still members
        self._all_links: list[Link] = []
        self._unready = set(peers)
        self._peer_waiters: Waiters = set()
        self._handler = _Handler(self)
        self._delivered_key = 0
        self._oldest_unread: Stamp | None = None
        self._unread_ms = 0
        self._beat_ms = math.ceil(timeout_s * 1000 / BEATS)
        self._timer: asyncio.TimerHandle | None = None

    # Joining and leaving

    async def _join(self) -> None:
        await self._door.open(self._timeout_s, self._beat_ms)
        self._start_timer()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._join_timeout_s):
                while self._unready and not self._failure:
                    await self._wait(self._peer_waiters)
        if self._unready:
            causes = self._door.missing or dict.fromkeys(self._unready, "it waits for another")
            named = [f"node {n} at {self._members[n]} ({cause})" for n, cause in causes.items()]
            self._fail(
                f"after join_timeout_s={self._join_timeout_s}, node {self._node} still lacks "
                + ", ".join(named)
            )
        self._check_sound()

    def _admit(self, link: Link, hello: dict[str, Any]) -> None:
        link.handler, self._links[link.node] = self._handler, link
        self._all_links.append(link)
        if hello["beat_ms"] < self._beat_ms:
            self._beat_ms = hello["beat_ms"]
            self._start_timer()
        try:
            # Tokens then rise over restarts, if any member's clock does.
            self._clock.merge(hello["time"])
        except Exception as error:
            self._fail(f"node {self._node} cannot follow the clock of node {link.node}: {error}")
        if not self._door.missing:
            # Nobody sends before all are ready, so no packet is ever for a link still to come.
            self._send_to_all(wire.frame(Frame.READY))

    def _is_over_for(self, node: int) -> bool:
        has_left = node != self._node and node not in self._door.missing.keys() | self._links.keys()
        return has_left or self._failure is not None

    async def _leave(self) -> None:
        self._core.leave()
        self._flush()
        while self._links and not self._failure:
            await self._wait(self._peer_waiters)

    async def _close(self) -> None:
        if self._timer:
            self._timer.cancel()
        try:
            await self._door.close()
            if open_links := [link.closed for link in self._all_links if not link.closed.done()]:
                await asyncio.wait(
                    open_links, timeout=LINGER_S if self._failure else self._timeout_s
                )
        finally:
            for link in self._all_links:
                link.drop("it was closed here")
        await asyncio.sleep(0)  # in which asyncio closes the sockets

    def _part_from(self, link: Link) -> None:
        link.close()
        del self._links[link.node]
        self._window.remove(link.node)
        self._locks.remove_peer(link.node)
        wake(self._peer_waiters)
        wake(self._room_waiters)

    def _fail(self, reason: str) -> None:
        # The peers hear the cause, and so do not blame this member. They then close the link:
        # closing it here could reset it before they have read why.
        self._send_to_all(wire.frame(Frame.ABORT, reason[:10_000].encode(errors="replace")))
        super()._fail(reason)

    def _blame(self, link: Link, cause: str) -> None:
        link.drop(cause)
        self._fail(f"node {link.node} at {self._members[link.node]} failed: {cause}")

    def _start_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(self._beat_ms / 1000, self._beat)

    def _beat(self) -> None:
        # Silence is counted in beats, not seconds, so a stall of this process blames nobody.
        self._start_timer()
        if self._state != "leaving":
            self._send_to_all(wire.frame(Frame.HEARTBEAT))
        for link in self._links.values():
            link.silent_ms += self._beat_ms
            if link.silent_ms > self._timeout_s * 1000:
                silence = f"node {self._node} heard nothing for timeout_s={self._timeout_s}"
                self._blame(link, f"{silence}. It is frozen, cut off, or blocks its event loop.")
        self._watch_the_reader()
        self._note_reading()

    # Sending

    def _send_to_all(self, data: bytes) -> None:
        if not self._failure:
            for link in self._links.values():
                link.send(data)

    def _send_to(self, node: int, data: bytes) -> None:
        if not self._failure and self._state not in ("leaving", "left"):
            self._links[node].send(data)

    def _send_lock(self, node: int, name: str, message: MutexMessage) -> None:
        self._send_to(node, wire.pack_lock(name, message))

    def _enqueue(self, data: bytes) -> Stamp:
        return self._core.broadcast(data)

    def _may_send(self) -> bool:
        return self._window.is_open()

    def _flush(self) -> None:
        try:
            for packet in self._core.outgoing():
                portions = 0
                if data := packet.data:
                    portions = self._window.spend(sum(map(len, data)) + MESSAGE_COST * len(data))
                self._send_to_all(wire.pack_packet(packet, portions))
                if portions:
                    self._window.borrow(self._node, packet.stamps[-1], portions)
        except Exception as error:  # the user's clock may be closed, or its disk full
            self._fail(f"node {self._node} failed: {error}")
        self._deliver()

    # Receiving

    def _on_frame(self, link: Link, kind: int, body: bytes) -> None:
        if kind == Frame.ABORT:
            link.close()
            self._fail(body.decode(errors="replace"))
        elif self._failure:
            pass
        elif kind == Frame.PACKET:
            packet, portions = wire.unpack_packet(link.node, body)
            self._core.receive(packet)
            if packet.leaving:
                link.send(wire.frame(Frame.FAREWELL))
                self._part_from(link)
            elif portions:
                self._window.borrow(link.node, packet.stamps[-1], portions)
        elif kind == Frame.CREDIT:
            self._window.refund(link.node, int.from_bytes(body[:1], "little"))
            wake(self._room_waiters)
        elif kind == Frame.LOCK:
            self._locks.receive(*wire.unpack_lock(link.node, body))
        elif kind == Frame.READY:
            self._unready.discard(link.node)
            wake(self._peer_waiters)
        elif kind == Frame.FAREWELL and self._state == "leaving":
            self._part_from(link)
        elif kind != Frame.HEARTBEAT:
            raise DecodeError(f"it sent a frame of kind {kind}")

    def _deliver(self) -> None:
        if self._failure or not (messages := self._core.deliverable()):
            return
        last = messages[-1][0]
        self._delivered_key = last.key
        while self._unplaced and self._unplaced[0][0] <= last:
            self._place(self._unplaced[0][0])
        if self._unreadable:
            self._note_reading()
        else:
            self._ready += messages
            wake(self._read_waiters)

    def _note_reading(self) -> None:
        unread = self._ready[0][0].key if self._ready else self._delivered_key + 1
        for sender, portions in self._window.read_below(unread):
            if sender == self._node:
                self._window.refund(sender, portions)
                wake(self._room_waiters)
            else:
                self._send_to(sender, wire.frame(Frame.CREDIT, bytes([portions])))

    def _watch_the_reader(self) -> None:
        """A member that holds up a sender and reads nothing may be waiting for that sender."""
        oldest = self._ready[0][0] if self._ready and self._window.is_full() else None
        stuck = oldest is not None and oldest == self._oldest_unread and not self._failure
        self._oldest_unread, self._unread_ms = (
            oldest,
            self._unread_ms + self._beat_ms if stuck else 0,
        )
        if self._unread_ms >= self._timeout_s * 1000:
            self._ready.clear()
            self._unreadable = (
                f"node {self._node} dropped its deliveries from {oldest} on: it held up a sender "
                f"and read none for timeout_s={self._timeout_s}. Read in a task of its own, or "
                "raise window_bytes or timeout_s."
            )

    @asynccontextmanager
    async def _hold(self, name: str) -> AsyncIterator[Stamp]:
        claim = Claim(name)
        self._locks.claim(claim)
        try:
            if claim.token is not None:
                await asyncio.sleep(0)  # a member that is alone still shares its event loop
            while claim.token is None:
                await self._wait(claim.waiters)
                self._check_open()
            yield claim.token
        finally:
            try:
                self._locks.drop(claim)
            except Exception as error:  # the peers must not wait for a release that never comes
                self._fail(f"node {self._node} failed: {error}")


class _Handler:
    """What links call, kept apart so that it is not among the group's public methods."""

    def __init__(self, group: MeshGroup) -> None:
        self._group = group

    def on_frame(self, link: Link, kind: int, body: bytes) -> None:
        group = self._group
        try:
            group._on_frame(link, kind, body)
        except (DecodeError, OrderError) as error:
            group._blame(link, str(error))
        except Exception as error:
            group._fail(f"node {group._node} failed on a frame from node {link.node}: {error}")

    def on_frames_done(self) -> None:
        if self._group._flush_is_due:  # the ack can ride on that data
            self._group._deliver()
        else:
            self._group._flush()

    def on_lost(self, link: Link, cause: str) -> None:
        if link.node in self._group._links:
            self._group._blame(link, cause)
