"""Windows takes a write whole, so there we cannot see an upload move, only that it has ended."""

from time import monotonic

LARGE_BYTES = 2**15


class HiddenUploads:
    """Whether a large request may still be on its way, with our pings waiting behind it."""

    def __init__(self, patience_s: float) -> None:
        self._patience_s = patience_s
        self._last_id: int | None = None  # of the large requests that may not have arrived
        self._waiting_since = 0.0

    def on_sent(self, request_id: int, size: int) -> None:
        if size > LARGE_BYTES:
            if self._last_id is None:  # or else sending more would keep a dead connection
                self._waiting_since = monotonic()
            self._last_id = request_id

    def on_answered(self, request_id: int) -> None:
        """A connection keeps its order, so every earlier request has arrived too."""
        if self._last_id is not None:
            self._waiting_since = monotonic()
            if request_id >= self._last_id:
                self._last_id = None

    def on_connected(self) -> None:
        self._last_id = None

    def may_be_moving(self) -> bool:
        return self._last_id is not None and monotonic() < self._waiting_since + self._patience_s
