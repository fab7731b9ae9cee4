"""What a member asks of the NATS server, and what comes back. Any of it may be lost or late."""

from enum import StrEnum
from typing import NamedTuple

HEARTBEAT_S = 0.5  # how often the server says that a Pull has nothing to deliver
PULL_EXPIRES_S = 5.0
WITNESS = "lamport_witness"  # the name of a consumer


class Subject(StrEnum):
    """Of a record, after the group's own part. Cleaning drops the last two, and keeps the rest."""

    MESSAGES = "log"
    INDEXES = "checkpoint"
    LOCKS = "locks.log"
    CHECKPOINTS = "locks.checkpoint"


class GetInfo(NamedTuple):
    """Answered with Info."""


class CreateStream(NamedTuple):
    """Answered with Info."""


class AddLockSubjects(NamedTuple):
    """To a stream that was made without them. Answered with Info."""


class Info(NamedTuple):
    first_position: int
    last_position: int
    created: str
    replicas: int
    max_message_bytes: int
    is_suitable: bool  # it has our subjects, and keeps records after they are read
    has_lock_subjects: bool
    size_bytes: int


class GetRecord(NamedTuple):
    """Answered with Stored, or refused with NO_MESSAGE."""

    position: int


class GetLast(NamedTuple):
    """Answered as GetRecord is."""

    subject: Subject


class GetNext(NamedTuple):
    """The first that is stored at or after a position. Answered as GetRecord is."""

    subject: Subject
    position: int


class Stored(NamedTuple):
    position: int
    data: bytes
    server_ms: int


class Append(NamedTuple):
    """Answered with Ack."""

    data: bytes
    subject: Subject = Subject.MESSAGES
    only_after: int | None = None  # refused unless the stream ends at this position


class Ack(NamedTuple):
    position: int
    domain: str


class Purge(NamedTuple):
    """Answered with Purged."""

    first_kept: int  # a position
    keeps_messages: bool = False  # and indexes


class Purged(NamedTuple):
    pass


class CreateConsumer(NamedTuple):
    """Answered with Consumer."""

    start_position: int


class Consumer(NamedTuple):
    name: str
    max_batch: int  # how many records one Pull may ask for


class DeleteConsumer(NamedTuple):
    """Nothing depends on it, and it has no reply."""

    name: str


class GetWitness(NamedTuple):
    """Makes it if it is not there. Answered with Witness."""

    replicas: int


class Witness(NamedTuple):
    set_at_ms: int | None  # by the server's clock, or None if it is not set


class SetWitness(NamedTuple):
    """Has no effect if it is set, or if the stream is empty. It has no reply."""


class Pull(NamedTuple):
    """Brings Deliveries, a Heartbeat whenever there are none, and in the end a PullEnded."""

    consumer: str
    max_records: int
    max_bytes: int


class Heartbeat(NamedTuple):
    delivered: int  # how many records the consumer has sent


class PullEnded(NamedTuple):
    next_is_too_large: bool  # or else it expired
    bytes_left: int


class Delivery(NamedTuple):
    """Not a reply: it names its consumer, and no request."""

    consumer: str
    number: int  # counts the consumer's deliveries, from 1
    position: int
    server_ms: int  # the server's clock when it stored the record
    backlog: int  # how many records follow it
    data: bytes
    size_bytes: int  # as the server counts it against a Pull

    @property
    def stored(self) -> Stored:
        return Stored(self.position, self.data, self.server_ms)


class AskNode(NamedTuple):
    """Answered with NodeRuns by a member that has this node."""

    node: int


class NodeRuns(NamedTuple):
    label: str = ""


class AnswerForNode(NamedTuple):
    """From now on, listen for each AskNode for this node, and no other. It has no reply."""

    node: int


class Refusal(NamedTuple):
    code: int  # the server's err_code, or one of those below
    description: str


NO_RESPONDERS = -1
CONSUMER_GONE = -2
NOT_ALLOWED = -3

_ForStream = GetInfo | CreateStream | AddLockSubjects | Purge
_ForRecords = GetRecord | GetLast | GetNext | Append
_ForConsumer = CreateConsumer | DeleteConsumer | Pull | GetWitness | SetWitness
Request = _ForStream | _ForRecords | _ForConsumer | AskNode | AnswerForNode
_OfConsumer = Consumer | Witness | Heartbeat | PullEnded
Reply = Info | Stored | Ack | Purged | _OfConsumer | NodeRuns | Refusal
