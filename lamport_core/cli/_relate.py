"""`lamport relate`."""

import argparse

from . import _options
from ._output import STDOUT, write_lines
from ._terminal import Progress

SUMMARY = "say whether one event happened before another"
DESCRIPTION = """\
Say whether A happened before B, after it, or concurrently, and show the chain
of messages that proves it.

  lamport relate 2@A 4@B shop.jsonl
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help=f"an event: {_options.EVENT_HELP}")
    parser.add_argument("b", metavar="B", help="another")
    _options.add_logs(parser)
    _options.add_by(parser)
    _options.add_format(parser)


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    trace = _options.load_trace(arguments, progress)
    a, b = (_options.find(trace, name, progress) for name in (arguments.a, arguments.b))
    write_lines(STDOUT, trace.explain(a, b), progress.stop)
    if arguments.by is None:
        progress.say_all(trace._notes_on_chain(a, b))
