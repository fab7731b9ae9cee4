"""Docker's json-file driver: {"log":"TEXT\\n","stream":"stdout","time":"..."} on each line.

It splits a line every 16 KiB. All parts but the last lack the line feed.
"""

import json
import re

from ..._backend import unwrap_docker
from ._split_lines import SplitLines


class DockerUnwrapper(SplitLines):
    @staticmethod
    def recognises(line: bytes) -> bool:
        return re.match(rb'\s*\{\s*"log"\s*:\s*"', line) is not None and b'"stream"' in line

    def _read_whole_lines(self, data: bytes) -> bytes | None:
        return unwrap_docker(data)

    def _read_record(self, line: bytes) -> tuple[object, bytes] | None:
        try:
            record = json.loads(line.decode())
            return str(record["stream"]), record["log"].encode("utf-8", "surrogatepass")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return None
