"""An Intel Arc card, through the files of the xe or the i915 driver. Neither gives load or memory."""

from pathlib import Path
from time import monotonic

from llmtop.sources.gpus.driver import SysfsDriver
from llmtop.sources.gpus.sysfs import number, whole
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


class IntelReader:
    """The draw is the difference of two readings of the energy."""

    def __init__(self) -> None:
        self._last: tuple[float, float] | None = None

    def __call__(self, card: Path, hwmon: Path, blank: GpuSample) -> GpuSample:
        # On xe, channel 1 is the card and 2 its package. The draw must be of the same one as the limit.
        powered = [n for n in (1, 2) if (hwmon / f"energy{n}_input").exists()]
        channel = next((n for n in powered if number(hwmon / f"power{n}_max")), powered[0] if powered else 1)
        energy = number(hwmon / f"energy{channel}_input", divisor=1e6)
        now = monotonic()
        last = self._last
        self._last = None if energy is None else (now, energy)
        sample = blank._replace(
            power_w=(energy - last[1]) / (now - last[0]) if last and energy is not None and energy >= last[1] else None,
            limit_w=number(hwmon / f"power{channel}_max", divisor=1e6) or None,
            default_limit_w=number(hwmon / f"power{channel}_rated_max", divisor=1e6) or None,
            energy_j=energy,
            temperature_c=number(hwmon / "temp2_input", hwmon / "temp1_input", divisor=1000),
        )
        if (sample.power_w or 0) <= _AWAKE * (sample.limit_w or sample.default_limit_w or 100):
            return sample
        xe = card / "device/tile0/gt0/freq0"
        return sample._replace(
            clock_mhz=whole(xe / "cur_freq", card / "gt_cur_freq_mhz"),
            max_clock_mhz=whole(xe / "max_freq", card / "gt_max_freq_mhz"),
            throttles=_throttles(f"{xe}/throttle/" if xe.exists() else f"{card}/gt/gt0/throttle_"),
        )


DRIVER = SysfsDriver(INTEL, "0x8086", IntelReader)
