"""The rule on prompts that are read again."""

from llmtop.findings.finding import Evidence, Loss, Severity, Verdict
from llmtop.findings.server.reread_fixes import fix_for
from llmtop.findings.settings import Settings
from llmtop.model.cache.conversation_tracker import Conversations
from llmtop.model.cache.turn import CAUSE_WORDS, MEASURED_CAUSES
from llmtop.model.server import Server
from llmtop.units import duration, plural

# The finding stays open for this many requests after a miss.
_RECENT_REQUESTS = 8
# Once this share of the run is lost, it stays open for this much busy time: such a client soon does it again.
_LASTING_SHARE = 0.05
_LASTING_S = 600.0
# Prompts that may be turns are worth a note from this many, and this share of the busy time.
_DOUBTFUL_REQUESTS = 3
_DOUBTFUL_SHARE = 0.25


def prompt_reprocessing(server: Server, settings: Settings) -> Verdict | None:
    conversations = server.launch.conversations
    lost = server.log_totals.missed_seconds
    if lost < settings.reprocessing_seconds and conversations.doubtful_s < settings.reprocessing_seconds:
        return None
    busy = server.log_totals.prompt_seconds + server.log_totals.decode_seconds
    if not busy:
        return None
    if _is_mostly_doubt(conversations, lost, busy):
        return _cannot_tell(conversations)
    if lost < settings.reprocessing_seconds or not _is_current(conversations, lost / busy):
        return None
    return _read_again(server, lost, lost / busy)


def _is_current(conversations: Conversations, share: float) -> bool:
    if conversations.last_miss is None:
        return False
    lasts = share >= _LASTING_SHARE and conversations.seconds_since_miss < _LASTING_S
    return lasts or conversations.requests_since_miss < _RECENT_REQUESTS


def _is_mostly_doubt(conversations: Conversations, lost: float, busy: float) -> bool:
    return (
        conversations.doubtful_requests >= _DOUBTFUL_REQUESTS
        and conversations.doubtful_s >= max(_DOUBTFUL_SHARE * busy, 2 * conversations.unproven_s)
        and lost - conversations.unproven_s < _LASTING_SHARE * busy
    )


def _cannot_tell(conversations: Conversations) -> Verdict:
    message = (
        f"The log cannot tell if {conversations.doubtful_requests:,} prompts of like size are one conversation. "
        f"If so, reading them anew lost {duration(conversations.doubtful_s, True)}; a benchmark's lose nothing."
    )
    step = "If they come from one chat, look for what changes near the start of its prompt, such as a clock."
    evidence: Evidence = {"requests": conversations.doubtful_requests, "seconds_in_doubt": conversations.doubtful_s}
    # A few of many unrelated prompts may have followed one another by chance.
    revises = conversations.unproven_s > 0
    headline = f"Prompts of like size may have been read again, for {duration(conversations.doubtful_s, True)}."
    return Verdict("prompt_reprocessing", "info", message, step, evidence, revises=revises, headline=headline)


def _read_again(server: Server, lost: float, share: float) -> Verdict:
    totals = server.log_totals
    cause, of_cause = max(totals.causes.items(), key=lambda item: item[1].seconds)
    label = "Likely cause" if len(totals.causes) == 1 else f"Main cause (~{of_cause.seconds / lost:.0%} of it)"
    shown = f"~{share:.0%}" if share >= 0.01 else "Under 1%"
    point = f"{shown} of the busy time went on reading prompts again: {duration(lost, True)}"
    message = f"{point} in {plural(totals.missed_requests, 'request')}. {label}: {CAUSE_WORDS[cause]}."
    evidence: Evidence = {
        "requests": totals.missed_requests,
        "tokens": totals.missed_tokens,
        "seconds_lost": lost,
        "share_of_busy": share,
        "cause": cause,
    }
    # One prompt of a likely size may be a new chat, or a summary that is made once.
    inferred = sum(one.requests for other, one in totals.causes.items() if other not in MEASURED_CAUSES)
    severity: Severity = "warning" if inferred > 1 or cause in MEASURED_CAUSES else "info"
    fix = fix_for(cause, server.engine)
    last_miss = server.launch.conversations.last_miss
    return Verdict(
        "prompt_reprocessing",
        severity,
        message,
        fix.step,
        evidence,
        since=last_miss.started if last_miss else None,
        losses=(Loss(0.0, lost, lost),),
        changes=fix.changes,
        other_step=fix.other_step,
        headline=f"{point}.",
    )
