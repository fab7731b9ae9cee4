"""What both groups promise."""

import asyncio
import functools
from itertools import pairwise

import pytest
from groups import asynchronous, joined, still_waiting, take
from servers import addresses

from lamport_core import FileClock, GroupError, LamportClock
from lamport_core.group import MeshGroup, NatsGroup


@pytest.fixture(params=["mesh", "mesh-lamport", "nats"])
def maker(request, name):
    """Call it with a group's size, to get a function that makes the member for a node."""
    if request.param == "nats":
        url = request.getfixturevalue("nats_url")
        return lambda _: functools.partial(NatsGroup, servers=url, name=name)
    mutex = "lamport" if "lamport" in request.param else "ricart-agrawala"
    return lambda size: functools.partial(MeshGroup, members=addresses(size), mutex=mutex)


@pytest.fixture
def make(maker):
    return lambda size: list(map(maker(size), range(size)))


@pytest.mark.parametrize("size", [1, 3])
@asynchronous
async def test_every_member_delivers_one_sequence(make, size):
    async def send(group, node, task):
        placed = []
        for number in range(600):
            data = b"%d %d %d" % (node, task, number)
            if number % 37:
                await group.broadcast(data)
            else:
                placed.append((await group.broadcast_and_wait(data), data))
        return placed

    async with joined(*make(size)) as groups:
        jobs = [send(group, node, task) for node, group in enumerate(groups) for task in range(3)]
        placed = await asyncio.gather(*jobs)
        logs = await asyncio.gather(*(take(group, 1800 * size) for group in groups))
    assert all(log == logs[0] for log in logs)
    assert all(a < b for (a, _), (b, _) in pairwise(logs[0]))
    assert {message for messages in placed for message in messages} <= set(logs[0])
    counts = {}
    for stamp, data in logs[0]:
        node, task, number = map(int, data.split())
        assert (stamp.node, number) == (node, counts.get((node, task), 0))
        counts[node, task] = number + 1


@asynchronous
async def test_payloads(make):
    async with joined(*make(2)) as (a, b):
        changing, largest = bytearray(b"as it was"), bytes(a._transport.max_payload)
        for data in b"", changing, memoryview(b"view"), largest, b"after":
            await a.broadcast(data)
        changing.clear()
        for send in a.broadcast, a.broadcast_and_wait:
            with pytest.raises(ValueError, match=f"limit of {len(largest)}"):
                await send(largest + b"!")
            with pytest.raises(TypeError, match="Encode it"):
                await send("text")
        assert [data for _, data in await take(b, 5)] == [
            b"",
            b"as it was",
            b"view",
            largest,
            b"after",
        ]


@asynchronous
async def test_a_member_that_leaves_loses_nothing_and_the_rest_go_on(make):
    async def visit():
        async with visitor:
            for number in range(5000):
                await visitor.broadcast(b"%d" % number)

    *stayers, visitor = make(3)
    visiting = asyncio.create_task(visit())
    async with joined(*stayers) as (a, b):
        await visiting
        async with a.lock("x"):
            await a.broadcast_and_wait(b"5000")
        assert [int(data) for _, data in await take(b, 5001)] == list(range(5001))


@asynchronous
async def test_before_and_after_membership(make):
    async def read():
        return [data async for _, data in group]

    (group,) = make(1)
    for use in group.broadcast(b""), anext(group), group.lock("x").__aenter__():
        with pytest.raises(GroupError, match="async with"):
            await use
    async with group:
        reading = asyncio.create_task(read())
        await group.broadcast_and_wait(b"only")
        assert await still_waiting(reading)
    assert await reading == [b"only"]
    with pytest.raises(GroupError, match="has left"):
        await group.broadcast(b"")
    with pytest.raises(GroupError, match="only once"):
        await group.__aenter__()


@asynchronous
async def test_a_cancelled_read_or_wait_loses_nothing(make):
    async with joined(*make(2)) as (a, b):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(b), 0.05)
        waiting = asyncio.create_task(a.broadcast_and_wait(b"1"))
        await asyncio.sleep(0)
        waiting.cancel()
        await a.broadcast_and_wait(b"2")
        async for _, data in b:
            assert data == b"1"
            break
        assert (await anext(b))[1] == b"2"


@asynchronous
async def test_a_lock_has_one_holder_and_rising_tokens(make):
    tokens, inside = [], set()

    async def contend(group, name):
        for _ in range(15):
            async with group.lock(name) as token:
                assert name not in inside
                inside.add(name)
                tokens.append((name, token))
                await asyncio.sleep(0)
                inside.remove(name)

    async with joined(*make(3)) as groups:
        await asyncio.gather(*(contend(g, name) for g in groups for name in ("é", "é", "")))
    for name, count in ("é", 90), ("", 45):
        held = [token for other, token in tokens if other == name]
        assert (len(held), held) == (count, sorted(set(held)))


async def enter(group, name="x"):
    async with group.lock(name) as token:
        return token


@asynchronous
async def test_a_request_that_times_out_acts_as_a_release(make):
    async with joined(*make(3)) as (a, b, c):
        async with a.lock("x") as first:
            for group in a, b, b:
                with pytest.raises(TimeoutError):
                    async with asyncio.timeout(0.03):
                        await asyncio.create_task(enter(group))
            waiting = asyncio.create_task(enter(c))
            assert await still_waiting(waiting)
            assert await enter(b, "another")
            with pytest.raises(RuntimeError, match="already holds"):
                await enter(a)
        assert first < await waiting < await enter(b)


@asynchronous
async def test_leaving_releases_a_lock_and_tells_its_holder(make):
    async def hold():
        async with a.lock("x"):
            held.set()
            await done.wait()

    (a, b), held, done = make(2), asyncio.Event(), asyncio.Event()
    await asyncio.gather(a.__aenter__(), b.__aenter__())
    holder = asyncio.create_task(hold())
    await held.wait()
    waiting = asyncio.create_task(enter(b))
    assert await still_waiting(waiting)
    await a.__aexit__(None)
    await waiting
    with pytest.raises(GroupError, match="has left"):
        await holder
    await b.__aexit__(None)


@asynchronous
async def test_a_clock_ties_the_group_to_other_events(maker):
    member, clocks = maker(2), [LamportClock(0), LamportClock(1)]
    async with joined(member(0, clock=clocks[0]), member(1, clock=clocks[1])) as (a, b):
        before = clocks[0].recv(10_000)
        await a.broadcast(b"")
        assert before < (await anext(b))[0] < clocks[1].tick()


@asynchronous
async def test_file_clocks_keep_tokens_rising_over_restarts(maker, tmp_path):
    tokens = []
    for _ in range(3):
        member = maker(2)
        a, b = (member(node, clock=FileClock(tmp_path / f"{node}", node)) for node in (0, 1))
        await asyncio.gather(a.__aenter__(), b.__aenter__())
        tokens += await enter(a), await enter(b)
        await a.__aexit__(None)
        b._engine.clock.tick_many(10**6)
        tokens.append(await enter(b))
        await b.__aexit__(None)
    assert tokens == sorted(set(tokens))


@asynchronous
async def test_a_clock_that_fails_is_reported(maker):
    member = maker(2)
    a, b = member(0, clock=LamportClock(0, max_jump=100)), member(1, clock=(far := LamportClock(1)))
    await asyncio.gather(a.__aenter__(), b.__aenter__())
    far.merge(10**6)
    await b.broadcast(b"")
    with pytest.raises(GroupError, match=r"node 0 failed.*max_jump=100"):
        await anext(a)
    await asyncio.gather(a.__aexit__(None), b.__aexit__(None), return_exceptions=True)


@asynchronous
async def test_two_members_with_one_node(maker):
    member = maker(2)
    async with joined(member(0), member(1)) as (a, b):
        with pytest.raises(GroupError, match=r"use (this )?node"):
            await member(1).__aenter__()
        await b.broadcast(b"on")
        assert (await anext(a))[1] == b"on"


@asynchronous
async def test_a_member_that_does_not_deliver(maker):
    async with maker(1)(0, deliver=False) as group:
        for _ in range(80):
            await group.broadcast_and_wait(bytes(2**19))
        with pytest.raises(GroupError, match="deliver=False"):
            await anext(group)


def test_bad_lock_names(make):
    (group,) = make(1)
    with pytest.raises(TypeError, match="name must be str"):
        group.lock(b"x")
    with pytest.raises(ValueError, match="1024 bytes"):
        group.lock("é" * 513)
