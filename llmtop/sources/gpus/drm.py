"""Finds the cards under /sys/class/drm, and reads each with its vendor's reader."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from llmtop.sources.files import sysfs_root
from llmtop.sources.gpus import sysfs
from llmtop.sources.gpus.card_names import card_name
from llmtop.sources.gpus.driver import CardReader, SysfsDriver
from llmtop.sources.gpus.registry import DRIVERS
from llmtop_parsers.gpu_sample import GpuSample

_BY_PCI_ID = {driver.pci_id: driver for driver in DRIVERS if isinstance(driver, SysfsDriver)}
_PROCESS_ROUNDS = 5


class _Card(NamedTuple):
    folder: Path
    hwmon: Path
    pci_address: str
    blank: GpuSample
    read: CardReader


def _find_cards() -> list[_Card]:
    """Returns the cards that have a reader and a hwmon. Integrated Intel graphics have none, and nothing to tell."""
    drm = sysfs_root() / "class/drm"
    cards = []
    for folder in sorted(drm.glob("card*"), key=lambda path: (len(path.name), path.name)):
        device = folder / "device"
        driver = _BY_PCI_ID.get(sysfs.text(device / "vendor") or "")
        hwmon = sysfs.hwmon_of(device)
        if driver and hwmon and re.fullmatch(r"card\d+", folder.name):
            blank = GpuSample(folder.name, 0, card_name(device, driver), driver.vendor.name, sysfs.text(hwmon / "name"))
            cards.append(_Card(folder, hwmon, device.resolve().name, blank, driver.new_reader()))
    return cards


def _read(card: _Card, index: int) -> GpuSample:
    device = card.folder / "device"
    blank = card.blank._replace(index=index)
    if not device.exists():
        return blank._replace(lost=True)
    if sysfs.is_suspended(device):
        return blank._replace(asleep=True)
    return card.read(card.folder, card.hwmon, blank)


class Drm:
    def __init__(self) -> None:
        self._cards: list[_Card] = []
        self._processes: dict[str, tuple[tuple[int, int | None], ...]] = {}
        self._processes_hidden = False
        self._rounds = 0

    def read(self, first_index: int, server_pids: Sequence[int]) -> tuple[GpuSample, ...]:
        if not self._rounds:
            self._cards = _find_cards()
        readings = [(card, _read(card, index)) for index, card in enumerate(self._cards, first_index)]
        if readings and not self._rounds % _PROCESS_ROUNDS:
            unified = {card.pci_address for card, sample in readings if sample.unified}
            self._processes = sysfs.memory_by_card(server_pids, unified=unified)
            self._processes_hidden = any(map(sysfs.hides_its_cards, server_pids))
        self._rounds += 1
        return tuple(self._with_processes(card, sample) for card, sample in readings)

    def _with_processes(self, card: _Card, sample: GpuSample) -> GpuSample:
        processes = self._processes.get(card.pci_address, ())
        return sample._replace(processes=processes, processes_hidden=self._processes_hidden)
