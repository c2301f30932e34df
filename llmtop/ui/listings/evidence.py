"""A finding's evidence, in words."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llmtop.findings.finding import Verdict
from llmtop.units import duration, fixed, percent, rate, size

_Format = Callable[[Any], str]
_two_places = partial(fixed, places=2)
_about = partial(fixed, estimated=True)
_about_share = partial(percent, estimated=True)
_about_time = partial(duration, estimated=True)
_about_rate = partial(rate, estimated=True)
_FROM_POLLS = ("acceptance", "steps_per_s", "tokens_per_step")

# Each figure's phrase. None is for one that the message always gives in full, or that is only a code.
PHRASES: dict[str, tuple[str, _Format] | None] = {
    "acceptance": ("{} of drafts accepted", percent),
    "acceptance_per_token": ("{} accepted per token", _about_share),
    "accepted": None,
    "all_xids": ("Xid {}", str),
    "best_link": None,
    "cause": None,
    "ceiling_share": ("{} of the ceiling", _about_share),
    "ceiling_steps_per_s": ("a ceiling of {} steps/s", _about_rate),
    "changed": ("changed: {}", str),
    "clock_mhz": ("core at {} MHz", fixed),
    "decode_tps": None,
    "default_limit_w": ("{} W by default", fixed),
    "drafted": None,
    "drafted_by_statistics": None,
    "drafted_tps": None,
    "drafts": ("over {} drafts", fixed),
    "earlier": None,
    "earlier_days": ("earlier days compared: {}", fixed),
    "earlier_decode_tps": None,
    "failed": None,
    "from_depth": None,
    "kv_usage": None,
    "layers_asked": ("layers asked for: {}", str),
    "limit_w": ("limited to {} W", fixed),
    "link": None,
    "max_clock_mhz": ("{} MHz at most", fixed),
    "max_limit_w": ("{} W at most", fixed),
    "max_memory_clock_mhz": None,
    "mean_wait_s": ("a mean wait of {}", _about_time),
    "memory_clock_mhz": None,
    "memory_free_bytes": None,
    "memory_total_bytes": None,
    "memory_used_bytes": ("{} in use", size),
    "on_gpu": None,
    "peak_queued": None,
    "positions": None,
    "power_w": ("a draw of {} W", fixed),
    "preemptions": None,
    "prompt_tokens": ("a prompt of {} tokens", fixed),
    "prompts_cut": None,
    "purges": None,
    "queued": None,
    "queued_s": ("{} of waiting in all", _about_time),
    "refused": None,
    "replies_cut": None,
    "requests": None,
    "requests_without_drafts": None,
    "retries": None,
    "seconds": ("a queue for {}", duration),
    "seconds_in_doubt": None,
    "seconds_lost": None,
    "share": ("in {} of recent readings", percent),
    "share_at_limit": None,
    "share_of_busy": None,
    "shifts": ("context shifts: {}", fixed),
    "slot": None,
    "slot_context": ("{} tokens to a slot", fixed),
    "slots": ("slots: {}", fixed),
    "spill": None,
    "spilled_bytes": None,
    "steps": ("over {} steps", fixed),
    "steps_per_s": ("{} steps/s", rate),
    "streams": None,
    "supported": None,
    "temperature_c": ("{} °C", fixed),
    "tokens": ("{} tokens read again", _about),
    "tokens_per_step": ("{} tokens a step", _two_places),
    "total": None,
    "undrafted_tps": None,
    "unit": None,
    "useful_positions": None,
    "xid": None,
}


def _phrase(key: str, verdict: Verdict) -> str | None:
    evidence = verdict.evidence
    known = PHRASES.get(key)
    if known is None or not evidence[key]:
        return None
    words, show = known
    usual = evidence.get(f"usual_{key}")
    mark = "~" if verdict.is_estimate and key in _FROM_POLLS else ""
    return words.format(mark + show(evidence[key])) + ("" if usual is None else f" (usually {show(usual)})")


def in_words(verdict: Verdict) -> str:
    return " · ".join(filter(None, (_phrase(key, verdict) for key in verdict.evidence)))
