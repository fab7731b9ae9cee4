"""When a member counts as working again after a loss."""

from .history import Call, History, Process
from .losses import has_recovered


def test_a_member_that_sends_but_has_read_nothing_new_has_not_recovered():
    process = Process("0-1", 0, delivered_at={"old": 12})
    process.calls = {
        0: Call("broadcast_and_wait", 9, "old", outcome="ok"),
        1: Call("broadcast_and_wait", 11, "new", outcome="ok"),
        2: Call("sync", 11, outcome="ok"),
    }
    history = History({process.name: process})
    assert not has_recovered(history, process, since=10)
    process.delivered_at["new"] = 12
    assert has_recovered(history, process, since=10)
    process.calls[2].outcome = None
    assert not has_recovered(history, process, since=10)
