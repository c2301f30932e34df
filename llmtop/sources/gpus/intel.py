"""An Intel Arc card, through the files of the xe or the i915 driver. Neither gives load or memory."""

from pathlib import Path
from time import monotonic
from typing import NamedTuple

from llmtop.sources.gpus.driver import SysfsDriver
from llmtop.sources.gpus.sysfs import number, temperature_channel, whole
from llmtop_parsers.gpu_sample import GpuSample, Throttle
from llmtop_parsers.gpu_vendors import INTEL

_REASONS: dict[Throttle, tuple[str, ...]] = {
    "power": ("pl1", "pl2", "pl4", "vr_tdc"),
    "thermal": ("thermal", "ratl", "vr_thermalert"),
    "hardware_thermal": ("prochot",),
}
# Reading its clocks wakes the card, so they are left alone under this share of its power limit.
_AWAKE = 0.3


def _throttles(prefix: str) -> tuple[Throttle, ...] | None:
    flags = {reason: [whole(Path(f"{prefix}reason_{name}")) for name in names] for reason, names in _REASONS.items()}
    known = any(flag is not None for found in flags.values() for flag in found)
    return tuple(reason for reason, found in flags.items() if any(found)) if known else None


def _limit(hwmon: Path, channel: int) -> float | None:
    """Returns the sustained power limit, or the burst limit of a card with only that, as the B580. 0 is no limit."""
    limits = (number(hwmon / f"power{channel}_{name}", divisor=1e6) for name in ("max", "cap"))
    return next(filter(None, limits), None)


def _energy(hwmon: Path) -> tuple[int, float | None]:
    """Returns the channel to read, and its energy in joules.

    On xe, channel 1 is the card and 2 its package. The draw must be of the same one as the limit. Some kernels leave a
    channel at 0 for good.
    """
    energies = {channel: number(hwmon / f"energy{channel}_input", divisor=1e6) for channel in (1, 2)}
    counting = [channel for channel, energy in energies.items() if energy]
    limited = [channel for channel in counting if _limit(hwmon, channel)]
    channel = min(limited or counting, default=1)
    return channel, energies[channel] or None


class _Reading(NamedTuple):
    time: float
    channel: int
    energy_j: float


class IntelReader:
    """Reads one card. The draw is the difference of two readings of the energy."""

    def __init__(self) -> None:
        self._last: _Reading | None = None

    def __call__(self, card: Path, hwmon: Path, blank: GpuSample) -> GpuSample:
        channel, energy = _energy(hwmon)
        memory = temperature_channel(hwmon, "vram")
        sample = blank._replace(
            power_w=self._power(channel, energy),
            limit_w=_limit(hwmon, channel),
            default_limit_w=number(hwmon / f"power{channel}_rated_max", divisor=1e6) or None,
            energy_j=energy,
            temperature_c=number(hwmon / "temp2_input", hwmon / "temp1_input", divisor=1000),
            slowdown_c=number(hwmon / "temp2_crit", divisor=1000) or None,
            memory_temperature_c=number(hwmon / f"temp{memory}_input", divisor=1000) if memory else None,
        )
        if (sample.power_w or 0) <= _AWAKE * (sample.limit_w or sample.default_limit_w or 100):
            return sample
        xe = card / "device/tile0/gt0/freq0"
        return sample._replace(
            # The `cur` files are only what the driver asked for. The real clock reads 0 in a pause between kernels.
            clock_mhz=whole(xe / "act_freq", card / "gt_act_freq_mhz") or None,
            max_clock_mhz=whole(xe / "rp0_freq", card / "gt_RP0_freq_mhz"),
            throttles=_throttles(f"{xe}/throttle/" if xe.exists() else f"{card}/gt/gt0/throttle_"),
        )

    def _power(self, channel: int, energy: float | None) -> float | None:
        last = self._last
        self._last = None if energy is None else _Reading(monotonic(), channel, energy)
        now = self._last
        if not last or not now or now.channel != last.channel or now.energy_j < last.energy_j:
            return None
        return (now.energy_j - last.energy_j) / (now.time - last.time)


DRIVER = SysfsDriver(INTEL, "0x8086", IntelReader)
