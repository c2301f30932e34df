"""The peak memory bandwidth of the cards that hold a model."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from llmtop.model.gpu.reading import is_host_memory
from llmtop.model.launches.loaded_model import LoadedModel
from llmtop_parsers.gpu_sample import GpuSample

# GB/s, as the makers state it. Where parts of one name differ, the highest stands, since it is used as a bound.
_DESKTOP = """
gtx 1060 216, gtx 1070 256, gtx 1070 ti 256, gtx 1080 352, gtx 1080 ti 484, gtx 1660 192, gtx 1660 ti 288,
gtx 1660 super 336, rtx 2060 336, rtx 2060 super 448, rtx 2070 448, rtx 2070 super 448, rtx 2080 448,
rtx 2080 super 496, rtx 2080 ti 616, titan rtx 672, titan v 653, rtx 3050 224, rtx 3060 360, rtx 3060 ti 608,
rtx 3070 448, rtx 3070 ti 608, rtx 3080 912, rtx 3080 ti 912, rtx 3090 936, rtx 3090 ti 1008, rtx 4060 272,
rtx 4060 ti 288, rtx 4070 504, rtx 4070 super 504, rtx 4070 ti 504, rtx 4070 ti super 672, rtx 4080 717,
rtx 4080 super 736, rtx 4090 1008, rtx 5050 320, rtx 5060 448, rtx 5060 ti 448, rtx 5070 672, rtx 5070 ti 896,
rtx 5080 960, rtx 5090 1792, rtx a2000 288, rtx a4000 448, rtx a4500 640, rtx a5000 768, rtx a6000 768,
rtx 2000 ada 224, rtx 4000 ada 360, rtx 4000 sff ada 280, rtx 5000 ada 576, rtx 6000 ada 960, rtx pro 4000 672,
rtx pro 4500 896, rtx pro 5000 1344, rtx pro 6000 1792, rtx pro 6000 blackwell server 1597, quadro rtx 6000 672,
quadro rtx 8000 672, tesla p4 192, tesla p40 347, tesla p100 732, v100 900, v100s 1134, t4 320, a10 600, a10g 600,
a30 933, a40 696, a100 2039, l4 300, l40 864, l40s 864, h100 3350, h100 pcie 2039, h100 nvl 3938, h200 4800,
gh200 4900, b200 8000, gb10 273, rtx 5090 d v2 1344, rtx pro 4000 blackwell sff 432,
rx 580 256, rx 5700 448, rx 5700 xt 448, rx 6600 224, rx 6600 xt 256, rx 6650 xt 280, rx 6700 320, rx 6700 xt 384,
rx 6750 xt 432, rx 6800 512, rx 6800 xt 512, rx 6900 xt 576, rx 6950 xt 576, rx 7600 288, rx 7600 xt 288,
rx 7700 xt 432, rx 7800 xt 624, rx 7900 gre 576, rx 7900 xt 800, rx 7900 xtx 960, rx 9060 xt 322, rx 9070 645,
rx 9070 xt 645, radeon vii 1024, w6800 512, w7800 864, w7900 864, r9700 645, mi50 1024, mi60 1024, mi100 1229,
mi210 1638, mi300x 5325, mi325x 6000, 8050s 256, 8060s 256, gfx1151 256, rx 9070 gre 432,
arc a380 186, arc a580 512, arc a750 512, arc a770 560, arc b570 380, arc b580 456, arc pro b50 224, arc pro b60 456,
arc pro b70 608,
apple m1 68, apple m1 pro 205, apple m1 max 410, apple m1 ultra 819, apple m2 102, apple m2 pro 205,
apple m2 max 410, apple m2 ultra 819, apple m3 102, apple m3 pro 154, apple m3 max 410, apple m3 ultra 819,
apple m4 120, apple m4 pro 273, apple m4 max 546, apple m5 154, apple m5 pro 307, apple m5 max 614
"""
_LAPTOP = """
rtx 3050 192, rtx 3050 ti 192, rtx 3060 336, rtx 3070 448, rtx 3070 ti 448, rtx 3080 448, rtx 3080 ti 512,
rtx 4050 192, rtx 4060 256, rtx 4070 256, rtx 4080 432, rtx 4090 576, rtx 5060 384, rtx 5070 384, rtx 5070 ti 672,
rtx 5080 896, rtx 5090 896
"""
_LAPTOP_WORDS = {"laptop", "mobile"}
# After a known name, one of these makes it another part.
_VARIANT_WORDS = {"ti", "super", "xt", "xtx", "gre", "pro", "max", "ultra"}
# In these split modes, all cards read their part of a layer at once.
_SIDE_BY_SIDE = ("row", "tensor", "graph", "attn")
_PARALLEL_FLAGS = ("--tensor-parallel-size", "--tp-size")


class Bandwidth(NamedTuple):
    bytes_per_s: float
    cards: tuple[str, ...]
    source: Literal["driver", "table"]
    # How several cards' figures became one.
    combined: Literal["in turn", "side by side", "fastest"] | None = None


class _Card(NamedTuple):
    name: str
    from_driver: float | None
    weights_bytes: int | None = None


def _entries(table: str) -> dict[str, float]:
    rows = (entry.strip().rpartition(" ") for entry in table.split(","))
    return {name: int(figure) * 1e9 for name, _, figure in rows}


@lru_cache(maxsize=64)
def peak_by_name(name: str) -> float | None:
    """Returns a card's bandwidth in bytes/s, from its name.

    A name that lists several parts, as a PCI database's may, is known only if they are alike.
    """
    if "/" in name:
        peaks = {peak_by_name(part) for part in name.split("/")}
        return peaks.pop() if len(peaks) == 1 else None
    # A workstation card's "Max-Q" is a power limit, with the same memory.
    text = re.sub(r"\((tm|r)\)|max-q workstation", " ", name.lower())
    words = re.findall(r"[a-z0-9]+", text)
    if "mig" in words:
        return None
    is_laptop = "max-q" in text or not _LAPTOP_WORDS.isdisjoint(words)
    table = _entries(_LAPTOP if is_laptop else _DESKTOP)
    spaced = f" {' '.join(words)} "
    part = max((known for known in table if f" {known} " in spaced), key=len, default=None)
    if part is None or not _VARIANT_WORDS.isdisjoint(spaced.partition(f" {part} ")[2].split()[:1]):
        return None
    return table[part]


def works_side_by_side(loaded: LoadedModel) -> bool:
    settings = loaded.settings
    if settings.get("--split-mode") in _SIDE_BY_SIDE or any(settings.get(flag, "1") != "1" for flag in _PARALLEL_FLAGS):
        return True
    return any(device.endswith("_Split") or device.startswith("Meta") for device in loaded.memory())


def _logged_cards(loaded: LoadedModel, gpus: Sequence[GpuSample]) -> list[_Card]:
    """Returns the log's devices that hold weights, or all of them where its buffers do not say which do."""
    held = {
        device: uses["weights"]
        for device, uses in loaded.memory().items()
        if uses.get("weights") and not is_host_memory(device)
    }
    peaks = {gpu.name: gpu.peak_bytes_per_s for gpu in gpus}
    cards = {one.label: _Card(one.name, peaks.get(one.name)) for one in loaded.devices}
    if held and held.keys() <= cards.keys():
        return [cards[label]._replace(weights_bytes=size) for label, size in held.items()]
    # Weights on another machine are read at a rate that we cannot know.
    return [] if any(device.startswith("RPC") for device in held) else list(cards.values())


def _combined(cards: Sequence[_Card], loaded: LoadedModel) -> Bandwidth | None:
    peaks = [peak for card in cards if (peak := card.from_driver or peak_by_name(card.name))]
    if not cards or len(peaks) < len(cards):
        return None
    names = tuple(card.name for card in cards)
    fastest = Bandwidth(max(peaks), names, "driver" if all(card.from_driver for card in cards) else "table")
    if len(cards) == 1:
        return fastest
    if works_side_by_side(loaded):
        return fastest._replace(bytes_per_s=sum(peaks), combined="side by side")
    # Cards that split the layers work in turn: like ones have the bandwidth of one, and others count by what they hold.
    if len(set(peaks)) == 1:
        return fastest._replace(combined="in turn")
    sizes = [card.weights_bytes for card in cards if card.weights_bytes]
    if not sizes:
        return fastest._replace(combined="fastest")
    seconds = sum(size / peak for size, peak in zip(sizes, peaks, strict=True))
    return fastest._replace(bytes_per_s=sum(sizes) / seconds, combined="in turn")


def bandwidth_of(loaded: LoadedModel, gpus: Sequence[GpuSample]) -> Bandwidth | None:
    """Returns the bandwidth at which a model's weights are read, or None.

    The driver's figure goes before the table's. The log knows best which cards hold how much.
    """
    if any(gpu.mig for gpu in gpus):
        # An instance has only a part of its card's bandwidth.
        return None
    logged = _combined(_logged_cards(loaded, gpus), loaded)
    if logged and logged.source == "driver":
        return logged
    read = _combined([_Card(gpu.name or f"GPU {gpu.index}", gpu.peak_bytes_per_s) for gpu in gpus], loaded)
    return read if read and (read.source == "driver" or not logged) else logged
