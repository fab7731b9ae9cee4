"""The queue's memory for a pending message, and what it still holds after a drain."""

import argparse
import tracemalloc
from types import ModuleType

from lamport_core import _native, pure


def queue_bytes(lib: ModuleType, count: int) -> tuple[float, int]:
    """Bytes for each pending message, and bytes still held after the drain."""
    queue = lib.TotalOrder(range(9))
    tracemalloc.start()
    for i in range(count):
        queue.on_message(lib.Stamp(i + 1, i % 8), b"shared payload")
    held = tracemalloc.get_traced_memory()[0]
    for peer in range(9):
        queue.remove_peer(peer)
    while queue.pop():
        pass
    assert len(queue) == 0
    left = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return held / count, left


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000, help="how many messages to queue")
    messages = parser.parse_args().events
    for name, lib in ("native", _native), ("pure", pure):
        each, left = queue_bytes(lib, messages)
        print(f"{name} queue: {each:.1f} bytes a pending message, {left:,} left after the drain")


if __name__ == "__main__":
    main()
