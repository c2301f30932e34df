"""amdgpu's binary `gpu_metrics` table, whose layout differs by version. See the kernel's kgd_pp_interface.h."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from llmtop_parsers.gpu_sample import Throttle

_FIRST_APU_FORMAT = 2

# Where a version has throttle bits that mean the same on every chip.
_BITS_AT = {(1, 3): 112, (2, 2): 120, (2, 3): 120, (2, 4): 120}
_POWER_BITS = 0xFF00FF
_THERMAL_BITS = 0xFFFF << 32
_CPU_HEAT_BIT = 1 << 33
_HOTSPOT_BIT = 1 << 36

_CLOCK_CEILING_AT = {(3, 0): 224}
_BANDWIDTH_AT = {(1, 7): 16, (1, 8): 16}
# This version has no fixed layout. It is a packed list of attributes, each a u64 that describes the values after it.
_ATTRIBUTE_LIST = (1, 9)
_ATTRIBUTE_TYPES = ("<B", "<b", "<H", "<h", "<I", "<i", "<Q", "<q")
_BANDWIDTH_ID = 6
# The firmware counts about every millisecond, so a few counts in a reading are a blip.
_MIN_SHARE_OF_CYCLES = 0.1


class _Counters(NamedTuple):
    """A run of counters, each of the time spent throttled for one reason."""

    # The offset of the first, which is a u32 as they all are. In a list of attributes, its id.
    first: int
    meanings: tuple[str, ...]


_INSTINCT = ("cycles", "hardware_thermal", "power", "thermal", "thermal", "thermal")
_COUNTERS = {
    # Cycles, then PROCHOT, power, and the heat of the socket, the regulators and the HBM.
    (1, 6): _Counters(32, _INSTINCT),
    (1, 7): _Counters(40, _INSTINCT),
    (1, 8): _Counters(40, _INSTINCT),
    _ATTRIBUTE_LIST: _Counters(9, _INSTINCT),
    # PROCHOT, three power limits, and the heat of the CPU's cores, the GPU and the SoC.
    (3, 0): _Counters(228, ("hardware_thermal", "power", "power", "power", "cpu_heat", "thermal", "thermal")),
}
_COUNTED_REASONS: tuple[Throttle, ...] = ("power", "thermal", "hardware_thermal")


class MetricsTable:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self.version = (content[2], content[3]) if len(content) >= 4 else (0, 0)
        self.is_apu = self.version[0] >= _FIRST_APU_FORMAT
        self._attributes = dict(self._listed()) if self.version == _ATTRIBUTE_LIST else {}

    def _listed(self) -> Iterator[tuple[int, int | None]]:
        """Yields each attribute's id and first value, up to one that is cut off or of an unknown type."""
        offset = 8
        for _ in range(self.field(4, "<I") or 0):
            described = self.field(offset, "<Q")
            if described is None or (kind := described >> 20 & 0xF) >= len(_ATTRIBUTE_TYPES):
                return
            code = _ATTRIBUTE_TYPES[kind]
            count = described & 0x3FF
            if count:
                yield described >> 10 & 0x3FF, self.field(offset + 8, code)
            offset += 8 + count * struct.calcsize(code)

    def counter(self, first: int, index: int) -> int | None:
        if self.version == _ATTRIBUTE_LIST:
            return self._attributes.get(first + index)
        return self.field(first + 4 * index, "<I")

    def field(self, offset: int | None, code: str) -> int | None:
        """Returns a field's value, or None. The firmware marks a field that it lacks with all ones."""
        size = struct.calcsize(code)
        if offset is None or offset + size > len(self._content):
            return None
        value: int = struct.unpack_from(code, self._content, offset)[0]
        return None if value == (1 << 8 * size) - 1 else value

    @property
    def peak_bytes_per_s(self) -> float | None:
        gigabytes = self._attributes.get(_BANDWIDTH_ID) or self.field(_BANDWIDTH_AT.get(self.version), "<Q")
        return gigabytes * 1e9 if gigabytes else None

    def holds_clock_under(self, max_clock_mhz: int | None) -> bool:
        ceiling = self.field(_CLOCK_CEILING_AT.get(self.version), "<H")
        return bool(ceiling and max_clock_mhz and ceiling < max_clock_mhz)

    def flagged_throttles(self, near_critical: bool) -> tuple[Throttle, ...] | None:
        bits = self.field(_BITS_AT.get(self.version), "<Q")
        if bits is None:
            return None
        thermal = bits & _THERMAL_BITS
        if self.is_apu:
            thermal &= ~_CPU_HEAT_BIT
        if not near_critical:
            # RDNA 3 and 4 set it even at idle.
            thermal &= ~_HOTSPOT_BIT
        reasons: dict[Throttle, int] = {"power": bits & _POWER_BITS, "thermal": thermal}
        return tuple(reason for reason, is_set in reasons.items() if is_set)


class ThrottleCounters:
    """Tells why a card throttles now, from the rise of counters that run since boot."""

    def __init__(self) -> None:
        self._last: dict[int, int] = {}

    def throttles(self, table: MetricsTable, max_clock_mhz: int | None) -> tuple[Throttle, ...] | None:
        rises = self._rises(table)
        cycles = rises.pop("cycles", None)
        if not rises or cycles == 0:
            return None
        active = {meaning for meaning, rise in rises.items() if rise > _MIN_SHARE_OF_CYCLES * (cycles or 0)}
        # Hot CPU cores concern the GPU only when the firmware lowers its clock for them.
        if "cpu_heat" in active and table.holds_clock_under(max_clock_mhz):
            active.add("thermal")
        return tuple(reason for reason in _COUNTED_REASONS if reason in active)

    def _rises(self, table: MetricsTable) -> dict[str, int]:
        """Returns the largest rise for each meaning. Empty at the first reading, and after a reset or a wrap."""
        last = self._last
        self._last = {}
        rises: dict[str, int] = {}
        layout = _COUNTERS.get(table.version)
        if layout is None:
            return rises
        for index, meaning in enumerate(layout.meanings):
            if (count := table.counter(layout.first, index)) is not None:
                self._last[index] = count
                if index in last:
                    rises[meaning] = max(count - last[index], rises.get(meaning, 0))
        was_reset = any(count < last.get(index, 0) for index, count in self._last.items())
        return {} if was_reset else rises
