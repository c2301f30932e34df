"""The rule on weights that are left on the CPU."""

from llmtop.figures.rates import launch_rates
from llmtop.findings.advice import advice_for
from llmtop.findings.finding import Evidence, Severity, Verdict
from llmtop.findings.settings import Settings
from llmtop.findings.wording import clipped
from llmtop.model.gpu.reading import is_host_memory
from llmtop.model.launches.loaded_model import LoadedModel
from llmtop.model.server import Server
from llmtop_parsers.events import Offload

_GIB = 1 << 30
# The embedding table is always on the CPU. In a mixture of experts it is well under this share of the weights.
_EXPERTS_SHARE = 0.2
# Experts are often put on the CPU by choice, and run well there. Under this rate they plainly cost.
_SLOW_TOKENS_PER_S = 15.0
_LEAST_TOKENS = 100
# People ask for this many layers, or more, to mean all.
_ALL_LAYERS = 99
_PLACING_FLAGS = ("--n-cpu-moe", "--cpu-moe", "--override-tensor")


def partial_offload(server: Server, settings: Settings) -> Verdict | None:
    loaded = server.launch.loaded
    facts = loaded.facts
    offload = loaded.offload
    # While it loads, another backend may yet find a GPU, and the buffers are only partly listed.
    has_loaded = server.phase == "ready"
    if facts.gpu_failure and has_loaded and not facts.has_gpu and not _uses_gpu(loaded):
        return _on_unusable_gpu(server, facts.gpu_failure)
    if offload and offload.on_gpu < offload.total:
        return _on_part(server, offload)
    if not has_loaded:
        return None
    if offload is None and facts.has_cpu_layers:
        return _to_offload(server, "warning", "Some layers are on the CPU, and the GPU waits for them.", {})
    if (facts.experts or facts.has_cpu_tensors) and (verdict := _on_experts(server)):
        return verdict
    return _on_failed_fit(server) if offload is None and facts.fit_failed else None


def _uses_gpu(loaded: LoadedModel) -> bool:
    """The count of offloaded layers is no proof: some builds only echo the number that was asked for."""
    return not all(map(is_host_memory, loaded.memory()))


def _on_unusable_gpu(server: Server, why: str) -> Verdict | None:
    asked = server.launch.loaded.settings
    if asked.get("--n-gpu-layers") == "0" or asked.get("--device") == "none":
        return None
    message = f"The whole model is on the CPU: {why}."
    step = advice_for(server.engine).no_gpu
    return Verdict("partial_offload", "warning", message, step, {"cause": why}, headline=clipped(message))


def _to_offload(server: Server, severity: Severity, message: str, evidence: Evidence) -> Verdict:
    advice = advice_for(server.engine)
    verdict = Verdict("partial_offload", severity, message, advice.offload, evidence)
    return verdict._replace(changes=advice.offload_changes, other_step=advice.free_memory)


def _on_part(server: Server, offload: Offload) -> Verdict | None:
    loaded = server.launch.loaded
    evidence: Evidence = {"on_gpu": offload.on_gpu, "total": offload.total, "unit": offload.unit}
    if offload.on_gpu:
        part = f"{offload.on_gpu} of {offload.total} layers are"
        if offload.unit == "bytes":
            part = f"{offload.on_gpu / offload.total:.0%} of the model is"
        return _to_offload(server, "warning", f"Only {part} on the GPU. The CPU runs the rest.", evidence)
    message = "The whole model is on the CPU."
    if loaded.facts.has_gpu or _uses_gpu(loaded):
        return _to_offload(server, "info", message, evidence)
    if loaded.facts.has_gpu is False or offload.unit == "layers":
        return None
    return Verdict("partial_offload", "info", message, advice_for(server.engine).no_gpu, evidence)


def _on_experts(server: Server) -> Verdict | None:
    loaded = server.launch.loaded
    what = "Experts" if loaded.facts.experts else "Some weights"
    evidence: Evidence = {}
    message = f"{what} are on the CPU, by tensor overrides."
    if weights := loaded.weights_on_cpu():
        on_cpu, total = weights
        if on_cpu < total * _EXPERTS_SHARE or (on_cpu < _GIB and not loaded.facts.has_cpu_tensors):
            return None
        evidence = {"on_gpu": total - on_cpu, "total": total, "unit": "bytes"}
        mark = "" if loaded.facts.weights_bytes else "~"
        message = f"{what} are on the CPU: {mark}{on_cpu / _GIB:.1f} of {mark}{total / _GIB:.1f} GiB of weights."
        if loaded.offload:
            message += f' The log\'s "{loaded.offload.on_gpu}/{loaded.offload.total} layers" does not show this.'
    elif not loaded.facts.has_cpu_tensors:
        return None
    severity: Severity = "info"
    rate = _slow_rate(server)
    if rate and not any(flag in loaded.settings for flag in _PLACING_FLAGS):
        severity = "warning"
        message += f" It decodes {rate:.1f} tok/s."
    advice = advice_for(server.engine)
    verdict = Verdict("partial_offload", severity, message, advice.experts, evidence)
    return verdict._replace(changes=("more on the GPU",), other_step=advice.free_memory)


def _slow_rate(server: Server) -> float | None:
    rates = launch_rates(server.launch) if server.launch.log_totals.generated >= _LEAST_TOKENS else None
    return rates.per_stream if rates and (rates.per_stream or 0.0) < _SLOW_TOKENS_PER_S else None


def _on_failed_fit(server: Server) -> Verdict | None:
    """With all layers asked for, a failed fit means only that less memory is spare than llama.cpp likes."""
    layers = server.launch.loaded.settings.get("--n-gpu-layers")
    if layers is not None and not (layers.isdecimal() and 0 < int(layers) < _ALL_LAYERS):
        return None
    message = "Some layers may be on the CPU: the model could not be fitted to the GPU's free memory."
    headline = "Some layers may be on the CPU: the model did not fit in VRAM."
    step = advice_for(server.engine).failed_fit
    return Verdict("partial_offload", "info", message, step, {"layers_asked": layers}, headline=headline)
