"""The two ways in which a vendor's cards are found and read. Each vendor's module fills in one of them."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

from llmtop_parsers.gpu_sample import GpuSample
from llmtop_parsers.gpu_vendors import Vendor

# Given a card's folder, its hwmon folder and a sample with only its names, it returns the sample filled in.
CardReader = Callable[[Path, Path, GpuSample], GpuSample]


class Readout(NamedTuple):
    gpus: tuple[GpuSample, ...] = ()
    # Why there are none, where that is something to fix.
    problem: str = ""


class Library(Protocol):
    def read(self) -> Readout: ...


class LibraryDriver(NamedTuple):
    """A vendor whose own library lists and reads all of its cards."""

    vendor: Vendor
    load: Callable[[], Library]


class SysfsDriver(NamedTuple):
    """A vendor whose cards are those under /sys/class/drm that have this PCI vendor id."""

    vendor: Vendor
    pci_id: str
    new_reader: Callable[[], CardReader]
