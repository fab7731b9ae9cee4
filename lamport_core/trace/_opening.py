"""Opens a log for reading, in a way that lets its writer rotate it meanwhile.

On Windows, `open` keeps every other process from renaming or deleting the file. A service whose
log we follow would then fail each time it tried to rotate.
"""

import io
import sys

if sys.platform == "win32":
    import ctypes
    import msvcrt
    import os
    from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID

    _GENERIC_READ = 0x8000_0000
    _SHARE_READ_WRITE_DELETE = 7
    _OPEN_EXISTING = 3
    _INVALID_HANDLE = HANDLE(-1).value

    _create_file = ctypes.WinDLL("kernel32").CreateFileW
    _create_file.argtypes = [LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE]
    _create_file.restype = HANDLE

    def _open_shared(path: str, flags: int) -> int:
        handle = _create_file(
            path, _GENERIC_READ, _SHARE_READ_WRITE_DELETE, None, _OPEN_EXISTING, 0, None
        )
        if handle == _INVALID_HANDLE:
            return os.open(path, flags)  # fails too, with the usual error
        return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)

    def open_file(path: str) -> io.FileIO:
        return io.FileIO(path, opener=_open_shared)

else:

    def open_file(path: str) -> io.FileIO:
        return io.FileIO(path)
