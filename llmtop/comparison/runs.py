"""Runs side by side: how much they differ, how sure that is, and why."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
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
from llmtop.units import fixed, plural

# Workloads whose medians differ by more than this factor, and this many tokens, are not alike.
_UNLIKE = 1.5
_UNLIKE_TOKENS = 64
_WORKLOAD: dict[str, tuple[Callable[[Request], float | None], float]] = {
    "prompt tokens": (lambda request: request.prompt_tokens, _UNLIKE_TOKENS),
    "reply tokens": (lambda request: request.generated, _UNLIKE_TOKENS),
    "streams": (lambda request: request.peak_streams, 0),
}
# In a sweep, a setup with a longer name than this goes by its letter.
_LONGEST_TITLE = 40

_Split = dict[int, Batches]


def _batched(side: Side, split: Callable[[Pool], dict[int, Pool]]) -> _Split:
    if side.rounds is None:
        return {level: side.in_batches(pool) for level, pool in split(side.pool).items()}
    rounds = [split(pool) for pool in side.rounds]
    return {level: Batches.of_rounds([one[level] for one in rounds if level in one]) for level in _levels(rounds)}


def _levels(splits: Sequence[Mapping[int, object]]) -> list[int]:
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
        medians = f"{fixed(one)} {what} in {first.title}, {fixed(two)} in {other.title}"
        if what != "streams" or not _is_held_by_slots(fewer, min(one, two)):
            yield f"The workloads are not alike: the median is {medians}."
        elif fewer.figures.time.queued_s is None:
            yield f"The workloads are not alike, unless clients waited for a slot: the median is {medians}."
    if not (first.pool.requests and other.pool.requests):
        yield f"{first.title} and {other.title} do not both tell their requests' sizes, so the workloads may differ."


def _workload(sides: Sequence[Side]) -> str | None:
    pool = Pool([request for side in sides for request in side.pool.requests])
    if not pool.requests:
        return None
    counts = sorted({len(side.pool.requests) for side in sides})
    each = plural(counts[0], "request") if len(counts) == 1 else f"{counts[0]:,} to {counts[-1]:,} requests"
    medians = (f"{what} {fixed(found)}" for what, (value, _) in _WORKLOAD.items() if (found := pool.median(value)))
    return f"{each} a setup; at the median, {', '.join(medians)}"


def _drift_caveat(sides: Sequence[Side], standing: Standing) -> list[str]:
    if standing.best is None or not any(side.misses_drift for side in sides):
        return []
    return ["With under three launches of each, this does not cover how much one launch differs from the next."]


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
        text if side.origin else f"{side.title}: {text}"
        for side in sides
        for text in (*side.report.notices, *side.notices)
    )
    return list(dict.fromkeys(found))


def _warnings(sides: Sequence[Side], speculation: Sequence[SpeculationGain]) -> list[str]:
    titles = {side.label: side.title for side in sides}
    failures = [
        f"{side.title} {verdicts.failed_words(totals.failed, totals.completed)}, which its rates leave out."
        for side in sides
        if (totals := side.figures.totals).failed
    ]
    losses = [
        f"Speculation slows {titles[row.on]} down at depth {depth_label(row.depth)}: "
        f"{row.gain:.2f}× of {titles[row.off]}."
        for row in speculation
        if row.with_interval.verdict == "lower"
    ]
    unlike = [text for other in sides[1:] for text in _unlike(sides[0], other)]
    return [*failures, *unlike, *losses, *_notices(sides)]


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
        given_name=side.given_name,
        completed=figures.totals.completed,
        failed=figures.totals.failed,
    )


def named_by_setup(sides: Sequence[Side]) -> Sequence[Side]:
    """Has a sweep's sentences name its setups, as a post needs, and not give their letters."""
    names = rigs_of(sides).names
    if max(map(len, names)) > _LONGEST_TITLE:
        return sides
    return [replace(side, given_name=name) for side, name in zip(sides, names, strict=True)]


def compare(sides: Sequence[Side], ranked_by: SampleFigure | None = None) -> Comparison:
    """Sets each side against the first. Unless `ranked_by` is given, the load decides which rate ranks them."""
    rigs = rigs_of(sides)
    first, *others = sides
    overall = gains.overall(sides)
    if ranked_by is None:
        ranked_by, order = ranking.rank(sides, overall)
    else:
        order = ranked([estimate(side.batches, ranked_by) for side in sides])
    judgements = [_judge(first, other, Pair(overall, index)) for index, other in enumerate(others, 1)]
    runs = [_run(*parts, ranked_by) for parts in zip(sides, rigs.names, [_Judgement(), *judgements], strict=True)]
    streams = by_depth(first.pool)[0]
    depths = {side.label: _batched(side, lambda pool: by_depth(pool, streams)[1]) for side in sides}
    bands = list(depths.values())
    loads = [_batched(side, by_concurrency) for side in sides]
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
        conclusion=" ".join([standing.conclusion, *_drift_caveat(sides, standing)]),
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
        is_level=standing.is_level,
        workload=_workload(sides),
    )
