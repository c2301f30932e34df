"""What a single reading says of a GPU."""

from collections.abc import Collection
from typing import Literal

from llmtop_parsers.gpu_sample import GpuSample
from llmtop_parsers.gpu_vendors import vendor_named

ThrottleCause = Literal["capped", "thermal", "slowdown"]

# From this load a card is at work, also with no word from a server. Only cards at work are judged, but for errors.
_BUSY_LOAD = 0.3
# A card that is held at its limit hovers a few percent under it, and further where its draw is uneven.
_AT_LIMIT = 0.95
_NEAR_LIMIT = 0.9
# Under this share of its limit, power is not what keeps a card's clocks down.
LOW_DRAW = 0.7
_LOWERED_CLOCK = 0.7
_LOWERED = 0.99
# A laptop whose highest limit is nearer to its base than this has little to gain.
_WORTHWHILE_BOOST = 1.25
# For a card that tells neither its load nor its limit.
_MODEST_LIMIT_W = 150.0
# A driver and a desktop hold less than this. With more in use and no process listed, the list leaves one out.
_UNOWNED_BYTES = 1 << 30


def is_busy(gpu: GpuSample) -> bool:
    """Whether the card's own load shows work, for any program."""
    if gpu.load is not None:
        return gpu.load >= _BUSY_LOAD
    return (gpu.power_w or 0.0) > (gpu.limit_w or gpu.default_limit_w or _MODEST_LIMIT_W) / 2


def free_memory(gpu: GpuSample) -> int | None:
    """Returns the free bytes, less the driver's reserve where that is known."""
    if gpu.memory_free is not None:
        return gpu.memory_free
    if not gpu.memory_total or gpu.memory_used is None:
        return None
    return max(0, gpu.memory_total - gpu.memory_used)


def holds_any(gpu: GpuSample, pids: Collection[int]) -> bool:
    return any(pid in pids for pid, _ in gpu.processes)


def lists_every_process(gpu: GpuSample) -> bool:
    if gpu.processes_hidden:
        return False
    is_empty = gpu.asleep or (gpu.memory_used is not None and gpu.memory_used < _UNOWNED_BYTES)
    return is_empty or bool(gpu.processes)


def limit_is_lowered(gpu: GpuSample) -> bool:
    return bool(gpu.limit_w and gpu.default_limit_w and gpu.limit_w < _LOWERED * gpu.default_limit_w)


def is_boosted(gpu: GpuSample) -> bool:
    """Whether Dynamic Boost has raised a laptop's limit above its base, which is its default limit."""
    return bool(gpu.laptop and gpu.limit_w and gpu.default_limit_w and _LOWERED * gpu.limit_w > gpu.default_limit_w)


def could_boost(gpu: GpuSample) -> bool:
    base_w = gpu.default_limit_w
    return bool(gpu.laptop and base_w and gpu.max_limit_w and gpu.max_limit_w >= _WORTHWHILE_BOOST * base_w)


def is_at_limit(gpu: GpuSample) -> bool:
    """Whether the card draws about as much as its power limit allows.

    The driver's cap bit is set on idle cards and clear on pinned ones, so it only tips a doubt.
    """
    if not gpu.limit_w or not gpu.power_w:
        return False
    draw = gpu.power_w / gpu.limit_w
    if "power" not in (gpu.throttles or ()):
        return draw >= _AT_LIMIT
    is_slow = bool(gpu.clock_mhz and gpu.clock_mhz < _LOWERED_CLOCK * (gpu.max_clock_mhz or 0))
    return draw >= (LOW_DRAW if is_slow else _NEAR_LIMIT)


def is_too_hot(gpu: GpuSample) -> bool:
    """Whether the card has reached its slowdown temperature.

    One that gives neither that temperature nor throttle reasons is held to its vendor's usual one.
    """
    threshold = gpu.slowdown_c
    if threshold is None and gpu.throttles is None:
        threshold = vendor_named(gpu.vendor).usual_slowdown_c
    return bool(threshold and gpu.temperature_c and gpu.temperature_c >= threshold)


def is_held_by_heat(gpu: GpuSample) -> bool:
    return not {"thermal", "hardware_thermal"}.isdisjoint(gpu.throttles or ()) or is_too_hot(gpu)


def restraint_at_work(gpu: GpuSample) -> ThrottleCause | None:
    """Returns what holds back a card that has work. Sitting at the default limit is how a card should run."""
    throttles = set(gpu.throttles or ())
    if throttles & {"hardware", "hardware_thermal", "power_brake"}:
        return "slowdown"
    if is_held_by_heat(gpu):
        return "thermal"
    return "capped" if limit_is_lowered(gpu) and is_at_limit(gpu) else None


def restraint(gpu: GpuSample) -> ThrottleCause | None:
    """Returns what holds the card back, as far as one reading can tell with no word from a server."""
    return restraint_at_work(gpu) if is_busy(gpu) else None


def is_host_memory(device: str) -> bool:
    """Whether a buffer's device, as a log names it, is the system's memory and not a GPU's."""
    return device.startswith(("CPU", "Host", "BLAS", "AMX")) or device.endswith("_Host")
