"""NVIDIA GPUs through NVML. Every call blocks, and each may fail on its own."""

import time
from collections.abc import Callable
from typing import Any

import psutil
import pynvml

from llmtop.sources.gpus.driver import LibraryDriver, Readout
from llmtop_parsers.gpu_metrics import nvidia_throttles
from llmtop_parsers.gpu_sample import GpuSample
from llmtop_parsers.gpu_vendors import NVIDIA
from llmtop_parsers.text import printable

_LOST = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
_INIT_FIXES = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded; run sudo modprobe nvidia",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "NVIDIA's library and driver differ in version; reboot",
    pynvml.NVML_ERROR_NO_PERMISSION: "no access to /dev/nvidia*; join its group: sudo usermod -aG video $USER",
}
_SM_CLOCK = 1
_MEMORY_CLOCK = 2
_GPU_MAX_THRESHOLD = 3
_SLOWDOWN_THRESHOLD = 1
# Listing processes takes milliseconds under a driver lock that the server needs too.
_PROCESS_ROUNDS = 5
_RETRY_S = 25.0


class _Card:
    def __init__(self, index: int) -> None:
        self.index = index
        self._lost = False
        self._handle: Any = None
        self._fixed = GpuSample(f"nvml-{index}", index)
        self._processes: tuple[tuple[int, int | None], ...] = ()
        self._rounds = 0

    def _ask(self, names: str, *args: object, **options: object) -> Any:
        """The answer of the first of `names` that this binding and this driver both have."""
        for name in names.split():
            call: Callable[..., Any] | None = getattr(pynvml, f"nvmlDeviceGet{name}", None)
            if call is None or self._lost:
                continue
            try:
                return call(self.index if self._handle is None else self._handle, *args, **options)
            except pynvml.NVMLError as error:
                self._lost = error.value in _LOST
            except UnicodeDecodeError:  # Some WSL drivers return noise for a name.
                continue
        return None

    def _scaled(self, names: str, divisor: float) -> float | None:
        value = self._ask(names)
        return None if value is None else float(value / divisor)

    def _read_fixed(self) -> GpuSample:
        name = self._ask("Name")
        bus_bits = self._ask("MemoryBusWidth")
        memory_mhz = self._ask("MaxClockInfo", _MEMORY_CLOCK)
        thresholds = (self._ask("TemperatureThreshold", kind) for kind in (_GPU_MAX_THRESHOLD, _SLOWDOWN_THRESHOLD))
        return self._fixed._replace(
            name=name and printable(name),
            default_limit_w=self._scaled("PowerManagementDefaultLimit", 1000),
            slowdown_c=min(filter(None, thresholds), default=None),
            max_clock_mhz=self._ask("MaxClockInfo", _SM_CLOCK),
            peak_bytes_per_s=memory_mhz * 2e6 * bus_bits / 8 if memory_mhz and bus_bits else None,
            pcie_max_gen=self._ask("MaxPcieLinkGeneration"),
            pcie_max_width=self._ask("MaxPcieLinkWidth"),
        )

    def read(self, driver: str | None) -> GpuSample:
        self._lost = False
        if self._handle is None:
            self._handle = self._ask("HandleByIndex")
        sample = self._read_now(driver) if self._handle is not None else self._fixed
        return GpuSample(self._fixed.key, self.index, self._fixed.name, lost=True) if self._lost else sample

    def _read_now(self, driver: str | None) -> GpuSample:
        if not self._rounds % (12 * _PROCESS_ROUNDS) or self._fixed.default_limit_w is None:
            self._fixed = self._read_fixed()
        if not self._rounds % _PROCESS_ROUNDS:
            found = self._ask("ComputeRunningProcesses_v3 ComputeRunningProcesses_v2") or ()
            self._processes = tuple((process.pid, process.usedGpuMemory) for process in found)
        self._rounds += 1
        load = self._ask("UtilizationRates")
        bits = self._ask("CurrentClocksEventReasons CurrentClocksThrottleReasons")
        fan = self._ask("FanSpeed")
        temperature = self._ask("TemperatureV Temperature", 0)
        margin = self._ask("MarginTemperature") if self._fixed.slowdown_c is None else None
        sample = self._fixed._replace(
            driver=driver,
            power_w=self._scaled("PowerUsage", 1000),
            limit_w=self._scaled("EnforcedPowerLimit", 1000),
            energy_j=self._scaled("TotalEnergyConsumption", 1000),
            temperature_c=temperature,
            # Ada and later give the distance to the threshold, and not the threshold.
            slowdown_c=temperature + margin if None not in (temperature, margin) else self._fixed.slowdown_c,
            processes=self._processes,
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
        # The second version leaves the driver's reserve out of `used`, as nvidia-smi does.
        memory = self._ask("MemoryInfo", version=pynvml.nvmlMemory_v2) or self._ask("MemoryInfo")
        # A GB10 has no memory, power limit or memory clock of its own, and its PCIe figures mean nothing.
        shares = "GB10" in (sample.name or "") or not (memory or sample.limit_w or sample.memory_clock_mhz)
        if shares and sample.power_w is not None:
            system = psutil.virtual_memory()
            sample = sample._replace(pcie_gen=None, pcie_max_gen=None, pcie_width=None, pcie_max_width=None)
            return sample._replace(unified=True, memory_used=system.total - system.available, memory_total=system.total)
        return sample._replace(memory_used=memory.used, memory_total=memory.total) if memory else sample


class Nvml:
    def __init__(self) -> None:
        self._cards: list[_Card] | None = None
        self._driver: str | None = None
        self._failure = Readout()
        self._next_try = 0.0

    def read(self) -> Readout:
        if self._cards is None:
            if time.monotonic() < self._next_try:
                return self._failure
            try:
                pynvml.nvmlInit()
                self._cards = [_Card(index) for index in range(pynvml.nvmlDeviceGetCount())]
                self._driver = printable(pynvml.nvmlSystemGetDriverVersion())
            except pynvml.NVMLError as error:
                if self._cards is None:
                    self._next_try = time.monotonic() + _RETRY_S
                    self._failure = Readout((), _INIT_FIXES.get(error.value, f"NVML failed ({error}); try nvidia-smi"))
                    return self._failure
        return Readout(tuple(card.read(self._driver) for card in self._cards))


DRIVER = LibraryDriver(NVIDIA, Nvml)
