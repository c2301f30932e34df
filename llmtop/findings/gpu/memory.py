"""The rule on a card whose memory is full."""

from statistics import fmean

from llmtop import units
from llmtop.findings.advice import advice_for
from llmtop.findings.context import GpuContext
from llmtop.findings.finding import Evidence, Verdict, Wish
from llmtop.findings.wording import Tense, Words, tensed, with_sentence
from llmtop.model.gpu.card import Gpu, free_memory
from llmtop_parsers.engines import LLAMA_CPP

_GIB = 1 << 30
# The room that a server needs does not grow with the card: llama.cpp's --fit leaves 1 GiB on any.
_LARGEST_BASIS = 24 * _GIB
# Scratch buffers that grow with depth can fill the last few percent in one long request.
_LITTLE_ROOM = 0.05
_GROWTH = 0.02
# A desktop, and a server's own staging buffers, keep less than this in system memory.
_SPILL_BYTES = _GIB


def _with_step(verdict: Verdict, gpu: Gpu) -> Verdict:
    verdict = verdict._replace(
        next_step="Leave more room: use a smaller context or quantisation.",
        changes=("less context",),
        other_step="Free the memory that other programs hold.",
        wishes=(Wish("smaller cache"), Wish("less context")),
    )
    if gpu.engine in (None, LLAMA_CPP):
        return verdict
    advice = advice_for(gpu.engine)
    return verdict._replace(next_step=advice.less_memory, changes=advice.less_memory_changes)


def vram_pressure(context: GpuContext) -> Verdict | None:
    gpu = context.gpu
    window = context.window
    now = window[-1]
    free = free_memory(now)
    if not now.memory_total or now.memory_used is None or free is None:
        return None
    basis = now.memory_total if now.unified else min(now.memory_total, _LARGEST_BASIS)
    room = fmean(known for known in map(free_memory, window) if known is not None) / basis
    growth = now.memory_used - (gpu.memory_when_first_busy or now.memory_used)
    # Every server grows a little on its first requests. It matters once as much again would not fit.
    growing = growth >= max(_GROWTH * basis, free)
    spilled = (now.borrowed_bytes or 0) >= _SPILL_BYTES
    if room > 1 - context.settings.vram_full_share and not ((growing or spilled) and room <= _LITTLE_ROOM):
        return None
    left = f"{units.size(free)} of {now.memory_total / _GIB:.0f} GiB free"
    grown = f", {growth / _GIB:.1f} GiB less than when the load began" if growing else ""

    def words(tense: Tense) -> Words:
        message = f"GPU {now.index} {tense('has', 'had')} {left}{grown}."
        if not spilled:
            return Words(message, f"GPU {now.index}'s memory {tense('is', 'was')} nearly full: {left}.")
        spill = f"{(now.borrowed_bytes or 0) / _GIB:.1f} GiB {tense('has', 'had')} spilled into system memory"
        return Words(f"{message} {spill} (GTT).", f"GPU {now.index} {tense('is', 'was')} full, and {spill}.")

    evidence: Evidence = {
        "memory_used_bytes": now.memory_used,
        "memory_total_bytes": now.memory_total,
        "memory_free_bytes": free,
    }
    verdict = _with_step(tensed("vram_pressure", "warning", words, "", evidence), gpu)
    if spilled:
        evidence |= {"spill": "seen", "spilled_bytes": now.borrowed_bytes}
    elif "step_rate_drop" in context.open_on_servers:
        evidence["spill"] = "likely"
        verdict = with_sentence(verdict, "Steps/s fell with it, which points to a spill into system memory.")
    spilled_bytes = (now.borrowed_bytes or 0) if spilled else 0
    return verdict._replace(evidence=evidence, reading=(spilled_bytes, "spill" in evidence, -free))
