"""Members' addresses: reading them, listening on one and dialling the others."""

import asyncio
import errno
import ipaddress
import os
import socket
import ssl
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from ..._common import checks

MAX_MEMBERS = 256
Tls = tuple[ssl.SSLContext, ssl.SSLContext]


@dataclass(frozen=True)
class Address:
    host: str  # or the path of a Unix socket
    port: int | None = None

    def __str__(self) -> str:
        if self.port is None:
            return f"unix:{self.host}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def is_local(self) -> bool:
        with suppress(ValueError):
            return self.port is None or ipaddress.ip_address(self.host).is_loopback
        return self.host == "localhost"

    async def listen(
        self, accept: Callable[[], asyncio.BaseProtocol], tls: Tls | None, timeout_s: float
    ) -> asyncio.Server:
        loop = asyncio.get_running_loop()
        if self.port is None:
            return await loop.create_unix_server(accept, sock=_bind_unix(self.host))
        secure: dict[str, Any] = {"ssl": tls[0], "ssl_handshake_timeout": timeout_s} if tls else {}
        return await loop.create_server(accept, self.host, self.port, **secure)

    async def dial(self, link: asyncio.BaseProtocol, tls: Tls | None) -> None:
        loop = asyncio.get_running_loop()
        if self.port is None:
            await loop.create_unix_connection(lambda: link, self.host)
            return
        context = tls[1] if tls else None
        transport, _ = await loop.create_connection(lambda: link, self.host, self.port, ssl=context)
        # A TCP socket connects to itself if the system picks the target port as its source port.
        if transport.get_extra_info("sockname") == transport.get_extra_info("peername"):
            raise ConnectionRefusedError("nothing listens there")


def _bind_unix(path: str) -> socket.socket:
    """Replace a socket file only if nobody listens on it. asyncio would replace any."""
    with suppress(FileNotFoundError), socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if stat.S_ISSOCK(os.stat(path).st_mode) and probe.connect_ex(path) == errno.ECONNREFUSED:
            os.unlink(path)
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(path)
        listener.listen()
    except OSError:
        listener.close()
        raise
    return listener


def _parse(node: int, text: object) -> Address:
    if not isinstance(text, str):
        raise checks.wrong_type(f"the address of node {node}", '"HOST:PORT" or "unix:PATH"', text)
    text = text.strip()
    if text.startswith("unix:") and 5 < len(text) < 256:
        return Address(text[5:])
    with suppress(ValueError):
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.port and parts.netloc == text and "@" not in text:
            parts.hostname.encode("idna")
            return Address(parts.hostname, parts.port)
    raise ValueError(f'the address of node {node} must be "HOST:PORT" or "unix:PATH", got {text!r}')


def checked_members(members: Mapping[int, str], node: int) -> dict[int, Address]:
    if not isinstance(members, Mapping):
        raise checks.wrong_type("members", "a mapping from node to address", members)
    if len(members) > MAX_MEMBERS:
        raise ValueError(f"a mesh may have {MAX_MEMBERS} members, got {len(members)}")
    found = {checks.node(member): _parse(member, text) for member, text in members.items()}
    if node not in found:
        raise ValueError(f"members must list every member, and lacks this one, node {node}")
    if len(set(found.values())) < len(found):
        raise ValueError("two members have the same address")
    return dict(sorted(found.items()))


def check_security(members: dict[int, Address], tls: Tls | None, insecure: bool) -> None:
    if tls is None:
        for node, address in members.items():
            if not insecure and not address.is_local():
                raise ValueError(
                    f"node {node} is at {address}, beyond loopback, where anyone could join or "
                    "listen. Pass tls=(server_context, client_context), or insecure=True."
                )
        return
    match tls:
        case (ssl.SSLContext() as server, ssl.SSLContext() as client):
            if not server.verify_mode == client.verify_mode == ssl.CERT_REQUIRED:
                raise ValueError("tls must be mutual: set verify_mode = ssl.CERT_REQUIRED on both")
            if (
                server.protocol == ssl.PROTOCOL_TLS_CLIENT
                or client.protocol == ssl.PROTOCOL_TLS_SERVER
            ):
                raise ValueError("tls must be (server_context, client_context), in that order")
        case _:
            raise checks.wrong_type("tls", "(server_context, client_context)", tls)
