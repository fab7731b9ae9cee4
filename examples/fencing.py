"""A lock whose resource checks the token.

A holder's write can arrive after it has lost the lock: the holder stalled until its lease ended, or
the write was delayed. No lock can prevent that, but the resource can refuse a token below one that
it has already seen.
"""

import asyncio
import sqlite3
import tempfile
from contextlib import closing

from lamport_core import Stamp
from lamport_core.group import MeshGroup


def write(db: sqlite3.Connection, token: Stamp, count: int) -> str:
    """The check and the write are one statement. Stamps sort as their bytes do."""
    update = "UPDATE stock SET count = :count, token = :token WHERE token <= :token"
    changed = db.execute(update, {"count": count, "token": token.to_bytes()}).rowcount
    return "written" if changed else "refused"


async def main(db: sqlite3.Connection, folder: str) -> None:
    members = {node: f"unix:{folder}/{node}" for node in range(2)}
    first_is_done, second_is_done = asyncio.Event(), asyncio.Event()

    async def first() -> None:
        async with MeshGroup(0, members, deliver=False) as group:
            async with group.lock("stock") as token:
                print("the first holder's write is", write(db, token, 9))
            first_is_done.set()
            await second_is_done.wait()
            print("its delayed retry is", write(db, token, 9))

    async def second() -> None:
        async with MeshGroup(1, members, deliver=False) as group:
            await first_is_done.wait()
            async with group.lock("stock") as token:
                print("the second holder's write is", write(db, token, 8))
            second_is_done.set()

    await asyncio.gather(first(), second())
    print("stock:", *db.execute("SELECT count FROM stock").fetchone())


if __name__ == "__main__":
    with closing(sqlite3.connect(":memory:")) as db, tempfile.TemporaryDirectory() as sockets:
        db.execute("CREATE TABLE stock AS SELECT 10 AS count, x'' AS token")
        asyncio.run(main(db, sockets))
