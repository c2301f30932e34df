"""Runs side by side: how much they differ, how sure that is, and why."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from llmtop.comparison import gains, ranking, verdicts
from llmtop.comparison.close_calls import Standing, floor_verdict, prefill_sentence
from llmtop.comparison.draft_length import next_draft_length
from llmtop.comparison.gains import Pair, compared, estimate
from llmtop.comparison.result import (
    Compared,
    ComparedAtConcurrency,
    ComparedAtDepth,
    ComparedRun,
    Comparison,
    MoreWork,
    RankedRate,
    SpeculationGain,
)
from llmtop.comparison.rigs import rigs_of
from llmtop.comparison.sides import Side
from llmtop.figures.batches import Batches
from llmtop.figures.catalogue import AGGREGATE, DECODE, SampleFigure, depth_label
from llmtop.figures.pool import Pool, by_concurrency, by_depth
from llmtop.figures.stats import gain, interval, ranked, value_of
from llmtop.model.requests.request import Request
from llmtop.units import fixed

# Workloads whose medians differ by more than this factor, and this many tokens, are not alike.
_UNLIKE = 1.5
_UNLIKE_TOKENS = 64
_WORKLOAD: dict[str, tuple[Callable[[Request], float | None], float]] = {
    "prompt tokens": (lambda request: request.prompt_tokens, _UNLIKE_TOKENS),
    "reply tokens": (lambda request: request.generated, _UNLIKE_TOKENS),
    "streams": (lambda request: request.peak_streams, 0),
}
_SHORTFALLS = {DECODE.key: "decodes at {:.1%} of A's rate", AGGREGATE.key: "generates {:.1%} of A's rate in all"}

_Split = dict[int, Batches]


def _batched(split: dict[int, Pool]) -> _Split:
    return {level: Batches(pool) for level, pool in split.items()}


def _levels(splits: Sequence[_Split]) -> list[int]:
    return sorted({level for split in splits for level in split})


def _at(level: int, splits: Sequence[_Split], figure: SampleFigure) -> Compared:
    return compared([estimate(split.get(level), figure) for split in splits])


def _is_held_by_slots(side: Side, streams: float) -> bool:
    """Whether its slots, and not its workload, may have kept it to this many streams."""
    return bool(side.figures.rig.slots == streams and side.figures.time.queued_s != 0)


def _unlike(first: Side, other: Side) -> Iterator[str]:
    for what, (value, least) in _WORKLOAD.items():
        one = first.pool.median(value)
        two = other.pool.median(value)
        if not (one and two and max(one, two) > _UNLIKE * min(one, two) and abs(one - two) > least):
            continue
        fewer = first if one < two else other
        medians = f"{fixed(one)} {what} in {first.label}, {fixed(two)} in {other.label}"
        if what != "streams" or not _is_held_by_slots(fewer, min(one, two)):
            yield f"The workloads are not alike: the median is {medians}."
        elif fewer.figures.time.queued_s is None:
            yield f"The workloads are not alike, unless clients waited for a slot: the median is {medians}."
    if not (first.pool.requests and other.pool.requests):
        yield f"{first.label} and {other.label} do not both tell their requests' sizes, so the workloads may differ."


def _speculation(first: Side, other: Side, depths: dict[str, _Split]) -> Iterator[SpeculationGain]:
    if first.drafts == other.drafts or first.is_spoiled or other.is_spoiled:
        return
    off, on = verdicts.drafting_last(first, other)
    for band in sorted(depths[on.label].keys() & depths[off.label].keys()):
        if found := gain(estimate(depths[off.label][band], DECODE), estimate(depths[on.label][band], DECODE)):
            yield SpeculationGain(on.label, off.label, band, *found, found.within_noise, found.value < 1)


def _notices(sides: Sequence[Side]) -> list[str]:
    """Returns the runs' notices. The sides of a sweep share one run, so its notices stand once."""
    found = (
        text if side.origin else f"{side.label}: {text}"
        for side in sides
        for text in (*side.report.notices, *side.notices)
    )
    return list(dict.fromkeys(found))


def _warnings(sides: Sequence[Side], speculation: Sequence[SpeculationGain]) -> list[str]:
    losses = [
        f"Speculation slows {row.on} down at depth {depth_label(row.depth)}: {row.gain:.2f}× of {row.off}."
        for row in speculation
        if row.with_interval.verdict == "lower"
    ]
    return [*(text for other in sides[1:] for text in _unlike(sides[0], other)), *losses, *_notices(sides)]


class _Judgement(NamedTuple):
    """One side against the first."""

    verdict: str = ""
    gates: Sequence[SampleFigure] = ()
    more: MoreWork | None = None


def _judge(first: Side, other: Side, pair: Pair) -> _Judgement:
    if first.is_spoiled or other.is_spoiled:
        return _Judgement(verdicts.spoiled_verdict(first, other))
    loaded = ranking.is_loaded(first) or ranking.is_loaded(other)
    figure = AGGREGATE if loaded and pair.gain(AGGREGATE) else DECODE
    found = pair.gain(figure)
    gates = ranking.gates(first, other, pair)
    if (found is None or found.is_open) and (by_floor := floor_verdict(first, other)):
        return _Judgement(f"{by_floor} {verdicts.cache_sentence(other, pair)}".rstrip(), gates)
    more = gains.more_to_settle(first.batches, other.batches, figure) if found and found.is_open else None
    verdict = verdicts.verdict(first, other, pair, more, loaded=loaded)
    return _Judgement(f"{verdict} {prefill_sentence(first, other)}".rstrip(), gates, more)


def _run(side: Side, setup: str, judgement: _Judgement, ranked_by: SampleFigure) -> ComparedRun:
    figures = side.figures
    found = estimate(side.batches, ranked_by)
    low, high = interval(found)
    return ComparedRun(
        label=side.label,
        name=side.name,
        setup=setup,
        mark=side.mark,
        model=figures.model,
        settings=figures.settings,
        started_at=figures.started_at,
        time_of_day=figures.time_of_day,
        launches=figures.launches,
        samples=len(side.pool.paces),
        batches=len(side.batches.parts),
        rate=RankedRate(value_of(found), low, high, figures.overall.is_estimate),
        wait_is_estimate=figures.time.wait_is_estimate,
        findings=side.report.findings,
        gated_by=[figure.key for figure in judgement.gates],
        more_to_settle=judgement.more,
        disturbance=figures.disturbance,
    )


def compare(sides: Sequence[Side]) -> Comparison:
    first, *others = sides
    overall = gains.overall(sides)
    ranked_by, order = ranking.rank(sides, overall)
    rigs = rigs_of(sides)
    judgements = [_judge(first, other, Pair(overall, index)) for index, other in enumerate(others, 1)]
    runs = [_run(*parts, ranked_by) for parts in zip(sides, rigs.names, [_Judgement(), *judgements], strict=True)]
    streams = by_depth(first.pool)[0]
    depths = {side.label: _batched(by_depth(side.pool, streams)[1]) for side in sides}
    bands = list(depths.values())
    loads = [_batched(by_concurrency(side.pool)) for side in sides]
    speculation = [row for other in others for row in _speculation(first, other, depths)]
    spoiled = [index for index, side in enumerate(sides) if side.is_spoiled]
    if spoiled:
        order = ranked([])
        standing = Standing(None, [], ranking.spoiled_conclusion(ranked_by, runs, sides))
    else:
        standing = ranking.standing(ranked_by, order, runs, sides)
    return Comparison(
        is_sweep=bool(first.origin),
        runs=runs,
        ranked_by=ranked_by.key,
        best=standing.best,
        tied=standing.tied,
        conclusion=standing.conclusion,
        next_draft=next_draft_length(sides, order.order[0]) if order.order else None,
        verdicts=[judgement.verdict for judgement in judgements],
        warnings=_warnings(sides, speculation),
        rig=rigs.shared,
        rig_differences=rigs.differences,
        overall=overall,
        time_per_request=gains.time_per_request(sides),
        by_depth=[ComparedAtDepth(band, _at(band, bands, DECODE)) for band in _levels(bands)],
        by_concurrency=[
            ComparedAtConcurrency(level, _at(level, loads, DECODE), _at(level, loads, AGGREGATE))
            for level in _levels(loads)
        ],
        speculation_by_depth=speculation,
        spoiled=spoiled,
    )


def below(comparison: Comparison, percent: float) -> list[str]:
    """Returns a sentence for each run that fails `--fail-below`. A spoiled run cannot, and nor can any against one."""
    failures = []
    for index, run in enumerate(comparison.runs[1:], 1):
        if not comparison.is_judged(index):
            continue
        for key in run.gated_by or [DECODE.key]:
            found = comparison.overall[key].gains[index]
            if found and found.falls_below(percent):
                failures.append(f"{run.label} {_SHORTFALLS[key].format(found.value)}, below {percent:g}%")
                break
    return failures
