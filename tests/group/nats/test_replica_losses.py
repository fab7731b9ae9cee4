"""A Replica whose stream loses history: to a limit, a power cut, a purge or a deletion."""

import asyncio
import re
from contextlib import suppress

import pytest
from support.groups import asynchronous
from support.proxy import Proxy
from support.replicas import PADDING, Journal, fill, numbers, stored_snapshots
from support.streams import jetstream, soon, token_of, until, write

from lamport_core import GroupError
from lamport_core.group import NatsGroup, Replica, _replica
from lamport_core.protocols._stream.history import deliveries


@pytest.fixture
def name(new_name):
    """The replicas create their streams themselves."""
    return new_name


async def start(url, name, words=(), timeout_s=60, **options):
    """The words of a new replica that has submitted these."""
    group, machine = NatsGroup(None, url, name, timeout_s=timeout_s), Journal()
    async with Replica(group, machine, **options) as replica:
        for word in words:
            await replica.submit(word.encode())
    return machine.words


async def snapshot_named_in_refusal(url, name, **options):
    with pytest.raises(GroupError) as caught:
        await soon(start(url, name, **options))
    return re.search("recover_from='(.+?)'", str(caught.value))[1]


@asynchronous
async def test_a_deleted_streams_snapshot_is_kept_and_taken_only_if_asked(nats_url, name):
    await fill(NatsGroup(0, nats_url, name), numbers(20))
    async with jetstream(nats_url) as js:
        before = await stored_snapshots(js, name)
        await js.delete_stream(f"lamport_{name}")
        latest = await snapshot_named_in_refusal(nats_url, name, snapshot_every=1)
        assert await snapshot_named_in_refusal(nats_url, name, recover_from="another") == latest
        assert await stored_snapshots(js, name) == before
    both = await asyncio.gather(*(start(nats_url, name, it, recover_from=latest) for it in "ab"))
    assert [words[:19] for words in both] == [numbers(19)] * 2
    for options in {}, {"recover_from": latest}:
        assert sorted((await start(nats_url, name, **options))[19:]) == ["a", "b"]


@asynchronous
async def test_a_replica_starts_empty_once_the_bucket_is_deleted_too(nats_url, name):
    await fill(NatsGroup(0, nats_url, name), numbers(20))
    async with jetstream(nats_url) as js:
        await js.delete_stream(f"lamport_{name}")
        await js.delete_object_store(f"lamport_{name}")
    assert await start(nats_url, name, "a") == ["a"]


@asynchronous
async def test_recover_from_skips_nothing_that_the_stream_still_has(nats_url, name):
    await fill(NatsGroup(0, nats_url, name), numbers(5))
    async with jetstream(nats_url) as js:
        (latest,), _ = await stored_snapshots(js, name)
    assert await start(nats_url, name, recover_from=latest.id) == numbers(5)


@pytest.mark.parametrize("ending", [None, ValueError, KeyboardInterrupt])
@asynchronous
async def test_a_replica_that_leaves_a_limited_stream_stores_a_snapshot(nats_url, name, ending):
    with suppress(ValueError, KeyboardInterrupt):
        async with Replica(NatsGroup(0, nats_url, name, max_bytes=2**23), Journal()) as replica:
            await replica.submit(b"last")
            if ending:
                raise ending
    newcomer = await fill(NatsGroup(0, nats_url, name), "")
    assert (newcomer.restored, newcomer.words) == ([1], ["last"])


@asynchronous
async def test_lock_traffic_after_the_last_replica_has_left_drops_no_submit(nats_url, name):
    async def lock_often(number):
        for _ in range(45):
            await token_of(group, f"{number:1000}")

    options = {"max_bytes": 2**23, "lease_s": 2}
    await fill(NatsGroup(0, nats_url, name, **options), "abc", every=100)
    async with NatsGroup(1, nats_url, name, deliver=False, **options) as group:
        await asyncio.gather(*map(lock_often, range(100)))
    assert await start(nats_url, name, "d", timeout_s=5) == list("abcd")


@asynchronous
async def test_a_running_replica_makes_up_for_a_purge(nats_url, name, monkeypatch):
    monkeypatch.setattr(_replica, "WATCH_EVERY_S", 0.02)
    async with Replica(NatsGroup(0, nats_url, name), Journal()) as replica:
        await replica.submit(b"first")
        async with jetstream(nats_url) as js:
            await js.purge_stream(f"lamport_{name}")
        assert await soon(start(nats_url, name, ["second"])) == ["first", "second"]


@asynchronous
async def test_after_a_purge_a_replica_refuses_and_can_be_told_to_go_on(nats_url, name):
    await fill(NatsGroup(0, nats_url, name), numbers(5))
    async with jetstream(nats_url) as js:
        await js.purge_stream(f"lamport_{name}")
    latest = await snapshot_named_in_refusal(nats_url, name, timeout_s=1)
    kept = numbers(3)
    assert await start(nats_url, name, "a", timeout_s=1, recover_from=latest) == [*kept, "a"]
    assert await start(nats_url, name, "b") == [*kept, *"ab"]


@asynchronous
async def test_a_purge_that_leaves_records_is_no_power_cut(nats_servers, name):
    with nats_servers(1) as servers:
        await fill(NatsGroup(0, servers.urls, name), numbers(5))
        async with jetstream(servers.urls) as js:
            await js.purge_stream(f"lamport_{name}", keep=1)
        servers.stop(0)
        servers.start(0)
        assert await snapshot_named_in_refusal(servers.urls, name)


@pytest.mark.parametrize("left", ["nothing", "its length", "no checkpoint"])
@asynchronous
async def test_a_power_cut_that_leaves_nothing_to_start_from(nats_servers, name, left):
    with nats_servers(1) as servers:
        await fill(NatsGroup(0, servers.urls, name), "a")
        sizes = servers.block_sizes(0, f"lamport_{name}")
        await fill(NatsGroup(0, servers.urls, name), numbers(13))
        sizes = sizes if left == "no checkpoint" else {folder: {} for folder in sizes}
        servers.power_cut(0, sizes, is_length_synced=left == "its length")
        servers.start(0)
        if left == "no checkpoint":  # a trim can outlast the records that were written before it
            async with jetstream(servers.urls) as js:
                await js.purge_stream(f"lamport_{name}", keep=1)
        assert await soon(start(servers.urls, name, "b")) == ["a", *numbers(13), "b"]


@pytest.mark.parametrize("regrown", [0, 30], ids=["as it is", "grown past the snapshot"])
@asynchronous
async def test_replicas_go_on_from_a_snapshot_that_survives_a_power_cut(
    nats_servers, name, regrown, caplog
):
    with nats_servers(1) as servers:
        await fill(NatsGroup(0, servers.urls, name), "ab")
        sizes = servers.block_sizes(0, f"lamport_{name}")
        await fill(NatsGroup(0, servers.urls, name), numbers(12))
        servers.power_cut(0, sizes)
        servers.start(0)
        async with NatsGroup(1, servers.urls, name) as group:
            await write(group, regrown)
        kept = [*"ab", *numbers(12)]
        assert await soon(start(servers.urls, name, "c")) == [*kept, "c"]
        assert await soon(start(servers.urls, name, "d")) == [*kept, *"cd"]
    assert regrown or "the stream has lost messages" in caplog.text


@pytest.mark.parametrize("kept", [2, 6], ids=["before the snapshot", "after it"])
@asynchronous
async def test_a_replica_keeps_all_that_is_left_before_a_hole(nats_servers, name, kept):
    with nats_servers(1) as servers:
        words, group = numbers(7), NatsGroup(0, servers.urls, name)
        async with Replica(group, Journal(), snapshot_every=5) as replica:  # its sync counts too
            for number, word in enumerate(words):
                if number == kept:
                    await asyncio.sleep(0.05)  # for the server to write its files
                    sizes = servers.block_sizes(0, f"lamport_{name}")
                await replica.submit(word.encode())
                await (replica._saving or asyncio.sleep(0))
        servers.power_cut(0, sizes, is_length_synced=True)
        servers.start(0)
        assert await soon(start(servers.urls, name, "a")) == [*words[: max(kept, 4)], "a"]
        assert await soon(start(servers.urls, name, "b")) == [*words[: max(kept, 4)], *"ab"]


@pytest.mark.parametrize("later_words", [0, 12], ids=["first back", "after more snapshots"])
@asynchronous
async def test_a_replica_that_never_saw_the_lost_tail_answers_nothing_beside_the_snapshot(
    nats_servers, name, later_words
):
    with nats_servers(1) as servers, Proxy(servers.ports[0]) as proxy:
        async with Replica(NatsGroup(1, proxy.url, name), Journal()) as cut_off:
            sizes, proxy.dark = servers.block_sizes(0, f"lamport_{name}"), True
            submit = asyncio.create_task(cut_off.submit(b"beside"))
            await fill(NatsGroup(0, servers.urls, name), numbers(6), trim=False)
            servers.power_cut(0, sizes)
            servers.start(0)
            if later_words:
                await fill(NatsGroup(0, servers.urls, name), numbers(later_words), trim=False)
            proxy.cut()
            proxy.dark = False
            with pytest.raises(GroupError, match="lost"):
                await soon(submit)
        assert (await start(servers.urls, name))[:6] == numbers(6)


@asynchronous
async def test_an_outage_that_loses_nothing_costs_no_result(nats_servers, name):
    with nats_servers(1) as servers, Proxy(servers.ports[0]) as proxy:
        async with Replica(NatsGroup(1, proxy.url, name), Journal()) as cut_off:
            proxy.dark = True
            submit = asyncio.create_task(cut_off.submit(b"late"))
            await fill(NatsGroup(0, servers.urls, name), numbers(12), trim=False)
            servers.kill(0)
            servers.start(0)
            proxy.cut()
            proxy.dark = False
            assert await soon(submit) == 13


@asynchronous
async def test_a_submit_that_a_power_cut_left_out_is_not_called_applied(
    nats_servers, name, monkeypatch
):
    monkeypatch.setattr(deliveries, "CACHE_BYTES", 2**20)
    monkeypatch.setattr(deliveries, "READ_AHEAD_BYTES", 2**10)
    with nats_servers(1) as servers, Proxy(servers.ports[0]) as proxy:
        group, machine, may_read = NatsGroup(1, proxy.url, name), Journal(), asyncio.Event()
        wait_for_deliveries = group._engine.wait_for_deliveries

        async def held_back():
            await may_read.wait()
            await wait_for_deliveries()

        group._engine.wait_for_deliveries = held_back
        may_read.set()
        async with Replica(group, machine) as cut_off:
            may_read.clear()
            await cut_off.sync()
            sizes, proxy.dark = servers.block_sizes(0, f"lamport_{name}"), True
            await fill(NatsGroup(0, servers.urls, name), numbers(12), trim=False)
            submit = asyncio.create_task(cut_off.submit(b"beside"))
            await until(lambda: group.status().unconfirmed)
            servers.power_cut(0, sizes)
            servers.start(0)
            proxy.cut()
            proxy.dark = False
            await until(lambda: not group.status().unconfirmed)
            await fill(NatsGroup(0, servers.urls, name), numbers(40), padding=PADDING)
            may_read.set()
            with pytest.raises(GroupError, match="may or may not have been applied"):
                await soon(submit)
        assert "beside" not in machine.words
