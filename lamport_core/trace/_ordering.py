"""Gives the events of a log their Lamport times, or says why they cannot have any."""

from .._common.log_lines import Name
from ..errors import TraceError
from ._json_line import quote
from ._log import Log

UNMATCHED = "receives whose send is not in the logs"  # how each note on those begins


def replay(log: Log) -> list[str]:
    """Set each event's time, and sort by time and then node. Returns notes."""
    table, notes = log.table, []
    if (row := table.first_resend()) is not None:
        message = table.send(row)
        assert message is not None
        cause = f"message {quote(message)} was already sent at {log.where(_sender(log, message))}"
        raise log.fault(row, f"{cause}. Give each message its own id.")
    if (row := table.first_unmatched()) is not None:
        # A running service logs the stamp of any sender, whose log need not be here.
        if log.fields.has_own_recv(log.text(row)):
            raise _never_sent(log, row)
        notes.append(f"{UNMATCHED} are taken as local events, the first at {log.where(row)}")
    if waits := table.replay():
        raise _cycle(log, waits)
    return notes


def _sender(log: Log, message: Name) -> int:
    row = log.table.sender(message)
    assert row is not None
    return row


def as_integer(text: str) -> int | None:
    """The integer that `str` spells just so."""
    try:
        return number if str(number := int(text)) == text else None
    except ValueError:
        return None


def _never_sent(log: Log, row: int) -> TraceError:
    message = next(it for it in log.recv(row) if log.table.sender(it) is None)
    other = as_integer(message) if isinstance(message, str) else str(message)
    hint = "Is a file missing?"
    if other is not None and (send := log.table.sender(other)) is not None:
        hint = f"{log.where(send)} sends {quote(other)}, but a string and an integer differ."
    return log.fault(row, f"message {quote(message)} is received but never sent. {hint}")


def _cycle(log: Log, waits: list[tuple[int, Name]]) -> TraceError:
    # Every waiting node waits for another. Following them leaves those that only hang on the cycle.
    by_node = {log.node(row): (row, message) for row, message in waits}
    row, message = waits[0]
    visited = set()
    while row not in visited:
        visited.add(row)
        row, message = by_node[log.node(_sender(log, message))]
    return log.fault(
        row,
        f"causal cycle: this event receives {quote(message)}, whose send at "
        f"{log.where(_sender(log, message))} depends on this event. "
        "Are each node's events in order?",
    )
