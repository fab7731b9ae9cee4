"""`lamport merge`."""

import argparse
from collections.abc import Iterator
from contextlib import closing
from os.path import realpath

from .. import trace
from ..errors import TraceError
from . import _options
from ._output import STDOUT, write_blocks
from ._terminal import Progress

SUMMARY = "stream stamped logs into one order"
DESCRIPTION = """\
Print the lines of logs that already carry stamps, sorted by time, then node.
Memory does not grow with their length. Each line is a JSON object with
"lamport" and "node":

  {"lamport": 42, "node": "web", "event": "order received"}
"""


def seconds(text: str) -> float:
    if not 0 <= (number := float(text)) < float("inf"):
        raise ValueError
    return number


def configure(parser: argparse.ArgumentParser) -> None:
    _options.add_logs(parser)
    _options.add_output(parser)
    _options.add_window(parser, 1000, "how many later lines of its file a line may follow")
    parser.add_argument(
        "--follow", action="store_true", help="go on as the files grow and rotate, until Ctrl-C"
    )
    parser.add_argument(
        "--delay",
        type=seconds,
        metavar="SECONDS",
        help="with --follow: how long a line waits for a silent file (default: 1)",
    )


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    output, files, follow = arguments.output, arguments.files, arguments.follow
    in_place = output != STDOUT and realpath(output) in map(realpath, files)
    if follow and in_place:
        raise TraceError(f"{output}: with --follow, the output cannot be one of the inputs")
    if arguments.delay is not None and not follow:
        raise TraceError("--delay needs --follow")
    lines = trace.merge_files(
        *files,
        window=arguments.window,
        follow=follow,
        delay=1 if arguments.delay is None else arguments.delay,
        refuse_repeats=in_place,  # a second `merge *.jsonl -o all.jsonl` would double every event
        **_options.reading(arguments, progress),
    )
    said: set[str] = set()

    def say_new_notes() -> None:
        for note in lines.notes:
            if note not in said:
                said.add(note)
                progress.say(note)

    def with_early_notes() -> Iterator[bytes]:
        """A run that may never end says at once when there is a new kind of note."""
        kinds = 0
        for block in lines.blocks():
            yield block
            if kinds < (kinds := len(lines.notes)):
                say_new_notes()

    with closing(lines):
        try:
            blocks = with_early_notes() if follow else lines.blocks()
            write_blocks(output, blocks, progress.stop, as_they_come=follow)
        except KeyboardInterrupt:
            say_new_notes()
            raise
    say_new_notes()
