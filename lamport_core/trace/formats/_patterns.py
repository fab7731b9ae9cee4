"""ShiViz's patterns, which are JavaScript's, on Python's `re`."""

import re
import warnings
from collections.abc import Iterator

_OUTPUT_FIELDS = ("node", "send", "recv", "lamport")

# Escapes and classes are matched too, so that nothing inside them is taken for a group.
_TOKEN = re.compile(r"\\k<(\w+)>|\\.|\[(?:\\.|[^]\\])*]|\(\?<(?![=!])", re.DOTALL)
_IN_PYTHON = {"(?<": "(?P<", "[^]": r"[\s\S]"}
_NOT_A_RANGE = re.compile(r"(\\[wdsWDS]-|-\\[wdsWDS])|\\.")  # as in [\w-.]
_OPENING_FLAGS = re.compile(r"\A\(\?[aimsux]+\)")
_OPENING_RUN = re.compile(r"\(\?P<\w+>(\.|\\[Sw])[*+]\)(?![*+?{])(?!.*(?:\(\?P=|\\[1-9]))")


def _translate(token: re.Match[str]) -> str:
    if token[1]:
        return f"(?P={token[1]})"
    return _IN_PYTHON.get(token[0]) or _NOT_A_RANGE.sub(
        lambda it: it[1].replace("-", r"\-") if it[1] else it[0], token[0]
    )


def compile_javascript(pattern: str, *, whole_lines: bool = False) -> re.Pattern[str]:
    """ShiViz anchors the patterns that a file brings to `whole_lines`."""
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            compiled = re.compile(_TOKEN.sub(_translate, pattern), re.MULTILINE)
            if whole_lines:
                inner = _OPENING_FLAGS.sub("", compiled.pattern)
                compiled = re.compile(rf"^[ \t]*?(?:{inner})[ \t]*$", compiled.flags)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"the pattern is not valid: {getattr(error, 'msg', error)}") from None
    return compiled


def compile_pattern(pattern: str, *, whole_lines: bool = False) -> re.Pattern[str]:
    """A pattern for events."""
    compiled = compile_javascript(pattern, whole_lines=whole_lines)
    for name in "host", "clock", "event":
        if name not in compiled.groupindex:
            raise ValueError(f"the pattern has no group (?<{name}>...)")
    for name in compiled.groupindex.keys() & _OUTPUT_FIELDS:
        raise ValueError(f"the pattern's group {name} has the name of an output field: rename it")
    return compiled


def matches(pattern: re.Pattern[str], text: str, start: int, end: int) -> Iterator[re.Match[str]]:
    """As finditer, which would try an opening `.*` again from each character of a long line."""
    if run := _OPENING_RUN.match(pattern.pattern):
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            from_its_start = re.compile(f"(?<!{run[1]}){pattern.pattern}", pattern.flags)
        return _matches_without_retries(pattern, from_its_start, text, start, end)
    return pattern.finditer(text, start, end)


def _matches_without_retries(
    pattern: re.Pattern[str], from_its_start: re.Pattern[str], text: str, at: int, end: int
) -> Iterator[re.Match[str]]:
    while at < end and (
        match := pattern.match(text, at, end) or from_its_start.search(text, at, end)
    ):
        yield match
        at = max(match.end(), at + 1)
