"""Runs another program to its end, and leaves none of its processes or temporary files behind."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress

from ..errors import LamportError

TIMEOUT_S = 600


class ContentionError(LamportError):
    """A strategy cannot be run, or its clock repeated a stamp, went back or lost an event."""


def output_of(command: Sequence[str], environment: Mapping[str, str] | None = None) -> str:
    """If the program fails, the error's message is what it wrote to standard error."""
    # Files and not pipes, which a child that outlives the program would hold open.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        tempfile.TemporaryFile("w+", errors="replace") as output,
        tempfile.TemporaryFile("w+", errors="replace") as errors,
    ):
        try:
            process = subprocess.Popen(
                command,
                env={**os.environ, **(environment or {}), "TMPDIR": folder},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )
        except OSError as error:
            raise ContentionError(f"cannot run {command[0]}: {error.strerror}") from None
        try:
            status = process.wait(TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise ContentionError(f"it did not finish in {TIMEOUT_S} s") from None
        finally:
            _kill_with_children(process)
        if status:
            errors.seek(0)
            raise ContentionError(errors.read().strip() or f"{command[0]} exited with {status}")
        output.seek(0)
        return output.read()


def _kill_with_children(process: "subprocess.Popen[bytes]") -> None:
    if sys.platform == "win32":
        process.kill()
    else:
        with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for zombies
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
