"""How much more context the free VRAM holds. An estimate, since compute buffers grow with the context too."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from llmtop.figures.placement import leaves_the_cpu_idle
from llmtop.model.gpu.card import Gpu, free_memory
from llmtop.model.gpu.reading import is_host_memory
from llmtop.model.launches.launch import Launch
from llmtop.model.launches.loaded_model import LoadedModel
from llmtop.model.server import Server
from llmtop_parsers.builds import Builds
from llmtop_parsers.engines import runs_llama_server_itself
from llmtop_parsers.events import EngineName
from llmtop_parsers.flags import OFF, whole_number
from llmtop_parsers.gpu_sample import GpuSample

_MIB = 1 << 20
_FIT_TARGET_MIB = 1024
_BUILD_BEFORE_FIT = 7400


class Fit(NamedTuple):
    """The free VRAM, and the context that it would hold. Contexts are in tokens over all slots, as `-c` counts them."""

    free_bytes: int
    # Less than `free_bytes` by `kept_free_bytes`, and where one of several cards would fill first.
    usable_bytes: int
    # The free memory is worked out from the log of the load, and was not read from a driver.
    is_from_log: bool
    kv_bytes_per_token: int | None
    context: int | None
    more_context: int | None = None
    # None if the cache is no larger than that already.
    more_context_at_q8_0: int | None = None
    # What llama.cpp's --fit leaves free on each card. To keep that, it would move layers to the CPU.
    kept_free_bytes: int = 0


class Room(NamedTuple):
    """The memory that a launch could still take: where its KV cache lies, and in RAM. None is unknown."""

    spare_bytes: int | None = None
    spare_ram_bytes: int | None = None
    is_in_ram: bool = False


class _Card(NamedTuple):
    """A card's free memory, and the share of the cache that lies on it."""

    free_bytes: int
    cache_share: float


def q8_0_cache(engine: str | None) -> str:
    return "-ctk q8_0 -ctv q8_0" if engine == "llama.cpp" else "a q8_0 cache"


def _read_cards(launch: Launch, gpus: Sequence[GpuSample]) -> list[_Card]:
    """Returns each card's room, by its driver. The cache is taken to be spread as the server's memory is."""
    pids = launch.process.pids if launch.process else ()
    own = [sum(size or 0 for pid, size in gpu.processes if pid in pids) for gpu in gpus]
    sizes = own if all(own) else [gpu.memory_used or 1 for gpu in gpus]
    frees = [free for gpu in gpus if (free := free_memory(gpu)) is not None]
    # A MIG instance cannot use what is free on the rest of its card.
    if len(frees) < len(gpus) or any(gpu.mig for gpu in gpus):
        return []
    return [_Card(free, size / sum(sizes)) for free, size in zip(frees, sizes, strict=True)]


def _logged_cards(loaded: LoadedModel) -> list[_Card]:
    """Returns each card's room, by the log: what was free before the load, less the buffers.

    The compute buffers are listed last, so without them the list is not whole.
    """
    memory = loaded.memory()
    free_before = {device.label: device.free_mib for device in loaded.devices}
    on_gpus = {label: uses for label, uses in memory.items() if not is_host_memory(label)}
    whole_cache = sum(uses.get("kv", 0) for uses in memory.values())
    cards = []
    for label, uses in on_gpus.items():
        free_mib = free_before.get(label)
        if not free_mib or "compute" not in uses:
            return []
        if uses.get("kv"):
            cards.append(_Card(max(0, free_mib * _MIB - sum(uses.values())), uses["kv"] / whole_cache))
    return cards


def _has_cache_on_cpu(loaded: LoadedModel) -> bool:
    holders = [device for device, uses in loaded.memory().items() if uses.get("kv")]
    if holders:
        return all(map(is_host_memory, holders))
    settings = loaded.settings
    return settings.get("--kv-offload") == "off" or settings.get("--n-gpu-layers") == "0"


def whole_context(launch: Launch, engine: EngineName | None) -> int | None:
    """Returns the tokens of context of all slots together, or None where it is not known whether they share it."""
    facts = launch.loaded.facts
    if not facts.slot_context:
        return None
    is_shared = launch.loaded.shares_context
    split = facts.slot_context * (facts.slots or 1)
    if not runs_llama_server_itself(engine):
        return split
    stated = facts.whole_context or whole_number(launch.settings.get("--ctx-size")) or 0
    if is_shared is None and (facts.slots or 1) > 1:
        return None
    # A slot's context is capped at the trained one, and the cache is not.
    return max(stated, facts.slot_context if is_shared else split)


def _fit_margin(launch: Launch, engine: EngineName | None) -> int:
    """Returns the bytes that --fit would keep free on each card. A number of layers turns it off."""
    settings = launch.settings
    builds = launch.loaded.facts.builds or Builds()
    is_off = settings.get("--fit") == OFF or settings.get("--n-gpu-layers", "auto") not in ("auto", "-1")
    if is_off or not runs_llama_server_itself(engine) or builds.last < _BUILD_BEFORE_FIT:
        return 0
    targets = filter(None, map(whole_number, settings.get("--fit-target", "").split(",")))
    return max(targets, default=0 if "--fit-target" in settings else _FIT_TARGET_MIB) * _MIB


def _holds_its_memory(server: Server, launch: Launch) -> bool:
    """Whether the launch is loaded now. Otherwise, what is free on the cards says nothing of it."""
    is_down = any(status.state == "down" for name, status in server.sources.items() if name == "http")
    return launch is server.launch and launch.ended is None and server.phase in ("ready", None) and not is_down


def fit_of(server: Server, launch: Launch, gpus: Iterable[Gpu]) -> Fit | None:
    """Returns what else fits beside a launch. None where the free memory is unknown, or the cache is not on a GPU."""
    shape = launch.shape
    if shape is None or _has_cache_on_cpu(launch.loaded):
        return None
    read = _read_cards(launch, [gpu.sample for gpu in gpus]) if _holds_its_memory(server, launch) else []
    cards = read or _logged_cards(launch.loaded)
    if not cards:
        return None
    free = sum(card.free_bytes for card in cards)
    margin = _fit_margin(launch, server.engine)
    usable = round(min(max(0, card.free_bytes - margin) / card.cache_share for card in cards))
    offload = launch.loaded.offload
    was_cut_to_fit = launch.loaded.facts.context_was_fitted or (offload and offload.on_gpu < offload.total)
    if margin and not read and was_cut_to_fit:
        # The server measured that, and a log's buffers leave out what the driver takes.
        usable = 0
    per_token = shape.kv_bytes_per_token()
    context = whole_context(launch, server.engine)
    fit = Fit(free, usable, not read, per_token, context, kept_free_bytes=margin)
    if not per_token:
        return fit
    at_q8_0 = shape.kv_bytes_per_token("q8_0", "q8_0")
    if context and at_q8_0 and at_q8_0 < per_token:
        # The cache that is there now shrinks too.
        fit = fit._replace(more_context_at_q8_0=(usable + context * per_token) // at_q8_0 - context)
    return fit._replace(more_context=usable // per_token)


def _spare_ram(launch: Launch) -> int | None:
    """Returns the RAM that is free beside the launch. Linux counts its mapped weights as available."""
    reading = launch.host.latest
    if reading is None or reading.machine.available_bytes is None:
        return None
    spare = reading.machine.available_bytes - (reading.mapped_bytes or 0)
    if reading.memory_limit_bytes:
        spare = min(spare, reading.memory_limit_bytes - reading.memory_bytes)
    return max(0, spare)


def _runs_on_cpu(launch: Launch) -> bool:
    """Whether it is known to use no GPU: by a log that lists the devices, or by its machine's readings."""
    loaded = launch.loaded
    holding = launch.holding
    if loaded.tells_of_gpu or holding.integrated or (holding.cards and not holding.uses_no_card):
        return False
    return bool(loaded.facts.cpus) or (launch.host.latest is not None and not leaves_the_cpu_idle(launch.host.work))


def room_of(launch: Launch, fit: Fit | None) -> Room:
    spare_ram = _spare_ram(launch)
    if _has_cache_on_cpu(launch.loaded) or (fit is None and _runs_on_cpu(launch)):
        return Room(spare_ram, spare_ram, is_in_ram=True)
    return Room(fit.usable_bytes if fit else None, spare_ram)
