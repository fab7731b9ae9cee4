"""`lamport merge` on pipes and on files that grow and rotate, as a real process."""

import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from helpers import needs_unix

pytestmark = needs_unix

# A shell leaves Ctrl-C ignored in what it starts in the background.
COMMAND = """
import signal, sys, lamport_core.cli
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(lamport_core.cli.main())
"""


def lines(node, *times):
    return "".join(f"{json.dumps({'lamport': time, 'node': node})}\n" for time in times)


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


def read(process, count):
    return "".join(process.stdout.readline() for _ in range(count))


def interrupt(process):
    """Returns the rest of the output, and the errors."""
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    return process.stdout.read(), process.stderr.read()


@pytest.fixture
def start(env, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:

        def start(*arguments):
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            process = subprocess.Popen(
                [sys.executable, "-c", COMMAND, *arguments], env=env, text=True, **pipes
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            watchdog = threading.Timer(
                60, process.kill
            )  # so that a missing line fails, and does not hang
            watchdog.start()
            stack.callback(watchdog.cancel)
            return process

        yield start


@pytest.mark.parametrize(
    "options", [["--window=0"], ["--follow", "--delay=0.05"]], ids=["window", "follow"]
)
def test_lines_from_an_open_pipe_come_at_once(start, options):
    process = start("merge", *options, "-")
    for first in 0, 20:
        print(text := lines("a", *range(first, first + 20)), end="", file=process.stdin, flush=True)
        assert read(process, 20) == text
    assert process.communicate() == ("", "")
    assert process.returncode == 0


def test_a_silent_file_is_waited_for_and_then_counted(start):
    append("a", lines("a", 1, 5))
    append("b", "")
    process = start("merge", "--follow", "--delay=0.2", "a", "b")
    assert read(process, 2) == lines("a", 1, 5)
    append("b", lines("b", 2, 3, 6))
    assert read(process, 3) == lines("b", 2, 3, 6)
    out, err = interrupt(process)
    assert (out, err.splitlines()[-1]) == (
        "",
        "lamport: lines that came late, and so are out of order: 2",
    )


def test_within_the_delay_nothing_is_late_and_ctrl_c_writes_what_is_held(start):
    append("a", lines("a", 1, 3, 5))
    append("b", lines("b", 1))
    process = start("merge", "--follow", "--delay=1000", "--window=0", "a", "b")
    assert read(process, 2) == lines("a", 1) + lines("b", 1)
    text = lines("b", 2, 4)
    append("b", text[:10])  # half a line is not a torn one
    time.sleep(0.1)
    append("b", text[10:])
    assert read(process, 3) == lines("b", 2) + lines("a", 3) + lines("b", 4)
    assert interrupt(process) == (lines("a", 5), "")


@pytest.mark.parametrize("how", ["rename", "copytruncate", "copytruncate with a hole"])
def test_rotation_loses_and_repeats_nothing(start, how):
    Path("app.log.2.gz").write_bytes(gzip.compress(lines("a", 0).encode()))
    append("app.log.1", lines("a", 1))
    append("app.log", lines("a", 2))
    process = start("merge", "--follow", "--delay=0.1", "app.log", "app.log.1", "app.log.2.gz")
    assert read(process, 3) == lines("a", 0, 1, 2)
    for first in range(3, 15, 4):
        process.send_signal(signal.SIGSTOP)  # so that it sees only the end result
        append("app.log", lines("a", first))
        size = os.path.getsize("app.log")
        os.replace("app.log.1", "app.log.2")
        if how == "rename":  # twice over
            os.replace("app.log", "app.log.2")
            append("app.log.1", lines("a", first + 1))
        else:
            append("app.log", lines("a", first + 1))
            shutil.copy("app.log", "app.log.1")
            Path("app.log").write_bytes(bytes(size) if "hole" in how else b"")
        append("app.log", lines("a", first + 2, first + 3))
        process.send_signal(signal.SIGCONT)
        assert read(process, 4) == lines("a", *range(first, first + 4))
    assert interrupt(process) == ("", "")


def test_a_writer_may_stay_in_the_old_file_for_a_while(start):
    append("app.log", lines("a", 1))
    process = start("merge", "--follow", "--delay=0", "app.log")
    assert read(process, 1) == lines("a", 1)
    os.rename("app.log", "app.log.1")
    append("app.log", lines("b", 2))
    assert read(process, 1) == lines("b", 2)
    append("app.log.1", lines("a", 3))
    assert read(process, 1) == lines("a", 3)


def test_following_compose_into_a_file(start):
    process = start(
        "merge", "--follow", "--delay=1000", "--unwrap=compose", "--stray=keep", "-", "-o", "out"
    )
    log = f"b-1 | {lines('b', 2)}a-1 | {lines('a', 1)}b-1 | Traceback\n"
    assert "kept: 1" in process.communicate(log)[1]
    assert Path("out").read_text() == lines("a", 1) + lines("b", 2) + "Traceback\n"


def test_the_output_cannot_be_followed(lamport):
    assert (
        "cannot be one of the inputs"
        in lamport("merge", "--follow", "a", "-o", "a", a=lines("a", 1))[2]
    )
    assert Path("a").read_text() == lines("a", 1)


@pytest.mark.parametrize("command", ["order", "merge"])
def test_ctrl_c_while_reading_leaves_no_file(start, command):
    process = start(command, "-", "-o", "out")
    print(
        lines("a", *range(10_000)), end="", file=process.stdin, flush=True
    )  # more than a pipe holds
    assert (interrupt(process), os.listdir()) == (("", ""), [])
