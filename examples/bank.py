"""Three processes keep one bank balance in step.

Deposits and interest do not commute, so the balances agree only if every process applies the
operations in the same order. Each process is one thread, and each queue keeps a sender's messages
in order, which is all that TotalOrder asks.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import queue
import random
import time

from lamport_core import LamportClock, TotalOrder

NODES = 3
OPERATIONS_EACH = 20
HEARTBEAT_S = 0.01

Operation = tuple[str, int]


def apply(cents: int, operation: Operation) -> int:
    kind, amount = operation
    return cents + amount if kind == "deposit" else cents + cents * amount // 100


def replica(
    node: int, inboxes: list[multiprocessing.Queue], results: multiprocessing.Queue
) -> None:
    clock = LamportClock(node)
    peers = [peer for peer in range(NODES) if peer != node]
    order = TotalOrder(peers, node=node)
    heartbeat_due = 0.0

    def broadcast(operation: Operation | None) -> None:
        nonlocal heartbeat_due
        heartbeat_due = time.monotonic() + HEARTBEAT_S
        stamp = clock.send()
        order.on_message(stamp, operation)  # our own messages take their place in the order too
        for peer in peers:
            inboxes[peer].put((stamp, operation))

    rng = random.Random(node)
    to_send = [
        rng.choice([("deposit", rng.randrange(10_000)), ("interest", 1)])
        for _ in range(OPERATIONS_EACH)
    ]
    cents, history = 100_000, []
    while len(history) < NODES * OPERATIONS_EACH:
        if to_send:
            broadcast(to_send.pop())
        elif time.monotonic() >= heartbeat_due:
            broadcast(None)  # while we are silent, the others can deliver nothing
        with contextlib.suppress(queue.Empty):
            stamp, operation = inboxes[node].get(timeout=HEARTBEAT_S)
            clock.recv(stamp)
            order.on_message(stamp, operation)
        for stamp, operation in order.deliverable():
            cents = apply(cents, operation)
            history.append(stamp)
    broadcast(None)  # later than all that we have seen, so the others can finish too
    results.put((node, cents, history))


def main() -> None:
    inboxes = [multiprocessing.Queue() for _ in range(NODES)]
    results = multiprocessing.Queue()
    processes = [
        multiprocessing.Process(target=replica, args=(node, inboxes, results), daemon=True)
        for node in range(NODES)
    ]
    for process in processes:
        process.start()
    for node, cents, history in sorted(results.get(timeout=60) for _ in processes):
        last = " ".join(map(str, history[-3:]))
        print(f"node {node}: {cents / 100:.2f} after {len(history)} operations, ending {last}")


if __name__ == "__main__":
    main()
