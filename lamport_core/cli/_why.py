"""`lamport why`."""

import argparse

from ..errors import TraceError
from . import _options
from ._output import write_blocks
from ._terminal import Progress

SUMMARY = "print the lines that led to an event"
DESCRIPTION = """\
Print the lines of an event's causal past and then its own, in order. Within a
node, only events of the same task count, so other requests are left out. With
--by node, or in logs that have no tasks, all earlier events of a node count.

The output is a log, so other commands can read it:

  lamport why "payment failed" *.jsonl | lamport draw - -o why.svg
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("event", metavar="EVENT", help=_options.EVENT_HELP)
    _options.add_logs(parser)
    _options.add_by(parser, "task")
    _options.add_output(parser)
    _options.add_format(parser)


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    from concurrent.futures import ThreadPoolExecutor  # only now, so that others start sooner

    trace = _options.read_trace(arguments, progress)
    with ThreadPoolExecutor(1) as pool:  # each of the two may take a pass over the text
        finding = pool.submit(trace.find, arguments.event)
        try:
            trace = trace.by(arguments.by or "task")
        except TraceError:  # no event has the field
            if arguments.by:
                raise
    event = finding.result()
    write_blocks(arguments.output, trace.to_jsonl(leading_to=event).blocks(), progress.stop)
