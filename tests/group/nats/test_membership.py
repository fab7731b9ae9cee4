"""Free nodes, members(), status() and trim()."""

import asyncio
import dataclasses
import signal

import pytest
from support.groups import asynchronous, joined, next_line, next_stamp, start_member, take
from support.helpers import needs_unix
from support.streams import refusal, soon, stored_messages, token_of, until, write

from lamport_core import GroupError, LamportClock
from lamport_core.group import NatsGroup
from lamport_core.protocols._stream.session import nodes


@asynchronous
async def test_members_are_those_that_run(make):
    a, b, c = make(3)
    with pytest.raises(GroupError, match="async with"):
        await a.members()
    await asyncio.gather(*(group.__aenter__() for group in (a, b, c)))
    assert await a.members() == await c.members() == {0: "", 1: "", 2: ""}
    await b.__aexit__(None)
    assert await a.members() == {0: "", 2: ""}
    await asyncio.gather(a.__aexit__(None), c.__aexit__(None))
    assert [a.node, b.node, c.node] == [0, 1, 2]


@asynchronous
async def test_status_counts_what_is_unconfirmed_and_unread(make):
    a, b = make(2)
    assert not a.status().connected
    async with joined(a, b):
        await a.broadcast(b"1")
        assert a.status().unconfirmed == 1
        await a.broadcast_and_wait(b"2")
        await until(lambda: b.status().unread == 2)
        await anext(a)
        status = {"connected": True, "unconfirmed": 0, "unread": 1, "failure": None}
        await until(lambda: dataclasses.asdict(a.status()) == status)
    assert not a.status().connected
    with pytest.raises(dataclasses.FrozenInstanceError):
        a.status().connected = True


@asynchronous
async def test_status_shows_an_outage(nats_servers, name):
    with nats_servers(1) as servers:
        async with NatsGroup(0, servers.urls, name) as group:
            servers.kill(0)
            await until(lambda: not group.status().connected)
            servers.start(0)
            await until(lambda: group.status().connected)


@asynchronous
async def test_members_that_start_together_get_different_nodes(nats_url, name):
    groups = [NatsGroup(None, nats_url, name, label=f"wörker {number}") for number in range(12)]
    with pytest.raises(GroupError, match="async with"):
        groups[0].node  # noqa: B018
    async with NatsGroup(65535, nats_url, name), joined(*groups):
        labels = {group.node: f"wörker {number}" for number, group in enumerate(groups)}
        assert await groups[0].members() == {**labels, 65535: ""}
        assert len(labels) == 12
        assert "two members use" in await refusal(NatsGroup(groups[0].node, nats_url, name))


@asynchronous
async def test_a_node_that_is_given_back_is_used_again_with_later_stamps(nats_url, name):
    stamps = []
    for _ in range(4):
        async with NatsGroup(None, nats_url, name) as group:
            stamps += await token_of(group), await group.broadcast_and_wait(b"")
    assert {stamp.node for stamp in stamps} == {group.node}
    for each in stamps[::2], stamps[1::2]:
        assert each == sorted(set(each))


@pytest.mark.slow
@needs_unix
@pytest.mark.parametrize("backend", ["native"], indirect=True)
@asynchronous
async def test_a_paused_member_keeps_its_node_for_its_lease(spawn, nats_url, name, monkeypatch):
    monkeypatch.setattr(nodes, "SPARE_SILENT_NODES", 1)

    async def free_node():
        async with NatsGroup(None, nats_url, name) as group:
            return group.node

    paused = start_member(spawn, "hold", node=None, servers=nats_url, name=name, lease_s=4)
    node = (await next_stamp(paused)).node
    paused.send_signal(signal.SIGSTOP)
    assert await free_node() != node
    await asyncio.sleep(4)
    assert await free_node() != node  # whose claim calls on the paused one
    await asyncio.sleep(4)
    await free_node()  # whose records show the next one how late it is
    assert await soon(free_node()) == node
    paused.send_signal(signal.SIGCONT)
    paused.stdin.write("\n")
    paused.stdin.flush()
    assert f"two members use node {node}" in await next_line(paused)


def test_a_free_node_takes_no_clock_and_a_label_is_short_text():
    url = "nats://127.0.0.1:1"
    with pytest.raises(ValueError, match="pass a node, or no clock"):
        NatsGroup(None, url, "jobs", clock=LamportClock(0))
    with pytest.raises(TypeError, match="label"):
        NatsGroup(None, url, "jobs", label=7)
    with pytest.raises(ValueError, match="1024 bytes"):
        NatsGroup(None, url, "jobs", label="é" * 513)


@asynchronous
async def test_trim_drops_only_what_is_before_its_stamp(nats_url, name):
    async with NatsGroup(0, nats_url, name, deliver=False) as group, group.lock("stock") as token:
        history = await write(group, 40, size=2**19)
        await group.trim(history[30][0])
        await group.trim(history[3][0])
        assert 10 <= len(await stored_messages(nats_url, name)) < 30
        async with NatsGroup(1, nats_url, name, after=history[29][0]) as newcomer:
            assert await take(newcomer, 10) == history[30:]
            with pytest.raises(TimeoutError):
                await newcomer.lock("stock", wait_s=0).__aenter__()
        with pytest.raises(GroupError, match="history was lost"):
            async with NatsGroup(1, nats_url, name) as from_the_start:
                await anext(from_the_start)
        with pytest.raises(GroupError, match="before is a token"):
            await group.trim(token)
        await group.trim(2**40)
    async with NatsGroup(None, nats_url, name, after="now") as newcomer:
        assert await token_of(newcomer) > history[-1][0]


@asynchronous
async def test_a_reader_gets_past_megabytes_that_it_does_not_deliver(nats_url, name):
    async with NatsGroup(0, nats_url, name) as group:
        for number in range(3):
            names = [f"{number}{each:999}" for each in range(600)]
            await asyncio.gather(*(token_of(group, each) for each in names))
        history = await write(group, 1)
        assert await soon(take(group, 1)) == history
    async with NatsGroup(1, nats_url, name) as group:
        assert await soon(take(group, 1)) == history


@pytest.mark.slow
@asynchronous
async def test_200_waiters_all_get_their_turns_and_the_holder_keeps_its_lock(nats_url, name):
    async def wait_and_leave():
        async with NatsGroup(None, nats_url, name, deliver=False) as group:
            return await token_of(group)

    async with NatsGroup(None, nats_url, name, deliver=False) as holder:
        async with holder.lead("stock") as first:
            turns = []
            for _ in range(200):
                turns.append(asyncio.create_task(wait_and_leave()))
                await asyncio.sleep(0.05)  # they share one event loop with the holder
            while len(await holder.locks()) <= 200:
                await asyncio.sleep(0.5)
        tokens = await asyncio.gather(*turns)
    assert len(set(tokens)) == 200
    assert min(tokens) > first
