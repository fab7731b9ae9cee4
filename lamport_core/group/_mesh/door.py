"""Turns connections into members. A member dials those with lower nodes, and answers the rest.

It keeps listening once the group has formed, to refuse whoever claims a node that is taken.
"""

import asyncio
import os
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..._clocks.accepted import Clock
from ...errors import DecodeError, GroupError
from . import wire
from .addresses import MAX_MEMBERS, Address, Tls
from .link import Link
from .wire import PREAMBLE, VERSION, Frame

MAX_STRANGERS = 2 * MAX_MEMBERS


class Door:
    def __init__(
        self,
        members: dict[int, Address],
        clock: Clock,
        mutex: str,
        tls: Tls | None,
        admit: Callable[[Link, dict[str, Any]], None],
        fail: Callable[[str], None],
        is_over_for: Callable[[int], bool],
    ) -> None:
        self._node, self._members, self._clock, self._mutex = clock.node, members, clock, mutex
        self._tls, self._admit, self._fail, self._is_over_for = tls, admit, fail, is_over_for
        self._listed = {str(node): str(address) for node, address in members.items()}
        self.missing = {node: "it has not called" for node in members if node != self._node}
        self._strangers: dict[Link, asyncio.TimerHandle] = {}
        self._dialled: dict[Link, int] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._server: asyncio.Server | None = None

    async def open(self, timeout_s: float, beat_ms: int) -> None:
        self._timeout_s, self._beat_ms, address = timeout_s, beat_ms, self._members[self._node]
        try:
            self._server = await address.listen(self._accept, self._tls, timeout_s)
        except OSError as error:
            raise GroupError(
                f"node {self._node} cannot listen on {address}: {error}. Is that this machine's "
                "address, and does no other process use this node?"
            ) from None
        lower = [node for node in self._members if node < self._node]
        self._tasks = [asyncio.create_task(self._dial(node)) for node in lower]

    async def close(self) -> None:
        if self._server:
            address = self._members[self._node]
            if address.port is None:
                with suppress(OSError):
                    os.unlink(address.host)
            self._server.close()
        for link in [*self._strangers, *self._dialled]:
            self._dismiss(link)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def on_frame(self, link: Link, kind: int, body: bytes) -> None:
        dialled = self._dialled.get(link)
        try:
            if link.version != VERSION:
                raise GroupError(
                    f"a member speaks wire version {link.version}, and node {self._node} "
                    f"version {VERSION}. Run one release of lamport-core on all."
                )
            if kind == Frame.ABORT and dialled is not None:
                raise GroupError(body.decode(errors="replace"))
            if kind == Frame.FAREWELL:
                raise DecodeError("it is still in an earlier mesh, which cannot be joined again")
            if kind != Frame.HELLO:
                raise DecodeError("it did not say hello")
            hello = wire.unpack_hello(body)
            if (
                dialled is None
                and hello["node"] in self._members
                and self._is_over_for(hello["node"])
            ):
                link.send(PREAMBLE + wire.frame(Frame.FAREWELL))  # a new mesh may start here soon
                return link.close()
            self._check(hello, dialled)
        except DecodeError as error:
            link.drop(str(error))
        except GroupError as error:
            if dialled is None:
                link.send(PREAMBLE + wire.frame(Frame.ABORT, str(error).encode()))
            link.close()
            if self.missing:  # a group that has formed goes on
                self._fail(str(error))
        else:
            if dialled is None:
                link.send(self._greeting())
            self._forget(link)
            link.node, link.max_frame = hello["node"], wire.MAX_FRAME
            del self.missing[link.node]
            self._admit(link, hello)

    def on_frames_done(self) -> None:
        pass

    def on_lost(self, link: Link, cause: str) -> None:
        self._forget(link)

    def _check(self, hello: dict[str, Any], dialled: int | None) -> None:
        node, own = hello["node"], self._node
        if node == own or (node in self._members and node not in self.missing):
            raise GroupError(f"two members use node {node}")
        if hello["members"] != self._listed or node not in self._members:
            raise GroupError(
                f"nodes {node} and {own} disagree on the members: {hello['members']!r:.2000} "
                f"against {self._listed!r:.2000}"
            )
        if hello["mutex"] != self._mutex:
            raise GroupError(f"nodes {node} and {own} disagree on the mutex option")
        if node < own if dialled is None else node != dialled:
            raise GroupError(f"node {node} answered at another member's address")

    def _greeting(self) -> bytes:
        fields = self._node, self._listed, self._mutex, self._clock.time, self._beat_ms
        return PREAMBLE + wire.pack_hello(*fields)

    def _accept(self) -> Link:
        if len(self._strangers) >= MAX_STRANGERS:
            self._dismiss(next(iter(self._strangers)))
        link, loop = Link(self), asyncio.get_running_loop()
        self._strangers[link] = loop.call_later(self._timeout_s, self._dismiss, link)
        return link

    def _dismiss(self, link: Link) -> None:
        self._forget(link)
        link.drop("it did not say hello")

    def _forget(self, link: Link) -> None:
        self._dialled.pop(link, None)
        if timer := self._strangers.pop(link, None):
            timer.cancel()

    async def _dial(self, node: int) -> None:
        pause_s = 0.005
        while node in self.missing:
            link = Link(self)
            self._dialled[link] = node
            try:
                await self._members[node].dial(link, self._tls)
                link.send(self._greeting())
                self.missing[node] = "it has not answered"
                cause = await asyncio.shield(link.closed)
            except ssl.SSLCertVerificationError as error:
                self._fail(f"node {node} at {self._members[node]} is not trusted: {error}")
                return
            except OSError as error:
                cause = str(error) or "its connection closed"
                self._dismiss(link)
            if node in self.missing:
                self.missing[node] = cause
                await asyncio.sleep(pause_s := min(2 * pause_s, 0.2))
