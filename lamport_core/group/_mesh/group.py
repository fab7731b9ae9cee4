"""MeshGroup: runs the broadcast and mutex state machines over a connection to each peer."""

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
from .._base import MESSAGE_OVERHEAD_BYTES, Group, Waiters, seconds, wake
from . import wire
from .addresses import Tls, check_security, checked_members
from .handshaker import Handshaker
from .link import Link
from .locks import MUTEXES, LocalRequest, Locks
from .window import Window
from .wire import Frame

HEARTBEATS_PER_TIMEOUT = 8  # all members use the interval of the one with the shortest timeout
LINGER_S = 1.0  # how long a failed member waits for the peers to read why it failed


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
        self._batch_bytes = min(2**18, self._window.bytes_per_credit)
        peers = self._members.keys() - {self._node}
        self._broadcast: Broadcast[bytes] = Broadcast(
            self._node, peers, clock=self._clock, max_pending=checks.MAX_COUNT
        )
        self._locks = Locks(MUTEXES[mutex], peers, self._clock, self._send_lock)
        self._handshaker = Handshaker(
            self._members, self._clock, mutex, tls, self._add_peer, self._fail, self._has_ended_for
        )
        self._links: dict[int, Link] = {}  # of the peers that are still members
        self._all_links: list[Link] = []
        self._peers_not_ready = set(peers)
        self._peer_waiters: Waiters = set()
        self._handler = _LinkHandler(self)
        self._delivered_key = 0
        self._oldest_unread: Stamp | None = None
        self._unread_ms = 0
        self._heartbeat_ms = math.ceil(timeout_s * 1000 / HEARTBEATS_PER_TIMEOUT)
        self._timer: asyncio.TimerHandle | None = None

    # Joining and leaving

    async def _join(self) -> None:
        await self._handshaker.open(self._timeout_s, self._heartbeat_ms)
        self._start_timer()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._join_timeout_s):
                while self._peers_not_ready and not self._failure:
                    await self._wait(self._peer_waiters)
        if self._peers_not_ready:
            causes = self._handshaker.missing or dict.fromkeys(
                self._peers_not_ready, "it waits for another"
            )
            named = [f"node {n} at {self._members[n]} ({cause})" for n, cause in causes.items()]
            self._fail(
                f"after join_timeout_s={self._join_timeout_s}, node {self._node} still lacks "
                + ", ".join(named)
            )
        self._check_not_failed()

    def _add_peer(self, link: Link, hello: dict[str, Any]) -> None:
        link.handler, self._links[link.node] = self._handler, link
        self._all_links.append(link)
        if hello["beat_ms"] < self._heartbeat_ms:
            self._heartbeat_ms = hello["beat_ms"]
            self._start_timer()
        try:
            # This keeps fencing tokens rising across restarts, if any member's clock persists.
            self._clock.merge(hello["time"])
        except Exception as error:
            self._fail(f"node {self._node} cannot follow the clock of node {link.node}: {error}")
        if not self._handshaker.missing:
            # No member sends a packet until all have sent READY, so by then every link exists.
            self._send_to_all(wire.frame(Frame.READY))

    def _has_ended_for(self, node: int) -> bool:
        has_left = (
            node != self._node and node not in self._handshaker.missing.keys() | self._links.keys()
        )
        return has_left or self._failure is not None

    async def _leave(self) -> None:
        self._broadcast.leave()
        self._flush()
        while self._links and not self._failure:
            await self._wait(self._peer_waiters)

    async def _close(self) -> None:
        if self._timer:
            self._timer.cancel()
        try:
            await self._handshaker.close()
            if open_links := [link.closed for link in self._all_links if not link.closed.done()]:
                await asyncio.wait(
                    open_links, timeout=LINGER_S if self._failure else self._timeout_s
                )
        finally:
            for link in self._all_links:
                link.drop("it was closed here")
        await asyncio.sleep(0)  # lets asyncio close the sockets

    def _remove_peer(self, link: Link) -> None:
        link.close()
        del self._links[link.node]
        self._window.remove(link.node)
        self._locks.remove_peer(link.node)
        wake(self._peer_waiters)
        wake(self._send_waiters)

    def _fail(self, reason: str) -> None:
        # Tell the peers the cause, so that they do not report this member as the one that died. We
        # leave it to them to close the link: closing it here could reset the connection before they
        # have read the cause.
        self._send_to_all(wire.frame(Frame.ABORT, reason[:10_000].encode(errors="replace")))
        super()._fail(reason)

    def _fail_because_of(self, link: Link, cause: str) -> None:
        link.drop(cause)
        self._fail(f"node {link.node} at {self._members[link.node]} failed: {cause}")

    def _start_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(self._heartbeat_ms / 1000, self._on_heartbeat_timer)

    def _on_heartbeat_timer(self) -> None:
        # Silence is counted in runs of this timer, not in elapsed time. So if this process stalls,
        # it does not then take its peers for dead.
        self._start_timer()
        if self._state != "leaving":
            self._send_to_all(wire.frame(Frame.HEARTBEAT))
        for link in self._links.values():
            link.silent_ms += self._heartbeat_ms
            if link.silent_ms > self._timeout_s * 1000:
                silence = f"node {self._node} heard nothing for timeout_s={self._timeout_s}"
                self._fail_because_of(
                    link, f"{silence}. It is frozen, cut off, or blocks its event loop."
                )
        self._drop_deliveries_if_stuck()
        self._on_read_progress()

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
        return self._broadcast.broadcast(data)

    def _can_send(self) -> bool:
        return self._window.can_send()

    def _flush(self) -> None:
        try:
            for packet in self._broadcast.outgoing():
                credits = 0
                if data := packet.data:
                    credits = self._window.spend(
                        sum(map(len, data)) + MESSAGE_OVERHEAD_BYTES * len(data)
                    )
                self._send_to_all(wire.pack_packet(packet, credits))
                if credits:
                    self._window.add_unread(self._node, packet.stamps[-1], credits)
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
            packet, credits = wire.unpack_packet(link.node, body)
            self._broadcast.receive(packet)
            if packet.leaving:
                link.send(wire.frame(Frame.FAREWELL))
                self._remove_peer(link)
            elif credits:
                self._window.add_unread(link.node, packet.stamps[-1], credits)
        elif kind == Frame.CREDIT:
            self._window.on_credits_returned(link.node, int.from_bytes(body[:1], "little"))
            wake(self._send_waiters)
        elif kind == Frame.LOCK:
            self._locks.receive(*wire.unpack_lock(link.node, body))
        elif kind == Frame.READY:
            self._peers_not_ready.discard(link.node)
            wake(self._peer_waiters)
        elif kind == Frame.FAREWELL and self._state == "leaving":
            self._remove_peer(link)
        elif kind != Frame.HEARTBEAT:
            raise DecodeError(f"it sent a frame of kind {kind}")

    def _deliver(self) -> None:
        if self._failure or not (messages := self._broadcast.deliverable()):
            return
        last = messages[-1][0]
        self._delivered_key = last.key
        while self._awaiting_order and self._awaiting_order[0].stamp <= last:
            self._resolve_oldest_wait(self._awaiting_order[0].stamp)
        if self._read_error:
            self._on_read_progress()
        else:
            self._deliveries += messages
            wake(self._read_waiters)

    def _on_read_progress(self) -> None:
        first_unread_key = (
            self._deliveries[0][0].key if self._deliveries else self._delivered_key + 1
        )
        for sender, credits in self._window.credits_to_return(first_unread_key):
            if sender == self._node:
                self._window.on_credits_returned(sender, credits)
                wake(self._send_waiters)
            else:
                self._send_to(sender, wire.frame(Frame.CREDIT, bytes([credits])))

    def _drop_deliveries_if_stuck(self) -> None:
        """Break a possible deadlock: our unread messages block a sender, and the application, which
        reads nothing, may be waiting for that same sender."""
        oldest = (
            self._deliveries[0][0] if self._deliveries and self._window.blocks_a_sender() else None
        )
        stuck = oldest is not None and oldest == self._oldest_unread and not self._failure
        self._oldest_unread, self._unread_ms = (
            oldest,
            self._unread_ms + self._heartbeat_ms if stuck else 0,
        )
        if self._unread_ms >= self._timeout_s * 1000:
            self._deliveries.clear()
            self._read_error = (
                f"node {self._node} dropped its deliveries from {oldest} on: it held up a sender "
                f"and read none for timeout_s={self._timeout_s}. Read in a task of its own, or "
                "raise window_bytes or timeout_s."
            )

    @asynccontextmanager
    async def _hold_lock(self, name: str) -> AsyncIterator[Stamp]:
        request = LocalRequest(name)
        self._locks.request(request)
        try:
            if request.token is not None:
                await asyncio.sleep(0)  # granted at once, but other tasks still need to run
            while request.token is None:
                await self._wait(request.waiters)
                self._check_open()
            yield request.token
        finally:
            try:
                self._locks.release(request)
            except Exception as error:  # the peers must not wait for a release that never comes
                self._fail(f"node {self._node} failed: {error}")


class _LinkHandler:
    """The callbacks for links. A separate class keeps them out of MeshGroup's public methods."""

    def __init__(self, group: MeshGroup) -> None:
        self._group = group

    def on_frame(self, link: Link, kind: int, body: bytes) -> None:
        group = self._group
        try:
            group._on_frame(link, kind, body)
        except (DecodeError, OrderError) as error:
            group._fail_because_of(link, str(error))
        except Exception as error:
            group._fail(f"node {group._node} failed on a frame from node {link.node}: {error}")

    def on_frames_done(self) -> None:
        if self._group._flush_scheduled:  # that flush will send the ack along with its data
            self._group._deliver()
        else:
            self._group._flush()

    def on_lost(self, link: Link, cause: str) -> None:
        if link.node in self._group._links:
            self._group._fail_because_of(link, cause)
