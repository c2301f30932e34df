"""The CPU quota and the memory limit that a container or a unit sets, in cgroups of version 1 and 2."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from llmtop.sources.files import sysfs_root
from llmtop.sources.host.procfs import contents

_THROTTLED = re.compile(rb"^throttled_(usec|time) (\d+)", re.MULTILINE)
# Version 1 writes a number near 2**63 for no limit.
_NO_LIMIT_BYTES = 1 << 59


class Quota(NamedTuple):
    cores: float
    # The group that sets it, and counts the time that it has held threads back.
    folder: Path

    def throttled_seconds(self) -> float | None:
        """Returns that time, summed over CPUs, since the group was made."""
        found = _THROTTLED.search(contents(f"{self.folder}/cpu.stat"))
        if found is None:
            return None
        return int(found[2]) / (1e6 if found[1] == b"usec" else 1e9)


class Limits(NamedTuple):
    quota: Quota | None = None
    memory_bytes: int | None = None


def _folders(membership: str, controller: str) -> Iterator[Path]:
    """Yields the process's group for a controller, and each group above it, since their limits hold too.

    Inside a container the mount may begin at the container's own group. Only the topmost folder then exists.
    """
    root = sysfs_root() / "fs/cgroup"
    for line in membership.splitlines():
        controllers, _, name = line.partition(":")[2].partition(":")
        group = PurePosixPath(name.lstrip("/"))
        if (not controllers or controller in controllers.split(",")) and ".." not in group.parts:
            yield from (root / controllers / one for one in (group, *group.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """Returns the numbers in these files. `max` and -1 mean no limit, and are left out."""
    return [int(word) for name in names for word in contents(f"{folder}/{name}").split() if word.isdigit()]


def _quota_of(folder: Path) -> Quota | None:
    match _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
        case [quota, period] if quota and period:
            return Quota(quota / period, folder)
    return None


def limits_of(membership: str) -> Limits:
    """Returns the tightest limits on a process. `membership` is the text of its /proc/PID/cgroup."""
    quotas = filter(None, map(_quota_of, _folders(membership, "cpu")))
    sizes = (
        size
        for folder in _folders(membership, "memory")
        for size in _numbers(folder, "memory.max", "memory.high", "memory.limit_in_bytes")
        if size < _NO_LIMIT_BYTES
    )
    return Limits(min(quotas, default=None), min(sizes, default=None))
