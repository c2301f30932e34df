"""The rule on weights that are left on the CPU."""

from collections.abc import Callable

from llmtop.figures.host import bound_at, gpu_load
from llmtop.figures.placement import shortfall
from llmtop.figures.rates import launch_rates
from llmtop.findings.advice import advice_for
from llmtop.findings.context import ServerContext
from llmtop.findings.finding import Evidence, Verdict, Wish
from llmtop.findings.server.unused_gpu import on_unused_gpu
from llmtop.findings.wording import Tense, Words, tensed, with_sentence
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Server
from llmtop.units import listed, size
from llmtop_parsers.events import Offload

_GIB = 1 << 30
# The embedding table is always on the CPU. In a mixture of experts it is well under this share of the weights.
_EXPERTS_SHARE = 0.2
# Experts are often put on the CPU by choice, and run well there. Under this rate they plainly cost.
_SLOW_TOKENS_PER_S = 15.0
_LEAST_TOKENS = 100
# A step of a mixture of experts reads less of the weights than this.
_ACTIVE_SHARE = 0.4
# People ask for this many layers, or more, to mean all.
_ALL_LAYERS = 99
_PLACING_FLAGS = ("--n-cpu-moe", "--cpu-moe", "--n-cpu-ffn", "--override-tensor")


def partial_offload(context: ServerContext) -> Verdict | None:
    if verdict := on_unused_gpu(context.server):
        return verdict
    verdict = _on_placement(context.server)
    if verdict is None or (load := gpu_load(context.server.launch.host.work)) is None:
        return verdict
    bound_by = bound_at(load)
    verdict = with_sentence(
        verdict, f"With the GPU busy for {load:.0%} of the time, the {bound_by.upper()} set the pace."
    )
    return verdict._replace(evidence=verdict.evidence | {"bound_by": bound_by})


def _on_placement(server: Server) -> Verdict | None:
    loaded = server.launch.loaded
    facts = loaded.facts
    offload = loaded.offload
    if offload and offload.on_gpu < offload.total:
        return _on_part(server, offload) if offload.on_gpu else None
    if held := shortfall(server.launch):
        return _on_shortfall(server, held)
    # While it loads, the buffers are only partly listed.
    if server.phase != "ready":
        return None
    if offload is None and facts.has_cpu_layers:
        return _to_offload(server, _some_layers, {})
    if (facts.experts or facts.has_cpu_tensors) and (verdict := _on_experts(server)):
        return verdict
    return _on_failed_fit(server) if offload is None and facts.fit_failed else None


def _some_layers(tense: Tense) -> Words:
    return Words(f"Some layers {tense('are', 'were')} on the CPU, and the GPU {tense('waits', 'waited')} for them.")


def _to_offload(server: Server, words: Callable[[Tense], Words], evidence: Evidence) -> Verdict:
    advice = advice_for(server.engine)
    verdict = tensed("partial_offload", "warning", words, advice.offload, evidence)
    return verdict._replace(changes=advice.offload_changes, other_step=advice.free_memory, wishes=_wishes(server))


def _wishes(server: Server) -> tuple[Wish, ...]:
    """More room helps only where the server placed the layers itself."""
    setup = server.launch.setup
    is_fitted = setup.given_flags is not None and setup.settings.keys().isdisjoint(("--n-gpu-layers", "--fit"))
    if is_fitted or server.engine == "ollama":
        return Wish("smaller cache"), Wish("less context")
    return (Wish("fitted layers"),)


def _on_part(server: Server, offload: Offload) -> Verdict:
    evidence: Evidence = {"on_gpu": offload.on_gpu, "total": offload.total, "unit": offload.unit}

    def words(tense: Tense) -> Words:
        part = f"{offload.on_gpu} of {offload.total} layers {tense('are', 'were')}"
        if offload.unit == "bytes":
            part = f"{offload.on_gpu / offload.total:.0%} of the model {tense('is', 'was')}"
        return Words(f"Only {part} on the GPU. The CPU {tense('runs', 'ran')} the rest.")

    return _to_offload(server, words, evidence)


def _on_shortfall(server: Server, held: Offload) -> Verdict:
    """Words what the cards' readings show. Both figures are bounds, so more may be on the CPU than they say."""
    evidence: Evidence = {"on_gpu": held.on_gpu, "total": held.total, "unit": held.unit}
    has_experts = _has_experts(server.launch)
    what = "Experts" if has_experts else "Some layers"

    def words(tense: Tense) -> Words:
        holds = f"the server {tense('holds', 'held')} {size(held.on_gpu)} of VRAM"
        needs = f"the whole model {tense('needs', 'needed')} over {size(held.total)}"
        point = f"{what} {tense('are', 'were')} on the CPU"
        return Words(f"{point}: {holds}, and {needs}.", f"{point}: {holds}.")

    if has_experts or _placing_flags(server):
        return _to_move_experts(server, words, evidence, is_slow=_slow_rate(server) is not None)
    return _to_offload(server, words, evidence)


def _has_experts(launch: Launch) -> bool:
    shape = launch.shape
    if shape is None or not shape.weights_bytes or not shape.weights_read_per_step:
        return False
    return shape.weights_read_per_step < _ACTIVE_SHARE * shape.weights_bytes


def _on_experts(server: Server) -> Verdict | None:
    loaded = server.launch.loaded
    what = "Experts" if loaded.facts.experts else "Some weights"
    evidence: Evidence = {}
    how = ", by tensor overrides"
    # A line like "offloaded 49/49 layers" says nothing of experts, so the buffers' sizes count.
    if weights := loaded.weights_on_cpu():
        on_cpu, total = weights
        if on_cpu < total * _EXPERTS_SHARE or (on_cpu < _GIB and not loaded.facts.has_cpu_tensors):
            return None
        evidence = {"on_gpu": total - on_cpu, "total": total, "unit": "bytes"}
        mark = "" if loaded.facts.weights_bytes else "~"
        how = f": {mark}{on_cpu / _GIB:.1f} of {mark}{total / _GIB:.1f} GiB of weights"
    elif not loaded.facts.has_cpu_tensors:
        return None
    rate = _slow_rate(server)

    def words(tense: Tense) -> Words:
        message = f"{what} {tense('are', 'were')} on the CPU{how}."
        if weights and loaded.offload:
            layers = f"{loaded.offload.on_gpu}/{loaded.offload.total} layers"
            message += f' The log\'s "{layers}" {tense("does", "did")} not show this.'
        if rate:
            message += f" It {tense('decodes', 'decoded')} {rate:.1f} tok/s."
        return Words(message)

    return _to_move_experts(server, words, evidence, is_slow=rate is not None)


def _to_move_experts(server: Server, words: Callable[[Tense], Words], evidence: Evidence, *, is_slow: bool) -> Verdict:
    advice = advice_for(server.engine)
    step = advice.experts
    if placing := _placing_flags(server):
        step = f"If VRAM is free, have {listed(placing)} leave less on the CPU. If not, use a smaller quantisation."
    verdict = tensed("partial_offload", "warning" if is_slow else "info", words, step, evidence)
    return verdict._replace(changes=("more on the GPU",), other_step=advice.free_memory)


def _placing_flags(server: Server) -> list[str]:
    return [flag for flag in _PLACING_FLAGS if flag in server.launch.settings]


def _slow_rate(server: Server) -> float | None:
    """Returns the decode rate if it is slow, and the user did not choose the placement."""
    if _placing_flags(server):
        return None
    rates = launch_rates(server.launch) if server.launch.log_totals.generated >= _LEAST_TOKENS else None
    return rates.per_stream if rates and (rates.per_stream or 0.0) < _SLOW_TOKENS_PER_S else None


def _on_failed_fit(server: Server) -> Verdict | None:
    """Notes a failed fit, unless all layers were asked for: then only less memory is spare than llama.cpp likes."""
    layers = server.launch.loaded.settings.get("--n-gpu-layers")
    if layers is not None and not (layers.isdecimal() and 0 < int(layers) < _ALL_LAYERS):
        return None

    def words(tense: Tense) -> Words:
        point = f"Some layers {tense('may be', 'may have been')} on the CPU: the model"
        return Words(f"{point} could not be fitted to the GPU's free memory.", f"{point} did not fit in VRAM.")

    return tensed("partial_offload", "info", words, advice_for(server.engine).failed_fit, {"layers_asked": layers})
