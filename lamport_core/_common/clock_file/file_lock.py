"""The two locks on a clock file: a mutex, and a shared lock that shows that the file is in use.

They end with the process that holds them. They cover bytes past the end of the file, because
Windows keeps readers and writers out of locked bytes. Where it can be, `release` is one call into
C, so that Ctrl-C cannot come before the unlock.
"""

from __future__ import annotations

import errno
import os
import struct
import sys
import time
from _weakrefset import WeakSet
from functools import partial

_MUTEX, _PRESENCE = 2**20, 2**20 + 2
_RETRY_S = 0.0005

if sys.platform == "win32":
    import msvcrt

    class FileLock:
        def __init__(self, fd: int, path: str) -> None:
            self._fd = fd

        def acquire(self) -> None:
            while True:  # Windows cannot wait for a lock
                try:
                    os.lseek(self._fd, _MUTEX, os.SEEK_SET)
                    return msvcrt.locking(self._fd, msvcrt.LK_NBLCK, 1)
                except OSError as error:
                    if error.errno != errno.EACCES:
                        raise
                time.sleep(_RETRY_S)

        def release(self) -> None:
            os.lseek(self._fd, _MUTEX, os.SEEK_SET)
            try:  # noqa: SIM105, each further call is a chance to be interrupted
                msvcrt.locking(self._fd, msvcrt.LK_UNLCK, 1)
            except PermissionError:  # the wait for the lock was interrupted
                pass

        def others_present(self) -> bool:
            """msvcrt has no shared locks to tell by, and False is always safe."""
            return False

        def mark_present(self) -> None:
            """There is no mark that `others_present` could read."""

        def close(self) -> None:
            """The locks end with the file's descriptor."""

else:
    import fcntl

    # Linux's commands for open-file-description locks. Python lacks them if built on an old system.
    _OFD_GET, _OFD_SET, _OFD_SET_WAITING = 36, 37, 38

    def _request(kind: int, offset: int) -> bytes:
        """A struct flock for one byte, with room for the padding of any processor."""
        return struct.pack("hhqqi20x", kind, os.SEEK_SET, offset, 1, 0)

    class FileLock:
        """Unix drops a process's locks when it closes any descriptor of the file, as a backup
        thread would. Linux has locks that belong to an open file description instead, and the two
        kinds keep each other out.

        A forked child shares its parent's descriptions. It would not be kept out by the parent's
        mutex, and would keep that locked if the parent were killed. So the mutex has a description
        of its own, which is not mapped and which a child replaces at once. Where that cannot be
        had, the mutex is the process's kind of lock.
        """

        def __init__(self, fd: int, path: str) -> None:
            self._fd, self._path, self._mutex_fd = fd, path, -1
            self._has_description_locks = sys.platform == "linux" and self._can_probe()
            _locks.add(self)
            self._open_mutex()

        def acquire(self) -> None:
            if self._pid != os.getpid():  # a fork from C that ran no hooks
                self._open_mutex()
            while True:
                try:
                    self._lock()
                    return
                except OSError as error:
                    # Unix reports false deadlocks, as it takes a process's threads for one.
                    if error.errno != errno.EDEADLK:
                        raise
                time.sleep(_RETRY_S)

        def others_present(self) -> bool:
            """Whether the file has been in use elsewhere until now. It may miss a process."""
            try:
                self._set_presence(fcntl.F_WRLCK, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                return True
            self._set_presence(fcntl.F_UNLCK, fcntl.LOCK_UN)
            return False

        def mark_present(self) -> None:
            self._set_presence(fcntl.F_RDLCK, fcntl.LOCK_SH)

        def close(self) -> None:
            _locks.discard(self)
            self._close_mutex()

        def _can_probe(self) -> bool:
            try:
                fcntl.fcntl(self._fd, _OFD_GET, _request(fcntl.F_WRLCK, _MUTEX))
            except OSError:
                return False
            return True

        def _set_presence(self, description_kind: int, process_kind: int) -> None:
            if self._has_description_locks:
                fcntl.fcntl(self._fd, _OFD_SET, _request(description_kind, _PRESENCE))
            else:
                fcntl.lockf(self._fd, process_kind, 1, _PRESENCE)

        def _close_mutex(self) -> None:
            fd, self._mutex_fd = self._mutex_fd, -1
            if fd >= 0:
                os.close(fd)

        def _open_mutex(self) -> None:
            self._lock: partial[object] = partial(fcntl.lockf, self._fd, fcntl.LOCK_EX, 1, _MUTEX)
            self.release: partial[object] = partial(fcntl.lockf, self._fd, fcntl.LOCK_UN, 1, _MUTEX)
            self._close_mutex()
            if self._has_description_locks and (fd := self._open_again()) >= 0:
                self._lock = partial(
                    fcntl.fcntl, fd, _OFD_SET_WAITING, _request(fcntl.F_WRLCK, _MUTEX)
                )
                self.release = partial(fcntl.fcntl, fd, _OFD_SET, _request(fcntl.F_UNLCK, _MUTEX))
            self._pid = os.getpid()

        def _open_again(self) -> int:
            """Returns -1 if the file has been moved, or the process has given up its rights."""
            forks = None
            while (
                forks != _forks
            ):  # another thread's child must not keep one that it does not know of
                self._close_mutex()
                forks = _forks
                try:
                    self._mutex_fd = os.open(self._path, os.O_RDWR)
                except OSError:
                    return -1
            if not os.path.sameopenfile(self._fd, self._mutex_fd):
                self._close_mutex()
            return self._mutex_fd

    _locks: WeakSet[FileLock] = WeakSet()
    _forks = 0

    def _count_fork() -> None:
        global _forks
        _forks += 1

    def _replace_mutexes() -> None:
        for lock in list(_locks):
            lock._open_mutex()

    os.register_at_fork(
        before=_count_fork, after_in_parent=_count_fork, after_in_child=_replace_mutexes
    )
