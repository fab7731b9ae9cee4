"""A panel for each runner and a line for each strategy."""

from itertools import cycle
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from ._runs import Row

STYLES = {
    "compare-and-swap": ("C0", "o"),
    "LamportClock": ("C0", "o"),
    "fetch-and-add": ("C9", "P"),
    "mutex": ("C3", "s"),
    "Value": ("C3", "s"),
    "shards": ("C2", "^"),
    "sync": ("C8", "d"),
    "HybridClock": ("C9", "h"),
    "batches": ("C4", "D"),
    "packed": ("C5", "<"),
    "padded": ("C8", ">"),
    "pure": ("C7", "v"),
    "FileClock": ("C1", "X"),
    "sequencer": ("C6", "p"),
    "unlocked": ("k", "x"),
}
# For the user's own clocks. The lengths share no factor, so 20 clocks all look different.
OWN_COLORS = ["black", "navy", "darkred", "darkgreen", "goldenrod"]
OWN_MARKERS = ["*", "o", "s", "^"]
LABELS = {
    "workers": "workers",
    "work_ns": "work between events (ns)",
    "receives_percent": "receives (%)",
    "events_per_s": "events a second, all workers",
    "p99_ns": "p99 of a call (ns)",
}


def write_plots(folder: Path, setup: dict[str, Any], rows: list[Row]) -> None:
    """Each plot varies one setting. The others are at their lowest, but workers fill the cores."""
    swept = {name: {row[name] for row in rows} for name in list(LABELS)[:3]}
    held = {name: min(values) for name, values in swept.items()}
    held["workers"] = max(
        (n for n in swept["workers"] if n <= setup["cores"]), default=held["workers"]
    )
    own = dict.fromkeys(row["strategy"] for row in rows if row["strategy"] not in STYLES)
    own_styles = zip(cycle(OWN_COLORS), cycle(OWN_MARKERS))
    styles = STYLES | dict(zip(own, own_styles, strict=False))
    for name, x, y in [
        ("rate", "workers", "events_per_s"),
        ("latency", "workers", "p99_ns"),
        ("work", "work_ns", "events_per_s"),
        ("receives", "receives_percent", "events_per_s"),
    ]:
        (folder / f"{name}.png").unlink(missing_ok=True)  # an earlier sweep's would mislead
        if x == "workers" or len(swept[x]) > 1:
            fixed = {key: value for key, value in held.items() if key != x}
            shown = [row for row in rows if fixed.items() <= row.items()]
            figure = _figure(shown, x, y, setup, styles)
            settings = ", ".join(f"{LABELS[key]}: {value}" for key, value in fixed.items())
            figure.suptitle(f"{setup['cpu']}, {setup['cores']} cores\n{settings}", size=11)
            figure.savefig(folder / f"{name}.png", dpi=100)


def _figure(
    rows: list[Row], x: str, y: str, setup: dict[str, Any], styles: dict[str, tuple[str, str]]
) -> Figure:
    runners = list(dict.fromkeys(row["runner"] for row in rows))
    columns = min(2, len(runners))
    lines = -(-len(runners) // columns)
    figure = Figure((max(5.6 * columns, 7.5), 3.3 * lines + 0.8), layout="constrained")
    for number, runner in enumerate(runners, 1):
        axes = figure.add_subplot(lines, columns, number, title=runner)
        _panel(axes, [row for row in rows if row["runner"] == runner], x, y, styles)
        most = max(row["workers"] for row in rows)
        if x == "workers" and most > setup["cores"]:
            axes.axvspan(setup["cores"] + 0.5, most + 0.2, color="0.94", zorder=0)
    figure.supxlabel(
        "Hollow points have more workers than cores. Bars span the repeats. Scales differ.", size=9
    )
    return figure


def _panel(axes: Axes, rows: list[Row], x: str, y: str, styles: dict[str, tuple[str, str]]) -> None:
    lines = {}
    for strategy in dict.fromkeys(row["strategy"] for row in rows):
        color, marker = styles[strategy]
        line = sorted((row for row in rows if row["strategy"] == strategy), key=lambda row: row[x])
        xs, ys = [row[x] for row in line], [max(row[y], 1) for row in line]
        (lines[strategy],) = axes.plot(xs, ys, color=color, marker=marker)
        for row, at in zip(line, zip(xs, ys, strict=True), strict=True):
            if row["oversubscribed"]:
                axes.plot(*at, color=color, marker=marker, markerfacecolor="white")
            if y == "events_per_s":
                axes.vlines(at[0], row[f"lowest_{y}"], row[f"highest_{y}"], color=color)
    axes.set(xlabel=LABELS[x], ylabel=LABELS[y], yscale="log")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    # Given by hand, since a label that starts with an underscore would be left out.
    axes.legend(
        list(lines.values()),
        list(lines),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize=8,
    )
