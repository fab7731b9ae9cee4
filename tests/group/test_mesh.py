"""A mesh: joining, non-members, back-pressure, and members that die or freeze."""

import asyncio
import os
import signal
import socket
import ssl
import tempfile
import time
from contextlib import suppress

import pytest
from groups import (
    asynchronous,
    joined,
    killed_or_frozen,
    next_line,
    start_member,
    still_waiting,
    take,
)
from helpers import import_or_skip, needs_unix
from servers import addresses

from lamport_core import GroupError
from lamport_core.group import MeshGroup
from lamport_core.group._mesh import wire


def mesh(size, **options):
    members = addresses(size)
    return [MeshGroup(node, members, **options) for node in members]


async def join_errors(*groups):
    errors = await asyncio.gather(*(g.__aenter__() for g in groups), return_exceptions=True)
    assert all(isinstance(error, GroupError) for error in errors)
    return list(map(str, errors))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
@asynchronous
async def test_members_start_in_any_order(order):
    async def run(group, place):
        await asyncio.sleep(0.05 * place)
        async with group:
            await group.broadcast(b"%d" % place)
            return await take(group, 3)

    logs = await asyncio.gather(*map(run, mesh(3), order))
    assert logs[0] == logs[1] == logs[2]


@asynchronous
async def test_a_member_that_never_comes_is_named():
    a, _, c = mesh(3, join_timeout_s=0.5)
    assert all("lacks node 1 at 127.0.0.1" in error for error in await join_errors(a, c))


@asynchronous
async def test_members_that_disagree():
    three = addresses(3)
    two = {0: three[0], 1: three[1]}
    for error in await join_errors(MeshGroup(0, two), MeshGroup(1, three)):
        assert "disagree on the members" in error
    for error in await join_errors(MeshGroup(0, two), MeshGroup(1, two, mutex="lamport")):
        assert "disagree on the mutex" in error


@asynchronous
async def test_a_node_claimed_from_another_address():
    members = addresses(2)
    async with joined(*(MeshGroup(node, members) for node in members)) as (a, _):
        (error,) = await join_errors(MeshGroup(1, {**members, 1: addresses(1)[0]}))
        assert "two members use node 1" in error
        await a.broadcast_and_wait(b"")


@asynchronous
async def test_a_new_mesh_on_the_same_addresses():
    async def rounds(node):
        for _ in range(3):
            async with MeshGroup(node, members) as group:
                await group.broadcast_and_wait(b"")
                await asyncio.sleep(0.05 * (node == 0))
        return group

    members = addresses(2)
    assert "left" in repr(await asyncio.gather(rounds(0), rounds(1)))


@asynchronous
async def test_leaving_waits_for_a_slow_peer_to_take_the_last_frames():
    a, b = await asyncio.gather(*(group.__aenter__() for group in mesh(2)))
    b._transport._peers._links[0]._transport.pause_reading()
    await a.broadcast(bytes(2**24))
    leaving = asyncio.gather(a.__aexit__(None), b.__aexit__(None))
    await asyncio.sleep(1.3)
    b._transport._peers._links[0]._transport.resume_reading()
    assert await leaving == [None, None]


async def call(address, data):
    """Returns what comes back before the other side closes."""
    reader, writer = await asyncio.open_connection(*address.split(":"))
    writer.write(data)
    try:
        with suppress(ConnectionError):
            return await reader.read()
        return b""
    finally:
        writer.close()


@asynchronous
async def test_connections_from_non_members_are_dropped_at_once():
    members = addresses(2)
    async with joined(*(MeshGroup(node, members, timeout_s=1000) for node in members)) as (a, b):
        for junk in [
            b"GET / HTTP/1.1\r\n",
            b"\xff",
            wire.PREAMBLE + b"\xff\xff\xff\xff\x01",
            wire.PREAMBLE + wire.frame(wire.Frame.HELLO, b"[" * 100_000),
            wire.PREAMBLE + wire.frame(wire.Frame.ABORT, b"stop"),
        ]:
            assert await call(members[0], junk) == b""
        newer = wire.MAGIC + b"\3\0" + wire.frame(wire.Frame.HELLO)
        assert b"wire version 3" in await call(members[0], newer)
        await a.broadcast(b"on")
        assert (await anext(b))[1] == b"on"


@asynchronous
async def test_a_connection_that_sends_no_hello_is_dropped():
    members = addresses(1)
    async with MeshGroup(0, members, timeout_s=0.2):
        assert await call(members[0], b"") == b""


@pytest.mark.parametrize(
    "junk", [b"\xff" * 5, wire.frame(99), wire.frame(wire.Frame.PACKET, b"\7" + bytes(9))]
)
@asynchronous
async def test_a_member_that_sends_junk_is_named(junk):
    async with joined(*mesh(3)) as groups:
        groups[2]._transport._peers._links[0].send(junk)
        with pytest.raises(GroupError, match=r"node 2 at \S+ failed"):
            await anext(groups[0])
        for group in groups[1:]:
            with pytest.raises(GroupError):
                await anext(group)


@needs_unix
@asynchronous
async def test_unix_sockets_replace_only_a_dead_members_file():
    with tempfile.TemporaryDirectory() as folder:
        members = {node: f"unix:{folder}/{node}" for node in range(2)}
        with socket.socket(socket.AF_UNIX) as dead:
            dead.bind(f"{folder}/0")
        async with joined(*(MeshGroup(node, members) for node in members)) as (a, _):
            assert "cannot listen" in (await join_errors(MeshGroup(0, members)))[0]
            await a.broadcast_and_wait(b"")
            assert sorted(os.listdir(folder)) == ["0", "1"]
        assert os.listdir(folder) == []


def contexts(issuer, trusted):
    pair = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for context in pair:
        issuer.issue_cert("127.0.0.1").configure_cert(context)
        trusted.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
    return pair


@asynchronous
async def test_mutual_tls():
    trustme = import_or_skip("trustme")
    ours, theirs, members = trustme.CA(), trustme.CA(), addresses(2)
    good = contexts(ours, ours)
    async with joined(*(MeshGroup(node, members, tls=good) for node in members)) as (a, b):
        await a.broadcast(bytes(100_000))
        assert (await anext(b))[1] == bytes(100_000)
    for pair in (good, contexts(theirs, ours)), (good, None), (contexts(theirs, ours), good):
        errors = await join_errors(
            *(MeshGroup(n, members, tls=pair[n], join_timeout_s=0.5) for n in members)
        )
    assert "is not trusted" in errors[1]
    good[0].verify_mode = ssl.CERT_NONE
    with pytest.raises(ValueError, match="must be mutual"):
        MeshGroup(0, members, tls=good)


@pytest.mark.parametrize(
    ("members", "options", "error", "words"),
    [
        ({0: "192.0.2.1:7000"}, {}, ValueError, "beyond loopback"),
        ({0: "0.0.0.0:7000"}, {}, ValueError, "insecure=True"),
        ({0: "[::1]:1", 1: "db.invalid:7000"}, {}, ValueError, "node 1 is at db.invalid:7000"),
        ({1: "localhost:1"}, {}, ValueError, "lacks this one"),
        ({0: "localhost:1", 1: " LOCALHOST:1"}, {}, ValueError, "same address"),
        ({0: "localhost"}, {}, ValueError, "HOST:PORT"),
        ({0: "tcp://localhost:1"}, {}, ValueError, "HOST:PORT"),
        ({0: ("localhost", 1)}, {}, TypeError, "HOST:PORT"),
        (["localhost:1"], {}, TypeError, "mapping"),
        ({0: "localhost:1"}, {"mutex": "paxos"}, ValueError, "ricart-agrawala"),
        ({0: "localhost:1"}, {"timeout_s": 0}, ValueError, "above 0"),
        ({0: "localhost:1"}, {"tls": True}, TypeError, "server_context"),
    ],
)
def test_bad_options_are_refused_before_any_connection(members, options, error, words):
    with pytest.raises(error, match=words):
        MeshGroup(0, members, **options)


def test_the_opt_out_from_tls():
    assert repr(MeshGroup(0, {0: "192.0.2.1:7000"}, insecure=True)) == "<MeshGroup node=0 new>"


async def flood(group, count):
    for number in range(count):
        await group.broadcast(b"%1000d" % number)


@asynchronous
async def test_a_slow_reader_slows_the_sender_but_no_lock():
    members = addresses(2)
    sender = MeshGroup(0, members, window_bytes=100_000, deliver=False)
    async with joined(sender, MeshGroup(1, members, timeout_s=100)) as (_, reader):
        sending = asyncio.create_task(flood(sender, 2000))
        assert await still_waiting(sending)
        async with reader.lock("x"):
            await reader.broadcast_and_wait(b"-1")
        assert len(reader._deliveries) < 100
        numbers = [int(data) for _, data in await take(reader, 2001)]
        assert [number for number in numbers if number >= 0] == list(range(2000))
        await sending


@asynchronous
async def test_a_member_that_never_reads_cannot_deadlock():
    async with joined(*mesh(2, window_bytes=10_000, timeout_s=0.5)) as groups:
        await flood(groups[0], 200)
        for group in groups:
            await group.broadcast_and_wait(b"")
            with pytest.raises(GroupError, match="dropped its deliveries from"):
                await anext(group)


@asynchronous
async def test_a_busy_reader_and_sender_keep_the_heartbeats_going():
    async with joined(*mesh(2, timeout_s=0.4)) as (a, b):
        heartbeats = []
        link = a._transport._peers._links[1]
        real = link.send_heartbeat
        link.send_heartbeat = lambda: (heartbeats.append(1), real())
        for _ in range(20):
            await a.broadcast(b"")
            time.sleep(0.02)
        while_sending = sum(heartbeats)
        for _ in range(20):
            await anext(b)
            time.sleep(0.02)
        assert 0 < while_sending < sum(heartbeats)


@needs_unix
@killed_or_frozen
@asynchronous
async def test_every_survivor_names_a_member_that_dies_or_freezes(spawn, ending):
    async def survive(group, log):
        async def read():
            async for message in group:
                log.append(message)

        async def send():
            while True:
                await group.broadcast_and_wait(b"survivor")

        async def lock():
            while True:
                async with group.lock("x"):
                    pass

        async with group:
            return await asyncio.gather(read(), send(), lock(), return_exceptions=True)

    members, logs = addresses(4), [[], [], []]
    victim = start_member(spawn, "send", node=3, members=members, deliver=False, timeout_s=2)
    # The last member's own timeout is far longer. It must still send heartbeats as often as the
    # others need them.
    groups = [MeshGroup(node, members, timeout_s=100 if node == 2 else 2) for node in range(3)]
    survivors = asyncio.gather(*map(survive, groups, logs), return_exceptions=True)
    for _ in range(10):
        await next_line(victim)
    victim.send_signal(getattr(signal, ending))
    for errors in await survivors:
        assert [type(error) for error in errors] == [GroupError] * 3
        assert all(f"node 3 at {members[3]} failed" in str(error) for error in errors)
    longest = max(logs, key=len)
    assert all(len(log) > 800 and log == longest[: len(log)] for log in logs)


@asynchronous
async def test_a_failure_that_nobody_saw_is_raised_on_leaving(spawn):
    members = addresses(2)
    victim = start_member(spawn, "hold", node=1, members=members)
    group = await MeshGroup(0, members).__aenter__()
    await next_line(victim)
    victim.kill()
    victim.wait()
    with pytest.raises(GroupError, match="node 1"):
        await group.__aexit__(None)
