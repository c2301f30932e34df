"""A model that is all on the CPU, or on the processor's own graphics, beside a GPU that could run it."""

from collections.abc import Callable
from typing import NamedTuple

from llmtop.figures.placement import cpu_was_chosen, leaves_the_cpu_idle, works_beside_its_cards
from llmtop.findings.advice import advice_for
from llmtop.findings.finding import Evidence, Severity, Verdict, Wish
from llmtop.findings.wording import Tense, Words, clipped, tensed
from llmtop.model.gpu.reading import free_memory
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Server
from llmtop.units import size
from llmtop_parsers.events import Device, GpuFound
from llmtop_parsers.gpu_metrics import is_integrated_name

_MIB = 1 << 20
# A card with room for less of the model than this is most likely kept for something else.
_USEFUL_SHARE = 0.5


class _Card(NamedTuple):
    name: str
    free_bytes: int | None

    @property
    def room(self) -> str:
        return "" if self.free_bytes is None else f", with {size(self.free_bytes)} free"

    def has_room_for(self, launch: Launch) -> bool:
        loaded = launch.loaded
        in_bytes = loaded.offload.total if loaded.offload and loaded.offload.unit == "bytes" else 0
        shape = launch.shape
        weights_bytes = (shape and shape.weights_bytes) or loaded.logged.host_bytes or in_bytes
        return self.free_bytes is None or self.free_bytes >= _USEFUL_SHARE * weights_bytes


def on_unused_gpu(server: Server) -> Verdict | None:
    launch = server.launch
    loaded = launch.loaded
    facts = loaded.facts
    # While it loads, another backend may yet find a GPU, and the buffers are only partly listed.
    has_loaded = server.phase == "ready"
    if facts.gpu_failure and has_loaded and not facts.has_gpu and not loaded.has_gpu_buffers:
        return _on_cpu(server) if _choice(launch) else _on_failed_gpu(server, facts.gpu_failure)
    has_no_layer_on_gpu = loaded.offload is not None and not loaded.offload.on_gpu
    if has_no_layer_on_gpu or (has_loaded and loaded.logged.is_placed and not loaded.logged.gpu_bytes):
        return _on_cpu(server)
    if not (loaded.lists_devices or launch.holding.cards):
        return None
    if (integrated := _integrated_in_use(server)) and (card := _best_card(server)):
        return _on_integrated(server, integrated, card)
    if launch.holding.most_bytes is None:
        return None
    may_use_other_gpu = launch.holding.integrated is not None or leaves_the_cpu_idle(launch.host.work)
    is_on_cpu = works_beside_its_cards(launch) and not may_use_other_gpu
    return _on_cpu(server) if is_on_cpu or cpu_was_chosen(launch.settings) else None


def _choice(launch: Launch) -> str | None:
    """Returns what the user set to keep a model on the CPU. The variable alone proves nothing: Vulkan ignores it."""
    hides_cards = launch.settings.get("CUDA_VISIBLE_DEVICES") == "none"
    return cpu_was_chosen(launch.settings) or ("CUDA_VISIBLE_DEVICES" if hides_cards else None)


def _integrated_in_use(server: Server) -> str | None:
    launch = server.launch
    used = [device.name for device in launch.loaded.devices if device.is_used]
    if launch.holding.integrated and launch.holding.uses_no_card:
        used = used or [launch.holding.integrated.name or ""]
    return used[0] if used and all(map(is_integrated_name, used)) else None


def _best_card(server: Server) -> _Card | None:
    """Returns the GPU with the most free memory of its own, by the readings or else by the log."""
    launch = server.launch
    cards = [_Card(gpu.name or f"GPU {gpu.index}", free_memory(gpu)) for gpu in launch.holding.cards if not gpu.lost]
    if not cards:
        listed: list[Device | GpuFound] = [gpu for gpu in server.found_gpus.usable if not gpu.is_integrated]
        listed += launch.loaded.listed_devices
        cards = [_Card(gpu.name, None if gpu.free_mib is None else gpu.free_mib * _MIB) for gpu in listed]
    discrete = (card for card in cards if not is_integrated_name(card.name))
    return max(discrete, key=lambda card: card.free_bytes or 0, default=None)


def _on_the_cpu(
    severity: Severity, rest: Callable[[Tense], str], step: str, evidence: Evidence, headline_rest: str = ""
) -> Verdict:
    def words(tense: Tense) -> Words:
        point = f"The whole model {tense('is', 'was')} on the CPU"
        return Words(f"{point}{rest(tense)}.", clipped(f"{point}{headline_rest or rest(tense)}."))

    return tensed("partial_offload", severity, words, step, evidence)


def _on_failed_gpu(server: Server, why: str) -> Verdict:
    return _on_the_cpu("warning", lambda _: f": {why}", advice_for(server.engine).no_gpu, {"cause": why})


def _on_cpu(server: Server) -> Verdict | None:
    launch = server.launch
    loaded = launch.loaded
    advice = advice_for(server.engine)
    offload = loaded.offload
    evidence: Evidence = {}
    if offload and not offload.on_gpu:
        evidence = {"on_gpu": 0, "total": offload.total, "unit": offload.unit}
    card = _best_card(server)
    knows_a_gpu = loaded.tells_of_gpu or bool(server.found_gpus.usable)
    if (card or knows_a_gpu) and (flag := _choice(launch)):
        step = f"If that was not meant, leave {flag} out."
        return _on_the_cpu("info", lambda tense: f", as {flag} {tense('asks', 'asked')}", step, evidence)
    if card is None and not knows_a_gpu:
        if dropped := server.found_gpus.dropped:
            return _on_dropped(dropped[0], evidence)
        # A log says as much on any machine with no GPU. A route that gives the model's bytes cannot tell the two apart.
        is_by_route = offload is not None and offload.unit == "bytes"
        return _on_the_cpu("info", lambda _: "", advice.no_gpu, evidence) if is_by_route else None
    # A runner that can use a GPU counts the layers that it puts there, also when that is none.
    has_backend = knows_a_gpu and (bool(evidence) or loaded.lists_devices)
    if card is None:
        verdict = _on_the_cpu("info", lambda _: "", advice.offload, evidence)
    elif not card.has_room_for(launch):
        return _on_the_cpu(
            # A server that cannot use the card at all was most likely meant to leave it to another.
            "warning" if has_backend else "info",
            lambda tense: f": the {card.name} {tense('has', 'had')} only {size(card.free_bytes)} free",
            advice.free_memory,
            evidence | {"unused_gpu": card.name},
            headline_rest=", beside a GPU with too little room",
        )
    else:
        verdict = _on_the_cpu(
            "warning",
            lambda tense: f", and {tense('leaves', 'left')} the {card.name} unused{card.room}",
            advice.offload if has_backend else advice.no_backend,
            evidence | {"unused_gpu": card.name},
            headline_rest=", beside an unused GPU",
        )
    if has_backend:
        return verdict._replace(
            changes=advice.offload_changes, other_step=advice.free_memory, wishes=(Wish("fitted layers"),)
        )
    return verdict


def _on_dropped(gpu: GpuFound, evidence: Evidence) -> Verdict:
    if gpu.is_integrated:
        why = "for being integrated"
        step = "Try OLLAMA_IGPU_ENABLE=1, and compare the two runs: a weak integrated GPU is slower than the CPU."
    else:
        why = "as unsupported"
        step = "Update the driver and Ollama, or try its Vulkan backend: OLLAMA_VULKAN=1."
    # ROCm names a GPU only by its target, such as gfx1103, which may be an integrated one's.
    may_be_weak = gpu.is_integrated or gpu.name.startswith("gfx")
    return _on_the_cpu(
        "info" if may_be_weak else "warning",
        lambda _: f": Ollama dropped the {gpu.name} {why}",
        step,
        evidence | {"unused_gpu": gpu.name},
        headline_rest=": Ollama dropped the GPU",
    )


def _on_integrated(server: Server, integrated: str, card: _Card) -> Verdict:
    def words(tense: Tense) -> Words:
        point = f"The model {tense('is', 'was')} on the integrated"
        unused = f"{tense('leaves', 'left')} the {card.name} unused{card.room}"
        return Words(f"{point} {integrated}, and {unused}.", f"{point} GPU, beside an unused card.")

    is_a_fault = card.has_room_for(server.launch) and "--device" not in server.launch.settings
    step = advice_for(server.engine).use_card
    return tensed("partial_offload", "warning" if is_a_fault else "info", words, step, {"unused_gpu": card.name})
