"""Tells from their names which files are generations of one rotated log.

The names are those of logrotate, Docker, the kubelet and Python's handlers: app.log.2.gz,
app.log-20260301, 0.log.20260301-100000, app.log.2026-03-01_10 and app.1.log.
"""

import os
import re
from collections.abc import Iterable

from ..errors import TraceError

Age = tuple[int, int | str]  # sorts oldest first
_LIVE: Age = (2, 0)

_ROTATED = re.compile(
    r"(?P<stem>.+?)(?:[.-](?P<date>[12]\d{3}-?[01]\d-?[0-3]\d(?:[_T-]?\d\d)*)|\.(?P<number>\d{1,4}))"
    r"(?P<extension>\.(?!gz$|bz2$|xz$|zst$)[a-z]+)?(?:\.gz|\.bz2|\.xz|\.zst)?",
    re.DOTALL,
)


def _generation(path: str) -> tuple[str, Age]:
    """The name of the live file, and this one's age."""
    folder, name = os.path.split(os.path.normpath(path))
    if not (match := _ROTATED.fullmatch(name)):
        return os.path.join(folder, name), _LIVE
    age: Age = (0, match["date"]) if match["date"] else (1, -int(match["number"]))
    return os.path.join(folder, match["stem"] + (match["extension"] or "")), age


def families(paths: Iterable[str]) -> list[list[str]]:
    """The paths in groups, each oldest first. A file that was never rotated is a group of one.

    part.1 and part.2, with no file called part, are not taken for a rotated log.
    """
    paths = list(paths)
    generations = [_generation(path) for path in paths]
    live = {name for name, age in generations if age == _LIVE}
    groups: dict[object, dict[Age, str]] = {}
    for index, (path, (name, age)) in enumerate(zip(paths, generations, strict=True)):
        is_rotated = name in live or os.path.splitext(_without_generation(path))[1]
        group = groups.setdefault(name if is_rotated else index, {})
        if age not in group:
            group[age] = path
        elif os.path.splitext(max(path, group[age], key=len))[0] == min(path, group[age], key=len):
            raise TraceError(
                f"{path}: it looks like a copy of {group[age]}, as while a log is being "
                "compressed. Its events would count twice: leave one out."
            )
        else:
            groups[index] = {age: path}
    return [[group[age] for age in sorted(group)] for group in groups.values()]


def _without_generation(path: str) -> str:
    match = _ROTATED.fullmatch(os.path.basename(path))
    return match["stem"] if match else ""


def older_generations(path: str) -> list[str]:
    """The files beside a live one that were rotated from it, oldest first."""
    live, folder = os.path.normpath(path), os.path.dirname(path)
    others = [os.path.join(folder, name) for name in os.listdir(folder or os.curdir)]
    found = [(*_generation(other), other) for other in others]
    return [other for name, age, other in sorted(found) if name == live and age != _LIVE]
