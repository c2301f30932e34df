"""How a report prints its findings."""

import re
from collections.abc import Iterator, Mapping, Sequence

from llmtop import units
from llmtop.figures.dates import shown_end, shown_start
from llmtop.findings.registry import ROWS, SPANNING_KINDS
from llmtop.findings.reported import ReportedFinding
from llmtop.findings.wording import busiest_sentence, cost_words
from llmtop.reports.document import GAP, Block, Code, Sentence
from llmtop.units import duration

_NOTHING_TO_DO = "None needed."


def _when(finding: ReportedFinding) -> str:
    """Says when it was open: by the clock where that is known, or else in time since the run began."""
    if finding.start_s is None:
        return ""
    start = shown_start(finding)
    end = finding.started_at and finding.ended_at and shown_end(finding.started_at, finding.ended_at)
    scale = ""
    if not start:
        start = units.elapsed(finding.start_s)
        end = None if finding.end_s is None else units.elapsed(finding.end_s)
        scale = " into the run"
    if end:
        return f"At {start}{scale}." if end in (start, start.split()[-1]) else f"From {start} to {end}{scale}."
    if finding.end_s is not None:
        return f"From {start}, for {duration(finding.end_s - finding.start_s)}."
    return f"From {start}{scale or ' on'}."


def _launch(finding: ReportedFinding, first: int | None) -> str:
    if finding.launches:
        return f" in {finding.launches:,} earlier launches"
    if first is None or finding.kind in SPANNING_KINDS:
        return ""
    return " in an earlier launch" if finding.launch is None else f" in launch {first + finding.launch}"


def _cost(finding: ReportedFinding, message: str) -> str:
    """Gives the cost and the repeats, unless the message has the whole. It is otherwise about the worst episode."""
    cost = cost_words(finding.cost_s, None, 1, is_least=finding.cost_is_lower_bound)
    if cost and re.search(rf"[ ~]{re.escape(duration(finding.cost_s))}\b", message):
        return ""
    if finding.times == 1 or (finding.severity == "info" and not cost):
        return f"It cost {cost}." if cost else ""
    worst = f"That was the worst of {finding.times:,} times"
    return f"{worst}, which cost {cost}." if cost else f"{worst}."


def _message(finding: ReportedFinding, *, public: bool) -> str:
    message = finding.message.replace(busiest_sentence(finding.evidence), "") if public else finding.message
    return f"In the worst of them: {message}" if finding.launches else message


def _joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def _step_blocks(finding: ReportedFinding, given_under: str | None) -> Iterator[Block]:
    """Yields its next step, or the title that it was given under. A command that ends it is kept whole, to copy."""
    if finding.next_step == _NOTHING_TO_DO:
        return
    step = f"as under “{given_under}”, above." if given_under else finding.next_step
    lead = step.removesuffix(f" {finding.command}")
    yield Sentence(f"Next: {lead}", "advice", is_indented=True)
    if lead != step:
        yield Code(f"{GAP * 2}{finding.command}")


def finding_blocks(
    findings: Sequence[ReportedFinding],
    names: dict[str, str],
    first_launches: Mapping[str, int] | None = None,
    *,
    public: bool = False,
) -> Iterator[Block]:
    """Yields the findings, with each next step once. Of those that differ only in their launch, the worst is in full.

    `first_launches` numbers the first launch of each server with several. `public` findings name no other program.
    """

    def launch_of(finding: ReportedFinding) -> str:
        return _launch(finding, (first_launches or {}).get(finding.subject))

    groups: dict[tuple[str, ...], list[ReportedFinding]] = {}
    for finding in findings:
        groups.setdefault((finding.severity, finding.subject, finding.kind, finding.next_step), []).append(finding)
    titles_by_step: dict[str, str] = {}
    for number, (worst, *others) in enumerate(groups.values()):
        subject = f" on {names[worst.subject]}" if worst.subject in names and len(names) > 1 else ""
        title = ROWS[worst.kind].title + subject + launch_of(worst)
        level = "note" if worst.severity == "info" else worst.severity
        if number:
            yield Sentence("")
        # The kind is the name by which the config mutes it.
        yield Sentence(f"{title} ({level}: {worst.kind})", worst.severity)
        message = _message(worst, public=public)
        yield Sentence(_joined(message, _cost(worst, message), _when(worst)), is_indented=True)
        yield from _step_blocks(worst, titles_by_step.get(worst.next_step))
        titles_by_step.setdefault(worst.next_step, title)
        for other in others:
            point = units.sentence(_message(other, public=public).partition(". ")[0])
            yield Sentence(_joined(f"Also{launch_of(other)}: {point}", _cost(other, point)), "note", is_indented=True)
