"""Streams that releases wrote still open whole.

version-2.stream is what release 0.1.0 left on a real server, and version-2.stream.json is what one
of its members saw. It has every kind of record. At its checkpoint one member holds the lock "stock"
and another waits for it, and at its end a member has crashed while it held that lock.

version-3.stream has the server's timestamps too, since tokens come from them. At its checkpoint a
key is done, and the lock "pool" has two holders, one of them revoked, and a waiter.

version-3.reset is the record that went on from a power cut, which took the last 5 of 10 messages.
"""

import json
from dataclasses import replace

import pytest
from support.groups import asynchronous, take
from support.helpers import ROOT
from support.streams import (
    jetstream,
    lock_until_cleaned,
    soon,
    subjects,
    token_of,
    trim_to_the_last_checkpoint,
)

from lamport_core import Stamp
from lamport_core.group import NatsGroup
from lamport_core.protocols._stream.state import checkpoints, records
from lamport_core.protocols._stream.state.stream_state import StreamState

STORED = ROOT / "tests" / "stored"
SEEN = json.loads((STORED / "version-2.stream.json").read_text())
SEEN_3 = json.loads((STORED / "version-3.stream.json").read_text())
DELIVERED, DELIVERED_3 = (
    [
        (Stamp.parse(stamp), text.encode())
        for stamp, _, text in (line.partition(" ") for line in seen["delivered"])
    ]
    for seen in (SEEN, SEEN_3)
)


def stored_records(version):
    lines = (STORED / f"version-{version}.stream").read_text().splitlines()
    return [(words[0], bytes.fromhex(words[1])) for words in map(str.split, lines)]


async def restore(url, name, version):
    async with jetstream(url) as js:
        await js.add_stream(
            name=f"lamport_{name}",
            subjects=subjects(name) + [f"lamport.{name}.locks.*"] * (version > 2),
        )
        for subject, data in stored_records(version):
            await js.publish(f"lamport.{name}.{subject}", data)


@asynchronous
async def test_a_version_1_stream_opens(nats_url, new_name):
    name = new_name
    await restore(nats_url, name, 1)
    expected = [(Stamp(1, 1), b"one"), (Stamp(2, 1), b""), (Stamp(301, 2), b"three")]
    expected += [(Stamp(304, 1), b"four")]
    for skipped in 0, 3:
        async with NatsGroup(1, nats_url, name, after=skipped and 303) as group:
            assert await take(group, 4 - skipped) == expected[skipped:]
    async with NatsGroup(3, nats_url, name, lease_s=1) as group:
        assert await token_of(group) > expected[-1][0]


@pytest.mark.parametrize("is_trimmed", [False, True])
@asynchronous
async def test_a_version_2_stream_opens(nats_url, new_name, is_trimmed):
    name = new_name
    await restore(nats_url, name, 2)
    after, expected = 0, DELIVERED
    if is_trimmed:  # then only the checkpoint shows that the later fenced messages count
        await trim_to_the_last_checkpoint(nats_url, name)
        after, expected = DELIVERED[-7][0], DELIVERED[-6:]
    resume = {"after": after, "stream_id": SEEN["stream_id"], "lease_s": 1}
    async with NatsGroup(None, nats_url, name, **resume) as group:
        assert group.node == 65533  # the crashed members still have the two above it
        token = await soon(token_of(group))
        assert token > Stamp.parse(SEEN["open_token"])
        own = await group.broadcast_and_wait(b"new"), b"new"
        assert await soon(take(group, len(expected) + 1)) == [*expected, own]
        await lock_until_cleaned(group, nats_url, name)
    async with NatsGroup(None, nats_url, name, **resume) as group:
        assert await soon(take(group, len(expected) + 1)) == [*expected, own]


def test_the_version_2_checkpoint_agrees_with_the_records_before_it():
    stream = [data for _, data in stored_records(2)]
    assert {records.unpack(data).kind for data in stream} == set(range(1, 11))
    (stored,) = map(checkpoints.unpack, (it for it in stream if records.kind_of(it) == 8))
    replayed = StreamState()
    for data in stream[: stored.position]:
        replayed.apply(data)
    assert (len(stored.locks["stock"]), len(stored.node_leases)) == (2, 2)
    for field in "time", "sessions", "locks":
        assert getattr(stored, field) == getattr(replayed, field)


@asynchronous
async def test_a_version_3_stream_opens_and_its_keys_outlast_cleaning(nats_url, new_name):
    await restore(nats_url, new_name, 3)
    async with NatsGroup(None, nats_url, new_name, lease_s=1) as group:
        assert await soon(take(group, len(DELIVERED_3))) == DELIVERED_3
        assert await soon(token_of(group, "pool")) > Stamp.parse(SEEN_3["pool"][1])
        await lock_until_cleaned(group, nats_url, new_name)
    async with NatsGroup(None, nats_url, new_name, lease_s=1) as group:
        for key, is_done in ("monday", True), ("tuesday", False):
            async with group.once("report", key) as token:
                assert (token is None) == is_done


def test_the_version_3_records_add_up_to_its_checkpoint_and_to_what_was_seen():
    lines = map(str.split, (STORED / "version-3.stream").read_text().splitlines())
    stream = [(bytes.fromhex(data), int(server_ms)) for _, data, server_ms in lines]
    assert {records.kind_of(data) for data, _ in stream} == set(range(1, 17)) - {3, 13, 14}
    (stored,) = (checkpoints.unpack(data) for data, _ in stream if records.kind_of(data) == 8)
    replayed, messages = StreamState(stream_id=stored.stream_id), []
    for data, server_ms in stream:
        before, record = replayed.time, replayed.apply(data, server_ms)
        if replayed.time > before:
            messages += records.Batch(record, before, replayed.time).messages()
        if replayed.position == stored.position:
            assert replace(replayed, longest_leases={}) == stored  # that key is optional
    assert (messages, replayed.locks) == (DELIVERED_3, {})
    revoked, holder, waiter = stored.locks["pool"]
    assert [str(Stamp.from_key(it.token_key)) for it in (revoked, holder)] == SEEN_3["pool"]
    assert (revoked.is_revoked, holder.is_held, waiter.is_held) == (True, True, False)
    assert stored.leases[holder.id.session].label == "cron"


def test_a_stored_reset_has_the_state_from_before_the_gap():
    position, data = (STORED / "version-3.reset").read_text().split()
    assert records.kind_of(bytes.fromhex(data)) == records.Kind.RESET
    state = checkpoints.unpack(bytes.fromhex(data))
    assert (state.position, len(state.unindexed), state.reset_position) == (int(position), 5, 0)
    assert (state.forgotten_lease_ms("stock"), state.forgotten_lease_ms("report")) == (1000, 0)
