"""One NVIDIA card through NVML. Every call blocks, and each may fail on its own."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
import pynvml

from llmtop.sources.gpus import nvidia_host
from llmtop.sources.gpus.nvidia_xid import XidWatch
from llmtop_parsers.gpu_metrics import is_laptop_name, nvidia_throttles
from llmtop_parsers.gpu_sample import GpuSample
from llmtop_parsers.text import printable

_LOST = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
# Healthy cards answer "unknown error" to the odd call.
_UNKNOWN_CALLS_OF_A_LOST_CARD = 3
_SM_CLOCK = 1
_MEMORY_CLOCK = 2
_SLOWDOWN_THRESHOLD = 1
_GPU_MAX_THRESHOLD = 3
# NVML calls the target temperature the current acoustic threshold.
_TARGET_THRESHOLD = 5
_MEMORY_TEMPERATURE_FIELD = 82
_BATTERY = 1
_UNDERSIZED_SUPPLY = 2
# Listing processes takes milliseconds under a driver lock that the server needs too.
_PROCESS_ROUNDS = 5
_FIXED_ROUNDS = 60
# A Vulkan server may count as a graphics process. So does the desktop, which holds less.
_MODEL_BYTES = 256 << 20
_SHARES_MEMORY = re.compile(r"\b(GB10|nvgpu|Tegra|Orin|Thor)\b")


class Card:
    def __init__(self, index: int, device: Path | None) -> None:
        self.index = index
        self.device = device
        self._lost = False
        self._unknown_calls: set[str] = set()
        self._handle: Any = None
        self._xids: XidWatch | None = None
        self._fixed = GpuSample(f"nvml-{index}", index)
        self._processes: tuple[tuple[int, int | None], ...] = ()
        self._processes_hidden = True
        self._rounds = 0

    def read(self, driver: str | None) -> GpuSample:
        self._lost = False
        self._unknown_calls.clear()
        if self._handle is None:
            self._open()
        sample = self._named(processes_hidden=True) if self._handle is None else self._read_now(driver)
        xid = self._xids.recent() if self._xids else None
        if self._lost or self._is_silent(sample):
            self._rounds = 0
            return self._named(lost=True, xid=xid, processes_hidden=True)
        return sample._replace(xid=xid)

    def asleep(self) -> GpuSample:
        return self._named(asleep=True)

    def close(self) -> None:
        if self._xids:
            self._xids.close()

    def _named(self, **fields: Any) -> GpuSample:
        return GpuSample(self._fixed.key, self.index, self._fixed.name, laptop=self._fixed.laptop, **fields)

    def _open(self) -> None:
        self._handle = self._ask("HandleByIndex")
        if self._handle is not None:
            self._xids = XidWatch(self._handle)
        elif self._unknown_calls:
            self._lost = True

    def _is_silent(self, sample: GpuSample) -> bool:
        """Whether no sensor answers. A card that fell off the bus may still give what the driver remembers."""
        sensors = sample.power_w, sample.temperature_c, sample.clock_mhz, sample.load
        return len(self._unknown_calls) >= _UNKNOWN_CALLS_OF_A_LOST_CARD and all(value is None for value in sensors)

    def _ask(self, names: str, *args: object, **options: object) -> Any:
        """Returns the answer of the first of `names` that this binding and this driver both have."""
        for name in names.split():
            call: Callable[..., Any] | None = getattr(pynvml, f"nvmlDeviceGet{name}", None)
            if call is None or self._lost:
                continue
            try:
                return call(self.index if self._handle is None else self._handle, *args, **options)
            except pynvml.NVMLError as error:
                self._lost = error.value in _LOST
                if error.value == pynvml.NVML_ERROR_UNKNOWN:
                    self._unknown_calls.add(names)
            except UnicodeDecodeError:  # Some WSL drivers return noise for a name.
                continue
        return None

    def _scaled(self, names: str, divisor: float) -> float | None:
        value = self._ask(names)
        return None if value is None else float(value / divisor)

    def _read_fixed(self) -> GpuSample:
        name = printable(self._ask("Name") or "") or self._fixed.name
        bus_bits = self._ask("MemoryBusWidth")
        memory_mhz = self._ask("MaxClockInfo", _MEMORY_CLOCK)
        thresholds = (self._ask("TemperatureThreshold", kind) for kind in (_GPU_MAX_THRESHOLD, _SLOWDOWN_THRESHOLD))
        limits_mw = self._ask("PowerManagementLimitConstraints")
        mig_modes = self._ask("MigMode")
        return self._fixed._replace(
            name=name,
            default_limit_w=self._scaled("PowerManagementDefaultLimit", 1000),
            max_limit_w=limits_mw[1] / 1000 if limits_mw else None,
            slowdown_c=min(filter(None, thresholds), default=None),
            target_temperature_c=self._ask("TemperatureThreshold", _TARGET_THRESHOLD) or None,
            max_clock_mhz=self._ask("MaxClockInfo", _SM_CLOCK),
            max_memory_clock_mhz=memory_mhz or None,
            peak_bytes_per_s=memory_mhz * 2e6 * bus_bits / 8 if memory_mhz and bus_bits else None,
            pcie_max_gen=self._ask("MaxPcieLinkGeneration"),
            pcie_max_width=self._ask("MaxPcieLinkWidth"),
            mig=bool(mig_modes and mig_modes[0]),
            laptop=is_laptop_name(name) or bool(self.device and nvidia_host.is_built_into_laptop(self.device)),
        )

    def _read_processes(self) -> None:
        compute = self._ask("ComputeRunningProcesses_v3 ComputeRunningProcesses_v2")
        graphics = self._ask("GraphicsRunningProcesses_v3 GraphicsRunningProcesses_v2")
        held = {process.pid: process.usedGpuMemory for process in compute or ()}
        for process in graphics or ():
            # Windows tells no sizes.
            if process.usedGpuMemory is None or process.usedGpuMemory >= _MODEL_BYTES:
                held.setdefault(process.pid, process.usedGpuMemory)
        self._processes = tuple(held.items())
        self._processes_hidden = compute is None or nvidia_host.hides_processes(list(held))

    def _memory_temperature(self) -> float | None:
        """Returns the memory's temperature, or None. The field fails by a code of its own, and then reads 0."""
        fields = self._ask("FieldValues", [_MEMORY_TEMPERATURE_FIELD])
        if fields is None or fields[0].nvmlReturn != pynvml.NVML_SUCCESS:
            return None
        return fields[0].value.uiVal or None

    def _read_now(self, driver: str | None) -> GpuSample:
        if not self._rounds % _FIXED_ROUNDS or self._fixed.default_limit_w is None:
            self._fixed = self._read_fixed()
        if not self._rounds % _PROCESS_ROUNDS:
            self._read_processes()
        self._rounds += 1
        load = self._ask("UtilizationRates")
        bits = self._ask("CurrentClocksEventReasons CurrentClocksThrottleReasons")
        fan = self._ask("FanSpeed")
        temperature = self._ask("TemperatureV Temperature", 0)
        margin = self._ask("MarginTemperature") if self._fixed.slowdown_c is None else None
        power_source = self._ask("PowerSource") if self._fixed.laptop else None
        sample = self._fixed._replace(
            driver=driver,
            power_w=self._scaled("PowerUsage", 1000),
            limit_w=self._scaled("EnforcedPowerLimit", 1000),
            on_battery=None if power_source is None else power_source == _BATTERY,
            on_weak_supply=None if power_source is None else power_source == _UNDERSIZED_SUPPLY,
            energy_j=self._scaled("TotalEnergyConsumption", 1000),
            temperature_c=temperature,
            memory_temperature_c=self._memory_temperature(),
            # Ada and later give the distance to the threshold, and not the threshold. It is that of the sensor
            # nearest to its own, so the sum falls under load.
            slowdown_c=temperature + margin if None not in (temperature, margin) else self._fixed.slowdown_c,
            processes=self._processes,
            processes_hidden=self._processes_hidden,
            load=None if load is None else load.gpu / 100,
            clock_mhz=self._ask("ClockInfo", _SM_CLOCK),
            memory_clock_mhz=self._ask("ClockInfo", _MEMORY_CLOCK),
            throttles=None if bits is None else nvidia_throttles(bits),
            pcie_gen=self._ask("CurrPcieLinkGeneration"),
            pcie_width=self._ask("CurrPcieLinkWidth"),
            fan=None if fan is None else fan / 100,
        )
        return self._with_memory(sample)

    def _with_memory(self, sample: GpuSample) -> GpuSample:
        # The second version leaves the driver's reserve out of `used`, as nvidia-smi does. Both leave it out of `free`.
        memory = self._ask("MemoryInfo", version=pynvml.nvmlMemory_v2) or self._ask("MemoryInfo")
        # A chip that shares the machine's memory has no power limit or memory clock of its own either.
        only_draws = sample.power_w is not None and not (memory or sample.limit_w or sample.memory_clock_mhz)
        if only_draws or _SHARES_MEMORY.search(sample.name or ""):
            return _with_system_memory(sample)
        if not memory:
            return sample
        return sample._replace(memory_used=memory.used, memory_total=memory.total, memory_free=memory.free)


def _with_system_memory(sample: GpuSample) -> GpuSample:
    """Gives a chip with unified memory the machine's figures, and drops its meaningless PCIe ones."""
    system = psutil.virtual_memory()
    return sample._replace(
        unified=True,
        memory_used=system.total - system.available,
        memory_total=system.total,
        memory_free=system.available,
        pcie_gen=None,
        pcie_max_gen=None,
        pcie_width=None,
        pcie_max_width=None,
    )
