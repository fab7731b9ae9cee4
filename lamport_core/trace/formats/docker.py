"""Docker's json-file driver: {"log":"TEXT\\n","stream":"stdout","time":"..."} on each line.

It splits a line every 16 KiB. All parts but the last lack the line feed.
"""

import json
import re

from ._split_lines import SplitLines

_START = b'{"log":"'
# A record's fields after "log", up to the next record's text. Inside the text a quotation mark is
# escaped, so this cannot match there.
_BETWEEN_TEXTS = re.compile(rb'\\n","stream":"std[^\n]*\}\n(?:\{"log":"|\Z)')


class DockerUnwrapper(SplitLines):
    @staticmethod
    def recognises(line: bytes) -> bool:
        return re.match(rb'\s*\{\s*"log"\s*:\s*"', line) is not None and b'"stream"' in line

    def _read_whole_lines(self, data: bytes) -> bytes | None:
        if not data.startswith(_START):
            return None
        texts = _BETWEEN_TEXTS.split(data)
        texts[0] = texts[0][len(_START) - 1 :]
        try:  # all texts as one string, which fails if any record was left in it
            whole: bytes = json.loads(b"\\n".join(texts) + b'"').encode()
        except ValueError:
            return None
        return whole if whole.count(b"\n") == len(texts) - 1 else None

    def _read_record(self, line: bytes) -> tuple[object, bytes] | None:
        try:
            record = json.loads(line.decode())
            return str(record["stream"]), record["log"].encode("utf-8", "surrogatepass")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return None
