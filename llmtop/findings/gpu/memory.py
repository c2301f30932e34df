"""The rule on a card whose memory is full."""

from statistics import fmean

from llmtop import units
from llmtop.findings.advice import advice_for
from llmtop.findings.finding import Evidence, Verdict
from llmtop.findings.gpu.window import Window
from llmtop.findings.settings import Settings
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


def _with_step(gpu: Gpu, message: str, evidence: Evidence) -> Verdict:
    step = "Leave more room: a smaller context, or a quantised KV cache."
    other = "Leave more room: free the memory that other programs hold, or quantise the KV cache."
    verdict = Verdict("vram_pressure", "warning", message, step, evidence, changes=("less context",), other_step=other)
    if gpu.engine is None:
        return verdict
    if gpu.engine == LLAMA_CPP:
        step = "Leave more room: a smaller context (-c), or a quantised KV cache (-ctk q8_0 -ctv q8_0)."
        return verdict._replace(next_step=step)
    advice = advice_for(gpu.engine)
    return verdict._replace(next_step=advice.less_memory, changes=advice.less_memory_changes)


def vram_pressure(gpu: Gpu, window: Window, settings: Settings) -> Verdict | None:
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
    if room > 1 - settings.vram_full_share and not ((growing or spilled) and room <= _LITTLE_ROOM):
        return None
    left = f"{units.size(free)} of {now.memory_total / _GIB:.0f} GiB free"
    headline = f"GPU {now.index}'s memory is nearly full: {left}."
    message = f"GPU {now.index} has {left}"
    message += f", {growth / _GIB:.1f} GiB less than when the load began." if growing else "."
    evidence: Evidence = {
        "memory_used_bytes": now.memory_used,
        "memory_total_bytes": now.memory_total,
        "memory_free_bytes": free,
    }
    if spilled:
        spill = f"{(now.borrowed_bytes or 0) / _GIB:.1f} GiB has spilled into system memory"
        headline = f"GPU {now.index} is full, and {spill}."
        message += f" {spill} (GTT)."
        evidence |= {"spill": "seen", "spilled_bytes": now.borrowed_bytes}
    return _with_step(gpu, message, evidence)._replace(headline=headline)
