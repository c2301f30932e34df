"""The rule on prompts that are read again."""

from llmtop.findings.context import ServerContext
from llmtop.findings.finding import Evidence, Finding, Loss, Severity, Verdict
from llmtop.findings.fixes.rereads import client_has_stopped, with_cure
from llmtop.findings.wording import Tense, Words, tensed
from llmtop.model.cache.conversation_tracker import Conversations
from llmtop.model.cache.turn import CAUSE_WORDS, CLIENT_CAUSES, MEASURED_CAUSES, Cause
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Server
from llmtop.units import duration, plural

# The finding stays open for this many requests after a miss.
_RECENT_REQUESTS = 8
# Once this share of the launch is lost, it stays open for this much busy time: such a client soon does it again.
_LASTING_SHARE = 0.05
_LASTING_S = 600.0
# Prompts that may be turns are worth a note from this many, and this share of the busy time.
_DOUBTFUL_REQUESTS = 3
_DOUBTFUL_SHARE = 0.25
# Fewer will do if they took this long.
_DOUBTFUL_S = 30.0
_PAST_WORDS: dict[Cause, str] = CAUSE_WORDS | {"cache_off": "prompt caching was off"}


def prompt_reprocessing(context: ServerContext) -> Verdict | None:
    settings = context.settings
    launch = context.server.launch
    conversations = launch.conversations
    lost = launch.log_totals.missed_seconds
    if lost < settings.reprocessing_seconds and conversations.doubtful_s < settings.reprocessing_seconds:
        return None
    busy = launch.log_totals.busy_seconds
    if not busy:
        return None
    if _is_mostly_doubt(conversations, lost, busy):
        return _cannot_tell(launch)
    if lost < settings.reprocessing_seconds or not _is_current(conversations, lost / busy):
        return None
    if client_has_stopped(launch):
        return None
    return _read_again(context.server, launch)


def with_final_totals(finding: Finding, context: ServerContext, launch: Launch) -> Finding | None:
    """Gives a finding the figures of its launch's time account, which move on after the last miss."""
    totals = launch.log_totals

    def restated(verdict: Verdict) -> Verdict:
        if "seconds_in_doubt" in verdict.evidence:
            return _cannot_tell(launch)
        now = _read_again(context.server, launch)
        # Later turns may have taken back all but one re-read.
        is_lone = now.severity == "info" and totals.missed_requests == 1
        return now._replace(severity="info" if is_lone else verdict.severity, cost_s=verdict.cost_s)

    if not totals.causes and (finding.cost_s is not None or not launch.conversations.doubtful_requests):
        # Later turns have shown that no prompt was read again.
        return None
    finding = finding._replace(verdict=restated(finding.verdict), worst=restated(finding.worst))
    return finding if finding.cost_s is None else finding.costing(totals.missed_seconds)


def _is_current(conversations: Conversations, share: float) -> bool:
    if conversations.last_miss is None:
        return False
    lasts = share >= _LASTING_SHARE and conversations.seconds_since_miss < _LASTING_S
    return lasts or conversations.requests_since_miss < _RECENT_REQUESTS


def _is_mostly_doubt(conversations: Conversations, lost: float, busy: float) -> bool:
    return (
        (conversations.doubtful_requests >= _DOUBTFUL_REQUESTS or conversations.doubtful_s >= _DOUBTFUL_S)
        and conversations.doubtful_s >= max(_DOUBTFUL_SHARE * busy, 2 * conversations.unproven_s)
        and lost - conversations.unproven_s < _LASTING_SHARE * busy
    )


def _cannot_tell(launch: Launch) -> Verdict:
    conversations = launch.conversations
    seconds = duration(conversations.doubtful_s, True)

    def words(tense: Tense) -> Words:
        # One that may be a turn makes two with the prompt before it.
        prompts = f"{max(2, conversations.doubtful_requests):,} prompts of like size"
        message = (
            f"The log cannot tell if {prompts} {tense('are', 'were')} one conversation. "
            f"If so, reading them anew lost {seconds}. A benchmark's unrelated prompts lose nothing."
        )
        return Words(message, f"Prompts of like size may have been read again, for {seconds}.")

    step = "If they come from one chat, look for what changes near the start of its prompt, such as a clock."
    if launch.has_no_prompt_cache:
        step = f"If they come from chats that take turns, turn the prompt cache on with --cache-ram. {step}"
    evidence: Evidence = {"requests": conversations.doubtful_requests, "seconds_in_doubt": conversations.doubtful_s}
    # A few of many unrelated prompts may have followed one another by chance.
    revises = conversations.unproven_s > 0
    return tensed("prompt_reprocessing", "info", words, step, evidence)._replace(revises=revises)


def _read_again(server: Server, launch: Launch) -> Verdict:
    totals = launch.log_totals
    lost = totals.missed_seconds
    share = lost / launch.log_totals.busy_seconds
    cause, of_cause = max(totals.causes.items(), key=lambda item: item[1].seconds)
    reason = of_cause.reason(cause)
    if len(totals.causes) == 1:
        label = "Cause" if reason.is_stated else "Likely cause"
    else:
        label = f"{'Main' if reason.is_stated else 'Likely main'} cause (~{of_cause.seconds / lost:.0%} of it)"
    shown = f"~{share:.0%}" if share >= 0.01 else "Under 1%"
    point = f"{shown} of the busy time went on reading prompts again: {duration(lost, True)}"
    lead = f"{point} in {plural(totals.missed_requests, 'request')}. {label}"
    evidence: Evidence = {
        "requests": totals.missed_requests,
        "tokens": totals.missed_tokens,
        "seconds_lost": lost,
        "share_of_busy": share,
        "cause": cause,
        "cause_is_stated": reason.is_stated,
        "other_cause": reason.other,
    }
    # One prompt of a likely size may be a new chat, or a summary that is made once.
    inferred = sum(one.requests for other, one in totals.causes.items() if other not in MEASURED_CAUSES)
    huge = launch.conversations.huge_miss
    severity: Severity = "warning" if inferred > 1 or cause in MEASURED_CAUSES or huge else "info"
    one_turn = f" One turn waited {duration(huge.missed_seconds, True)} for it." if huge else ""
    if inferred == 1 and cause in CLIENT_CAUSES and not huge:
        one_turn = " That rests on one prompt, which may instead have opened a new chat."
    # The label has said how sure it is.
    named = reason._replace(is_stated=True)
    last_miss = launch.conversations.last_miss
    verdict = Verdict(
        "prompt_reprocessing",
        severity,
        f"{lead}: {named.in_full()}.{one_turn}",
        "",
        evidence,
        since=last_miss.started if last_miss else None,
        losses=(Loss(0.0, lost, lost),),
        headline=f"{point}.",
        past_message=f"{lead}: {named.in_full(_PAST_WORDS)}.{one_turn}",
        matters_anyway=huge is not None and launch.conversations.requests_since_huge_miss < _RECENT_REQUESTS,
    )
    return with_cure(verdict, cause, server, launch)
