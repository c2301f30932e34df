"""How a report prints its findings."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from llmtop import units
from llmtop.figures.dates import shown_end, shown_start
from llmtop.findings.registry import SPANNING_KINDS
from llmtop.findings.reported import ReportedFinding
from llmtop.findings.wording import busiest_sentence, cost_words
from llmtop.reports.document import Block, Sentence
from llmtop.units import duration


def _when(finding: ReportedFinding) -> str:
    """Returns when it was open: by the clock where that is known, or else in time since the run began."""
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


def _launch(finding: ReportedFinding, first: int | None) -> str:
    if finding.launches:
        return f" in {finding.launches:,} earlier launches"
    if first is None or finding.kind in SPANNING_KINDS:
        return ""
    return " in an earlier launch" if finding.launch is None else f" in launch {first + finding.launch}"


def _cost(finding: ReportedFinding) -> str:
    """Gives the cost, unless the message does. The message is about the worst episode, so this counts them all."""
    times = f" It happened {finding.times:,} times." if finding.times > 1 else ""
    cost = cost_words(finding.cost_s, finding.worst_episode_cost_s, finding.times, is_least=finding.cost_is_lower_bound)
    if not cost or duration(finding.cost_s, True) in finding.message:
        return times
    return f"{times} It cost {cost}."


def finding_blocks(
    findings: Sequence[ReportedFinding],
    names: dict[str, str],
    first_launches: Mapping[str, int] | None = None,
    *,
    public: bool = False,
) -> Iterator[Block]:
    """Yields the findings, each kind's together. `first_launches` numbers the first of each server with several.

    `public` ones name no other program.
    """
    kinds = list(dict.fromkeys((finding.severity, finding.subject, finding.kind) for finding in findings))
    together = sorted(findings, key=lambda finding: kinds.index((finding.severity, finding.subject, finding.kind)))
    for (_, step), alike in groupby(together, key=lambda finding: (finding.kind, finding.next_step)):
        for finding in alike:
            subject = f" on {names[finding.subject]}" if finding.subject in names and len(names) > 1 else ""
            where = subject + _launch(finding, (first_launches or {}).get(finding.subject))
            message = finding.message.replace(busiest_sentence(finding.evidence), "") if public else finding.message
            if finding.launches:
                message = f"In the worst of them: {message}"
            text = f"{finding.severity}: {finding.kind}{where}{_when(finding)}. {message}{_cost(finding)}"
            yield Sentence(text, finding.severity)
        yield Sentence(f"Next: {step}", "note")
