"""Three devices edit notes offline, keep them in SQLite, and sync when they meet.

Two kinds of vector stamp do two jobs:

- Each note has a *version vector*, which counts the edits of that note alone. It tells an edit
  that replaces another from one that is concurrent with it, and then both are kept.
- Each edit travels with a stamp from `CausalOrder`, so it is applied once and after all that its
  author had seen, however the network shuffles and repeats it.

Both count under the device's name, so a device that is restored from a backup takes a new one.
"""

import random
import secrets
import sqlite3
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from operator import or_
from pathlib import Path
from typing import NamedTuple

from lamport_core import CausalOrder, VectorStamp

SCHEMA = """
CREATE TABLE IF NOT EXISTS progress (id INTEGER PRIMARY KEY, name TEXT, seen BLOB);
CREATE TABLE IF NOT EXISTS notes (note TEXT, version BLOB, text TEXT, PRIMARY KEY (note, version));
CREATE TABLE IF NOT EXISTS edits (
    author TEXT, count INTEGER, stamp BLOB, note TEXT, version BLOB, text TEXT,
    PRIMARY KEY (author, count)
);
"""


class Edit(NamedTuple):
    author: str
    stamp: bytes
    note: str
    version: bytes
    text: str


class Device:
    def __init__(self, label: str, folder: Path) -> None:
        self.label, self.path = label, folder / f"{label}.db"
        self.install = folder / f"{label}.install"  # to be kept out of backups
        self._open()

    def restart(self) -> None:
        """Edits that were held back are forgotten. They are not in `seen`, so they come again."""
        self.db.close()
        self._open()

    def read(self, note: str) -> list[str]:
        """One text, or several if edits were concurrent."""
        return sorted(self._versions(note).values())

    def write(self, note: str, text: str) -> Edit:
        """Replace every text that `read` gives now, which also settles a conflict."""
        version = reduce(or_, self._versions(note), VectorStamp({})).increment(self.name)
        with self._transaction():
            edit = Edit(self.name, self.queue.send().to_bytes(), note, version.to_bytes(), text)
            self._apply(edit)
        self.install.write_text(f"{self.name} {self.queue.seen[self.name]}")
        return edit

    def edits_after(self, seen: VectorStamp) -> list[Edit]:
        """What a device with this `seen` lacks, whoever wrote it."""
        query = (
            "SELECT author, stamp, note, version, text FROM edits WHERE author = ? AND count > ?"
        )
        return [
            Edit(*row)
            for author in self.queue.seen
            for row in self.db.execute(query, [author, seen.get(author, 0)])
        ]

    def receive(self, edits: Iterable[Edit]) -> None:
        with self._transaction():
            for edit in edits:
                self.queue.on_message(edit.author, VectorStamp.from_bytes(edit.stamp), edit)
            for _, edit in self.queue.deliverable():
                self._apply(edit)

    def _open(self) -> None:
        self.db = sqlite3.connect(self.path)
        self.db.executescript(SCHEMA)
        row = self.db.execute("SELECT name, seen FROM progress").fetchone()
        name, seen = (row[0], VectorStamp.from_bytes(row[1])) if row else ("", VectorStamp({}))
        # Go on under a name only if this install wrote under it, and the database has every edit.
        installed = self.install.read_text() if self.install.exists() else None
        is_current = installed == f"{name} {seen.get(name, 0)}"
        self.name: str = name if is_current else f"{self.label}-{secrets.token_hex(8)}"
        self.queue: CausalOrder[Edit] = CausalOrder(self.name, seen=seen)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """Store `seen` together with the edits that it counts, before any of them can leave."""
        try:
            with self.db:
                yield
                row = self.name, self.queue.seen.to_bytes()
                self.db.execute("REPLACE INTO progress VALUES (1, ?, ?)", row)
        except BaseException:
            self.restart()  # the queue counts edits that were rolled back
            raise

    def _versions(self, note: str) -> dict[VectorStamp, str]:
        rows = self.db.execute("SELECT version, text FROM notes WHERE note = ?", [note])
        return {VectorStamp.from_bytes(version): text for version, text in rows}

    def _apply(self, edit: Edit) -> None:
        # In causal order, no stored version is later than this one: each is earlier or concurrent.
        version = VectorStamp.from_bytes(edit.version)
        for old in self._versions(edit.note):
            if old < version:
                key = edit.note, old.to_bytes()
                self.db.execute("DELETE FROM notes WHERE note = ? AND version = ?", key)
        self.db.execute("INSERT INTO notes VALUES (?, ?, ?)", [edit.note, edit.version, edit.text])
        count = VectorStamp.from_bytes(edit.stamp)[edit.author]
        self.db.execute(
            "INSERT INTO edits VALUES (?, ?, ?, ?, ?, ?)", [edit.author, count, *edit[1:]]
        )


def sync(devices: list[Device], chance: random.Random) -> None:
    """Go on until all have everything, over a network that loses, repeats and shuffles edits."""
    while len({device.queue.seen for device in devices}) > 1:
        source, target = chance.sample(devices, 2)
        edits = source.edits_after(target.queue.seen)
        target.receive(chance.choices(edits, k=len(edits)))
        if chance.random() < 0.3:
            target.restart()


def main(folder: Path, chance: random.Random) -> None:
    phone, laptop, tablet = devices = [Device(it, folder) for it in ("phone", "laptop", "tablet")]

    phone.write("shopping", "milk")
    second = phone.write("trip", "book the train")
    laptop.receive([second])
    print("the laptop holds back the trip, and asks for edit", laptop.queue.missing()[phone.name])
    laptop.write("shopping", "bread")
    laptop.restart()
    sync(devices, chance)
    print("concurrent edits are both kept:", *(device.read("shopping") for device in devices))

    tablet.write("shopping", "bread and milk")
    phone.write("trip", "train booked")
    sync(devices, chance)
    print("a later edit replaces both:", *(device.read("shopping") for device in devices))
    print("another note has no conflict:", *(device.read("trip") for device in devices))
    for device in devices:
        device.db.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), random.Random(sys.argv[1] if sys.argv[1:] else None))
