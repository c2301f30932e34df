"""The rule on requests that wait."""

from llmtop.findings.advice import advice_for
from llmtop.findings.finding import Change, Evidence, Loss, Verdict
from llmtop.findings.settings import Settings
from llmtop.model.queue_watch import Cause, Spell, stream_limit
from llmtop.model.request import Request
from llmtop.model.server import Server
from llmtop.units import duration, plural

# The reading that shows the queue empty ends the wait, and the rules run a moment after it.
_JUST_ENDED_S = 2.0
# One reading may have caught a request on its way in.
_LEAST_READINGS = 2
# With many streams, seconds add up fast. A wait this small beside the work done meanwhile is not felt.
_LEAST_SHARE = 0.05
_SEND_FEWER = "Send fewer requests at once."


def _is_long_enough(spell: Spell, settings: Settings) -> bool:
    """Where requests spend most of their time waiting, half as much shows it."""
    if spell.waited_s >= 2 * spell.served_s:
        return spell.waited_s >= settings.queueing_seconds / 2
    return spell.waited_s >= settings.queueing_seconds and spell.causes.total() >= _LEAST_READINGS


def _wait_words(spell: Spell) -> str:
    share = spell.waited_s / (spell.waited_s + spell.served_s)
    if (each_s := spell.mean_wait_s) is None:
        return f"Requests spent ~{share:.0%} of their time queued, {duration(spell.waited_s, True)} in all"
    return f"Each request queued for {duration(each_s, True)} of its {duration(each_s / share, True)}"


def _cause_words(spell: Spell, cause: Cause, limit: int | None) -> str:
    waiting = f"up to {spell.peak_queued:,} waited"
    if cause == "cache":
        return f"{waiting} for room in the KV cache"
    if cause == "prefill":
        allowed = f" of {limit:,} allowed" if limit else ""
        return f"{waiting}, most likely behind long prefills, with at most {spell.peak_running:,} running{allowed}"
    return f"{waiting} for {plural(limit, 'slot')}" if limit else f"{waiting} behind {spell.peak_running:,} running"


def _is_short_of_context(server: Server) -> bool:
    """Whether something has not fitted in this launch."""
    began = server.launch.began or 0.0
    episode = server.incidents.episodes.get("context")
    if episode and episode.latest_at.time >= began:
        return True
    return any(time >= began and isinstance(event, Request) and event.overflowed for time, event in server.incidents)


def _step(server: Server, cause: Cause) -> tuple[str, tuple[Change, ...]]:
    advice = advice_for(server.engine)
    if cause == "cache":
        return advice.more_cache, advice.more_cache_changes
    if cause == "prefill":
        return advice.faster_prefill, ()
    if advice.slots_split_context and not server.facts.shared_context and _is_short_of_context(server):
        return f"{_SEND_FEWER} More slots would each have less context, and that is short already.", ()
    return advice.more_streams, ("more streams",)


def queueing(server: Server, settings: Settings) -> Verdict | None:
    spell = server.queue.spell
    if spell is None or spell.launch != server.launch.number or not spell.waited_s:
        return None
    now = server.now or 0.0
    if (now - spell.latest_at > _JUST_ENDED_S and not server.queued) or not _is_long_enough(spell, settings):
        return None
    cause = spell.causes.most_common(1)[0][0]
    step, changes = _step(server, cause)
    total_s = server.queue.waited_s or 0.0
    evidence: Evidence = {
        "queued": server.queued,
        "seconds": spell.latest_at - spell.began,
        "peak_queued": spell.peak_queued,
        "queued_s": spell.waited_s,
        "mean_wait_s": spell.mean_wait_s,
        "cause": cause,
    }
    return Verdict(
        "queueing",
        "warning" if spell.waited_s >= _LEAST_SHARE * spell.served_s else "info",
        f"{_wait_words(spell)}: {_cause_words(spell, cause, stream_limit(server.launch))}.",
        step,
        evidence,
        spell.began,
        losses=(Loss(total_s - spell.waited_s, total_s, spell.waited_s),),
        changes=changes,
        other_step=_SEND_FEWER,
        headline=f"{_wait_words(spell)}.",
    )
