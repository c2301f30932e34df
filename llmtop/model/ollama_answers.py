"""What one of Ollama's access lines does to its server: its request, its load, its queue and why it failed."""

from llmtop.model.queue.buildup import BUILDUP_GAP_S, Buildup
from llmtop.model.queue.overlap import Answer
from llmtop.model.server import Server
from llmtop_parsers import events as ev

# HTTP statuses.
_SERVER_ERROR = 500
_MEANINGS = {404: "most likely no such model", 503: "the queue was full"}
# Clients' timeouts are round: a multiple of 5 s below a minute, and from there on of 30 s or 100 s. Ollama notices
# within a moment, and cuts longer durations to whole seconds. Any other failure looks round about 1 time in 30.
_NOTICED_S = 0.1
_IN_TRANSIT_S = 0.02
_MINUTE_S = 60


def read_answer(server: Server, event: ev.Answered, text: str) -> None:
    """Counts the request, unless a llama-server inside has told of it already."""
    lifecycle = server.lifecycle
    lifecycle.log_shows_request(server.time)
    slots = _slots(server)
    answer = _split(server, event, slots)
    server.incidents.add_answer(answer.work_s)
    server.changed = True
    figures = server.runner_figures
    server.runner_figures = None
    reason = _reason(event, server.failure_reason)
    server.failure_reason = None
    if figures or not lifecycle.log_has_slots:
        request = server.ledger.answered(server.time, event._replace(seconds=answer.work_s), text, figures)
        if request.status == "completed":
            # The others keep all their seconds, which are what they cost.
            request.busy_seconds = answer.busy_s
        request.load_s = answer.load_s or None
        if request.error and reason:
            request.error = f"{request.error} ({reason})"
        server.ledger.add_answered(request)
    if slots and event.stamp is not None:
        _meter(server, answer, slots)


def _slots(server: Server) -> int | None:
    """Returns the slots that all requests share, or None where they may be for several models."""
    launch = server.launches.of_log
    is_one_model = server.lifecycle.log_told_of_runners or len(server.residents or ()) == 1
    return launch.facts.slots if is_one_model and not launch.is_mixed else None


def _split(server: Server, event: ev.Answered, slots: int | None) -> Answer:
    if event.stamp is None:
        return Answer(0.0, 0.0, 0.0, 0.0, event.seconds, event.seconds, 0)
    runners = server.lifecycle.runner_loads
    is_alone = server.lifecycle.runner_is_alone
    answer = server.overlap.add(event.stamp, event.seconds, slots, runners.newest, is_alone=is_alone)
    began = answer.ended - event.seconds
    runners.add_answer(server.time, began, answer.ended, answer.load_s, has_failed=event.status >= _SERVER_ERROR)
    return answer


def _reason(event: ev.Answered, logged: str | None) -> str | None:
    if event.status != _SERVER_ERROR:
        return _MEANINGS.get(event.status)
    if logged:
        return logged
    whole = round(event.seconds)
    is_round = whole % 5 == 0 if whole < _MINUTE_S else whole % 30 == 0 or whole % 100 == 0
    if whole and is_round and -_IN_TRANSIT_S <= event.seconds - whole <= _NOTICED_S:
        return f"most likely the client's timeout of {whole:,} s"
    return None


def _meter(server: Server, answer: Answer, slots: int) -> None:
    """Adds an answer to its launch's time, and to the buildup of waiting for a slot."""
    launch = server.launches.of_log
    meter = launch.logged_queue
    meter.watched_s += answer.busy_s
    meter.served_s += answer.work_s
    meter.waited_s += answer.queued_s + answer.held_s
    queue = server.queue
    queue.waited_s = (queue.waited_s or 0.0) + answer.queued_s
    now = server.now or 0.0
    buildup = queue.buildup
    paused_s = answer.ended - answer.work_s - answer.queued_s - server.overlap.last_wait_ended
    if buildup and (buildup.launch != launch.number or paused_s > BUILDUP_GAP_S):
        buildup = None
    if answer.queued_s:
        buildup = buildup or Buildup(launch.number, max(0.0, now - answer.work_s - answer.queued_s), now)
        buildup.latest_at = now
        buildup.waited_s += answer.queued_s
        buildup.peak_queued = max(buildup.peak_queued, answer.ahead + 1 - slots, 1)
        buildup.peak_running = slots
        buildup.causes["slots"] += 1
        server.overlap.last_wait_ended = answer.ended
    if buildup:
        buildup.served_s += answer.work_s
        buildup.ended += 1
    queue.buildup = buildup
