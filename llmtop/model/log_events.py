"""What each event of a log does to a server."""

from collections.abc import Callable
from typing import Any

from llmtop.model import access_lines, cache_updates, notes, ollama_answers
from llmtop.model.crashes import fail_running
from llmtop.model.incidents import seconds_spent
from llmtop.model.launches.server_lifecycle import LoadEvent
from llmtop.model.server import Server
from llmtop_parsers import events as ev
from llmtop_parsers.engine import Gaps
from llmtop_parsers.engines import ENGINES


def read_event(server: Server, time: float | None, event: ev.Event, text: str) -> None:
    server.set_time(time)
    if handle := _HANDLERS.get(type(event)):
        handle(server, event, text)
    else:
        server.ledger.apply(time, event, text)  # type: ignore[arg-type]
    if server.timeline.known_until is None and server.timeline.draws:
        caught_up(server)


def caught_up(server: Server) -> None:
    """Marks the token timeline as known up to the log's last event."""
    if server.time is not None and server.lists_requests and not server.ownership.gaps.tokens:
        server.timeline.watch(server.time, server.ledger.running.values())


def _decode_progress(server: Server, event: ev.DecodeProgress, text: str) -> None:
    server.decode_logged_at = server.time
    if request := server.ledger.apply(server.time, event, text):
        server.timeline.log_progress(request, server.time, event)


def _prefill_progress(server: Server, event: ev.PrefillProgress, text: str) -> None:
    if (request := server.ledger.apply(server.time, event, text)) and not request.seen_tokens:
        request.seen_at = server.time


def _prompt_size(server: Server, event: ev.PromptSize, text: str) -> None:
    loaded = server.launches.of_log.loaded
    if server.ledger.apply(server.time, event, text) and event.slot_context != loaded.facts.slot_context:
        loaded.learn(ev.Facts(slot_context=event.slot_context))


def _idle(server: Server, event: ev.Idle, text: str) -> None:
    ledger = server.ledger
    ledger.flush()
    for request in [request for request in ledger.running.values() if request.in_log]:
        ledger.settle(request, server.time, for_good=False)


def _fault(server: Server, event: ev.Fault, text: str) -> None:
    server.note("error", f"{event.cause}: {event.detail}" if event.detail else event.cause)
    server.add_incident(event)
    if event.cause in ("failed assertion", "GPU error"):
        running = server.ledger.running.values()
        server.incidents.add_lost_work(sum(seconds_spent(request, server.time) for request in running))
        server.ledger.abandon(server.time)
    elif event.cause == "engine crashed":
        fail_running(server)


def _runs_llama_server(server: Server) -> bool:
    return server.engine is not None and ENGINES[server.engine].runs_llama_server


def _llama_server_speaks(server: Server) -> None:
    if server.ownership.gaps.tokens and _runs_llama_server(server):
        server.ownership.gaps = Gaps()


def _process_works(server: Server) -> None:
    server.incidents.process_works(server.when(server.launches.of_log))
    server.changed = True


def _lifecycle(server: Server, event: ev.Lifecycle, text: str) -> None:
    if event.phase == "ready":
        _process_works(server)
        _llama_server_speaks(server)
    elif event.phase in ("loading", "stopping", "restarted"):
        server.incidents.process_ended()
    server.enter(event.phase, event.model)


def _prompt_cut(server: Server, event: ev.PromptCut, text: str) -> None:
    server.lifecycle.log_shows_request(server.time)
    sizes = f" from {event.tokens:,} tokens to {event.kept:,}" if event.tokens and event.kept else ""
    server.note("error", f"a prompt was cut{sizes}")
    server.add_incident(event)


def _failure_reason(server: Server, event: ev.FailureReason, text: str) -> None:
    server.failure_reason = event.reason


def _runner_figures(server: Server, event: ev.RunnerFigures, text: str) -> None:
    """Keeps a runner's counts for the request's access line. The prompt's come first, and the drafts' last."""
    if event.drafted is not None and server.runner_figures:
        event = server.runner_figures._replace(accepted=event.accepted, drafted=event.drafted)
    server.runner_figures = event
    if server.engine:
        server.ownership.gaps = ENGINES[server.engine].gaps


def _model_title(server: Server, event: ev.ModelTitle, text: str) -> None:
    """Names a model whose file is named by its hash, until a route gives the name that the user knows."""
    loaded = server.launches.of_log.loaded
    name = loaded.facts.model
    is_unnamed = name.startswith("sha256-") if name else _runs_llama_server(server)
    if is_unnamed and not server.answered and not server.lifecycle.log_is_past_load:
        loaded.learn(ev.Facts(model=event.name))


def _child_stopped(server: Server, event: ev.ChildStopped, text: str) -> None:
    if event.status:
        fail_running(server)
    server.enter("stopping")
    if event.status:
        server.note("error", f"exited with status {event.status}")


def _cache_event(server: Server, event: ev.CacheEvent, text: str) -> None:
    server.cache_actions[event.action] += 1
    server.launches.of_log.cache_actions[event.action] += 1
    if event.task >= 0 and (request := server.ledger.apply(server.time, event, text)) and event.action == "shift":
        server.incidents.mark_shifted(request)
    if event.action in notes.CACHE_WORDS and server.timeline.draws:
        words = notes.label(event.slot, event.task) + notes.CACHE_WORDS[event.action]
        server.note("cache", words, routine=event.action in notes.ROUTINE_CACHE_ACTIONS)
    if event.action in ("kv_full", "purge", "shift"):
        server.add_incident(event)


def _failed(server: Server, event: ev.Failed, text: str) -> None:
    if event.slot_context:
        server.launches.of_log.loaded.learn(ev.Facts(slot_context=event.slot_context))
    server.ledger.fail(server.time, event, text)


def _buffer(server: Server, event: ev.Buffer, text: str) -> None:
    if server.phase != "ready":
        server.launches.of_log.loaded.add_buffer(event)


def _cache_state(server: Server, event: ev.CacheState, text: str) -> None:
    server.launches.of_log.cache_state = event


def _started(server: Server, event: ev.Started, text: str) -> None:
    _llama_server_speaks(server)
    server.lifecycle.log_shows_request(server.time)
    server.lifecycle.log_starts_task(server.time, event.task)
    request = server.ledger.apply(server.time, event, text)
    cache_updates.request_starts(server, request)
    if request:
        server.lifecycle.claim_load(server.time, request)


def _load(server: Server, event: LoadEvent, text: str) -> None:
    server.lifecycle.log_tells_of_load(server.time, event)
    server.changed = True


def _prompt_timing(server: Server, event: ev.PromptTiming, text: str) -> None:
    if server.launches.of_log.is_mixed:
        server.ledger.expect_again(event)
    server.ledger.apply(server.time, event, text)


def _unreadable(server: Server, event: ev.Unreadable, text: str) -> None:
    server.unreadable[event.why] += 1
    if event.why == "shared":
        server.launches.of_log.mix()
    elif event.why == "repeated":
        server.note("source", "log: skipped lines that repeat earlier ones", routine=True)


def _interval_stats(server: Server, event: ev.IntervalStats, text: str) -> None:
    server.lifecycle.log_shows_work(server.time)
    access_lines.settle_failures(server, server.now)
    if server.incidents.pending and event.tokens_per_s:
        _process_works(server)
    readers = server.launches.of_log.readers
    draw = server.ownership.log_draws_intervals(is_current=server.launches.of_log is server.launch)
    readers.interval_log.read_summary(server.time, event, draw=draw, drawn_by_counters=readers.step_counters.drawn)
    _preempted(server, ev.Preempted(round(event.preemptions)), text)
    server.read_load()


def _prefill_batch(server: Server, event: ev.PrefillBatch, text: str) -> None:
    server.lifecycle.log_shows_work(server.time)
    server.launches.of_log.readers.interval_log.read_prefill(server.time, event)
    server.read_load()


def _draft_counts(server: Server, event: ev.DraftCounts, text: str) -> None:
    server.launches.of_log.readers.interval_log.read_drafts(event)


def _drafter_totals(server: Server, event: ev.DrafterTotals, text: str) -> None:
    launch = server.launches.of_log
    launch.drafting.add_totals(event, launch.loaded.facts)


def _preempted(server: Server, event: ev.Preempted, text: str) -> None:
    if event.requests:
        totals = server.launches.of_log.readers.interval_log.totals
        totals.preemptions = (totals.preemptions or 0) + event.requests
        if not server.ownership.counters_own_timeline:
            server.add_preemptions(event.requests)


def _about_the_server(server: Server, event: ev.Event, text: str) -> None:
    if isinstance(event, ev.Facts) and event.starting:
        access_lines.settle_failures(server)
        server.incidents.process_ended()
        server.lifecycle.log_shows_start(server.time)
    elif isinstance(event, ev.Facts):
        # A server that wakes never says that it is ready, so its last word on itself stands for that.
        server.lifecycle.demand_loads.note_ready(server.time)
        if event.has_gpu is False:
            server.found_gpus.begin_list(server.launches.of_log.number)
    if not server.launches.of_log.is_mixed:
        server.learn(event, server.launches.of_log)


# All other events are a request's, and concern only the ledger.
_HANDLERS: dict[type, Callable[[Server, Any, str], None]] = {
    ev.DecodeProgress: _decode_progress,
    ev.PrefillProgress: _prefill_progress,
    ev.PromptSize: _prompt_size,
    ev.SlotChosen: cache_updates.slot_chosen,
    ev.CacheUpdated: cache_updates.cache_updated,
    ev.Cancelled: lambda server, event, text: server.ledger.cancel(server.now, event, text),
    ev.DrafterTotals: _drafter_totals,
    ev.DraftCounts: _draft_counts,
    ev.Unreadable: _unreadable,
    ev.PromptTiming: _prompt_timing,
    ev.RunnerStarting: lambda server, event, _: server.lifecycle.log_shows_runner(server.time, event),
    ev.RunnerReady: _load,
    ev.KeepAlive: _load,
    ev.OneSlotOnly: _load,
    ev.BackendChange: _load,
    ev.FailureReason: _failure_reason,
    ev.RunnersLoaded: lambda server, event, _: server.lifecycle.log_counts_runners(event.runners),
    ev.Lifecycle: _lifecycle,
    ev.PromptCut: _prompt_cut,
    ev.Responded: access_lines.read_status,
    ev.Refusal: access_lines.read_reason,
    ev.Answered: ollama_answers.read_answer,
    ev.RunnerFigures: _runner_figures,
    ev.ModelTitle: _model_title,
    ev.ChildStarted: lambda server, *_: server.lifecycle.router_starts_it(server.time),
    ev.ChildStopped: _child_stopped,
    ev.Idle: _idle,
    ev.Fault: _fault,
    ev.Failed: _failed,
    ev.CacheEvent: _cache_event,
    ev.CacheState: _cache_state,
    ev.Buffer: _buffer,
    ev.GpuFound: lambda server, event, _: server.found_gpus.add(event, server.launches.of_log.number),
    ev.IntervalStats: _interval_stats,
    ev.Started: _started,
    ev.PrefillBatch: _prefill_batch,
    ev.Preempted: _preempted,
    ev.Facts: _about_the_server,
    ev.Offload: _about_the_server,
    ev.Properties: _about_the_server,
}
