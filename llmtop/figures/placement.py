"""Where a launch's model is: on the GPU or the CPU, by its log, its flags, and what it holds on its cards."""

from collections.abc import Mapping

from llmtop.model.gpu.reading import is_host_memory
from llmtop.model.host.usage import WorkSums
from llmtop.model.launches.launch import Launch
from llmtop.model.memory.model_shape import ModelShape
from llmtop_parsers.events import Offload

# Less than this share of the weights on the CPU is rounding in the log's sizes.
_LEAST_CPU_SHARE = 0.01
# Of the weights but for the embedding tables, an MTP head that is not used and so not loaded is under a tenth.
_LOADED_SHARE = 0.9
# With no header to go by: the tables, which stay on the CPU, can be half of a file.
_LEAST_GPU_SHARE = 0.45
# Work on the CPU keeps a thread running, or waiting to, for at least this share of the time.
_SATURATED = 0.8
_WEIGHTS_TO_CPU = ("--n-cpu-moe", "--cpu-moe", "--n-cpu-ffn")


def cpu_was_chosen(settings: Mapping[str, str]) -> str | None:
    """Returns the flag that keeps the whole model off the GPU, if one was given."""
    if settings.get("--n-gpu-layers") == "0":
        return "-ngl 0"
    return "--device none" if settings.get("--device") == "none" else None


def _needed_on_gpu(launch: Launch) -> int | None:
    """Returns the least that the launch would hold if all of it were on the GPU. A context and buffers come on top."""
    shape = launch.shape
    if shape is None or not shape.weights_bytes:
        return None
    header = launch.process.header if launch.process and shape.source == "header" else None
    if header is None:
        return round(_LEAST_GPU_SHARE * shape.weights_bytes)
    weights = max(header.read_bytes, round(_LOADED_SHARE * (header.weights_bytes - header.table_bytes)))
    if launch.settings.get("--kv-offload") == "off":
        return weights
    facts = launch.loaded.facts
    contexts = (facts.slots or 1) if launch.loaded.shares_context is False else 1
    return weights + (shape.kv_bytes_per_token() or 0) * (facts.slot_context or 0) * contexts


def _cards_can_tell(launch: Launch) -> bool:
    """Whether only the readings tell of the placement, and the cards that are read are all that it can use."""
    loaded = launch.loaded
    is_told = loaded.offload is not None or loaded.logged.is_placed
    return launch.holding.most_bytes is not None and not is_told and "--rpc" not in launch.settings


def shortfall(launch: Launch) -> Offload | None:
    """Returns the most that the launch holds on its cards and the least that it needs there, if that is more."""
    held = launch.holding.most_bytes
    if not held or not _cards_can_tell(launch) or launch.holding.uses_no_card:
        return None
    needed = _needed_on_gpu(launch)
    return Offload(held, needed, "bytes") if needed and held < needed else None


def works_beside_its_cards(launch: Launch) -> bool:
    """Whether it has done its work on none of its machine's cards."""
    return launch.holding.uses_no_card and _cards_can_tell(launch) and bool(launch.totals().generated_tokens)


def leaves_the_cpu_idle(work: WorkSums) -> bool:
    """Whether the host shows that the work was done elsewhere, as on a GPU that we cannot read."""
    return work.cpu_s + sum(work.lost_s.values()) < _SATURATED * work.seconds


def has_weights_on_cpu(launch: Launch, shape: ModelShape | None) -> bool:
    loaded = launch.loaded
    facts = loaded.facts
    offload = loaded.offload
    if offload and offload.on_gpu < offload.total:
        return True
    if shape and shape.cpu_weights_bytes is not None:
        return shape.cpu_weights_bytes > _LEAST_CPU_SHARE * (shape.weights_bytes or 0)
    if memory := loaded.memory():
        return bool(facts.has_cpu_tensors) or all(map(is_host_memory, memory))
    settings = loaded.settings
    has_cpu_experts = any(settings.get(flag, "0") not in ("0", "off") for flag in _WEIGHTS_TO_CPU)
    is_logged = facts.has_cpu_layers or facts.has_cpu_tensors or (facts.gpu_failure and not facts.has_gpu)
    return bool(cpu_was_chosen(settings) or has_cpu_experts or is_logged or shortfall(launch))
