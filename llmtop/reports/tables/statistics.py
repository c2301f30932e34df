"""How a run's figures are spread, and how they break down by depth, concurrency, power limit and mark."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from llmtop.figures import catalogue
from llmtop.figures.catalogue import (
    ACCEPTANCE,
    AGGREGATE,
    DECODE,
    MEDIAN_TTFT,
    PREFILL,
    STEPS,
    TOKENS_PER_STEP,
    TTFT,
    Figure,
    SampleFigure,
)
from llmtop.figures.launch import LaunchFigures
from llmtop.figures.requests import Pooled
from llmtop.reports.document import Block, Sentence, Table
from llmtop.units import LATENCY_NAMES, duration, fixed, plural

_MAX_LEVELS = 12

_Row = TypeVar("_Row", bound=Pooled)


def _estimate_words(figures: LaunchFigures) -> str:
    """Returns the end of a title that marks a whole table as an estimate, if it is one."""
    return ", estimated" if figures.overall.is_estimate and not figures.overall.requests else ""


def _spread_blocks(figures: LaunchFigures, warmup: int) -> Iterator[Block]:
    overall = figures.overall
    spreads = {one: figures.statistics.get(one.key) for one in catalogue.SAMPLE_FIGURES if not one.needs_drafts}
    rows = {
        figure: [figure.label, *map(figure.text, (found.mean, found.min, found.median, found.p95, found.max))]
        for figure, found in spreads.items()
        if found and found.n > 1
    }
    title = f"Over {plural(overall.samples, _sample_noun(overall))}{_estimate_words(figures)}"
    if warmup:
        title += f", after {plural(warmup, 'warm-up')}"
    yield Table(title, ["", "mean", "min", "median", "p95", "max"], list(rows.values()))
    if TTFT in rows:
        yield Sentence("TTFT is the time to the first token, not counting any queue.", "note")


def _latency_table(figures: LaunchFigures) -> Table:
    rows = [
        [LATENCY_NAMES[name], duration(found.mean)]
        + [duration(value, estimated=True) for value in (found.p50, found.p95, found.p99)]
        for name, found in figures.latency_s.items()
    ]
    return Table("Latency, as the server counts it", ["", "mean", "median", "p95", "p99"], rows)


def _sample_noun(pooled: Pooled) -> str:
    return "request" if pooled.requests else "reading"


def _breakdown(
    title: str, rows: Sequence[_Row], heading: str, name: Callable[[_Row], str], figures: Sequence[Figure[_Row]]
) -> Table:
    """Returns a table with a column for each figure. With one row it would only repeat the totals, so it is empty."""
    has_drafts = any(row.acceptance is not None for row in rows)
    shown = [one for one in figures if has_drafts or not (isinstance(one, SampleFigure) and one.needs_drafts)]
    cells = [[name(row), fixed(row.samples), *(one.text(one.read(row)) for one in shown)] for row in rows]
    samples = f"{_sample_noun(rows[0])}s" if rows else ""
    return Table(title, [heading, samples, *(one.heading for one in shown)], cells if len(rows) > 1 else [])


def _by_concurrency(figures: LaunchFigures) -> Table:
    levels = figures.by_concurrency
    common = sorted(levels, key=lambda row: -row.samples)[:_MAX_LEVELS]
    title = "By streams"
    if len(levels) > _MAX_LEVELS:
        title += f", the {_MAX_LEVELS} commonest of {len(levels)}"
    rows = [row for row in levels if row in common]
    columns = AGGREGATE, catalogue.PER_STREAM, ACCEPTANCE, MEDIAN_TTFT
    return _breakdown(title, rows, "streams", lambda row: fixed(row.streams), columns)


def statistics_blocks(figures: LaunchFigures, warmup: int) -> Iterator[Block]:
    yield from _spread_blocks(figures, warmup)
    yield _latency_table(figures)
    for table in _breakdowns(figures):
        yield table._replace(title=table.title + _estimate_words(figures))


def _breakdowns(figures: LaunchFigures) -> Iterator[Table]:
    depths = figures.by_depth
    at = f", at {plural(depths[0].streams or 1, 'stream')}" if depths else ""
    yield _breakdown(
        f"By context depth{at}",
        depths,
        "depth",
        lambda row: catalogue.depth_label(row.depth),
        (DECODE, catalogue.RATE_KEPT, ACCEPTANCE, PREFILL),
    )
    yield _by_concurrency(figures)
    yield _breakdown(
        "By power limit",
        figures.by_power_limit,
        "limit, W",
        lambda row: fixed(row.power_limit_w),
        (DECODE, catalogue.STEP_RATE_KEPT, catalogue.MEAN_POWER, catalogue.ENERGY),
    )
    yield _breakdown(
        "By mark",
        figures.by_mark,
        "from mark",
        lambda row: row.mark or "(start)",
        (DECODE, STEPS, TOKENS_PER_STEP, ACCEPTANCE, MEDIAN_TTFT),
    )
