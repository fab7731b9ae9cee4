"""The logs of containerd and CRI-O, as on a Kubernetes node: TIME STREAM TAGS TEXT on each line.

The first tag is P on each part of a split line but the last, and otherwise F. CRI-O splits
wherever a read ended, even inside a character, and may end a line with an empty part.
"""

import re

from ._split_lines import SplitLines

_TIME = rb"\d{4}-\d\d-\d\dT[^ \n]+"
_PREFIX = re.compile(_TIME + rb" (stdout|stderr) ([PF])(?::[^ ]*)?(?: |\Z)")
_BEFORE_WHOLE_LINE = re.compile(rb"\n" + _TIME + rb" std(?:out|err) F ")


class CriUnwrapper(SplitLines):
    @staticmethod
    def recognises(line: bytes) -> bool:
        return _PREFIX.match(line) is not None

    def _read_whole_lines(self, data: bytes) -> bytes | None:
        whole, count = _BEFORE_WHOLE_LINE.subn(b"\n", b"\n" + data)
        return whole[1:] if count == data.count(b"\n") else None

    def _read_record(self, line: bytes) -> tuple[object, bytes] | None:
        if not (prefix := _PREFIX.match(line)):
            return None
        return prefix[1], line[prefix.end() :] + (b"" if prefix[2] == b"P" else b"\n")
