"""Locks and resuming when a real server forgets, and the records that a group drops by itself."""

import asyncio
import logging
import time
from urllib.parse import urlsplit

import pytest
from support.groups import asynchronous, take
from support.proxy import Proxy
from support.streams import jetstream, soon, token_of, until, write

from lamport_core import GroupError, LamportClock, LockLostError, LockTimeoutError, UnavailableError
from lamport_core.group import NatsGroup

LEASE_S = 1.5
each_loss = pytest.mark.parametrize("loss", ["power cut", "hole", "older store", "lost store"])


async def prepare(servers, loss):
    """Returns a function that brings the server back without what it stores from now on."""
    await asyncio.sleep(0.05)  # for the server to write its files
    sizes, copy = servers.block_sizes(0), servers.copy_store(0)

    def lose():
        if loss in ("power cut", "hole"):
            servers.power_cut(0, sizes, is_length_synced=loss == "hole")
        elif loss == "older store":
            servers.restore_store(0, copy)
        else:
            servers.lose_store(0)
        servers.start(0)

    return lose


@each_loss
@asynchronous
async def test_the_next_holder_has_a_higher_token_and_waits_for_a_forgotten_one(
    nats_servers, name, loss
):
    with nats_servers(1) as servers, Proxy(urlsplit(servers.urls[0]).port) as link:
        old = await NatsGroup(0, link.url, name, lease_s=LEASE_S).__aenter__()
        tokens = [await token_of(old), await token_of(old)]
        lose = await prepare(servers, loss)
        tokens.append(await token_of(old))
        tokens.append(await (lock := old.lock("stock")).__aenter__())
        link.dark = True
        lose()
        async with NatsGroup(1, servers.urls, name, lease_s=LEASE_S) as new:
            async with new.lock("stock", wait_s=0) as token:
                assert not old.holds(tokens[-1])
            assert [*tokens, token] == sorted({*tokens, token})
            assert token.key < 2**63
        with pytest.raises(asyncio.CancelledError):  # noqa: PT012
            link.dark = False
            await asyncio.sleep(20)
        with pytest.raises(LockLostError, match=r"lost writes|history was lost"):
            await lock.__aexit__(asyncio.CancelledError, asyncio.CancelledError(), None)
        await old.__aexit__(None)


@asynchronous
async def test_a_longer_lease_that_the_group_has_used_is_waited_out(nats_servers, name, caplog):
    with nats_servers(1) as servers, Proxy(urlsplit(servers.urls[0]).port) as link:
        async with NatsGroup(0, link.url, name, lease_s=3) as old:
            async with old.lock("stock"), NatsGroup(1, servers.urls, name, lease_s=1) as new:
                with pytest.raises(LockTimeoutError):
                    await new.lock("stock", wait_s=0).__aenter__()
            assert "has lease_s=1, and the holder of the lock 'stock' has 3." in caplog.text
            lose = await prepare(servers, "power cut")
            token = await (lock := old.lock("stock")).__aenter__()
            link.dark = True
            lose()
            async with NatsGroup(1, servers.urls, name, lease_s=1) as new, new.lock("stock"):
                assert not old.holds(token)
            await lock.__aexit__(ValueError, ValueError(), None)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["older store", "lost store"])
@asynchronous
async def test_a_whole_cluster_forgets_a_holder(nats_servers, name, loss):
    with nats_servers(3, advertise=False) as servers, Proxy(servers.ports[0]) as link:
        async with NatsGroup(0, link.url, name, replicas=3, lease_s=4) as old:
            await token_of(old)
            copies = [servers.copy_store(number) for number in range(3)]
            last = await (lock := old.lock("stock")).__aenter__()
            link.dark = True
            for number, copy in enumerate(copies):
                if loss == "older store":
                    servers.restore_store(number, copy)
                else:
                    servers.lose_store(number)
            for number in range(3):
                servers.start(number)
            new = NatsGroup(1, servers.urls, name, replicas=3, lease_s=4)
            async with new, new.lock("stock") as token:
                assert token > last
                assert not old.holds(last)
            await lock.__aexit__(ValueError, ValueError(), None)


@asynchronous
async def test_a_holder_keeps_its_lock_through_a_restart_only_if_it_was_never_in_doubt(
    nats_servers, name
):
    async def hold(group):
        async with group.lock("stock") as token:
            for down_s in 0, 2:
                servers.kill(0)
                await asyncio.sleep(down_s)
                servers.start(0)
                await group.broadcast_and_wait(b"")
                await asyncio.sleep(0.3)
                survived.append(group.holds(token))

    survived = []
    with nats_servers(1) as servers:
        async with NatsGroup(0, servers.urls, name, lease_s=2.5) as group:
            with pytest.raises(LockLostError, match="restarted"):
                await hold(group)
    assert survived == [True]


@asynchronous
async def test_a_new_stream_waits_for_one_lease_and_says_why(nats_url, new_name, caplog):
    clock, start = LamportClock(0), time.monotonic()
    async with NatsGroup(0, nats_url, new_name, lease_s=2.2, clock=clock) as group:
        async with group.lock("stock", wait_s=0) as token:
            assert time.monotonic() - start >= 2.2
            assert abs(token.time / 10_000 - time.time()) < 60
            assert (await group.broadcast_and_wait(b"", fence=token)).time == clock.time < 10
        assert [it.levelno for it in caplog.records if "is new" in it.message] == [logging.WARNING]
    caplog.clear()
    async with NatsGroup(1, nats_url, new_name, lease_s=2) as group:
        assert await token_of(group) > token
    assert not caplog.records


@pytest.mark.parametrize("loss", ["power cut", "hole", "older store"])
@asynchronous
async def test_resuming_past_a_lost_tail_is_refused(nats_servers, name, loss):
    with nats_servers(1) as servers:
        async with NatsGroup(0, servers.urls, name) as group:
            stream_id, history = group.stream_id, await write(group, 5)
            lose = await prepare(servers, loss)
            last = (await write(group, 10))[-1][0]
        lose()
        async with NatsGroup(0, servers.urls, name) as group:
            later = await write(group, 15)
        with pytest.raises(GroupError, match="lost writes"):
            await NatsGroup(1, servers.urls, name, after=last, stream_id=stream_id).__aenter__()
        resume = {"after": history[-1][0], "stream_id": stream_id}
        async with NatsGroup(1, servers.urls, name, **resume) as group:
            assert await take(group, 15) == later
        async with NatsGroup(1, servers.urls, name) as group:
            assert await take(group, 20) == history + later


@pytest.mark.parametrize("how", ["purge", "max_age"])
@asynchronous
async def test_an_emptied_stream_can_be_joined(nats_url, name, how):
    async def empty():
        async with jetstream(nats_url) as js:
            if how == "purge":
                return await js.purge_stream(f"lamport_{name}")
            await js.update_stream(
                (await js.stream_info(f"lamport_{name}")).config, max_age=2, duplicate_window=1
            )
            while (await js.stream_info(f"lamport_{name}")).state.messages:
                await asyncio.sleep(0.1)

    async with NatsGroup(0, nats_url, name) as idle:
        tokens, history = [await token_of(idle)], await write(idle, 3)
        await empty()
        async with NatsGroup(1, nats_url, name, after="now") as group:
            assert group.stream_id == idle.stream_id
            tokens.append(await token_of(group))
            history += await write(group, 1)
        assert await take(idle, 4) == history
    await empty()
    async with NatsGroup(1, nats_url, name, lease_s=1) as group:
        assert group.stream_id != idle.stream_id
        assert tokens[0] < tokens[1] < await token_of(group)
        with pytest.raises(GroupError, match="history was lost"):
            await anext(group)


@asynchronous
async def test_lock_records_go_and_messages_stay(nats_servers, name):
    with nats_servers(1) as servers:
        history, url = [], servers.urls[0]
        async with NatsGroup(0, url, name, lease_s=2, max_bytes=2**23) as group:
            for _ in range(60):  # 13 MB of lock records
                async with group.lock("stock") as token:
                    history.append((await group.broadcast_and_wait(b"in", fence=token), b"in"))
                with pytest.raises(LockLostError):
                    await group.broadcast_and_wait(b"out", fence=token)
                await asyncio.gather(*(token_of(group, f"{each:1000}") for each in range(100)))
        servers.kill(0)
        servers.start(0)
        for skipped in 0, 30:
            after = history[skipped - 1][0] if skipped else 0
            async with NatsGroup(1, url, name, after=after) as group:
                assert await soon(take(group, 60 - skipped)) == history[skipped:]
        async with jetstream(url) as js:
            assert (await js.stream_info(f"lamport_{name}")).state.bytes < 3 * 2**20


@asynchronous
async def test_an_idle_member_writes_nothing(nats_url, name):
    async with NatsGroup(None, nats_url, name, lease_s=0.2), jetstream(nats_url) as js:
        before = (await js.stream_info(f"lamport_{name}")).state.last_seq
        await asyncio.sleep(0.5)
        assert (await js.stream_info(f"lamport_{name}")).state.last_seq == before


@asynchronous
async def test_a_waiter_with_slow_replies_does_not_enter_and_lets_the_next_one_by(nats_url, name):
    with Proxy(urlsplit(nats_url).port) as link:
        slow = NatsGroup(0, link.url, name, lease_s=1)
        async with slow, NatsGroup(1, nats_url, name) as other:
            link.delay_s = 0.45
            waiting = asyncio.create_task(token_of(slow))
            await asyncio.sleep(0.6)
            token = await soon(token_of(other))
            assert not waiting.done()
            link.delay_s = 0
            assert await soon(waiting) > token


@asynchronous
async def test_servers_that_are_down_are_not_taken_for_a_busy_lock(nats_servers, name):
    with nats_servers(1) as servers:
        async with NatsGroup(0, servers.urls, name, lease_s=1, timeout_s=4) as group:
            await token_of(group)
            servers.kill(0)
            with pytest.raises(UnavailableError, match="has not answered"):
                await group.lock("stock", wait_s=0).__aenter__()
            await until(lambda: group.status().failure)
            with pytest.raises(UnavailableError, match="timeout_s=4"):
                await token_of(group)
