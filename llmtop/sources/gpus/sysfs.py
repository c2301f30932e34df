"""What AMD's and Intel's cards have in common under /sys/class/drm. Every read blocks, and may fail alone."""

import contextlib
import re
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

from llmtop_parsers.text import printable

# A Vulkan program opens every card, and keeps a little on each.
_IN_USE_BYTES = 64 << 20
_MEMORY = re.compile(r"^drm-(?:memory|resident)-(vram|local|gtt)0?:\s+(\d{1,15})(?: ([KM])iB)?", re.MULTILINE)
_SHIFTS = {"": 0, "K": 10, "M": 20}
_CLIENT = re.compile(r"^drm-(client-id|pdev):\s+(\S+)", re.MULTILINE)


def raw(path: Path) -> bytes:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(8192)
    return b""


def text(path: Path) -> str | None:
    return printable(" ".join(raw(path).decode(errors="replace").split())) or None


def number(*paths: Path, divisor: float = 1) -> float | None:
    """Returns the number in the first of `paths` that holds one."""
    for path in paths:
        if re.fullmatch(r"-?\d{1,18}", found := text(path) or ""):
            return int(found) / divisor
    return None


def whole(*paths: Path, divisor: float = 1) -> int | None:
    return None if (value := number(*paths, divisor=divisor)) is None else round(value)


def hwmon_of(device: Path) -> Path | None:
    return min(device.glob("hwmon/hwmon*"), default=None)


def temperature_channel(hwmon: Path, label: str) -> int | None:
    return next((channel for channel in (1, 2, 3) if text(hwmon / f"temp{channel}_label") == label), None)


def is_suspended(device: Path) -> bool:
    """Whether the card is asleep. Reading its sensors would wake it."""
    return text(device / "power/runtime_status") == "suspended"


def _open_gpu_files(process: Path) -> Iterator[str]:
    """Yields the fdinfo of each GPU file that a process has open.

    Raises OSError where the process is another user's, or gone.
    """
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(OSError):
            if str(descriptor.readlink()).startswith(("/dev/dri/", "/dev/kfd")):
                yield raw(process / "fdinfo" / descriptor.name).decode(errors="replace")


def hides_its_cards(pid: int, proc: Path = Path("/proc")) -> bool:
    """Whether it may be on a card that `memory_by_card` misses. ROCm's /dev/kfd and old kernels give no sizes."""
    try:
        return not all(map(_MEMORY.search, _open_gpu_files(proc / str(pid))))
    except OSError as error:
        return isinstance(error, PermissionError)


def _held(info: str, with_gtt: bool) -> int:
    # Newer kernels give each region under two names.
    regions = {region: int(size) << _SHIFTS[unit] for region, size, unit in _MEMORY.findall(info)}
    return sum(size for region, size in regions.items() if with_gtt or region != "gtt")


def memory_by_card(
    pids: Iterable[int], proc: Path = Path("/proc"), unified: Container[str] = ()
) -> dict[str, tuple[tuple[int, int | None], ...]]:
    """Returns what these processes hold on each card, by its PCI address.

    On the `unified` ones, system memory counts too.
    """
    held: dict[str, dict[int, dict[str, int]]] = {}
    for pid in pids:
        with contextlib.suppress(OSError):
            for info in _open_gpu_files(proc / str(pid)):
                client = dict(_CLIENT.findall(info))
                if card := client.get("pdev"):
                    size = _held(info, with_gtt=card in unified)
                    held.setdefault(card, {}).setdefault(pid, {})[client.get("client-id", "")] = size
    return {
        card: tuple((pid, size) for pid, clients in users.items() if (size := sum(clients.values())) >= _IN_USE_BYTES)
        for card, users in held.items()
    }
