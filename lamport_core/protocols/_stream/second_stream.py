"""Tells a second stream on our subjects from other causes of an append being acked twice."""

from functools import partial

from .link import Call, Link, fail_member
from .records import unpack
from .refusals import NO_MESSAGE
from .server import Ack, Append, GetInfo, GetRecord, Info, Reply, Stored

# Appends in a row that must each be acked twice. With one stream, each would need its own election.
TESTS = 3


class SecondStreamCheck:
    def __init__(self, link: Link, session: int) -> None:
        self._link, self._session = link, session
        self._test_id = 0

    def on_second_ack(self, request_id: int, sequence: int, first: Ack, second: Ack) -> None:
        if first.domain != second.domain:
            fail_member(two_streams(self._link.stream_name, first, second))
        elif first != second:
            self._check_both_are_stored(sequence, first, second)
        elif request_id > self._test_id:  # or else the last test speaks for this append too
            self._test(TESTS)

    def _test(self, tests_left: int) -> None:
        """A new leader may repeat the last acks of the old one, but a second stream of the same
        length repeats every ack. Members skip an empty message."""
        acks: set[Ack] = set()

        def on_reply(reply: Reply) -> None:
            if not isinstance(reply, Ack):
                return
            if reply not in acks:
                acks.add(reply)
            elif tests_left > 1:
                self._test(tests_left - 1)
            else:
                fail_member(two_streams(self._link.stream_name, reply))

        self._link.forget(self._test_id)
        self._test_id = self._link.send(Append(b""), on_reply)

    def _check_both_are_stored(self, sequence: int, first: Ack, second: Ack) -> None:
        """Either the append was repeated on its way and stored twice, or two streams stored it."""
        problem = two_streams(self._link.stream_name, first, second)

        def on_answer(position: int, reply: Reply) -> None:
            if isinstance(reply, Stored):
                record = unpack(reply.data)
                if not record or (record.session, record.sequence) != (self._session, sequence):
                    fail_member(problem)
            else:  # it may just have been trimmed
                Call(self._link, GetInfo(), partial(on_info, position))

        def on_info(position: int, reply: Reply) -> None:
            if isinstance(reply, Info) and position > reply.last_position:
                fail_member(problem)

        for position in first.position, second.position:
            request = GetRecord(position)
            Call(self._link, request, partial(on_answer, position), expected=[NO_MESSAGE])


def two_streams(stream_name: str, *acks: Ack | None) -> str:
    domains = " and ".join(sorted({repr(ack.domain) for ack in acks if ack and ack.domain}))
    return (
        f"another JetStream, as on a hub or a leaf node, also has a stream for the subjects of "
        f"{stream_name}{domains and f' (answers came from the domain {domains})'}. With two "
        "streams, two members could hold one lock. Keep one, and give every member its domain=."
    )
