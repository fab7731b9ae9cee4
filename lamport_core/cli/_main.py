"""Parses the command line, runs one command, and turns each failure into one line."""

import argparse
from collections.abc import Sequence

from .. import BACKEND, __version__
from ..errors import LamportError
from . import _check, _contention, _draw, _lock, _merge, _order, _relate, _why
from ._output import describe
from ._terminal import Progress, say

_COMMANDS = {
    "order": _order,
    "merge": _merge,
    "check": _check,
    "relate": _relate,
    "why": _why,
    "draw": _draw,
    "lock": _lock,
    "contention": _contention,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `lamport` command and return its exit status."""
    parser = argparse.ArgumentParser(
        prog="lamport",
        description="Work with the logs of distributed programs, take locks, and measure clocks.",
    )
    version = f"lamport-core {__version__} ({BACKEND} backend)"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=module.SUMMARY,
            description=module.DESCRIPTION,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.configure(command)
        command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    try:
        with Progress() as progress:
            return arguments.run(arguments, progress) or 0
    except BrokenPipeError:
        return 0  # the reader has all that it wants
    except KeyboardInterrupt:
        return 130
    except (LamportError, ImportError) as error:
        say(str(error))
    except OSError as error:
        say(describe(error))
    except MemoryError:
        say("out of memory")
    return 1
