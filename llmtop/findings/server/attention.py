"""Attention that runs on the CPU, or slowly, though all the layers are on the GPU."""

from llmtop.figures.host import bound_at, gpu_load, has_several_cores_at_work
from llmtop.figures.placement import has_weights_on_cpu
from llmtop.findings.advice import advice_for
from llmtop.findings.context import ServerContext
from llmtop.findings.finding import Evidence, Severity, Verdict, Wish
from llmtop.findings.wording import Tense, Words, tensed
from llmtop.model.launches.launch import Launch

# A model that is all on its GPUs has a split for each, and one for the embedding table. Attention on the CPU adds two
# for each layer that has it.
_SPLITS_A_GPU = 2
_LEAST_EXTRA_SPLITS = 8
# Every CUDA build has a kernel for these, as long as the keys and the values have the same one.
_COMMON_TYPES = ("f16", "bf16", "q8_0", "q4_0")
_OTHER_TYPES = (Wish("common cache types"),)


def attention_on_cpu(context: ServerContext) -> Verdict | None:
    launch = context.server.launch
    splits = _many_splits(launch)
    load = _load_of_waiting_gpu(launch) if launch.holding.most_bytes else None
    if splits is None and load is None and not launch.loaded.facts.converts_cache:
        return None
    if has_weights_on_cpu(launch, launch.shape):
        return None
    settings = launch.settings
    type_k = settings.get("--cache-type-k", "f16")
    type_v = settings.get("--cache-type-v", "f16")
    types = f"KV cache type {type_k}" if type_k == type_v else f"KV cache types {type_k} and {type_v}"
    step = advice_for(context.server.engine).cache_types
    # What the user plainly chose is a note.
    if settings.get("--kv-offload") == "off" or _has_cache_on_host(launch):
        step = "If the cache fits in VRAM, leave --no-kv-offload out."
        return _on_cpu("info", "where --no-kv-offload put the KV cache", step, {"graph_splits": splits})
    if launch.loaded.facts.converts_cache:
        return _on_conversion(types, step)._replace(wishes=_OTHER_TYPES)
    if settings.get("--flash-attn") == "off" or (type_k == type_v and type_k in _COMMON_TYPES):
        return None
    why = f"for lack of a GPU kernel for {types}"
    if splits is not None:
        verdict = _on_cpu("warning", f"{why}. The log counted {splits} graph splits", step, {"graph_splits": splits})
    else:
        verdict = _on_cpu("warning", f"most likely {why}. The GPU was busy for only {load:.0%} of the time", step, {})
    return verdict._replace(wishes=_OTHER_TYPES)


def _many_splits(launch: Launch) -> int | None:
    loaded = launch.loaded
    splits = loaded.logged.graph_splits
    if splits is None or splits < _LEAST_EXTRA_SPLITS or not loaded.logged.gpu_bytes:
        return None
    return splits if splits >= _SPLITS_A_GPU * len(loaded.devices) + _LEAST_EXTRA_SPLITS else None


def _load_of_waiting_gpu(launch: Launch) -> float | None:
    """Returns the GPU's load if it mostly waits while several cores work, and the log does not count the splits."""
    work = launch.host.work
    load = gpu_load(work)
    if load is None or launch.loaded.logged.graph_splits is not None or launch.holding.uses_no_card:
        return None
    return load if bound_at(load) == "cpu" and has_several_cores_at_work(work) else None


def _has_cache_on_host(launch: Launch) -> bool:
    return any("kv" in uses for device, uses in launch.loaded.memory().items() if device.startswith("CPU"))


def _on_cpu(severity: Severity, why: str, step: str, evidence: Evidence) -> Verdict:
    def words(tense: Tense) -> Words:
        point = f"Attention {tense('runs', 'ran')} on the CPU"
        return Words(f"{point}, {why}.", f"{point}, though the layers {tense('are', 'were')} on the GPU.")

    return tensed("attention_on_cpu", severity, words, step, evidence)


def _on_conversion(types: str, step: str) -> Verdict:
    def words(tense: Tense) -> Words:
        point = f"The KV cache {tense('is', 'was')} converted to f16 at each step"
        return Words(f"{point}, for lack of a GPU kernel for {types}.", f"{point}.")

    return tensed("attention_on_cpu", "info", words, step, {})
