"""Finds the running members, by asking each node that has joined and is not known to have left."""

from functools import partial

from .events import Answered
from .joining import Question
from .link import Call, Link
from .server import GetInfo, Info, NodeRuns, Reply
from .state import StreamState


class RollCall:
    def __init__(self, link: Link, key: object, label: str) -> None:
        self._link, self._key = link, key
        self.is_done = False
        self._labels = {link.node: label}
        self._last_position: int | None = None  # of the stream, when we began
        self._questions: dict[int, Question] | None = None
        Call(link, GetInfo(), self._on_info)

    def on_state(self, state: StreamState) -> None:
        """We ask once we have read the join of everyone who had joined when we began."""
        if self._questions is not None or self._last_position is None:
            return
        if state.position >= self._last_position:
            left = {node for node, lease in state.node_leases.items() if not lease.duration_ms}
            self._questions = {
                node: Question(self._link, node, partial(self._on_answer, node))
                for node in state.sessions.keys() - left - {self._link.node}
            }
            self._finish_if_all_answered()

    def on_tick(self) -> None:
        for question in list((self._questions or {}).values()):
            question.on_tick()

    def _on_info(self, info: Reply) -> None:
        assert isinstance(info, Info)
        self._last_position = info.last_position

    def _on_answer(self, node: int, answer: NodeRuns | None) -> None:
        assert self._questions is not None
        del self._questions[node]
        if answer:
            self._labels[node] = answer.label
        self._finish_if_all_answered()

    def _finish_if_all_answered(self) -> None:
        if not self._questions:
            self.is_done = True
            self._link.events.append(Answered(self._key, dict(sorted(self._labels.items()))))
