"""Rules on requests that wait."""

from llmtop.findings.advice import advice_for
from llmtop.findings.context import ServerContext
from llmtop.findings.finding import Change, Evidence, Loss, Verdict, Wish
from llmtop.findings.server.one_slot import ONE_SLOT_ONLY, has_one_slot_only
from llmtop.findings.settings import Settings
from llmtop.model.queue.buildup import Buildup, Cause, stream_limit
from llmtop.model.server import Server
from llmtop.units import duration, plural

# The reading that shows the queue empty ends the wait, and the rules run a moment after it.
_JUST_ENDED_S = 2.0
# One reading may have caught a request on its way in.
_LEAST_READINGS = 2
# With many streams, seconds add up fast. A wait this small beside the work done meanwhile is not felt.
_LEAST_SHARE = 0.05
_SEND_FEWER = "Send fewer requests at once."


def _is_long_enough(buildup: Buildup, settings: Settings) -> bool:
    """Whether the wait is worth telling of. Where requests spend most of their time waiting, half as much is."""
    if buildup.waited_s >= 2 * buildup.served_s:
        return buildup.waited_s >= settings.queueing_seconds / 2
    return buildup.waited_s >= settings.queueing_seconds and buildup.causes.total() >= _LEAST_READINGS


def _wait_words(buildup: Buildup) -> str:
    share = buildup.waited_s / (buildup.waited_s + buildup.served_s)
    if (each_s := buildup.mean_wait_s) is None:
        return f"For {duration(buildup.latest_at - buildup.began)}, requests spent ~{share:.0%} of their time queued"
    return f"Each request queued for {duration(each_s, True)} of its {duration(each_s / share, True)}"


def _cause_words(buildup: Buildup, cause: Cause, limit: int | None) -> str:
    bound = "at least" if buildup.may_have_missed_peak else "up to"
    waiting = f"{bound} {buildup.peak_queued:,} waited" if buildup.peak_queued > 1 else "they waited"
    if cause == "cache":
        return f"{waiting} for room in the KV cache"
    if cause == "admission":
        return f"{waiting} while nothing ran, most likely with a prompt that the KV cache cannot hold"
    if cause == "prefill":
        allowed = f" of {limit:,} allowed" if limit else ""
        return f"{waiting}, most likely behind long prefills, with at most {buildup.peak_running:,} running{allowed}"
    return f"{waiting} for {plural(limit, 'slot')}" if limit else f"{waiting} behind {buildup.peak_running:,} running"


def _step(server: Server, cause: Cause) -> tuple[str, tuple[Change, ...]]:
    advice = advice_for(server.engine)
    if cause == "cache":
        return advice.more_cache, advice.more_cache_changes
    if cause == "admission":
        return advice.larger_cache, ()
    if cause == "prefill":
        return advice.faster_prefill, ()
    if has_one_slot_only(server.launch):
        return f"{_SEND_FEWER} {ONE_SLOT_ONLY}", ()
    return advice.more_streams, ("more streams",)


def _streams_wanted(server: Server, buildup: Buildup) -> int:
    seen = (stream_limit(server.launch) or buildup.peak_running) + buildup.peak_queued
    # The next power of two leaves room for those that went unseen.
    return 1 << (seen - 1).bit_length() if buildup.may_have_missed_peak else seen


def sent_back(server: Server) -> Verdict | None:
    """Returns the verdict on a prompt that the KV cache cannot hold, and that the server tries again and again."""
    stuck = server.queue.sent_back
    if stuck is None or stuck.launch != server.launch.number:
        return None
    point = f"A prompt filled {stuck.kv_usage:.0%} of the KV cache, and went back to the queue"
    times = f" {stuck.times:,} times" if stuck.times > 1 else ""
    message = f"{point}{times}, with no token generated."
    step = advice_for(server.engine).larger_cache
    evidence: Evidence = {"kv_usage": stuck.kv_usage, "preemptions": stuck.times}
    return Verdict("kv_pressure", "warning", message, step, evidence, stuck.began, headline=f"{point}.", reading=(2,))


def queueing(context: ServerContext) -> Verdict | None:
    server = context.server
    buildup = server.queue.buildup
    if buildup is None or buildup.launch != server.launch.number or not buildup.waited_s:
        return None
    now = server.now or 0.0
    if (now - buildup.latest_at > _JUST_ENDED_S and not server.queued) or not _is_long_enough(
        buildup, context.settings
    ):
        return None
    cause = buildup.causes.most_common(1)[0][0]
    step, changes = _step(server, cause)
    total_s = server.queue.waited_s or 0.0
    evidence: Evidence = {
        "queued": server.queued,
        "seconds": buildup.latest_at - buildup.began,
        "peak_queued": buildup.peak_queued,
        "queued_s": buildup.waited_s,
        "mean_wait_s": buildup.mean_wait_s,
        "cause": cause,
    }
    return Verdict(
        "queueing",
        "warning" if buildup.waited_s >= _LEAST_SHARE * buildup.served_s else "info",
        f"{_wait_words(buildup)}: {_cause_words(buildup, cause, stream_limit(server.launch))}.",
        step,
        evidence,
        buildup.began,
        losses=(Loss(total_s - buildup.waited_s, total_s, buildup.waited_s),),
        changes=changes,
        other_step=_SEND_FEWER,
        wishes=(Wish("more slots", _streams_wanted(server, buildup)),) if "more streams" in changes else (),
        headline=f"{_wait_words(buildup)}.",
    )
