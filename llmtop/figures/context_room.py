"""How much more context the free VRAM holds. An estimate, since compute buffers grow with the context too."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from llmtop.model.gpu.card import Gpu, free_memory
from llmtop.model.gpu.reading import is_host_memory
from llmtop.model.launches.launch import Launch
from llmtop.model.launches.loaded_model import LoadedModel
from llmtop.model.server import Server
from llmtop_parsers.gpu_sample import GpuSample

_MIB = 1 << 20


class Fit(NamedTuple):
    """The free VRAM, and the context that it would hold. Contexts are in tokens over all slots, as `-c` counts them."""

    free_bytes: int
    # Less than `free_bytes` where one of several cards would fill first.
    usable_bytes: int
    # The free memory is worked out from the log of the load, and was not read from a driver.
    is_from_log: bool
    kv_bytes_per_token: int | None
    context: int | None
    more_context: int | None = None
    # None if the cache is no larger than that already.
    more_context_at_q8_0: int | None = None


class _Room(NamedTuple):
    """A card's free memory, and the share of the cache that lies on it."""

    free_bytes: int
    cache_share: float


def q8_0_cache(engine: str | None) -> str:
    return "-ctk q8_0 -ctv q8_0" if engine == "llama.cpp" else "a q8_0 cache"


def _read_rooms(launch: Launch, gpus: Sequence[GpuSample]) -> list[_Room]:
    """Returns each card's room, by its driver. The cache is taken to be spread as the server's memory is."""
    pids = launch.process.pids if launch.process else ()
    own = [sum(size or 0 for pid, size in gpu.processes if pid in pids) for gpu in gpus]
    sizes = own if all(own) else [gpu.memory_used or 1 for gpu in gpus]
    frees = [free for gpu in gpus if (free := free_memory(gpu)) is not None]
    # A MIG instance cannot use what is free on the rest of its card.
    if len(frees) < len(gpus) or any(gpu.mig for gpu in gpus):
        return []
    return [_Room(free, size / sum(sizes)) for free, size in zip(frees, sizes, strict=True)]


def _logged_rooms(loaded: LoadedModel) -> list[_Room]:
    """Returns each card's room, by the log: what was free before the load, less the buffers.

    The compute buffers are listed last, so without them the list is not whole.
    """
    memory = loaded.memory()
    free_before = {device.label: device.free_mib for device in loaded.devices}
    on_gpus = {label: uses for label, uses in memory.items() if not is_host_memory(label)}
    whole_cache = sum(uses.get("kv", 0) for uses in memory.values())
    rooms = []
    for label, uses in on_gpus.items():
        free_mib = free_before.get(label)
        if not free_mib or "compute" not in uses:
            return []
        if uses.get("kv"):
            rooms.append(_Room(max(0, free_mib * _MIB - sum(uses.values())), uses["kv"] / whole_cache))
    return rooms


def _has_cache_on_cpu(loaded: LoadedModel) -> bool:
    holders = [device for device, uses in loaded.memory().items() if uses.get("kv")]
    if holders:
        return all(map(is_host_memory, holders))
    settings = loaded.settings
    return settings.get("--kv-offload") == "off" or settings.get("--n-gpu-layers") == "0"


def _whole_context(launch: Launch) -> int | None:
    facts = launch.loaded.facts
    if not facts.slot_context:
        return None
    return facts.slot_context if facts.shared_context else facts.slot_context * (facts.slots or 1)


def _holds_its_memory(server: Server, launch: Launch) -> bool:
    """Whether the launch is loaded now. Otherwise, what is free on the cards says nothing of it."""
    is_down = any(status.state == "down" for name, status in server.sources.items() if name == "http")
    return launch is server.launch and launch.ended is None and server.phase in ("ready", None) and not is_down


def fit_of(server: Server, launch: Launch, gpus: Iterable[Gpu]) -> Fit | None:
    """Returns what else fits beside a launch. None where the free memory is unknown, or the cache is not on a GPU."""
    shape = launch.shape
    if shape is None or _has_cache_on_cpu(launch.loaded):
        return None
    read = _read_rooms(launch, [gpu.sample for gpu in gpus]) if _holds_its_memory(server, launch) else []
    rooms = read or _logged_rooms(launch.loaded)
    if not rooms:
        return None
    free = sum(room.free_bytes for room in rooms)
    usable = round(min(room.free_bytes / room.cache_share for room in rooms))
    per_token = shape.kv_bytes_per_token()
    context = _whole_context(launch)
    fit = Fit(free, usable, not read, per_token, context)
    if not per_token:
        return fit
    at_q8_0 = shape.kv_bytes_per_token("q8_0", "q8_0")
    if context and at_q8_0 and at_q8_0 < per_token:
        # The cache that is there now shrinks too.
        fit = fit._replace(more_context_at_q8_0=(usable + context * per_token) // at_q8_0 - context)
    return fit._replace(more_context=usable // per_token)
