"""A StreamState as a stored record: a checkpoint or reset, which members start from, or an index.

An index has only what it takes to read messages once the records between them are gone. A reader
ignores the keys that it does not know, so what is optional goes under a new key.
"""

import json
from dataclasses import astuple
from itertools import accumulate, pairwise
from typing import Any

from ....errors import DecodeError
from . import records
from .lock_queue import LockQueue, RequestId, Turn
from .records import Kind, Record
from .stream_state import Jump, Lease, NodeLease, Session, Start, StreamState

_MALFORMED = ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError


def pack(state: StreamState, writer: int | None = None, kind: Kind = Kind.CHECKPOINT) -> bytes:
    """`writer` is a node. The record counts only if the stream still has that node's records."""
    fields = {
        "weight": state.bytes_since_checkpoint,
        "token_time": state.token_time,
        "sessions": state.sessions,
        "leases": {
            session: (lease.duration_ms, lease.last_position, len(lease.lock_names))
            for session, lease in state.leases.items()
        },
        "locks": {name: list(map(_turn_fields, queue)) for name, queue in state.locks.items()},
        "done_keys": state.done_keys,
        "revocations": [(token_key, *by) for token_key, by in state.revocations.items()],
        "node_leases": {node: astuple(lease) for node, lease in state.node_leases.items()},
        "resting": [session for session, lease in state.leases.items() if lease.is_resting],
        "expiries": state.expiries,
        "reset": state.reset_position,
        "was_empty": state.was_empty_at_restart,
        "checkpointed": state.checkpointed_position,
        "cleaning": (state.bytes_since_cleaning, state.cleanings, *state.cleanable),
        "starts": state.starts,
        # These are optional.
        "stream_id": state.stream_id,
        "jump": state.largest_jump,
        "longest_leases": state.longest_leases,
        "leases_before_start": state.leases_before_start,
        "server_ms": {session: lease.server_ms for session, lease in state.leases.items()},
        "labels": {session: lease.label for session, lease in state.leases.items() if lease.label},
    }
    return _pack(kind, state, writer, fields)


def _turn_fields(turn: Turn) -> tuple[int, ...]:
    return *turn.id, turn.token_key, turn.limit, turn.once_hash, turn.since_ms, int(turn.is_revoked)


def _add_turn(state: StreamState, name: str, fields: list[int]) -> None:
    """Earlier releases wrote only the first three fields."""
    session, sequence, token_key, limit, once_hash, since_ms, is_revoked = (
        [*fields, 1, 0, 0, 0] if len(fields) == 3 else fields
    )
    request, queue = RequestId(session, sequence), state.locks[name]
    turn = Turn(request, name, token_key, limit, once_hash, since_ms, bool(is_revoked))
    queue.waiters[request] = state.turns[token_key] = turn
    state.leases[session].lock_names[sequence] = name
    if queue.next_holder() is turn:
        queue.admit(turn)


def pack_index(state: StreamState, writer: int) -> bytes:
    return _pack(Kind.INDEX, state, writer, {"starts": state.starts[-1:]})


def _pack(kind: Kind, state: StreamState, writer: int | None, fields: dict[str, Any]) -> bytes:
    fields |= {
        "position": state.position,
        "time": state.time,
        "latest_ms": state.latest_ms,
        "record_crc": state.record_crc,
        "checkpoint": state.index_position,
        "indexed_time": state.indexed_time,
        "messages": [later - earlier for earlier, later in pairwise([0, *state.unindexed])],
    }
    body = json.dumps(fields, separators=(",", ":")).encode()
    session, sequence = (0, 0) if writer is None else state.sessions[writer]
    return Record(kind, writer or 0, session, sequence, state.position, state.time, body).pack()


def unpack(data: bytes) -> StreamState:
    """Of a checkpoint, an index or a reset."""
    record = records.unpack(data)
    try:
        fields = json.loads(record.body if record else b"")
        state = StreamState(
            position=int(fields["position"]),
            time=int(fields["time"]),
            index_position=int(fields["checkpoint"]),
            # The keys that have a default here came with a later version, or are optional.
            latest_ms=int(fields.get("latest_ms", 0)),
            record_crc=int(fields.get("record_crc", 0)),
            indexed_time=int(fields.get("indexed_time", 0)),
            unindexed=list(accumulate(map(int, fields.get("messages", ())))),
            starts=[Start(*map(int, start)) for start in fields.get("starts", ())],
        )
        if record and record.kind == Kind.INDEX:
            return state
        state.bytes_since_checkpoint = int(fields["weight"])
        state.token_time = int(fields.get("token_time", 0))
        state.expiries = {int(node): int(at) for node, at in fields.get("expiries", {}).items()}
        for slot, (lease_ms, used_ms) in fields.get("longest_leases", {}).items():
            state.longest_leases[int(slot)] = int(lease_ms), int(used_ms)
        for slot, lease_ms in fields.get("leases_before_start", {}).items():
            state.leases_before_start[int(slot)] = int(lease_ms)
        state.reset_position = int(fields.get("reset", 0))
        state.was_empty_at_restart = bool(fields.get("was_empty"))
        state.checkpointed_position = int(fields.get("checkpointed", 0))
        cleaning = map(int, fields.get("cleaning", (0, 0, 0, 0)))
        state.bytes_since_cleaning, state.cleanings, now, later = cleaning
        state.cleanable = now, later
        state.stream_id = fields.get("stream_id") and str(fields["stream_id"])
        state.largest_jump = Jump(*map(int, fields["jump"])) if fields.get("jump") else None
        for node, session in fields["sessions"].items():
            state.sessions[int(node)] = Session(*map(int, session))
        for session, (duration_ms, last_position, _) in fields["leases"].items():
            server_ms = int(fields.get("server_ms", {}).get(session, 0))
            state.leases[int(session)] = Lease(int(duration_ms), int(last_position), server_ms)
            state.has_undated_leases |= not server_ms
        for session in fields.get("resting", ()):
            state.leases[int(session)].is_resting = True
        for session, label in fields.get("labels", {}).items():
            state.leases[int(session)].label = str(label)
        for name, queue in fields["locks"].items():
            state.locks[name] = LockQueue()
            for turn in queue:
                _add_turn(state, name, list(map(int, turn)))
        for name, keys in fields.get("done_keys", {}).items():
            state.done_keys[name] = list(map(int, keys))
        for token_key, session, sequence in fields.get("revocations", ()):
            state.revocations[int(token_key)] = RequestId(int(session), int(sequence))
        for node, lease in fields.get("node_leases", {}).items():
            state.node_leases[int(node)] = NodeLease(*map(int, lease))
    except _MALFORMED:
        raise DecodeError("it is not a checkpoint") from None
    return state
