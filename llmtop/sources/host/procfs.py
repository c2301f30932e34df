"""What only Linux tells of a process, from its files under /proc. On other systems all of it is unknown."""

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from llmtop.records import ThreadTime
from llmtop.sources.files import procfs_root
from llmtop.sources.process import read_or

_SWAPPED = re.compile(rb"^VmSwap:\s+(\d+) kB", re.MULTILINE)
# Counted from the field after the process's name.
_MAJOR_FAULTS_FIELD = 9


class Thread(NamedTuple):
    pid: int
    tid: str


def contents(path: str) -> bytes:
    """Returns a small file, or nothing if it cannot be read. `open` would cost several times as much."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 8192)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def cores_of(thread: Thread) -> set[int]:
    if sys.platform == "linux":
        return read_or(set(), lambda: os.sched_getaffinity(int(thread.tid)))
    return set()


class ProcFiles:
    def __init__(self) -> None:
        self._root = procfs_root()

    def threads(self, pid: int) -> list[Thread]:
        try:
            return [Thread(pid, tid) for tid in os.listdir(f"{self._root}/{pid}/task")]  # noqa: PTH208
        except OSError:
            return []

    def thread_time(self, thread: Thread) -> ThreadTime | None:
        """Returns how long a thread has run and waited to run, over its life."""
        fields = contents(f"{self._root}/{thread.pid}/task/{thread.tid}/schedstat").split()
        # A kernel that keeps no such times writes zeros.
        if len(fields) < 2 or fields[0] == b"0":
            return None
        return ThreadTime(int(fields[0]) / 1e9, int(fields[1]) / 1e9)

    def major_faults(self, pid: int) -> int | None:
        # The name, in brackets, may hold spaces and brackets of its own.
        fields = contents(f"{self._root}/{pid}/stat").rpartition(b")")[2].split()
        return int(fields[_MAJOR_FAULTS_FIELD]) if len(fields) > _MAJOR_FAULTS_FIELD else None

    def swapped_bytes(self, pid: int) -> int | None:
        found = _SWAPPED.search(contents(f"{self._root}/{pid}/status"))
        return int(found[1]) << 10 if found else None

    def has_yielding_threads(self, pid: int) -> bool:
        """Whether it uses LLVM's or Intel's OpenMP, whose threads yield at a barrier. GNU's and ggml's own spin."""
        maps = read_or(b"", Path(f"{self._root}/{pid}/maps").read_bytes)
        return b"/libgomp" not in maps and (b"/libomp." in maps or b"/libiomp5." in maps)

    def control_groups(self, pid: int) -> str:
        return os.fsdecode(contents(f"{self._root}/{pid}/cgroup"))
