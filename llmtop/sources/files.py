"""Where Linux's own files are, and what differs on Windows in the files that a user names."""

import os
import sys
from pathlib import Path


def sysfs_root() -> Path:
    return Path(os.environ.get("LLMTOP_SYSFS") or "/sys")


def procfs_root() -> str:
    return os.environ.get("LLMTOP_PROCFS") or "/proc"


if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes

    _GENERIC_READ = 0x80000000
    _SHARE_READ_WRITE_DELETE = 0x7
    _OPEN_EXISTING = 3
    _INVALID_HANDLE = wintypes.HANDLE(-1).value

    _create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
    _create_file.restype = wintypes.HANDLE
    _create_file.argtypes = (
        wintypes.LPCWSTR,
        wintypes.DWORD,
        wintypes.DWORD,
        wintypes.LPVOID,
        wintypes.DWORD,
        wintypes.DWORD,
        wintypes.HANDLE,
    )

    def shared_opener(path: str, flags: int) -> int:
        """Opens a file for reading and lets others still rename or delete it, which Python's own opener does not."""
        handle = _create_file(os.fspath(path), _GENERIC_READ, _SHARE_READ_WRITE_DELETE, None, _OPEN_EXISTING, 0, None)
        if handle == _INVALID_HANDLE:
            raise ctypes.WinError(ctypes.get_last_error())
        return msvcrt.open_osfhandle(handle, flags)

    def is_program(path: str) -> bool:
        return Path(path).suffix.upper() in os.environ.get("PATHEXT", ".EXE;.BAT;.CMD").upper().split(";")

else:

    def shared_opener(path: str, flags: int) -> int:
        return os.open(path, flags)

    def is_program(path: str) -> bool:
        return os.access(path, os.X_OK)
