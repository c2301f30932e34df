"""Rules on time in which replies stand still: for the prompt cache, and for other requests' prompts."""

from llmtop.findings.context import IDLE_S, ServerContext
from llmtop.findings.finding import Evidence, Finding, Loss, Verdict, Wish
from llmtop.findings.restating import with_totals
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Server
from llmtop.units import duration, percent, plural, rate
from llmtop_parsers.engines import runs_llama_server_itself

# A healthy agent's saves take up to 3.3 s each, and under 5% of its busy time together.
_SLOW_SAVE_S = 5.0
# Shorter saves count once they can be felt, and add up to this much, and this share of the busy time.
_FELT_SAVE_S = 1.0
_MANY_SAVES_S = 10.0
_MANY_SAVES_SHARE = 0.2
# The finding stays open for this many requests after a save.
_RECENT_REQUESTS = 8

# Any server with several streams stalls a little. It is a note from this long, and this share of the decoding.
_NOTED_STALL_S = 5.0
_NOTED_STALL_SHARE = 0.25
# A warning needs this many starved replies, and this share.
_STARVED_REPLIES = 3
_STARVED_SHARE = 0.5


def slow_cache_saves(context: ServerContext) -> Verdict | None:
    launch = context.server.launch
    saves = launch.cache_saves
    if saves.seconds < _SLOW_SAVE_S or launch.log_totals.requests - saves.latest_after > _RECENT_REQUESTS:
        return None
    add_up = saves.seconds >= max(_MANY_SAVES_S, _MANY_SAVES_SHARE * launch.log_totals.busy_seconds)
    if saves.longest_s >= _SLOW_SAVE_S or (add_up and saves.longest_s >= _FELT_SAVE_S):
        return _on_saves(context.server, launch)
    return None


def _on_saves(server: Server, launch: Launch) -> Verdict:
    saves = launch.cache_saves
    totals = launch.log_totals
    likely = ", most likely" if saves.is_estimate else ""
    point = f"Requests waited {duration(saves.seconds, saves.is_estimate)}{likely} for the prompt cache"
    longest = f", the longest of {duration(saves.longest_s, saves.is_estimate)}" if saves.count > 1 else ""
    message = f"{point} to be saved and restored: {plural(saves.count, 'update')}{longest}."
    if saves.is_estimate and runs_llama_server_itself(server.engine):
        message += " The log shows only the gaps; with -lv 4 it times the updates."
    spared_s = saves.restored_tokens * totals.prompt_seconds / totals.processed if totals.processed else 0.0
    if spared_s >= _FELT_SAVE_S:
        message += f" What it restored spared {duration(spared_s, True)} of prefill."
    evidence: Evidence = {"requests": saves.count, "cache_save_s": saves.seconds, "longest_s": saves.longest_s}
    free_memory = "Check that the machine has RAM to spare for the cache, and is not swapping."
    verdict = Verdict(
        "slow_cache_saves",
        # Without the server's own word, the cache is only a suspect.
        "info" if saves.is_estimate else "warning",
        message,
        free_memory,
        evidence,
        losses=(Loss(0.0, saves.seconds, saves.seconds),),
        headline=f"{point}.",
    )
    if spared_s > saves.seconds:
        return verdict._replace(severity="info", next_step=f"Keep it: it spares more than it costs. {free_memory}")
    return verdict._replace(other_step=free_memory, wishes=(Wish("no prompt cache"),))


def with_all_saves(finding: Finding, context: ServerContext, launch: Launch) -> Finding:
    return with_totals(finding, _on_saves(context.server, launch), launch.cache_saves.seconds)


def decode_stalls(context: ServerContext) -> Verdict | None:
    server = context.server
    launch = server.launch
    stalls = launch.speed.stalls
    if stalls.seconds < _NOTED_STALL_S or (server.now or 0.0) - stalls.latest_at > IDLE_S:
        return None
    if stalls.seconds < _NOTED_STALL_SHARE * launch.log_totals.decode_seconds:
        return None
    return _on_stalls(server, launch)


def _on_stalls(server: Server, launch: Launch) -> Verdict:
    stalls = launch.speed.stalls
    share = stalls.seconds / launch.log_totals.decode_seconds
    point = f"{percent(share, True)} of the decoding time went on waiting for other requests' prompts"
    message = f"{point}: {duration(stalls.seconds, True)}."
    if slowest := stalls.slowest_starved:
        replies = "1 reply was" if stalls.starved == 1 else f"{stalls.starved:,} replies were"
        message += f" {replies} starved, down to {rate(slowest.decode_tps)} tok/s."
    # A benchmark starves its replies on purpose, and they are all of about one length.
    is_fault = stalls.starved >= _STARVED_REPLIES and stalls.starved_lengths_differ and share >= _STARVED_SHARE
    step = "Send long prompts to another server, or fewer at once."
    evidence: Evidence = {"requests": stalls.starved, "stalled_s": stalls.seconds, "share_of_decode": share}
    return Verdict(
        "decode_stalls",
        "warning" if is_fault else "info",
        message,
        step,
        evidence,
        losses=(Loss(0.0, stalls.seconds, stalls.seconds),),
        other_step=step,
        wishes=(Wish("smaller batches"),),
        headline=f"{point}.",
    )


def with_all_stalls(finding: Finding, context: ServerContext, launch: Launch) -> Finding:
    return with_totals(finding, _on_stalls(context.server, launch), launch.speed.stalls.seconds)
