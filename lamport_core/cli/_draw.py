"""`lamport draw`."""

import argparse
import os
from io import BytesIO
from typing import TYPE_CHECKING
from warnings import catch_warnings, filterwarnings

from . import _options
from ._output import write
from ._terminal import Progress

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUMMARY = "draw a space-time diagram"
DESCRIPTION = """\
Draw a line for each node, its events with their times, and an arrow for each
message. Up to 20 times get labels, and up to 60 get numbers. Needs the `plot`
extra.

  lamport draw shop.jsonl --highlight 2@A -o shop.svg
"""


def _extension(path: str) -> str:
    return os.path.splitext(path)[1][1:].lower()


def _picture(path: str) -> str:
    if _extension(path) not in ("svg", "png"):
        raise argparse.ArgumentTypeError("the name must end in .svg or .png")
    return path


def configure(parser: argparse.ArgumentParser) -> None:
    _options.add_logs(parser)
    add = parser.add_argument
    add("-o", "--output", type=_picture, required=True, metavar="FILE", help="a .svg or .png")
    add("--highlight", metavar="EVENT", help=f"colour its past and future: {_options.EVENT_HELP}")
    add("--label", default="event", metavar="FIELD", help="to write at each event (default: event)")
    add("--start", type=_options.time, default=0, metavar="TIME", help="the first time to draw")
    add("--end", type=_options.time, metavar="TIME", help="the last time to draw")
    _options.add_by(parser)
    _options.add_format(parser)


def run(arguments: argparse.Namespace, progress: Progress) -> None:
    trace = _options.load_trace(arguments, progress)
    figure = trace.draw(
        highlight=arguments.highlight,
        start=arguments.start,
        end=arguments.end,
        label=arguments.label,
    )
    write(arguments.output, [_render(figure, _extension(arguments.output))])


def _render(figure: "Figure", format: str) -> bytes:
    """An SVG keeps its text as text, so the viewer's fonts can show any script."""
    import matplotlib

    out = BytesIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "lamport"}),
        catch_warnings(),
    ):
        filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(
            out, format=format, dpi=110, metadata={"Date": None} if format == "svg" else {}
        )
    return out.getvalue()
