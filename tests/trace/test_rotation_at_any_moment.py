"""Rotates a followed log at each step of the follower in turn, as if it had been stopped there."""

import itertools
import os
import sys
import time
from contextlib import closing, contextmanager
from unittest import mock

import pytest
from helpers import needs_unix
from rotating import WAYS, append, lines, rotate

from lamport_core.trace._input import Input
from lamport_core.trace._rotating_log import SECOND_LOOK_S, RotatingLog

pytestmark = [needs_unix, pytest.mark.parametrize("how", WAYS)]

FILE_CALLS = {"stat", "fstat", "listdir", "read"}


class Writer:
    """Its steps are letters: w writes a line, and r rotates."""

    def __init__(self, how, moment):
        self.how, self.moment = how, moment
        self.count = self.calls = 0

    def do(self, steps):
        for step in steps:
            if step == "w":
                append("app.log", lines("a", self.count))
                self.count += 1
            else:
                rotate(self.how)

    @contextmanager
    def doing_at_its_moment(self, steps):
        def on_call(_, event, function):
            if event == "c_call" and function.__name__ in FILE_CALLS:
                if self.calls == self.moment:
                    self.do(steps)
                self.calls += 1

        sys.setprofile(on_call)
        try:
            yield
        finally:
            sys.setprofile(None)


@pytest.fixture
def writers(tmp_path, monkeypatch, how):
    """One for each moment that the follower comes to, each in a folder of its own."""

    def each():
        for moment in itertools.count():
            os.mkdir(folder := tmp_path / str(moment))
            monkeypatch.chdir(folder)
            yield (writer := Writer(how, moment))
            if writer.calls <= moment:
                assert moment > 3
                return

    return each()


def follow(notes):
    return RotatingLog(Input(["app.log"], None, None, "fail", None), ["app.log"], notes)


def read(log):
    text = ""
    log.watch()
    while arrival := log.read():
        text += "".join(bytes(block.piece.data).decode() for block in arrival.blocks)
        log.watch()
    return text.replace("\0", "")


def read_to_the_end(log):
    text, later = read(log), time.monotonic() + 2 * SECOND_LOOK_S
    with mock.patch.object(time, "monotonic", return_value=later):
        return text + read(log)


@pytest.mark.parametrize(
    ("seen", "unseen", "meanwhile"),
    [("", "", "wrwr"), ("r", "", "wrw"), ("r", "w", "wrwr"), ("", "wrwr", "wrw")],
)
def test_every_line_comes_once_and_in_order(writers, seen, unseen, meanwhile):
    for writer in writers:
        writer.do("w")
        with closing(follow(notes := [])) as log:
            text = read(log)
            writer.do(seen)
            text += read_to_the_end(log)
            writer.do(unseen)
            with writer.doing_at_its_moment(meanwhile):
                text += read(log)
            text += read_to_the_end(log)
        assert (text, notes) == (lines("a", *range(writer.count)), []), writer.moment


def test_a_rotation_at_the_start_leaves_no_gap(writers):
    for writer in writers:
        writer.do("wrw")
        with writer.doing_at_its_moment("rwrw"):
            log = follow([])
        with closing(log):
            text = read_to_the_end(log)
        assert text in [lines("a", *range(first, writer.count)) for first in (1, 3)], writer.moment
