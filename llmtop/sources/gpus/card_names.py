"""The name under which an AMD or Intel card is sold. Few cards give it themselves, so it is looked up by PCI id."""

import contextlib
import re
from pathlib import Path

from llmtop.sources.gpus.driver import SysfsDriver
from llmtop.sources.gpus.sysfs import text
from llmtop_parsers.text import printable

_AMD = "1002"
_AMDGPU_IDS = (Path("/usr/share/libdrm/amdgpu.ids"), Path("/opt/amdgpu/share/libdrm/amdgpu.ids"))
_PCI_IDS = (Path("/usr/share/hwdata/pci.ids"), Path("/usr/share/misc/pci.ids"))
# What amdgpu.ids calls a chip that has no name yet.
_NAMELESS = "AMD Radeon Graphics"

# For a system whose lists are missing or old. By vendor and device, and by revision where cards share a chip.
_KNOWN = {
    "1002:150e:c1": "Radeon 890M Graphics",
    "1002:150e:c4": "Radeon 880M Graphics",
    "1002:1586:c1": "Radeon 8060S Graphics",
    "1002:1586:c2": "Radeon 8050S Graphics",
    "1002:1586:d1": "Radeon 8060S Graphics",
    "1002:66a1:02": "Instinct MI60 / MI50",
    "1002:66af:c1": "Radeon VII",
    "1002:738c": "Instinct MI100",
    "1002:73a3": "Radeon Pro W6800",
    "1002:73a5": "Radeon RX 6950 XT",
    "1002:73bf:c0": "Radeon RX 6900 XT",
    "1002:73bf:c1": "Radeon RX 6800 XT",
    "1002:73bf:c3": "Radeon RX 6800",
    "1002:73df:c0": "Radeon RX 6750 XT",
    "1002:73df:c1": "Radeon RX 6700 XT",
    "1002:73df:c5": "Radeon RX 6700 XT",
    "1002:740f": "Instinct MI210",
    "1002:7448": "Radeon Pro W7900",
    "1002:744c:c8": "Radeon RX 7900 XTX",
    "1002:744c:cc": "Radeon RX 7900 XT",
    "1002:744c:ce": "Radeon RX 7900 GRE",
    "1002:745e": "Radeon Pro W7800",
    "1002:747e:c8": "Radeon RX 7800 XT",
    "1002:747e:ff": "Radeon RX 7700 XT",
    "1002:7480:c0": "Radeon RX 7600 XT",
    "1002:7480:cf": "Radeon RX 7600",
    "1002:74a1": "Instinct MI300X",
    "1002:74a5": "Instinct MI325X",
    "1002:7550:c0": "Radeon RX 9070 XT",
    "1002:7550:c3": "Radeon RX 9070",
    "1002:7551:c0": "Radeon AI PRO R9700",
    "1002:7590:c0": "Radeon RX 9060 XT",
    "8086:56a0": "Arc A770",
    "8086:56a1": "Arc A750",
    "8086:56a5": "Arc A380",
    "8086:e20b": "Arc B580",
    "8086:e20c": "Arc B570",
    "8086:e211": "Arc Pro B60",
    "8086:e223": "Arc Pro B70",
}


def card_name(device: Path, driver: SysfsDriver) -> str:
    """Returns a card's name. pci.ids comes last, since it knows no revisions and so may name a whole family."""
    if name := text(device / "product_name"):
        return name
    maker = driver.vendor.name
    vendor = driver.pci_id.removeprefix("0x")
    chip = _chip_id(device)
    if chip is None:
        return f"{maker} GPU"
    revision = (text(device / "revision") or "").removeprefix("0x")
    if vendor == _AMD and (name := _in_amdgpu_ids(chip, revision)):
        return name
    model = _KNOWN.get(f"{vendor}:{chip}:{revision}") or _KNOWN.get(f"{vendor}:{chip}") or _in_pci_ids(vendor, chip)
    return f"{maker} {model or f'0x{chip}'}"


def _chip_id(device: Path) -> str | None:
    said = f"{text(device / 'device')} {text(device / 'uevent')}".lower()
    found = re.search(r"(?:^0x|\bpci_id=\w{4}:)([0-9a-f]{4})\b", said)
    return found[1] if found else None


def _first_readable(paths: tuple[Path, ...]) -> str:
    for path in paths:
        with contextlib.suppress(OSError):
            return path.read_text("utf-8", "replace")
    return ""


def _in_amdgpu_ids(chip: str, revision: str) -> str | None:
    found = re.search(rf"(?im)^{chip},\s*{re.escape(revision)},[ \t]*(.+)", _first_readable(_AMDGPU_IDS))
    name = printable(found[1].strip()) if found else None
    return None if name == _NAMELESS else name


def _in_pci_ids(vendor: str, chip: str) -> str | None:
    """Returns a chip's name in pci.ids, or the part in brackets of one like `Navi 32 [Radeon RX 7700 XT]`."""
    found = re.search(rf"(?m)^{vendor} .*\n(?:[\t#].*\n)*?\t{chip} +(.+)", _first_readable(_PCI_IDS))
    if not found:
        return None
    sold_as = re.search(r"\[(.+)\]", found[1])
    return printable((sold_as or found)[1].strip())
