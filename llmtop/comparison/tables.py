"""A comparison of runs, as tables."""

from collections.abc import Iterator, Sequence
from typing import Never

from llmtop.comparison.draft_length import draft_advice
from llmtop.comparison.post import how_to_read, post_blocks, ranking_table
from llmtop.comparison.result import Compared, ComparedRun, Comparison
from llmtop.comparison.verdicts import as_change, as_factor
from llmtop.figures import catalogue
from llmtop.figures.catalogue import ACCEPTANCE, AGGREGATE, DECODE, ENERGY, Figure, depth_label
from llmtop.figures.dates import shown_start
from llmtop.findings.registry import CAUSED_BY_SWEEPS
from llmtop.reports.document import Block, Heading, Sentence, Table, with_data
from llmtop.reports.tables.findings import finding_blocks
from llmtop.units import UNKNOWN, fixed

# A sweep of more has too many columns for the tables that give each run two.
_MAX_DETAILED = 4


def _row(name: str, found: Compared, figure: Figure[Never], estimated: bool = False) -> list[str]:
    # Several intervals would not fit side by side.
    gains = list(map(as_factor if len(found.gains) <= 2 else as_change, found.gains))
    for index, comparable in enumerate(found.comparable or ()):
        if not comparable:
            gains[index] = "unlike sizes"
    return [name, *(figure.text(value, estimated) for value in found.values), *gains[1:]]


def _overall_rows(comparison: Comparison) -> list[list[str]]:
    overall = comparison.overall
    has_drafts = any(value is not None for value in overall[ACCEPTANCE.key].values)
    figures: list[Figure[Never]] = [one for one in catalogue.SAMPLE_FIGURES if has_drafts or not one.needs_drafts]
    figures.append(ENERGY)
    rows = [_row(figure.label, overall[figure.key], figure) for figure in figures if figure.key in overall]
    if any(run.failed for run in comparison.runs):
        rows.append(
            ["failed requests", *(fixed(run.failed) for run in comparison.runs), *[""] * (len(comparison.runs) - 1)]
        )
    return rows


def _time_rows(comparison: Comparison) -> list[list[str]]:
    time = comparison.time_per_request
    # The first release's JSON, which old callers may pass, has none.
    if not time:
        return []
    # Which tokens were read again is inferred, and so is the time that they took.
    has_rereads = any(time[catalogue.REPEATED_PREFILL.key].values)
    is_split = has_rereads and None not in time[catalogue.NEW_PREFILL.key].values
    rows = [
        _row(part.label, time[part.key], part, part.is_prefill and is_split)
        for part in catalogue.parts_of_busy(is_split=is_split)
    ]
    wait = catalogue.QUEUED
    if any(time[wait.key].values):
        rows.append(_row(wait.label, time[wait.key], wait, any(run.wait_is_estimate for run in comparison.runs)))
    return rows


def _warning_kinds(run: ComparedRun) -> str:
    return ", ".join(dict.fromkeys(finding.kind for finding in run.findings if finding.severity != "info"))


def _findings_of_sweep(comparison: Comparison) -> Iterator[Block]:
    # A benchmark's row has said why its server failed.
    told = {
        *CAUSED_BY_SWEEPS,
        *(["server_error", "server_hung"] if any(run.failure for run in comparison.runs) else []),
    }
    findings = [one for one in comparison.runs[0].findings if one.severity != "info" and one.kind not in told]
    # Most come again in every launch.
    first_of_each = {finding.kind: finding for finding in reversed(findings)}
    if findings:
        yield Heading("Findings")
        yield from finding_blocks([one for one in findings if first_of_each[one.kind] is one], {})


def _set_apart(table: Table) -> list[Block]:
    """As text, a table with no title has no room around it."""
    return [Sentence(""), table, Sentence("")]


def sweep_blocks(comparison: Comparison, *, public: bool) -> Iterator[Block]:
    """Yields a sweep's post and, unless it is to be posted, what else the user should know."""
    if public:
        yield from post_blocks(comparison)
        return
    for block in with_data(post_blocks(comparison)):
        yield from _set_apart(block) if isinstance(block, Table) else [block]
    if comparison.next_draft:
        yield from (Sentence(""), Sentence(draft_advice(comparison.next_draft)))
    yield from _findings_of_sweep(comparison)


def _runs_table(runs: Sequence[ComparedRun], *, public: bool) -> Table:
    listed = [
        [
            run.title,
            "" if public or run.given_name else run.name,
            run.model or UNKNOWN,
            shown_start(run),
            _warning_kinds(run),
            fixed(run.samples),
        ]
        for run in runs
    ]
    return Table("Runs", ["", "file", "model", "started", "findings", "samples"], listed, 5)


def _details(comparison: Comparison, labels: Sequence[str]) -> Iterator[Block]:
    first, *others = labels
    gain_heading = "{} / {} (95% interval)" if len(others) == 1 else "{} on {}"
    columns = [*labels, *(gain_heading.format(label, first) for label in others)]
    yield Table("Overall", ["", *columns], _overall_rows(comparison))
    yield Table("Where the time of a request went", ["", *columns], _time_rows(comparison))
    if len(depths := comparison.by_depth) > 1:
        rows = [_row(depth_label(row.depth), row.decode_tps, DECODE) for row in depths]
        yield Table("Decode by context depth, tok/s", ["depth", *columns], rows)
    levels = comparison.by_concurrency
    if len(levels) > 1 and any(any(row.decode_tps.gains) or any(row.aggregate_tps.gains) for row in levels):
        rows = [_row(str(row.streams), row.aggregate_tps, AGGREGATE) for row in levels]
        yield Table("Rate in all by streams, tok/s", ["streams", *columns], rows)
        rows = [_row(str(row.streams), row.decode_tps, DECODE) for row in levels]
        yield Table("Rate per stream by streams, tok/s", ["streams", *columns], rows)
    by_letter = {run.label: run.title for run in comparison.runs}
    gains = [
        [
            depth_label(row.depth),
            f"{by_letter[row.on]} / {by_letter[row.off]}",
            as_factor(row.with_interval),
            "below 1" if row.below_one else "",
        ]
        for row in comparison.speculation_by_depth
    ]
    yield Table("Gain from speculation", ["depth", "on / off", "gain", ""], gains, 4)


def _verdicts(comparison: Comparison, *, has_told_of_spoiled: bool) -> Iterator[Sentence]:
    for index, verdict in enumerate(comparison.verdicts, 1):
        if comparison.is_judged(index):
            yield Sentence(verdict)
        elif not has_told_of_spoiled:
            yield Sentence(verdict, "warning")


def comparison_blocks(comparison: Comparison, *, public: bool = False) -> Iterator[Block]:
    """Yields the whole comparison. A `public` one names no host and no file."""
    runs = comparison.runs
    labels = [run.title for run in runs]
    is_sweep = comparison.is_sweep
    if comparison.command or (is_sweep and public):
        yield from sweep_blocks(comparison, public=public)
        return
    is_detailed = not is_sweep or len(runs) <= _MAX_DETAILED
    yield Heading("Sweep" if is_sweep else "Comparison")
    is_ranked = bool(comparison.conclusion) and (is_sweep or len(runs) > 2)
    if is_ranked:
        yield Sentence(comparison.conclusion, "warning" if comparison.spoiled else "plain")
        yield from _set_apart(ranking_table(comparison))
        yield Sentence(" ".join(how_to_read(comparison)), "note")
    if comparison.next_draft:
        yield Sentence(draft_advice(comparison.next_draft))
    if is_detailed:
        yield from _verdicts(comparison, has_told_of_spoiled=is_ranked)
    yield from (Sentence(warning, "warning") for warning in comparison.warnings)
    if not is_sweep:
        yield _runs_table(runs, public=public)
    if comparison.rig:
        yield Table("The same in all", (), list(comparison.rig.items()))
    if is_detailed:
        differences = [[key, *values] for key, values in comparison.rig_differences.items()]
        yield Table("What differs between the rigs", ["", *labels], differences, len(labels) + 1)
        yield from _details(comparison, labels)
    if is_sweep:
        yield from _findings_of_sweep(comparison)
