"""For each kind of fault: how bad it was, and what a later launch must show to be rid of it."""

import math
from collections.abc import Callable
from typing import NamedTuple

from llmtop.figures.time_account import account_of
from llmtop.findings.finding import Finding, Kind
from llmtop.findings.fixes.outcomes import Fault, Precedent
from llmtop.model.cache.turn import CLIENT_CAUSES
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Server
from llmtop.model.speed.load_rates import compare
from llmtop.units import percent, plural, rate

# A share has to fall at least this far.
_FALL = 0.5
# Like work is as much as provoked the fault, or else this much.
_ENOUGH_TURNS = 3
_ENOUGH_REQUESTS = 10
_ENOUGH_S = 10.0
# Polls may miss the very peak of a load.
_LIKE_LOAD = 0.75
# A rate has to rise by this share, and by this many standard errors.
_LEAST_GAIN = 0.05
_LEAST_SIGMAS = 2.0


class Gain(NamedTuple):
    what: str
    before: str
    after: str
    caveat: str = ""


class Gauge(NamedTuple):
    # Returns a fault's `level` and `load`.
    read: Callable[[Finding, Server, Launch], tuple[float, float]]
    # Returns the gain, once a launch without the fault has done enough like work.
    gain: Callable[[Precedent, Server, Launch], Gain | None]


def _share(value: float) -> str:
    return percent(value, estimated=value >= 0.005)


def _fallen(what: str, fault: Fault, level: float | None) -> Gain | None:
    if level is None or not fault.level or level > _FALL * fault.level:
        return None
    return Gain(what, _share(fault.level), _share(level))


def _reread_share(launch: Launch) -> float | None:
    totals = launch.log_totals
    return totals.missed_seconds / totals.busy_seconds if totals.busy_seconds else None


def _read_rereads(finding: Finding, server: Server, launch: Launch) -> tuple[float, float]:
    return _reread_share(launch) or 0.0, launch.log_totals.missed_requests


def _fewer_rereads(precedent: Precedent, server: Server, launch: Launch) -> Gain | None:
    """Like work is the kind of turn that was read again before."""
    fault = precedent.fault
    conversations = launch.conversations
    turns = conversations.later_turns
    if fault.cause in ("slot_taken", "evicted", "cache_full"):
        turns = conversations.resumed_turns
    elif fault.cause == "no_checkpoint":
        turns = conversations.edited_turns
    elif fault.cause not in CLIENT_CAUSES and launch.log_totals.cached > launch.log_totals.processed / 4:
        # With caching off, a prompt that is merely sent again was read again too.
        turns = launch.log_totals.completed - 1
    if turns < max(1, min(fault.load, _ENOUGH_TURNS)):
        return None
    return _fallen("Prompts read again", fault, _reread_share(launch))


def _read_overflows(finding: Finding, server: Server, launch: Launch) -> tuple[float, float]:
    evidence = finding.worst.evidence
    return evidence.get("requests") or evidence.get("shifts", 0), launch.totals().completed or 0


def _no_overflows(precedent: Precedent, server: Server, launch: Launch) -> Gain | None:
    """Like work is a request that would not have fitted before or, where sizes are not logged, as many requests."""
    fault = precedent.fault
    limit = precedent.profile.facts.slot_context
    caveat = ""
    if fault.need > (launch.facts.slot_context or fault.need):
        return None
    if launch.peak_tokens:
        if not limit or launch.peak_tokens <= limit:
            return None
    elif (completed := launch.totals().completed or 0) >= max(1, min(fault.load, _ENOUGH_REQUESTS)):
        caveat = f"{plural(completed, 'request')} ran since, of unknown size."
    else:
        return None
    what = "Context shifts" if fault.is_note else "Requests out of context"
    return Gain(what, _count(fault), "0", caveat) if fault.level else None


def _read_filling(finding: Finding, server: Server, launch: Launch) -> tuple[float, float]:
    return launch.peak_tokens / (launch.facts.slot_context or math.inf), 0.0


def _more_room(precedent: Precedent, server: Server, launch: Launch) -> Gain | None:
    """Like work is a conversation that has grown past the old limit."""
    limit = launch.facts.slot_context
    if not limit or launch.peak_tokens <= (precedent.profile.facts.slot_context or limit):
        return None
    return Gain("Context in use", percent(precedent.fault.level), percent(launch.peak_tokens / limit))


def _count(fault: Fault) -> str:
    return f"{'≥' if fault.is_least else ''}{fault.level:,.0f}"


def _read_full_cache(finding: Finding, server: Server, launch: Launch) -> tuple[float, float]:
    return finding.worst.evidence.get("failed", 0), launch.peak_streams


def _no_full_cache(precedent: Precedent, server: Server, launch: Launch) -> Gain | None:
    """Like work is as many requests at once, which together would not have fitted before."""
    fault = precedent.fault
    limit = precedent.profile.facts.slot_context
    is_like = launch.peak_streams >= fault.load and limit and launch.peak_streams * launch.peak_tokens > limit
    if not (is_like and fault.level and launch.log_totals.completed >= fault.load):
        return None
    return Gain("Requests lost to a full KV cache", _count(fault), "0")


def _peak_load(launch: Launch) -> float:
    return max(launch.polled_queue.peak_load, launch.logged_queue.peak_load)


def _read_queue(finding: Finding, server: Server, launch: Launch) -> tuple[float, float]:
    return account_of(server, launch, watched=True).queued_share or 0.0, _peak_load(launch)


def _shorter_queue(precedent: Precedent, server: Server, launch: Launch) -> Gain | None:
    """Like work is about as many requests at once, and more than there were slots for."""
    served_s = launch.polled_queue.served_s + launch.logged_queue.served_s
    load = _peak_load(launch)
    if served_s < _ENOUGH_S or load < _LIKE_LOAD * precedent.fault.load or load <= (precedent.profile.facts.slots or 0):
        return None
    return _fallen("Time in the queue", precedent.fault, account_of(server, launch, watched=True).queued_share)


def _save_share(launch: Launch) -> float | None:
    seconds = launch.cache_saves.seconds
    return seconds / (seconds + launch.log_totals.busy_seconds) if launch.log_totals.busy_seconds else None


def _read_saves(finding: Finding, server: Server, launch: Launch) -> tuple[float, float]:
    return _save_share(launch) or 0.0, launch.log_totals.completed


def _fewer_saves(precedent: Precedent, server: Server, launch: Launch) -> Gain | None:
    if launch.log_totals.completed < min(precedent.fault.load, _ENOUGH_REQUESTS):
        return None
    return _fallen("Time on saving the prompt cache", precedent.fault, _save_share(launch))


def _read_nothing(finding: Finding, server: Server, launch: Launch) -> tuple[float, float]:
    """A launch's rates are in its profile."""
    return 0.0, 0.0


def _faster_decode(precedent: Precedent, server: Server, launch: Launch) -> Gain | None:
    """Like work has the same streams and depth. What little depth differs counts against the gain."""
    profile = precedent.profile
    speed = launch.speed
    found = compare(profile.bands, speed.by_load.bands, speed.step_rates.least_fixed_cost_depth)
    if not found or found.reference_samples < 2 or found.fall < _LEAST_GAIN or found.sigmas < _LEAST_SIGMAS:
        return None
    caveat = ""
    if profile.is_disturbed and precedent.fault.kind != "paging":
        caveat = f"The host held {precedent.name} back too, so a part of that may be the host's."
    after = rate(found.tokens / found.reference_seconds, estimated=True)
    return Gain("Decode", rate(found.tokens / found.seconds), f"{after} tok/s", caveat)


_BY_RATE = Gauge(_read_nothing, _faster_decode)
GAUGES: dict[Kind, Gauge] = {
    "context_overflow": Gauge(_read_overflows, _no_overflows),
    "context_filling": Gauge(_read_filling, _more_room),
    "kv_pressure": Gauge(_read_full_cache, _no_full_cache),
    "prompt_reprocessing": Gauge(_read_rereads, _fewer_rereads),
    "queueing": Gauge(_read_queue, _shorter_queue),
    "slow_cache_saves": Gauge(_read_saves, _fewer_saves),
    "cpu_contention": _BY_RATE,
    "paging": _BY_RATE,
    "partial_offload": _BY_RATE,
    "attention_on_cpu": _BY_RATE,
    "speculation_ineffective": _BY_RATE,
    "decode_stalls": _BY_RATE,
    "costly_setting": _BY_RATE,
}


def fault_of(finding: Finding, server: Server, launch: Launch) -> Fault | None:
    """Returns what to keep of a finding: a warning, or a note that has a remedy."""
    verdict = finding.worst
    gauge = GAUGES.get(verdict.kind)
    if gauge is None or (verdict.severity == "info" and not verdict.wishes):
        return None
    remedies = tuple(wish.remedy for wish in verdict.wishes)
    level, load = gauge.read(finding, server, launch)
    cause = verdict.evidence.get("cause")
    need = next((wish.need for wish in verdict.wishes if wish.need), 0)
    return Fault(verdict.kind, cause, remedies, level, load, finding.times > 1, verdict.severity == "info", need)
