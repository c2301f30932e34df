"""What the rules on incidents share: an incident happens at one moment, and the model gathers them into series."""

from llmtop.figures.time_account import account_of
from llmtop.findings.context import ServerContext
from llmtop.findings.cost import within
from llmtop.findings.finding import Finding, Verdict
from llmtop.findings.wording import cost_words, finding_with_sentence
from llmtop.model.incidents import IncidentEvent, IncidentSeries
from llmtop.model.launches.launch import Launch
from llmtop.model.readers.access_log import Failure
from llmtop.model.server import Server
from llmtop.units import plural


def launch_of(server: Server, series: IncidentSeries) -> Launch:
    return server.launches.numbered(series.launch) or server.launch


def of_series(verdict: Verdict, series: IncidentSeries) -> Verdict:
    """Returns the verdict with the launch, times and cost of the incidents that it tells of."""
    return verdict._replace(
        launch=series.launch,
        series=series.number,
        since=series.began,
        latest_at=series.latest_at.time,
        cost_s=series.cost_s,
    )


def refused_sizes(event: IncidentEvent) -> str:
    """Returns the sizes that vLLM or SGLang gave for a refusal. Both count the room for the reply."""
    refusal = event.refusal if isinstance(event, Failure) else None
    if refusal is None or refusal.context is None:
        return ""
    if refusal.prompt_tokens is None:
        return f"over the context of {refusal.context:,} tokens"
    least = "at least " if refusal.is_lower_bound else ""
    reply = f" and {refusal.reply_tokens:,} for the reply" if refusal.reply_tokens else ""
    return f"{least}{refusal.prompt_tokens:,} tokens{reply}, against a context of {refusal.context:,}"


def with_shorter_reply(verdict: Verdict, series: IncidentSeries) -> Verdict:
    """Gives a refusal a headline that fits, and a step for one whose prompt might have fitted by itself."""
    tally = series.tallies.get("refused")
    refusal = tally.example.refusal if tally and isinstance(tally.example, Failure) else None
    if tally is None or refusal is None or refusal.context is None:
        return verdict
    headline = f"{plural(tally.count, 'prompt')} failed to fit the context of {refusal.context:,} tokens."
    if refusal.reply_tokens and (refusal.prompt_tokens or 0) < refusal.context:
        verdict = verdict._replace(other_step="Have the client lower max_tokens, or send shorter prompts.")
    return verdict._replace(headline=headline)


def with_all_refusals(finding: Finding, context: ServerContext, launch: Launch) -> Finding:
    """Adds the launch's count of refused prompts, where a steady trickle has made many small episodes."""
    finding = with_unaccounted_work(finding, context, launch)
    overflows = launch.readers.interval_log.access.overflows
    if finding.times == 1 or not overflows:
        return finding
    return finding_with_sentence(finding, f"{overflows:,} were refused in all.")


def with_unaccounted_work(finding: Finding, context: ServerContext, launch: Launch) -> Finding:
    """Tells of lost work that is more than the launch's busy time, and so cannot be given as a cost.

    The busy time is that of the completed requests, and a launch may crash before it has many.
    """
    lost = cost_words(finding.cost_s, None, 1)
    if not lost or within(finding.cost_s, account_of(context.server, launch, watched=True).busy_s) is not None:
        return finding
    return finding_with_sentence(finding, f"The lost requests had run for {lost}, which the busy time leaves out.")
