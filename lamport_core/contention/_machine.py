"""What this machine has."""

import os
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path

from ._programs import ContentionError, output_of


def can_pin() -> bool:
    return hasattr(os, "sched_setaffinity")


def cores() -> int:
    """Those that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cpu_name() -> str:
    with suppress(OSError, ContentionError):
        if sys.platform == "darwin":
            return output_of(["sysctl", "-n", "machdep.cpu.brand_string"]).strip()
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text("latin-1")):
            return found[1]
    return platform.processor() or platform.machine()
