"""The errors of CausalOrder, for both backends."""

from ..errors import BacklogError, OrderError

FORKED = (
    "this CausalOrder was copied by fork(), so parent and child will give different messages the "
    "same stamp, and peers will drop one as a duplicate. Create a queue with its own node in each "
    "process."
)


def not_counted(sender: str | int, stamp: object) -> OrderError:
    text = str(stamp)
    shown = text[:200] + ("..." if len(text) > 200 else "")
    return OrderError(
        f"stamp {shown} has no count for its sender, {sender!r}. Pass the node that wrote the "
        "message, not one that relayed it, with the stamp that its send() returned."
    )


def never_sent(own_node: str | int, count: int, sent: int) -> OrderError:
    messages = "1 message" if count == 1 else f"{count} messages"
    return OrderError(
        f"the stamp counts {messages} of this queue's own node, {own_node!r}, which has sent "
        f"{sent}. Two processes share that node, or this one resumed from an old `seen`. Store "
        "`seen` before a message leaves; if it is lost, go on under a new node."
    )


def count_reused(sender: str | int, count: int) -> OrderError:
    return OrderError(
        f"message {count} of {sender!r} has already come, with another stamp. Two processes share "
        "that node, or it resumed from an old `seen`. It must go on under a new node."
    )


def backlog(max_pending: int) -> BacklogError:
    return BacklogError(
        f"the queue already holds max_pending={max_pending} messages. Drain it with deliverable(), "
        "fetch what missing() names, or raise max_pending. Then offer this message again."
    )


def queue_copy() -> TypeError:
    return TypeError(
        "cannot copy or pickle a CausalOrder: the two would issue the same stamps. "
        "Store its `seen`, and pass that to a new one after a restart."
    )
