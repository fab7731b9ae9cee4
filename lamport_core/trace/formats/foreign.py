"""Files that people take for event logs. They are not read, only named."""

import re

_SPANS = "Spans have no Lamport times: give the logs of the services themselves."
_FOREIGN = [
    (rb'\[[\[\s]*\{[^\n]*?"traceId"|\[[\[\s]*\{\s*"traceId"', f"a Zipkin export. {_SPANS}"),
    (
        rb'\{\s*(?:"data"\s*:\s*\[\s*\{\s*)?(?:"traceID"\s*:\s*"\w*",\s*"spans"|"spans"\s*:\s*\[\s*\{\s*"traceID")',
        f"a Jaeger export. {_SPANS}",
    ),
    (
        rb'\{\s*(?:"trace"\s*:\s*\{\s*)?"(?:resource_?[Ss]pans|batches)"\s*:\s*\[\s*\{',
        f"an OTLP export of traces. {_SPANS}",
    ),
    (
        rb'\{\s*"resource_?(?:[Ll]ogs|[Mm]etrics)"\s*:\s*\[',
        "an OTLP export, with many records on a line. Give the services' own logs, or write "
        "each record as one JSON object on a line.",
    ),
    (
        # An array on a line of its own, with other lines after it, is only a stray line.
        rb"\[\s*\{(?![^\n]*\][ \t]*\n\s*[^\s\]])",
        "one JSON array, and each line must be one object. `jq -c '.[]' FILE` writes it so.",
    ),
    (
        rb'\{[ \t]*\n\s*"(?:lamport|node|event|send|recv)"',
        "indented JSON, and each line must be one whole object. `jq -c . FILE` writes it so.",
    ),
    (rb"PK\x03\x04", "a zip archive. Unpack it first."),
    (rb"(?s:.{257})ustar[ \0]", "a tar archive. Unpack it first."),
]


def describe(start: bytes) -> str | None:
    """What a file that starts so is, and what to do with it."""
    start = start.removeprefix(b"\xef\xbb\xbf").lstrip()
    return next((f"the file is {it}" for pattern, it in _FOREIGN if re.match(pattern, start)), None)
