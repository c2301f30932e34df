"""What AMD's and Intel's cards have in common under /sys/class/drm. Every read blocks, and may fail alone."""

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path

from llmtop_parsers.text import printable

# A Vulkan program opens every card, and keeps a little on each.
_IN_USE_BYTES = 64 << 20
_OWN_MEMORY = re.compile(r"^drm-(?:memory|resident)-(?:vram|local)0?:\s+(\d{1,15})(?: ([KM])iB)?", re.MULTILINE)
_CLIENT = re.compile(r"^drm-(client-id|pdev):\s+(\S+)", re.MULTILINE)


def raw(path: Path) -> bytes:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(8192)
    return b""


def text(path: Path) -> str | None:
    return printable(" ".join(raw(path).decode(errors="replace").split())) or None


def number(*paths: Path, divisor: float = 1) -> float | None:
    """The first of `paths` that holds one."""
    for path in paths:
        if re.fullmatch(r"-?\d{1,18}", found := text(path) or ""):
            return int(found) / divisor
    return None


def whole(*paths: Path, divisor: float = 1) -> int | None:
    return None if (value := number(*paths, divisor=divisor)) is None else round(value)


def hwmon_of(device: Path) -> Path | None:
    return min(device.glob("hwmon/hwmon*"), default=None)


def is_suspended(device: Path) -> bool:
    """Reading its sensors would wake it."""
    return text(device / "power/runtime_status") == "suspended"


def memory_by_card(pids: Iterable[int], proc: Path = Path("/proc")) -> dict[str, tuple[tuple[int, int | None], ...]]:
    """What these processes hold on each card, by its PCI address."""
    held: dict[str, dict[int, dict[str, int]]] = {}
    for pid in pids:
        with contextlib.suppress(OSError):
            for descriptor in (proc / str(pid) / "fd").iterdir():
                with contextlib.suppress(OSError):
                    if str(descriptor.readlink()).startswith("/dev/dri/"):
                        info = raw(proc / str(pid) / "fdinfo" / descriptor.name).decode(errors="replace")
                        client = dict(_CLIENT.findall(info))
                        memory = _OWN_MEMORY.search(info)
                        if memory and "pdev" in client:
                            size = int(memory[1]) << {None: 0, "K": 10, "M": 20}[memory[2]]
                            held.setdefault(client["pdev"], {}).setdefault(pid, {})[client.get("client-id", "")] = size
    return {
        card: tuple((pid, size) for pid, clients in users.items() if (size := sum(clients.values())) >= _IN_USE_BYTES)
        for card, users in held.items()
    }
