"""The results as a table and as files."""

import csv
import json
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from . import _extra
from ._runs import Row


def table(rows: Iterable[Mapping[str, Any]], /) -> str:
    """The rows of `sweep` as the text that `lamport contention` prints."""
    _extra.require("tabulate")
    from tabulate import tabulate

    lines = [
        {
            "runner": row["runner"],
            "strategy": row["strategy"],
            "recv %": row["receives_percent"],
            "work ns": row["work_ns"],
            "workers": f"{row['workers']}{'*' if row['oversubscribed'] else ''}",
            "M/s": row["events_per_s"] / 1e6,
            "spread": (row["highest_events_per_s"] - row["lowest_events_per_s"])
            / row["events_per_s"]
            or None,
            "ns": row["ns_per_event"],
            "p50": row["p50_ns"],
            "p99": row["p99_ns"],
            "retries": row["retries_per_event"],
            "fair": row["fairness"],
        }
        for row in rows
    ]
    formats = "", "", "", "", "", ".2f", ".0%", ".2f", ".0f", ".0f", ".2f", ".2f"
    return tabulate(lines, "keys", floatfmt=formats, missingval="-") + (
        "\n\nM/s: million events a second, in all; spread: its range over the repeats."
        "\nns: for an event; p50, p99: ns for a call; retries: failed swaps for an event."
        "\nfair: 1 if all workers did the same. *: more workers than cores."
    )


def prepare_folder(folder: Path) -> None:
    """Fails before the sweep if its results could not be written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        error.filename = str(folder)
        raise


def write_files(folder: Path, setup: dict[str, Any], rows: list[Row]) -> None:
    from ._plots import write_plots

    _write_json(folder / "results.json", setup, rows)
    _write_csv(folder / "results.csv", setup, rows)
    write_plots(folder, setup, rows)


def _write_json(path: Path, setup: dict[str, Any], rows: list[Row]) -> None:
    path.write_text(json.dumps({**setup, "results": rows}, indent=1) + "\n", "utf-8")


def _write_csv(path: Path, setup: dict[str, Any], rows: list[Row]) -> None:
    """Every line carries the set-up, so that files from several machines can be joined."""
    common = {name: value for name, value in setup.items() if name != "versions"}
    lines = [{**row, "version": setup["versions"][row["runner"]], **common} for row in rows]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(lines[0]))
        writer.writeheader()
        writer.writerows(lines)
