"""How a report prints its findings."""

from collections.abc import Iterator, Sequence

from llmtop import units
from llmtop.figures.dates import shown_end, shown_start
from llmtop.reports.document import Block, Sentence
from llmtop.reports.findings import ReportedFinding
from llmtop.units import duration

_LEAST_SHOWN_S = 0.05


def _when(finding: ReportedFinding) -> str:
    """By the clock where that is known, and otherwise in time since the run began."""
    if finding.start_s is None:
        return ""
    start = shown_start(finding)
    end = finding.started_at and finding.ended_at and shown_end(finding.started_at, finding.ended_at)
    if not start:
        start = units.elapsed(finding.start_s)
        end = None if finding.end_s is None else units.elapsed(finding.end_s)
    if end:
        return f", from {start} to {end}"
    if finding.end_s is not None:
        return f", from {start} for {duration(finding.end_s - finding.start_s)}"
    return f", from {start}"


def _cost(finding: ReportedFinding) -> str:
    """The message is about the worst episode, so this says that there were others."""
    cost = finding.cost_s
    times = finding.times
    if not cost or cost < _LEAST_SHOWN_S:
        return f" It happened {times:,} times." if times > 1 else ""
    total = duration(cost, True)
    worst = finding.worst_episode_cost_s
    of_worst = f", the worst {duration(worst, True)}" if worst else ""
    if total in finding.message:
        return "" if times == 1 else f" That was in {times:,} episodes{of_worst}."
    return f" It cost {total}." if times == 1 else f" It cost {total} in {times:,} episodes{of_worst}."


def finding_blocks(findings: Sequence[ReportedFinding], names: dict[str, str]) -> Iterator[Block]:
    for finding in findings:
        subject = f" on {names[finding.subject]}" if finding.subject in names and len(names) > 1 else ""
        text = f"{finding.severity}: {finding.kind}{subject}{_when(finding)}. {finding.message}{_cost(finding)}"
        yield Sentence(text, finding.severity)
        yield Sentence(f"Next: {finding.next_step}", "note")
