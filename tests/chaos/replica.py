"""The replica that each member's process also runs, on a group of its own."""

import asyncio
import random
from contextlib import AsyncExitStack
from itertools import count

from lamport_core import GroupError
from lamport_core.group import Replica

from .linearizability import LOST_OUTCOME, LOST_RESULT, add_to_checksum
from .settings import REPLAY_NODE, REPLICA_GROUP, SNAPSHOT_EVERY, make_group


class NameList:
    def __init__(self, record):
        self.names, self.checksum, self.record = [], 0, record

    def read(self):
        return len(self.names), self.checksum

    def apply(self, stamp, data):
        self.names.append(data.decode())
        self.checksum = add_to_checksum(self.checksum, self.names[-1])
        return self.read()

    def snapshot(self):
        return " ".join([str(self.checksum), *self.names]).encode()

    def restore(self, data):
        checksum, *self.names = data.decode().split()
        self.checksum = int(checksum)
        self.record("restore")


class ReplicaWork:
    def __init__(self, member, urls):
        self.member, self.machine, self.numbers = member, NameList(member.record), count()
        self.urls = urls

    async def run(self):
        member = self.member
        group = make_group(member.node, self.urls, REPLICA_GROUP)
        self.replica = Replica(group, self.machine, snapshot_every=SNAPSHOT_EVERY, trim=True)
        async with AsyncExitStack() as stack:
            with member.call("enter_replica"):
                await stack.enter_async_context(self.replica)
            if member.node == REPLAY_NODE:
                member.record("final_list", names=self.machine.names)
            else:
                async with asyncio.TaskGroup() as tasks:
                    for task in range(2):
                        tasks.create_task(self.keep_calling(task))
            with member.call("leave_replica"):
                await stack.aclose()

    async def keep_calling(self, task):
        chance = random.Random(f"{self.member.seed} {self.member.name} replica {task}")
        while self.member.command != "leave":
            timeout_s = chance.choice([None, None, 0.002, 0.5])
            try:
                await chance.choice([self.submit, self.submit, self.read])(timeout_s)
            except TimeoutError:
                if timeout_s is None:
                    raise
            except GroupError as error:
                if not str(error).startswith((LOST_RESULT, LOST_OUTCOME)):
                    raise
            await asyncio.sleep(chance.choice([0, 0.05]))

    async def submit(self, timeout_s):
        name = f"{self.member.name}/{next(self.numbers)}"
        with self.member.call("submit", name, timeout_s) as record:
            async with asyncio.timeout(timeout_s):
                result = await self.replica.submit(name.encode())
            record("result", result=result)

    async def read(self, timeout_s):
        with self.member.call("sync", "", timeout_s) as record:
            async with asyncio.timeout(timeout_s):
                await self.replica.sync()
            record("result", result=self.machine.read())
