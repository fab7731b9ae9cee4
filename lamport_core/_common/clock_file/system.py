"""Locking, syncing and naming files, on each operating system.

The locks belong to the process, so they end with it, even if it has forked. They cover bytes past
the end of the file, because Windows keeps readers and writers out of locked bytes.
"""

from __future__ import annotations

import _thread
import errno
import os
import sys
import time
from functools import partial

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_MUTEX, _PRESENCE = 2**20, 2**20 + 2

if sys.platform == "win32":
    import msvcrt

    READ_WRITE = os.O_RDWR | os.O_BINARY

    def _try_lock(fd: int) -> None:
        os.lseek(fd, _MUTEX, os.SEEK_SET)
        msvcrt.locking(fd, msvcrt.LK_NBLCK, 1)

    def _unlock(fd: int) -> None:
        os.lseek(fd, _MUTEX, os.SEEK_SET)
        try:  # noqa: SIM105, each further call is a chance to be interrupted
            msvcrt.locking(fd, msvcrt.LK_UNLCK, 1)
        except PermissionError:  # the wait for the lock was interrupted
            pass

    def unlocker(fd: int) -> Callable[[], object]:
        return partial(_unlock, fd)

    def others_present(fd: int) -> bool:
        """msvcrt has no shared locks to tell by, and False is always safe."""
        return False

    def mark_present(fd: int) -> None:
        """There is no mark that `others_present` could read."""

    def sync_folder(folder: str) -> None:
        """Windows cannot open a folder here. NTFS commits a file's name along with the file."""

    def add_name(old: str, new: str) -> None:
        os.rename(old, new)

else:
    import fcntl

    READ_WRITE = os.O_RDWR

    def _try_lock(fd: int) -> None:
        fcntl.lockf(fd, fcntl.LOCK_EX, 1, _MUTEX)

    def unlocker(fd: int) -> Callable[[], object]:
        """A call with no Python code in it, so that Ctrl-C cannot come before the unlock."""
        return partial(fcntl.lockf, fd, fcntl.LOCK_UN, 1, _MUTEX)

    def others_present(fd: int) -> bool:
        """Whether another live process has called `mark_present`. It may miss one."""
        try:
            fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _PRESENCE)
        except (BlockingIOError, PermissionError):
            return True
        fcntl.lockf(fd, fcntl.LOCK_UN, 1, _PRESENCE)
        return False

    def mark_present(fd: int) -> None:
        fcntl.lockf(fd, fcntl.LOCK_SH, 1, _PRESENCE)

    def sync_folder(folder: str) -> None:
        fd = os.open(folder, os.O_RDONLY)
        try:
            sync(fd)
        finally:
            os.close(fd)

    def add_name(old: str, new: str) -> None:
        """Raises FileExistsError rather than replace a file."""
        os.link(old, new)


def in_main_interpreter() -> bool:
    """Python has no public way to ask before 3.14."""
    if hasattr(_thread, "_is_main_interpreter"):
        return bool(_thread._is_main_interpreter())
    try:
        interpreters = __import__("_xxsubinterpreters")
    except ImportError:
        return True
    return bool(interpreters.get_current() == interpreters.get_main())


def lock(fd: int) -> None:
    # Windows cannot wait for a lock. Unix reports false deadlocks, as it takes a process's
    # threads for one.
    busy = errno.EACCES if sys.platform == "win32" else errno.EDEADLK
    while True:
        try:
            return _try_lock(fd)
        except OSError as error:
            if error.errno != busy:
                raise
        time.sleep(0.0005)


def sync(fd: int) -> None:
    if sys.platform == "darwin":
        fcntl.fcntl(fd, fcntl.F_FULLFSYNC)  # fsync stops at the drive's cache there
    else:
        os.fsync(fd)


def write_synced(fd: int, offset: int, data: bytes) -> None:
    os.lseek(fd, offset, os.SEEK_SET)
    while data:
        data = data[os.write(fd, data) :]
    sync(fd)
