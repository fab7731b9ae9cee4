"""The second part of joining: getting a node, whether it is given or we take a free one."""

from itertools import islice

from ...._common.checks import MAX_NODE
from ..exchange.link import Link, fail_member
from ..exchange.outbox import Outbox
from ..exchange.server import AnswerForNode, NodeRuns
from ..state.records import Kind
from ..state.stream_state import StreamState
from .roll_call import Question

RECOVERY_S = 2.5  # for a member to reconnect and renew, once the stream is back
# Taking a silent member's node is slow, so we take unused nodes until there are this many of those.
SPARE_SILENT_NODES = 8


class GivenNode:
    def __init__(self, link: Link, outbox: Outbox, state: StreamState) -> None:
        self._link, self._outbox = link, outbox
        self._question: Question | None = None
        self._start(state)

    def _start(self, state: StreamState) -> None:
        link = self._link
        self._previous_session = state.session_of(link.node)
        if not self._previous_session:
            self._on_answer(None)
        else:  # a member that took this node as a free one may keep it for its lease
            lease = state.node_leases.get(link.node)
            lease_s = lease.duration_ms / 1000 if lease else 0
            self._question = Question(link, link.node, self._on_answer, lease_s)

    def on_tick(self) -> None:
        if self._question:
            self._question.on_tick()

    def check(self, state: StreamState) -> None:
        """We may not have read as far as the node's latest session, which may have ended too."""
        if self._outbox.sequence and state.session_of(self._link.node) != self._previous_session:
            self._outbox.start_again()
            self._start(state)

    def _on_answer(self, answer: NodeRuns | None) -> None:
        self._question = None
        if answer:
            fail_member(f"two members use node {self._link.node}: another one is running")
        self._link.send(AnswerForNode(self._link.node))
        self._outbox.add(Kind.JOIN, self._previous_session)


class FreeNode:
    """Takes the highest free node, so that nodes are reused and keep clear of those given by
    hand."""

    def __init__(self, link: Link, outbox: Outbox, state: StreamState, lease_s: float) -> None:
        self._link, self._outbox, self._lease_s = link, outbox, lease_s
        self._running: set[int] = set()  # they are overdue, but have answered
        self._lost_races = 0
        self._question: Question | None = None
        self._choose(state)

    def on_tick(self) -> None:
        if self._question:
            self._question.on_tick()

    def check(self, state: StreamState) -> None:
        """If our claim is no longer possible, it never will be, and so we can make another."""
        self._state = state
        if self._outbox.sequence and not state.can_claim(self._link.node, *self._replaced):
            self._outbox.start_again()
            self._lost_races += 1
            self._choose(state)

    def _choose(self, state: StreamState) -> None:
        self._state = state
        # Members that start together spread out, further with each race that they lose.
        choices = 4 ** min(self._lost_races, 5)
        silent = {node for node in state.node_leases if self._is_silent(node)}
        if len(silent) < SPARE_SILENT_NODES:
            silent.clear()
        choices = max(choices, len(silent))  # a race for one of those costs more
        nodes = range(MAX_NODE, -1, -1)
        free = list(islice((it for it in nodes if it in silent or self._is_unused(it)), choices))
        if not free:
            fail_member(f"all {MAX_NODE + 1} nodes of stream {self._link.stream_name} are in use")
        node = self._link.node = free[self._outbox.session % len(free)]
        lease = state.node_leases.get(node)
        self._replaced = state.session_of(node), lease.last_position if lease else 0
        if lease and lease.duration_ms:  # it did not leave, and an outage may be all that is wrong
            self._question = Question(self._link, node, self._on_answer, RECOVERY_S)
        else:
            self._on_answer(None)

    def _is_unused(self, node: int) -> bool:
        lease = self._state.node_leases.get(node)
        return not lease.duration_ms if lease else node not in self._state.sessions

    def _is_silent(self, node: int) -> bool:
        lease = self._state.node_leases[node]
        is_overdue = 0 < lease.duration_ms <= self._state.server_ms - lease.called_ms
        return bool(lease.called_ms) and is_overdue and node not in self._running

    def _on_answer(self, answer: NodeRuns | None) -> None:
        self._question = None
        if answer:
            self._running.add(self._link.node)
            self._choose(self._state)
        else:
            body = round(self._lease_s * 1000).to_bytes(8, "little")
            self._link.send(AnswerForNode(self._link.node))
            self._outbox.add(Kind.CLAIM, *self._replaced, body)


def replaced(node: int) -> str:
    return (
        f"two members use node {node}: another one has taken its place, as this one did not "
        "answer. Was it frozen or cut off? A member that joins now can go on."
    )
