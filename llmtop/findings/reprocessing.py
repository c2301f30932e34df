"""The rule on prompts that are read again."""

from itertools import islice, takewhile

from llmtop.findings.finding import Evidence, Verdict
from llmtop.findings.settings import Settings
from llmtop.model.notes import NOTABLE_MISS_TOKENS
from llmtop.model.request import Request
from llmtop.model.server import Server
from llmtop.units import plural

_RECENT_REQUESTS = 8
# A miss is a warning once it costs this share of its requests' time, again and again, or this long once.
_COSTLY_SHARE = 0.1
_COSTLY_ONCE = 5.0
# Unrelated prompts seldom grow, each past the last one's reply, this many times in a row.
_TURNS = 5
_MIN_CONVERSATION = 1024
_MAX_TURN_GROWTH = 1.25


def prompt_reprocessing(server: Server, settings: Settings) -> Verdict | None:
    latest = islice(reversed(server.requests), _RECENT_REQUESTS)
    recent = [request for request in latest if (request.processed or 0) >= NOTABLE_MISS_TOKENS]
    return (_missed_cache(recent, settings) or _changing_start(recent, settings)) if recent else None


def _missed_cache(recent: list[Request], settings: Settings) -> Verdict | None:
    misses = [request for request in recent if request.missed_tokens >= NOTABLE_MISS_TOKENS]
    lost = sum(request.missed_seconds for request in misses)
    if not misses or lost < settings.reprocessing_seconds:
        return None
    share = lost / sum((r.prompt_seconds or 0.0) + (r.decode_seconds or 0.0) for r in misses)
    costly = share >= _COSTLY_SHARE and (len(misses) > 1 or lost >= _COSTLY_ONCE)
    tokens = sum(request.missed_tokens for request in misses)
    message = (
        f"{plural(len(misses), 'recent request')} processed ~{tokens:,} cached tokens again, "
        f"losing ~{lost:.1f} s ({share:.0%} of their time)."
    )
    step = "Have the client only append to its prompt. On SWA or hybrid models, try --swa-full or --ctx-checkpoints."
    evidence: Evidence = {"requests": len(misses), "tokens": tokens, "seconds_lost": lost}
    return Verdict("prompt_reprocessing", "warning" if costly else "info", message, step, evidence, misses[-1].started)


def _changing_start(recent: list[Request], settings: Settings) -> Verdict | None:
    """A client that edits the start of its prompt shares nothing with the slot. Only the sizes give it away."""

    def is_next_turn(request: Request) -> bool:
        before = request.previous_context or 0
        prompt = request.prompt_tokens or 0
        grew = _MIN_CONVERSATION <= before < prompt <= _MAX_TURN_GROWTH * before
        return grew and request.cached is not None and request.cached < before / 4

    turns = list(takewhile(is_next_turn, recent))
    lost = sum(((r.previous_context or 0) - (r.cached or 0)) / r.prefill_tps for r in turns if r.prefill_tps)
    if len(turns) < _TURNS or lost < settings.reprocessing_seconds:
        return None
    message = (
        f"{len(turns)} requests in a row grew like one conversation, yet each was processed whole, "
        f"losing up to ~{lost:.1f} s."
    )
    step = "Look for a time stamp or an id near the start of the client's prompt."
    evidence: Evidence = {"requests": len(turns), "seconds_lost": lost}
    return Verdict("prompt_reprocessing", "warning", message, step, evidence, turns[-1].started)
