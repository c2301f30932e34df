"""What the rules on incidents share: an incident happens at one moment, and the model gathers them into series."""

from llmtop.figures.time_account import account_of
from llmtop.findings.context import ServerContext
from llmtop.findings.cost import within
from llmtop.findings.finding import Finding, Verdict
from llmtop.findings.wording import cost_words, finding_with_sentence
from llmtop.model.incidents import IncidentSeries
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Server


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


def with_unaccounted_work(finding: Finding, context: ServerContext, launch: Launch) -> Finding:
    """Tells of lost work that is more than the launch's busy time, and so cannot be given as a cost.

    The busy time is that of the completed requests, and a launch may crash before it has many.
    """
    lost = cost_words(finding.cost_s, None, 1)
    if not lost or within(finding.cost_s, account_of(context.server, launch, watched=True).busy_s) is not None:
        return finding
    return finding_with_sentence(finding, f"The lost requests had run for {lost}, which the busy time leaves out.")
