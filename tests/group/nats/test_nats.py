"""A group on real NATS servers: history, restarts, and members and servers that are killed."""

import asyncio
import json
import signal
from itertools import pairwise

import pytest
from support.groups import (
    asynchronous,
    joined,
    killed_or_frozen,
    next_line,
    next_stamp,
    start_member,
    still_waiting,
    take,
)
from support.helpers import needs_unix
from support.servers import free_port
from support.streams import jetstream, subjects

from lamport_core import GroupError, Stamp
from lamport_core.group import NatsGroup
from lamport_core.group._nats.jetstream import JetStream
from lamport_core.protocols._stream.history import deliveries


async def fill(url, name, count, size=0):
    """One record for each message."""
    async with NatsGroup(0, url, name, deliver=False) as group:
        payloads = [b"%*d" % (size, number) for number in range(count)]
        return [(await group.broadcast_and_wait(data), data) for data in payloads]


@asynchronous
async def test_a_new_member_replays_from_the_start_or_after_a_stamp(nats_url, name):
    history = await fill(nats_url, name, 700)
    async with NatsGroup(1, nats_url, name) as group:
        assert await take(group, 700) == history
    for at in 0, 254, 255, 256, 600:
        async with NatsGroup(1, nats_url, name, after=history[at][0]) as group:
            assert await take(group, 699 - at) == history[at + 1 :]
    async with NatsGroup(1, nats_url, name, after="now") as group:
        for data in b"abc":
            await group.broadcast(bytes([data]))
        batch = await take(group, 3)
    async with NatsGroup(1, nats_url, name, after=batch[0][0]) as group:
        assert [data for _, data in await take(group, 2)] == [b"b", b"c"]
    with pytest.raises(GroupError, match="only reaches 703"):
        await NatsGroup(1, nats_url, name, after=Stamp(704, 0)).__aenter__()


@asynchronous
async def test_a_reader_far_behind_holds_up_nobody(nats_url, name, monkeypatch):
    monkeypatch.setattr(deliveries, "CACHE_BYTES", 2**20)
    async with NatsGroup(1, nats_url, name) as group:
        reading = asyncio.create_task(anext(group))
        history = await fill(nats_url, name, 200, size=200_000)
        async with group.lock("x"):
            history.append((await group.broadcast_and_wait(b"last"), b"last"))
        assert len(group._deliveries) < 30
        assert [await reading, *await take(group, 200)] == history


@asynchronous
async def test_lost_history_is_an_error_and_later_history_is_not(nats_url, name):
    history = await fill(nats_url, name, 700)
    async with jetstream(nats_url) as js:
        await js.purge_stream(f"lamport_{name}", seq=300)
        for after in 0, history[100][0]:
            async with NatsGroup(1, nats_url, name, after=after) as group:
                with pytest.raises(GroupError, match="history was lost"):
                    await anext(group)
        async with NatsGroup(1, nats_url, name, after=history[600][0]) as group:
            assert await take(group, 99) == history[601:]
        await js.delete_msg(f"lamport_{name}", 650)
        async with NatsGroup(1, nats_url, name, after=history[600][0]) as group:
            with pytest.raises(GroupError, match="history was lost"):
                await anext(group)


@asynchronous
async def test_history_that_is_lost_with_nothing_after_it(nats_url, name, monkeypatch):
    monkeypatch.setattr(deliveries, "CACHE_BYTES", 0)
    await fill(nats_url, name, 200, size=200_000)
    async with jetstream(nats_url) as js, NatsGroup(1, nats_url, name) as group:
        await anext(group)
        await js.purge_stream(f"lamport_{name}")
        with pytest.raises(GroupError, match=r"history was lost.*after="):
            await take(group, 199)


@asynchronous
async def test_lost_requests_for_more_records(nats_url, name):
    history, dropped = await fill(nats_url, name, 60, size=200_000), []
    async with NatsGroup(1, nats_url, name) as group:
        publish, pulls = group._transport.client.publish, 0

        async def unreliable(subject, *arguments, **options):
            nonlocal pulls
            if "MSG.NEXT" in subject and (pulls := pulls + 1) in (5, 6):
                return dropped.append(subject)
            await publish(subject, *arguments, **options)

        group._transport.client.publish = unreliable
        assert await take(group, 60) == history
        assert dropped


@asynchronous
async def test_a_holder_that_blocks_its_loop_learns_that_it_lost_the_lock(spawn, nats_url, name):
    async def overstay(group):
        async with group.lock("stock"):
            rival = start_member(spawn, "hold", node=9, servers=nats_url, name=name)
            assert Stamp.parse(rival.stdout.readline()).node == 9

    async with NatsGroup(0, nats_url, name, lease_s=0.3) as group:
        with pytest.raises(GroupError, match="lost the lock"):
            await overstay(group)


@asynchronous
async def test_a_stream_that_is_replaced_is_noticed(nats_url, name):
    async with NatsGroup(1, nats_url, name, timeout_s=4) as group, jetstream(nats_url) as js:
        await group.broadcast_and_wait(b"old")
        await anext(group)
        await js.delete_stream(f"lamport_{name}")
        await fill(nats_url, name, 10)
        with pytest.raises(GroupError, match="was replaced"):
            await anext(group)


@asynchronous
async def test_a_full_stream_is_an_error(nats_url, new_name):
    name = new_name
    async with jetstream(nats_url) as js:
        limits = {"max_msgs": 4, "discard": "new", "subjects": subjects(name)}
        await js.add_stream(name=f"lamport_{name}", **limits)
    async with NatsGroup(0, nats_url, name) as group:
        await group.broadcast_and_wait(b"fits")
        with pytest.raises(GroupError, match="maximum messages"):
            await group.broadcast_and_wait(b"does not")


@asynchronous
async def test_records_that_are_lost_or_repeated_on_the_way(nats_url, name):
    async with NatsGroup(0, nats_url, name) as group:
        client, fates = group._transport.client, [1, 0, 1, 2, 1, 1, 0, 3]
        publish = client.publish

        async def unreliable(subject, *arguments, **options):
            for _ in range(fates.pop(0) if fates and subject.endswith("log") else 1):
                await publish(subject, *arguments, **options)

        client.publish = unreliable
        for number in range(6):
            await group.broadcast(b"%d" % number)
            await asyncio.sleep(0.002)
        await publish(subjects(name)[0], b"from some other program")
        await group.broadcast_and_wait(b"6")
        assert [int(data) for _, data in await take(group, 7)] == list(range(7))
        assert not fates


@asynchronous
async def test_of_members_that_join_at_once_with_one_node_one_stays(nats_url, name):
    await fill(nats_url, name, 1)
    groups = [NatsGroup(5, nats_url, name) for _ in range(4)]
    results = await asyncio.gather(*(g.__aenter__() for g in groups), return_exceptions=True)
    (winner,) = [result for result in results if not isinstance(result, GroupError)]
    await winner.broadcast_and_wait(b"")
    await winner.__aexit__(None)


@asynchronous
async def test_a_stream_that_is_half_created_is_asked_for_nothing_more(
    nats_url, new_name, monkeypatch
):
    name, requests, encode, decode = new_name, [], JetStream.encode, JetStream.decode

    def recording(self, request):
        requests.append(type(request).__name__)
        return encode(self, request)

    def as_2_9_may_answer(self, message, max_payload):
        if len(requests) <= 2:
            fields = json.loads(message.data) | {"created": "0001-01-01T00:00:00Z"}
            message.data = json.dumps(fields).encode()
        return decode(self, message, max_payload)

    async with jetstream(nats_url) as js:
        await js.add_stream(name=f"lamport_{name}", subjects=subjects(name))
    monkeypatch.setattr(JetStream, "encode", recording)
    monkeypatch.setattr(JetStream, "decode", as_2_9_may_answer)
    async with NatsGroup(0, nats_url, name) as group:
        await group.broadcast_and_wait(b"")
    assert requests[:3] == ["GetInfo"] * 3


@asynchronous
async def test_credentials_and_other_refusals(nats_servers, name):
    with nats_servers(1, "authorization { token: s3cret }") as servers:
        known = {"connect_options": {"token": "s3cret"}}
        async with NatsGroup(0, servers.urls, name, **known) as group:
            await group.broadcast_and_wait(b"")
        for group, words in [
            (NatsGroup(0, servers.urls, name), "Authorization"),
            (NatsGroup(0, servers.urls, name, replicas=3, **known), "has replicas=1, not 3"),
            (NatsGroup(0, servers.urls, "other", replicas=3, **known), "replicas > 1|2.10.23"),
            (
                NatsGroup(0, f"nats://127.0.0.1:{free_port()}", name, timeout_s=0.3),
                "cannot connect",
            ),
        ]:
            with pytest.raises(GroupError, match=words):
                await group.__aenter__()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"name": "a.b"}, ValueError, "letters, digits"),
        ({"name": "a\r\nPUB"}, ValueError, "letters, digits"),
        ({"servers": " "}, ValueError, "servers is empty"),
        ({"after": "5@1"}, TypeError, "Stamp.parse"),
        ({"domain": "a.b"}, ValueError, "domain must be"),
        ({"max_bytes": 1000}, ValueError, "at least 8388608"),
        ({"stream_id": 5}, TypeError, "stream_id must be str"),
        ({"lease_s": -1}, ValueError, "lease_s"),
        ({"connect_options": {"error_cb": print}}, ValueError, "error_cb"),
    ],
)
def test_bad_options_are_refused_before_any_connection(options, error, words):
    with pytest.raises(error, match=words):
        NatsGroup(**{"node": 0, "servers": "127.0.0.1:1", "name": "a", **options})


def check_senders(log):
    """Returns how many messages each node sent, having checked that none is out of place."""
    assert all(a < b for (a, _), (b, _) in pairwise(log))
    counts = {}
    for stamp, data in log:
        counts[stamp.node] = counts.get(stamp.node, 0) + 1
        assert data == b"%d %d" % (stamp.node, counts[stamp.node])
    return counts


async def read_to_the_end(group):
    end, log = await group.broadcast_and_wait(b"end"), []
    async for stamp, data in group:
        if stamp == end:
            return log
        log.append((stamp, data))


@asynchronous
async def test_a_killed_member_loses_nothing_confirmed_and_can_return(spawn, nats_url, name):
    victims = [start_member(spawn, "send", node=n, servers=nats_url, name=name) for n in (1, 2)]
    confirmed = [await next_stamp(victim) for _ in range(10) for victim in victims]
    for victim in victims:
        victim.kill()
        confirmed += map(Stamp.parse, victim.stdout.read().split())
        victim.wait()
    async with NatsGroup(1, nats_url, name) as group:
        log = await read_to_the_end(group)
    assert min(check_senders(log).values()) >= 1000
    assert set(confirmed) <= {stamp for stamp, _ in log}


@needs_unix
@killed_or_frozen
@asynchronous
async def test_a_dead_holders_lease_ends(spawn, nats_url, name, ending):
    async def enter(group):
        async with group.lock("stock") as token:
            return token

    holder = start_member(spawn, "hold", node=9, servers=nats_url, name=name, lease_s=1)
    old = await next_stamp(holder)
    async with joined(*(NatsGroup(node, nats_url, name) for node in (0, 1))) as groups:
        waiting = asyncio.gather(*map(enter, groups))
        await asyncio.sleep(1.3)
        assert await still_waiting(waiting), "a live holder renews its lease"
        holder.send_signal(getattr(signal, ending))
        assert old < min(await waiting)
    if ending == "SIGSTOP":
        print(file=holder.stdin, flush=True)
        holder.send_signal(signal.SIGCONT)
        assert f"lost the lock 'stock' while it held token {old}" in await next_line(holder)


@pytest.mark.parametrize("count", [1, pytest.param(3, marks=pytest.mark.slow)])
@asynchronous
async def test_the_streams_leader_is_killed_under_load(nats_servers, name, count):
    async def send(group, node):
        number = 0
        while not stop.is_set() and number < 200_000:
            for number in range(number + 1, number + 50):  # noqa: B020
                await group.broadcast(b"%d %d" % (node, number))
            data = b"%d %d" % (node, number := number + 1)
            confirmed[node].append((await group.broadcast_and_wait(data), data))
            await asyncio.sleep(0.002)
        return number

    async def lock(group):
        while not stop.is_set():
            async with group.lock("x") as token:
                tokens.append(token)
            await asyncio.sleep(0.01)

    async def progress():
        goals = [len(each) + 20 for each in (*confirmed, tokens)]
        while any(len(each) < goal for each, goal in zip((*confirmed, tokens), goals, strict=True)):
            assert not any(sender.done() for sender in senders)
            await asyncio.sleep(0.01)

    stop, confirmed, tokens = asyncio.Event(), [[], [], []], []
    lease_s = 2 if count == 1 else 20  # longer than the outage
    with nats_servers(count) as servers:
        members = [
            NatsGroup(n, servers.urls, name, replicas=count, lease_s=lease_s) for n in range(3)
        ]
        async with joined(*members) as groups, asyncio.TaskGroup() as tasks:
            async with groups[0].lock("x"):  # the first waits a lease, which could use up the load
                senders = [tasks.create_task(send(group, n)) for n, group in enumerate(groups)]
            for group in groups:
                tasks.create_task(lock(group))
            await progress()
            async with jetstream(servers.urls[0]) as js:
                info = await js.stream_info(f"lamport_{name}")
            servers.kill(int(info.cluster.leader) if count > 1 else 0)
            if count == 1:
                servers.start(0)
            await progress()
            stop.set()
            sent = await asyncio.gather(*senders)
            logs = await asyncio.gather(*(take(group, sum(sent)) for group in groups))
        async with NatsGroup(3, servers.urls, name) as late:
            assert logs[0] == logs[1] == logs[2] == await read_to_the_end(late)
    assert check_senders(logs[0]) == dict(enumerate(sent))
    assert {message for each in confirmed for message in each} <= set(logs[0])
    assert tokens == sorted(set(tokens))


@asynchronous
async def test_an_outage_past_the_timeout_is_an_error(nats_servers, name):
    with nats_servers(1) as servers:
        async with joined(*(NatsGroup(n, servers.urls, name, timeout_s=1) for n in (0, 1))) as (
            a,
            b,
        ):
            servers.kill(0)
            for waiting in a.broadcast_and_wait(b""), anext(b):
                with pytest.raises(GroupError, match="unavailable for timeout_s=1"):
                    await waiting
