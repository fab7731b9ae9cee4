"""Turns a member's requests into JetStream's messages, and its messages into replies.

nats-py's own JetStream calls do not serve here. Each has a fixed timeout, which takes a slow link
for a dead one, and its consumers replace themselves without checking what they skip.
"""

import json
from base64 import b64decode
from datetime import UTC, datetime, timedelta
from typing import Any

from nats.aio.msg import Msg

from ...protocols._stream.exchange import server
from ...protocols._stream.exchange.server import Reply, Request, Subject

MAX_BATCH = 10**6  # more than fit in a pull's bytes
CONSUMER_IDLE_S = 2 * server.PULL_EXPIRES_S  # after which the server removes a consumer
WITNESS_IDLE_S = 10 * 365 * 86400
EMPTY_REPLY = "the server's reply was empty"
HALF_CREATED = "the stream is still being created"


def is_half_created(reply: dict[str, Any]) -> bool:
    """nats-server 2.9 shows a stream that another client is creating before it has a store, and
    crashes if it is then asked for a message."""
    has_no_time = reply.get("created") == "0001-01-01T00:00:00Z"
    return has_no_time and "state" in reply and not reply["state"]["last_seq"]


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 10**9)


def _milliseconds(text: str) -> int:
    since_1970 = datetime.fromisoformat(text) - datetime(1970, 1, 1, tzinfo=UTC)
    return since_1970 // timedelta(milliseconds=1)


class JetStream:
    def __init__(
        self, name: str, domain: str | None, replicas: int | None, max_bytes: int | None
    ) -> None:
        self.domain = domain
        self.stream_name, self.prefix = f"lamport_{name}", f"lamport.{name}"
        self._subjects = {subject: f"{self.prefix}.{subject}" for subject in Subject}
        self._kept = [self._subjects[Subject.MESSAGES], self._subjects[Subject.INDEXES]]
        self._cleaned = f"{self.prefix}.locks.*"
        # A running member answers on the group's own subjects, where it surely may publish.
        self.answers = f"{self.prefix}.answer."
        self._api = f"$JS.{domain}.API" if domain else "$JS.API"
        self._config: dict[str, Any] = {}  # the stream's, as the server last gave it
        self._new_stream = {
            "name": self.stream_name,
            "subjects": [*self._kept, self._cleaned],
            "num_replicas": replicas or 1,
            "max_bytes": max_bytes or -1,
        }

    def node_subject(self, node: int) -> str:
        return f"{self.prefix}.node.{node}"

    def subject_starts(self) -> list[str]:
        """Each subject that we use starts with one of these."""
        actions = "INFO", "CREATE", "UPDATE", "MSG.GET", "PURGE"
        calls = [
            *(f"STREAM.{action}" for action in actions),
            "CONSUMER.CREATE",
            "CONSUMER.MSG.NEXT",
        ]
        # A server checks the rights for its own domain's subjects under their plain names.
        apis = self._api, "$JS.API"
        return [
            self.prefix,
            *(f"{api}.{call}.{self.stream_name}" for api in apis for call in calls),
        ]

    def encode(self, request: Request) -> tuple[str, bytes]:
        """The subject and the payload."""
        match request:
            case server.Append():
                return self._subjects[request.subject], request.data
            case server.AskNode(node) | server.AnswerForNode(node):
                return self.node_subject(node), b""
            case server.Pull(consumer, max_records, max_bytes):
                subject, payload = self._call(
                    "CONSUMER.MSG.NEXT",
                    batch=max_records,
                    max_bytes=max_bytes,
                    expires=_nanoseconds(server.PULL_EXPIRES_S),
                    idle_heartbeat=_nanoseconds(server.HEARTBEAT_S),
                )
                return f"{subject}.{consumer}", payload
            case server.SetWitness():
                subject, payload = self._call("CONSUMER.MSG.NEXT", batch=1, no_wait=True)
                return f"{subject}.{server.WITNESS}", payload
            case server.DeleteConsumer(consumer):
                return f"{self._call('CONSUMER.DELETE')[0]}.{consumer}", b""
            case server.GetInfo():
                return self._call("STREAM.INFO")
            case server.Purge(first_kept, keeps_messages):
                only = {"filter": self._cleaned} if keeps_messages else {}
                return self._call("STREAM.PURGE", seq=first_kept, **only)
            case server.CreateStream():
                return self._call("STREAM.CREATE", **self._new_stream)
            case server.AddLockSubjects():
                subjects = list(dict.fromkeys([*self._config["subjects"], self._cleaned]))
                return self._call("STREAM.UPDATE", **{**self._config, "subjects": subjects})
            case server.GetRecord(position):
                return self._call("STREAM.MSG.GET", seq=position)
            case server.GetLast():
                return self._call("STREAM.MSG.GET", last_by_subj=self._subjects[request.subject])
            case server.GetNext(_, position):
                next_by_subj = self._subjects[request.subject]
                return self._call("STREAM.MSG.GET", seq=position, next_by_subj=next_by_subj)
            case server.CreateConsumer(start_position):
                return self._create_consumer(
                    CONSUMER_IDLE_S,
                    deliver_policy="by_start_sequence",
                    opt_start_seq=start_position,
                    ack_policy="none",
                    num_replicas=1,
                )
            case server.GetWitness(replicas):
                return self._create_consumer(
                    WITNESS_IDLE_S,
                    name=server.WITNESS,
                    deliver_policy="all",
                    headers_only=True,
                    ack_policy="explicit",
                    ack_wait=_nanoseconds(WITNESS_IDLE_S),
                    max_ack_pending=1,
                    num_replicas=replicas,
                )

    def _create_consumer(self, idle_s: float, **config: object) -> tuple[str, bytes]:
        limit_ns = self._config.get("consumer_limits", {}).get("inactive_threshold")
        idle_ns = min(_nanoseconds(idle_s), limit_ns or _nanoseconds(idle_s))
        config |= {"inactive_threshold": idle_ns, "mem_storage": True}
        return self._call("CONSUMER.CREATE", stream_name=self.stream_name, config=config)

    def _call(self, action: str, /, **fields: object) -> tuple[str, bytes]:
        payload = json.dumps(fields).encode() if fields else b""
        return f"{self._api}.{action}.{self.stream_name}", payload

    def decode(self, message: Msg, max_payload: int) -> Reply:
        if message.headers and "Status" in message.headers:
            return _status(message.headers)
        if message.subject.startswith(self.answers):
            return server.NodeRuns(message.data.decode(errors="replace"))
        fields = json.loads(message.data)
        if error := fields.get("error"):
            return server.Refusal(error.get("err_code", 0), error.get("description", "refused"))
        if "purged" in fields:
            return server.Purged()
        if "seq" in fields:
            return server.Ack(fields["seq"], fields.get("domain", ""))
        if stored := fields.get("message"):
            data = b64decode(stored.get("data") or "")
            return server.Stored(stored["seq"], data, _milliseconds(stored["time"]))
        if is_half_created(fields):
            return server.Refusal(server.NO_RESPONDERS, HALF_CREATED)
        if "state" in fields:
            return self._info(fields, max_payload)
        if "config" in fields and fields["name"] == server.WITNESS:
            set_at = fields["delivered"]["consumer_seq"] and fields["delivered"].get("last_active")
            return server.Witness(_milliseconds(set_at) if set_at else None)
        if "config" in fields:
            return server.Consumer(fields["name"], fields["config"].get("max_batch") or MAX_BATCH)
        # A cluster whose servers restart can answer so when asked for a consumer. The reply to
        # deleting one also ends here, and nobody waits for that.
        return server.Refusal(server.NO_RESPONDERS, EMPTY_REPLY)

    def _info(self, fields: dict[str, Any], max_payload: int) -> server.Info:
        self._config = config = fields["config"]
        state, subjects = fields["state"], {*(config.get("subjects") or ())}
        max_msg_size = config.get("max_msg_size", -1)
        return server.Info(
            first_position=state["first_seq"],
            last_position=state["last_seq"],
            created=fields["created"],
            replicas=config["num_replicas"],
            max_message_bytes=min(max_payload, max_msg_size) if max_msg_size > 0 else max_payload,
            is_suitable=config["retention"] == "limits" and subjects.issuperset(self._kept),
            has_lock_subjects=self._cleaned in subjects,
            size_bytes=state["bytes"],
        )


def headers(request: Request) -> dict[str, str] | None:
    if isinstance(request, server.Append) and request.only_after is not None:
        return {"Nats-Expected-Last-Sequence": str(request.only_after)}
    return None


def delivery(message: Msg) -> server.Delivery:
    """Its reply subject has the facts. The longer form starts with a domain and an account, and may
    end in more than we know of. Going through nats-py's `metadata` takes several times as long."""
    parts = message.reply.split(".")
    consumer, _, position, number, server_ns, backlog = (
        parts[3:] if len(parts) == 9 else parts[5:11]
    )
    size = len(message.subject) + len(message.reply) + len(message.data)
    return server.Delivery(
        consumer,
        int(number),
        int(position),
        int(server_ns) // 10**6,
        int(backlog),
        message.data,
        size,
    )


def _status(headers: dict[str, str]) -> Reply:
    status, description = headers["Status"], headers.get("Description", "")
    if status == "100":
        return server.Heartbeat(int(headers.get("Nats-Last-Consumer", 0)))
    if status == "503":
        return server.Refusal(server.NO_RESPONDERS, "no stream answers")
    is_too_large = description.lower() == "message size exceeds maxbytes"
    if status == "408" or is_too_large or description == "Batch Completed":
        return server.PullEnded(is_too_large, int(headers.get("Nats-Pending-Bytes", 0)))
    return server.Refusal(server.CONSUMER_GONE, description or status)
