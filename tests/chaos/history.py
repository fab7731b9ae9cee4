"""What each process did, as files of JSON lines and as objects.

Times are from time.monotonic(), which all processes of a machine share. Stamps are [time, node].
"""

import json
import math
import threading
import time
from dataclasses import dataclass, field


class Recorder:
    """Writes each event at once, so that a process loses none when it is killed."""

    def __init__(self, file):
        self._file = file

    def __call__(self, event, **fields):
        line = json.dumps({"at": time.monotonic(), "event": event, **fields})
        self._file.write(f"{line}\n".encode())


@dataclass
class Call:
    """A lock's call lasts to the end of its `async with`."""

    method: str  # join, broadcast, broadcast_and_wait, lock or leave; or a call of the replica
    started: float
    argument: str = ""  # the message, or the lock's name
    timeout_s: float | None = None
    ended: float = math.inf
    outcome: str | None = None  # ok, timeout, cancelled or error
    error: str = ""
    stamp: tuple | None = None  # the message's, or the lock's token
    entered: float = math.inf  # the lock's block
    exited: float = math.inf
    sure_at: float = 0  # the latest time at which `holds` was seen to be true
    kept: bool = False  # whether the holder was told to stay inside
    result: tuple | None = None  # the length and the checksum of the replica's list


@dataclass
class Process:
    """One member from its start to its end. A node that restarts is a new process."""

    name: str
    node: int
    started: float = 0
    reads_from: str = "start"  # or "now", or "after" a stamp
    after: tuple | None = None
    resumes: "Process | None" = None  # the one that had read up to that stamp
    stream_id: str | None = None  # at its last delivery
    calls: dict = field(default_factory=dict)
    deliveries: list = field(default_factory=list)  # (stamp, message)
    delivered_at: dict = field(default_factory=dict)  # by message
    pauses: list = field(default_factory=list)  # [start, end]
    restores: int = 0  # of its replica, from a snapshot
    killed: float = math.inf
    error: str = ""

    @property
    def line(self):
        """The processes that each resumed the one before, up to this one."""
        return [*self.resumes.line, self] if self.resumes else [self]

    def calls_of(self, *methods):
        return [call for call in self.calls.values() if call.method in methods]

    def succeeded(self, method, since=-math.inf):
        """The calls that started after that time, and ended well."""
        return [c for c in self.calls_of(method) if c.outcome == "ok" and c.started > since]


@dataclass
class Loss:
    """The server lost what it had acknowledged."""

    kind: str
    at: float
    is_fork: bool  # it went back to an earlier state. Otherwise it dropped its oldest records


@dataclass
class History:
    processes: dict = field(default_factory=dict)
    losses: list = field(default_factory=list)
    faults_ended: float = math.inf
    stalls: list = field(default_factory=list)  # what the run waited for in vain
    final_list: list | None = None  # as a replica had it after all the others had left

    @property
    def last_fork_at(self):
        return max((loss.at for loss in self.losses if loss.is_fork), default=-math.inf)

    def branch_at(self, at):
        """Each fork starts a new branch of the group's history. They count from 0."""
        return sum(loss.is_fork and loss.at <= at for loss in self.losses)

    def lacks_start_at(self, at):
        """Whether a purge had taken the first messages. Only a new, empty store undoes that."""
        lacks_start = False
        for loss in self.losses:
            if loss.at <= at:
                lacks_start = "purge" in loss.kind or (lacks_start and loss.kind != "lost store")
        return lacks_start

    def add(self, name, at, event, **fields):
        if event == "loss":
            self.losses.append(Loss(at=at, **fields))
            return
        if event == "late_fork":
            self.losses[-1].at, self.losses[-1].is_fork = at, True
            return
        if event == "faults_ended":
            self.faults_ended = at
            return
        if event == "stall":
            self.stalls.append(fields["text"])
            return
        process = self.processes.setdefault(name, Process(name, int(name.split("-")[0])))
        stamp = fields.get("stamp") and tuple(fields["stamp"])
        call = process.calls.get(number := fields.pop("call", None))
        match event:
            case "start":
                process.started, process.reads_from, process.after = at, fields["reads_from"], stamp
                process.resumes = self.processes.get(fields["resumes"])
            case "call":
                process.calls[number] = Call(started=at, **fields)
            case "enter":
                call.entered, call.stamp = at, stamp
            case "keep":
                call.kept, call.timeout_s = True, None
            case "exit":
                call.exited = at
            case "sure":
                call.sure_at = fields["asked_at"]
            case "stamp":
                call.stamp = stamp
            case "result":
                call.result = tuple(fields["result"])
            case "restore":
                process.restores += 1
            case "final_list":
                self.final_list = fields["names"]
            case "return":
                call.ended, call.outcome, call.error = at, fields["outcome"], fields["error"]
            case "deliver":
                process.deliveries.append((stamp, fields["message"]))
                process.delivered_at[fields["message"]] = at
                process.stream_id = fields.get("stream_id")
            case "fail":
                process.error = process.error or fields["error"]
            case "pause":
                process.pauses.append([at, math.inf])
            case "resume":
                process.pauses[-1][1] = at
            case "kill":
                process.killed = at
            case _:
                raise ValueError(f"unknown event {event!r}")


class HistoryReader:
    """Follows the files of a folder as they grow. `with reader as history` is thread-safe."""

    def __init__(self, folder):
        self._folder, self._history = folder, History()
        self._offsets, self._lock = {}, threading.Lock()

    def __enter__(self):
        self._lock.acquire()
        try:
            for path in sorted(self._folder.glob("*.jsonl")):
                self._read(path)
        except BaseException:
            self._lock.release()
            raise
        return self._history

    def __exit__(self, *_):
        self._lock.release()

    def _read(self, path):
        with path.open("rb") as file:
            file.seek(self._offsets.setdefault(path, 0))
            for line in file:
                if not line.endswith(b"\n"):  # It is being written, or its writer was killed.
                    break
                self._offsets[path] += len(line)
                fields = json.loads(line)
                self._history.add(fields.pop("process", None), **fields)
