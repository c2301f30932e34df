"""The rule on a model that is loaded again and again while clients wait."""

from llmtop.findings.context import IDLE_S, ServerContext
from llmtop.findings.cost import seconds_waited_on
from llmtop.findings.finding import Evidence, Finding, Loss, Severity, Verdict, Wish
from llmtop.model.launches.launch import Launch
from llmtop.model.launches.loads import ReloadCause, ReloadTally
from llmtop.model.server import Server
from llmtop.units import duration, plural

# One reload of a model is a change of mind, or the second round of a benchmark.
_LEAST_REPEATS = 2
# Loads of small models can take most of a short run, and still keep nobody waiting.
_LEAST_WARNING_S = 2.0
# An idle timer trades a wait for free memory, by design. That is worth a warning only where each wait is long.
_LONG_LOAD_S = 5.0
_TIMERS = ("keep_alive", "sleep", "ttl")
# Reloads that took less of the clients' time than this are not worth a note either.
_LEAST_SHARE = 0.04
_LEAST_NOTE_S = 1.0
# A benchmark steps through an option's values once, with this many requests or more at each.
_SWEEP_REQUESTS = 3

_WHY: dict[ReloadCause, str] = {
    "swap": "at swaps between models",
    "keep_alive": "after pauses",
    "sleep": "on waking from sleep",
    "ttl": "after pauses",
    "early": "before its keep-alive ran out",
}
_STEPS: dict[ReloadCause, str] = {
    "keep_alive": "Raise OLLAMA_KEEP_ALIVE above the pauses, or set it to -1. A request's keep_alive overrides it.",
    "sleep": "Raise --sleep-idle-seconds above the pauses, or leave it out.",
    "ttl": "Raise the model's ttl in llama-swap's config above the pauses, or set it to 0.",
    "early": "Have the client leave out keep_alive, and send the same options with every request.",
}
_IN_TURN = "Or send each model's requests together."


def _swap_step(server: Server) -> str:
    if server.engine == "ollama":
        return f"Make room for the models at once (OLLAMA_MAX_LOADED_MODELS, a smaller num_ctx). {_IN_TURN}"
    if server.lifecycle.demand_loads.is_spawned_by_router:
        return f"If the models fit at once, raise --models-max. {_IN_TURN}"
    return f"If the models fit at once, put them in a llama-swap group with swap: false. {_IN_TURN}"


def timer_was_raised(server: Server, tally: ReloadTally) -> bool:
    """Whether the server has been started again since, to keep its model for longer."""
    cause, _, timer_s = tally.latest
    if cause == "sleep":
        setup = server.launch.setup
        return setup.given_flags is not None and "--sleep-idle-seconds" not in setup.settings
    now_s = server.lifecycle.runner_loads.keep_alive_s
    return timer_s is not None and now_s is not None and now_s > timer_s


def _words(server: Server, tally: ReloadTally) -> tuple[str, str, str]:
    """Returns the cause for a headline, what the message adds to it, and the next step."""
    cause, change, timer_s = tally.latest
    if change:
        name, old, new = change
        step = f"Have every client send the same {name}, since Ollama reloads the model for any other."
        if name == "num_ctx":
            step += " Or leave it out, and set OLLAMA_CONTEXT_LENGTH."
        return f"for a changed {name}", f" (last {old} → {new})", step
    detail = ""
    if cause == "keep_alive" and timer_s is not None:
        detail = f" longer than OLLAMA_KEEP_ALIVE ({duration(timer_s) if timer_s else 0})"
    if timer_was_raised(server, tally):
        return _WHY[cause], detail, "None needed: the timer has since been raised."
    return _WHY[cause], detail, _swap_step(server) if cause == "swap" else _STEPS[cause]


def _severity(server: Server, tally: ReloadTally, lost_s: float) -> Severity:
    cause = tally.latest.cause
    if cause == "option" and not tally.went_back and server.log_totals.requests >= _SWEEP_REQUESTS * tally.count:
        return "info"
    # An early unload looks the same as a benchmark of cold starts.
    is_mild = cause == "early" or (cause in _TIMERS and tally.waited_s < _LONG_LOAD_S * tally.count)
    return "info" if is_mild or lost_s < _LEAST_WARNING_S else "warning"


def model_reloads(context: ServerContext) -> Verdict | None:
    server = context.server
    loads = server.lifecycle.loads
    if loads.most_repeats < _LEAST_REPEATS:
        return None
    if server.now and loads.latest_reload_at and server.now - loads.latest_reload_at > IDLE_S:
        return None
    tallies = loads.reloads.values()
    count = sum(tally.count for tally in tallies)
    lost_s = sum(tally.waited_s for tally in tallies)
    if lost_s < _LEAST_NOTE_S:
        return None
    main = max(tallies, key=lambda tally: tally.waited_s)
    why, detail, step = _words(server, main)
    point = f"A model was reloaded {plural(count, 'time')}{'' if main.count == count else ', mainly'} {why}"
    evidence: Evidence = {"reloads": count, "mean_wait_s": lost_s / count, "cause": main.latest.cause}
    may_stay_loaded = main.latest.cause in ("keep_alive", "sleep") and not timer_was_raised(server, main)
    return Verdict(
        "model_reloads",
        _severity(server, main, lost_s),
        f"{point}{detail}. Clients waited {duration(lost_s / count, True)} for each load.",
        step,
        evidence,
        losses=(Loss(0.0, lost_s, lost_s),),
        latest_at=loads.latest_reload_at,
        headline=f"{point}.",
        wishes=(Wish("staying loaded"),) if may_stay_loaded else (),
        # Its figures are sums over the whole run, so it is all one episode.
        series=0,
    )


def unless_rare(finding: Finding, context: ServerContext, launch: Launch) -> Finding | None:
    """Withdraws a note on reloads that a long run has made nothing of."""
    is_rare = (finding.cost_s or 0.0) < _LEAST_SHARE * seconds_waited_on(context.server)
    return None if is_rare and finding.worst.severity == "info" else finding
