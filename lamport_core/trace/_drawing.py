"""A space-time diagram: a line for each node, with time running to the right. Needs matplotlib.

Each distinct time has a column, so gaps take no room. The fewer columns, the more is written.
"""

import textwrap
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch
from matplotlib.ticker import MaxNLocator

from .._common.log_lines import Name, node_order
from ..errors import TraceError
from ._events import Event
from ._lines import one_line
from .formats.jsonl import field_text

MAX_EVENTS, MAX_NODES = 50_000, 100
LABELLED_COLUMNS, NUMBERED_COLUMNS = 20, 60
MAX_ARROWS = 1000  # with heads
PLAIN, CHOSEN, PAST, FUTURE, CONCURRENT = "#37474f", "#000000", "#0072b2", "#d55e00", "#a8b0b5"
_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}

Highlight = tuple[Event, Sequence[Event], Sequence[Event]]
Point = tuple[float, float]


def check_size(first: int, last: int, events: int, nodes: int) -> None:
    if events > MAX_EVENTS or nodes > MAX_NODES:
        raise TraceError(
            f"times {first} to {last} have {events} events on {nodes} nodes, past the "
            f"limits of {MAX_EVENTS} and {MAX_NODES} for one diagram. Draw fewer times."
        )


def draw(
    events: Sequence[Event],
    messages: list[tuple[Event, Event]],
    highlight: Highlight | None,
    field: str,
) -> Figure:
    first, last = events[0].time, events[-1].time
    nodes = {event.node for event in events} | {end.node for pair in messages for end in pair}
    rows = {node: row for row, node in enumerate(sorted(nodes, key=node_order))}
    columns = {time: x for x, time in enumerate(dict.fromkeys(event.time for event in events))}
    labelled, numbered = len(columns) <= LABELLED_COLUMNS, len(columns) <= NUMBERED_COLUMNS
    colors = _colors(highlight)
    other = CONCURRENT if highlight else PLAIN

    def point(event: Event) -> Point:
        outside = -1 if event.time < first else len(columns)
        return columns.get(event.time, outside), rows[event.node]

    column_in = 1.15 if labelled else 0.18 + 0.095 * len(str(last))
    width_in = max(6.0, len(columns) * column_in + 2.5) if numbered else 18
    figure = Figure((width_in, 1.1 + len(rows) * (1.2 if labelled else 0.7)), layout="constrained")
    axes = figure.add_subplot()
    _frame(axes, rows, list(columns), numbered)
    arrows = []
    downward: Counter[Event] = Counter()  # so that a label can keep clear of its arrows
    for send, receive in messages:
        # A message is in the past if its receipt is, and in the future if its send is.
        in_past = colors.get(receive) in (PAST, CHOSEN)
        color = PAST if in_past else FUTURE if colors.get(send) in (FUTURE, CHOSEN) else other
        arrows.append((point(send), point(receive), color))
        slope = (rows[receive.node] > rows[send.node]) - (rows[receive.node] < rows[send.node])
        downward.update({send: slope, receive: -slope})
    _arrows(axes, arrows, numbered)
    if numbered:
        for event in events:
            _badge(axes, event.time, point(event), colors.get(event, other))
            if labelled:
                _label(
                    axes, field_text(event.fields, field), point(event), above=downward[event] > 0
                )
    else:
        xs, ys = zip(*map(point, events), strict=True)
        sizes = [90 if colors.get(event) == CHOSEN else 7 for event in events]
        axes.scatter(xs, ys, sizes, [colors.get(event, other) for event in events], zorder=3)
    if highlight:
        _legend(figure, highlight[0])
    return figure


def _colors(highlight: Highlight | None) -> dict[Event, str]:
    if highlight is None:
        return {}
    chosen, past, future = highlight
    return {**dict.fromkeys(past, PAST), **dict.fromkeys(future, FUTURE), chosen: CHOSEN}


def _short(text: str, most: int) -> str:
    text = one_line(text[: most + 1])
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _frame(axes: Axes, rows: dict[Name, int], times: list[int], numbered: bool) -> None:
    axes.hlines(list(rows.values()), -1, len(times), "#cfd8dc", linewidth=1.5, zorder=0)
    axes.set(xlim=(-0.7, len(times) - 0.3), ylim=(len(rows) - 0.45, -0.55))
    axes.set_yticks(range(len(rows)), [_short(str(n), 28) for n in rows], weight="bold", **_TEXT)
    marks = MaxNLocator(12, integer=True).tick_values(times[0], times[-1])
    ticks = [] if numbered else sorted({bisect_left(times, t) for t in marks if t <= times[-1]})
    axes.set_xticks(ticks, [str(times[x]) for x in ticks])
    key = "Each number is an event's Lamport time." if numbered else "Each dot is an event."
    more = f" Draw up to {LABELLED_COLUMNS} times to see labels." * (len(times) > LABELLED_COLUMNS)
    axes.set_xlabel(
        f"Time runs to the right. {key} Arrows are messages.{more}", size=8, color=PLAIN
    )
    axes.tick_params(axis="y", length=0)
    axes.spines[:].set_visible(False)


def _arrows(axes: Axes, arrows: list[tuple[Point, Point, str]], numbered: bool) -> None:
    if len(arrows) > MAX_ARROWS:
        segments, colors = [arrow[:2] for arrow in arrows], [arrow[2] for arrow in arrows]
        axes.add_collection(LineCollection(segments, colors=colors, linewidths=0.4))
        return
    gap, head, width = (10, 12, 1.2) if numbered else (1, 5, 0.5)
    for start, end, color in arrows:
        bend = f"arc3,rad={-0.4 / (end[0] - start[0]) if start[1] == end[1] else 0}"
        arrow = FancyArrowPatch(start, end, arrowstyle="-|>", connectionstyle=bend, color=color)
        arrow.set(mutation_scale=head, linewidth=width, in_layout=False)
        arrow.shrinkA = arrow.shrinkB = gap
        axes.add_artist(arrow)


def _badge(axes: Axes, time: int, at: Point, color: str) -> None:
    badge = {"boxstyle": "round,pad=0.35,rounding_size=0.8", "facecolor": color, "linewidth": 0}
    number = axes.text(*at, str(time), size=9, color="white", weight="bold", bbox=badge)
    number.set(horizontalalignment="center", verticalalignment="center", zorder=4)


def _label(axes: Axes, text: str, at: Point, *, above: bool) -> None:
    text = textwrap.fill(_short(text, 200), 19, max_lines=3, placeholder="…")
    words = axes.annotate(text, at, (0, 13 if above else -13), textcoords="offset points", **_TEXT)
    words.set(horizontalalignment="center", verticalalignment="bottom" if above else "top", size=8)
    words.set(bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}, in_layout=False)


def _legend(figure: Figure, chosen: Event) -> None:
    names = {
        PAST: "happened before",
        CHOSEN: _short(str(chosen), 40),
        FUTURE: "happened after",
        CONCURRENT: "concurrent",
    }
    dots = [Line2D([], [], color=color, marker="o", linestyle="") for color in names]
    legend = figure.legend(dots, names.values(), loc="outside upper center", ncols=4, frameon=False)
    for text in legend.get_texts():
        text.set(size=9, **_TEXT)
