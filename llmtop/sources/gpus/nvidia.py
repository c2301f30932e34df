"""NVIDIA GPUs through NVML. An open NVML keeps a laptop's card awake, so it is open only while that card is in use."""

import contextlib
import time
from pathlib import Path

import pynvml

from llmtop.sources.gpus import nvidia_host, sysfs
from llmtop.sources.gpus.driver import LibraryDriver, Readout
from llmtop.sources.gpus.nvidia_card import Card
from llmtop_parsers.gpu_sample import GpuSample
from llmtop_parsers.gpu_vendors import NVIDIA
from llmtop_parsers.text import printable

_INIT_FIXES = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded; run sudo modprobe nvidia",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "NVIDIA's library and driver differ in version; reboot",
    pynvml.NVML_ERROR_NO_PERMISSION: "no access to /dev/nvidia*; join its group: sudo usermod -aG video $USER",
}
_RETRY_S = 25.0
_IDLE_S = 10.0
_SUSPEND_TIMEOUT_S = 30.0
# A card that did not suspend when it was let go is held by something else, such as a display.
_RELEASE_RETRY_S = 600.0
_EMPTY_BYTES = 256 << 20


def _is_unused(sample: GpuSample) -> bool:
    may_hold_a_model = sample.processes_hidden and (sample.memory_used or 0) > _EMPTY_BYTES
    return not (sample.load or sample.processes or may_hold_a_model)


def _could_suspend(card: Card, sample: GpuSample) -> bool:
    if sample.asleep:
        return True
    return bool(card.device and sample.laptop and _is_unused(sample) and nvidia_host.may_suspend(card.device))


class Nvml:
    def __init__(self) -> None:
        self._cards: list[Card] = []
        self._devices: list[Path] = []
        self._is_open = False
        self._driver: str | None = None
        self._failure = Readout()
        self._next_try = 0.0
        self._release_at = 0.0
        # Set from when the cards are let go until they suspend.
        self._suspend_by: float | None = None

    def read(self) -> Readout:
        now = time.monotonic()
        if not self._is_open:
            if now < self._next_try:
                return self._failure
            if self._is_left_alone(now):
                return Readout(tuple(card.asleep() for card in self._cards or self._list(len(self._devices))))
            try:
                self._open(now)
            except pynvml.NVMLError as error:
                self._next_try = now + _RETRY_S
                self._failure = Readout((), _INIT_FIXES.get(error.value, f"NVML failed ({error}); try nvidia-smi"))
                return self._failure
        samples = tuple(map(self._read_card, self._cards))
        self._release_if_unused(samples, now)
        return Readout(samples)

    def _read_card(self, card: Card) -> GpuSample:
        return card.asleep() if card.device and sysfs.is_suspended(card.device) else card.read(self._driver)

    def _is_left_alone(self, now: float) -> bool:
        self._devices = nvidia_host.pci_devices()
        if self._devices and all(map(sysfs.is_suspended, self._devices)):
            self._suspend_by = None
            return True
        return self._suspend_by is not None and now < self._suspend_by

    def _list(self, count: int) -> list[Card]:
        """Pairs NVML's cards with their PCI devices, unless a container has only some and we cannot tell which."""
        matched = count == len(self._devices)
        return [Card(index, self._devices[index] if matched else None) for index in range(count)]

    def _open(self, now: float) -> None:
        pynvml.nvmlInit()
        try:
            self._cards = self._list(pynvml.nvmlDeviceGetCount())
        except pynvml.NVMLError:
            self._close()
            raise
        with contextlib.suppress(pynvml.NVMLError):
            self._driver = printable(pynvml.nvmlSystemGetDriverVersion())
        self._is_open = True
        self._release_at = now + (_IDLE_S if self._suspend_by is None else _RELEASE_RETRY_S)
        self._suspend_by = None

    def _release_if_unused(self, samples: tuple[GpuSample, ...], now: float) -> None:
        if not samples or not all(map(_could_suspend, self._cards, samples)) or any(gpu.lost for gpu in samples):
            self._release_at = now + _IDLE_S
        elif now >= self._release_at:
            self._close()
            self._suspend_by = now + _SUSPEND_TIMEOUT_S

    def _close(self) -> None:
        for card in self._cards:
            card.close()
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()
        self._is_open = False


DRIVER = LibraryDriver(NVIDIA, Nvml)
