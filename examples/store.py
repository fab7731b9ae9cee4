"""A replicated key-value store, with a consistent snapshot. It runs on either group.

python store.py                          # a mesh
python store.py nats://127.0.0.1:4222    # NATS, where a newcomer also resumes from the snapshot
"""

import asyncio
import json
import sys
import tempfile
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from lamport_core import Stamp
from lamport_core.group import Group, MeshGroup, NatsGroup


class Store:
    """Every replica applies the same operations in the same order, and so has the same state."""

    def __init__(self, group: Group, state: dict[str, int]) -> None:
        self.group, self.state = group, dict(state)
        self.snapshots: asyncio.Queue[tuple[Stamp, dict[str, int]]] = asyncio.Queue()

    async def put(self, key: str, value: int) -> Stamp:
        return await self.group.broadcast_and_wait(json.dumps(["put", key, value]).encode())

    async def move(self, source: str, target: str, amount: int) -> None:
        await self.group.broadcast(json.dumps(["move", source, target, amount]).encode())

    async def snapshot(self) -> Stamp:
        """Every replica copies its state at this one place in the order."""
        return await self.group.broadcast_and_wait(b'["snapshot"]')

    async def apply_deliveries(self) -> None:
        async for stamp, data in self.group:
            match json.loads(data):
                case ["put", key, value]:
                    self.state[key] = value
                case ["move", source, target, amount] if self.state[source] >= amount:
                    self.state[source] -= amount
                    self.state[target] += amount
                case ["snapshot"]:
                    self.snapshots.put_nowait((stamp, dict(self.state)))


@asynccontextmanager
async def replica(group: Group, state: dict[str, int]) -> AsyncIterator[Store]:
    async with asyncio.TaskGroup() as tasks, group:
        store = Store(group, state)
        tasks.create_task(store.apply_deliveries())  # ends when this member leaves
        yield store


async def trade(group: Group, node: int) -> list[tuple[Stamp, dict[str, int]]]:
    """Each replica moves stock and asks for two snapshots, while the others are busy too."""
    async with replica(group, {"north": 100, "south": 100, "west": 100}) as store:
        await store.put(f"opened by {node}", 0)
        places = ["north", "south", "west"]
        for turn in range(1, 41):
            await store.move(places[node], places[(node + turn) % 3], 7 * turn % 60)
            if turn % 20 == 0:
                await store.snapshot()
        return [await store.snapshots.get() for _ in range(6)]


async def main(url: str | None, folder: str) -> None:
    name = f"store-{uuid.uuid4().hex}"
    members = {node: f"unix:{folder}/{node}" for node in range(3)}
    groups = [NatsGroup(node, url, name) if url else MeshGroup(node, members) for node in members]
    first, *others = await asyncio.gather(*map(trade, groups, members))
    print("the replicas agree on every snapshot:", all(other == first for other in others))
    print("the stock in each:", *(sum(state.values()) for _, state in first))
    if url:
        stamp, state = first[2]
        async with replica(NatsGroup(3, url, name, after=stamp), state) as newcomer:
            later = [await newcomer.snapshots.get() for _ in range(3)]
        print("a newcomer resumes from a snapshot and agrees:", later == first[3:])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as sockets:
        asyncio.run(main(sys.argv[1] if sys.argv[1:] else None, sockets))
