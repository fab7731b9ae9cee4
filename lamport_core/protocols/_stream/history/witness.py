"""Finds out whether the stream's server has restarted, and if so says that in the stream.

A server that restarts may have lost its last records, and nothing in the stream shows it. So the
stream has a witness: a consumer that lives in the server's memory, and is given one record that
nobody acks. That sets it, and the time of that delivery names this run of the server. If the stream
has no START record with that time, we append one.

We ask after each new consumer of our own, since none of those outlasts a restart. So the answer
covers every record that we then read.
"""

from functools import partial

from ..exchange.link import Call, Link, Wait
from ..exchange.server import (
    WITNESS,
    Append,
    DeleteConsumer,
    GetWitness,
    Reply,
    SetWitness,
    Witness,
)
from ..state.records import Kind, Record
from ..state.stream_state import StreamState

# Each of its replicas has its own time for the delivery. No cluster restarts as quickly as this.
REPLICAS_DIFFER_MS = 1000
# Its replicas elect a leader well within this. But once most of them have restarted, they wait for
# all the others, though the stream does not. We then replace it.
STUCK_S = 8.0
RETRY_S = 0.05
TRIES_PER_RECORD = 20


class WitnessCheck:
    def __init__(self, link: Link, session: int, replicas: int) -> None:
        self._link, self._session, self._replicas = link, session, replicas
        self.is_settled = False  # our state has the start of the server's present run
        self._has_sent_start = False
        self._witness_ms: int | None = None
        self._call: Call | None = None
        self._wait: Wait | None = None

    @property
    def is_asking(self) -> bool:
        return self._call is not None

    @property
    def has_answered(self) -> bool:
        return self.is_settled or self._witness_ms is not None

    def cancel(self) -> None:
        if self._call:
            self._call.cancel()
        self._witness_ms = self._call = self._wait = None
        self.is_settled = self._has_sent_start = False

    def ask(self) -> None:
        self.cancel()
        self._wait = Wait(self._link, STUCK_S)
        self._look(tries=0)

    def compare(self, state: StreamState, is_caught_up: bool) -> None:
        """Call this after every input, until it is settled."""
        if self._witness_ms is None:
            return
        tolerance_ms = REPLICAS_DIFFER_MS if self._replicas > 1 else 0
        if any(abs(it.witness_ms - self._witness_ms) <= tolerance_ms for it in state.starts):
            self.cancel()
            self.is_settled, self._link.may_have_restarted = True, False
        elif is_caught_up and not self._has_sent_start:
            self._has_sent_start, self._wait = True, Wait(self._link, 1.0)
            self._call = Call(self._link, self._start(self._witness_ms), lambda _: None)

    def on_tick(self) -> None:
        if self._wait and self._wait.is_over():
            if self._witness_ms is None and self._replicas > 1:
                self._link.send(DeleteConsumer(WITNESS))
            self.ask()

    def _look(self, tries: int, _: Reply | None = None) -> None:
        if tries:
            self._link.send(SetWitness())
        on_answer, delay_s = partial(self._on_witness, tries), RETRY_S if tries > 2 else 0
        self._call = Call(self._link, GetWitness(self._replicas), on_answer, delay_s=delay_s)

    def _on_witness(self, tries: int, witness: Reply) -> None:
        assert isinstance(witness, Witness)
        if witness.set_at_ms is not None:
            self._witness_ms, self._wait = witness.set_at_ms, None
        elif tries % TRIES_PER_RECORD:
            self._look(tries + 1)
        else:  # the stream may be empty, or have been purged again
            self._call = Call(self._link, self._start(0), partial(self._look, tries + 1))

    def _start(self, witness_ms: int) -> Append:
        return Append(Record(Kind.START, 0, self._session, 0, witness_ms).pack())
