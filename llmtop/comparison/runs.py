"""Runs side by side: how much they differ, how sure that is, and why."""

from collections.abc import Callable, Iterator, Sequence

from llmtop.comparison import gains as compare_figures
from llmtop.comparison import ranking as compare_ranking
from llmtop.comparison import rigs as compare_rigs
from llmtop.comparison import verdicts as compare_verdicts
from llmtop.comparison.draft_length import next_draft_length
from llmtop.comparison.gains import FIGURES as FIGURES
from llmtop.comparison.gains import figure, gain_data, measure_of
from llmtop.comparison.sides import Side as Side
from llmtop.comparison.sides import side_of as side_of
from llmtop.figures import pool as groups
from llmtop.figures.batches import Batches
from llmtop.figures.pool import Pool
from llmtop.figures.stats import gain
from llmtop.model.requests.request import Request
from llmtop.reports.data import SCHEMA, Data, value_of
from llmtop.reports.tables.sections import depth_label
from llmtop.units import fixed

# Workloads whose medians differ by more than this factor, and this many tokens, are not alike.
_UNLIKE = 1.5
_UNLIKE_TOKENS = 64
_WORKLOAD: dict[str, tuple[Callable[[Request], float | None], float]] = {
    "prompt tokens": (lambda request: request.prompt_tokens, _UNLIKE_TOKENS),
    "reply tokens": (lambda request: request.generated, _UNLIKE_TOKENS),
    "streams": (lambda request: request.peak_streams, 0),
}
_SHORTFALLS = {"decode_tps": "decodes at {:.1%} of A's rate", "aggregate_tps": "generates {:.1%} of A's rate in all"}

_Split = dict[int, Batches]


def _batched(split: dict[int, Pool]) -> _Split:
    return {level: Batches(pool) for level, pool in split.items()}


def _by(splits: Sequence[_Split], key: str, figures: Sequence[str]) -> list[Data]:
    def at(level: int, name: str) -> Data:
        return figure([split[level].ratio(measure_of(name)) if level in split else None for split in splits])

    levels = sorted({level for split in splits for level in split})
    return [{key: level, **{name: at(level, name) for name in figures}} for level in levels]


def _is_held_by_slots(side: Side, streams: float) -> bool:
    """Then more clients may have waited, and the fewer streams come from the setting, not from the workload."""
    return bool(side.server["rig"]["slots"] == streams and side.server["time"]["queued_s"] != 0)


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
        elif fewer.server["time"]["queued_s"] is None:
            yield f"The workloads are not alike, unless clients waited for a slot: the median is {medians}."
    if not (first.pool.requests and other.pool.requests):
        yield f"{first.label} and {other.label} do not both tell their requests' sizes, so the workloads may differ."


def _speculation(first: Side, other: Side, depths: dict[str, _Split]) -> Iterator[Data]:
    if first.drafts == other.drafts:
        return
    off, on = compare_verdicts.drafting_last(first, other)
    decode = measure_of("decode_tps")
    for band in sorted(depths[on.label].keys() & depths[off.label].keys()):
        if found := gain_data(gain(depths[off.label][band].ratio(decode), depths[on.label][band].ratio(decode))):
            yield {"on": on.label, "off": off.label, "depth": band, **found, "below_one": found["gain"] < 1}


def _notices(sides: Sequence[Side]) -> list[str]:
    """The sides of a sweep share one run, so its notices stand once."""
    found = (
        text if side.origin else f"{side.label}: {text}"
        for side in sides
        for text in (*side.summary["notices"], *side.server["notices"])
    )
    return list(dict.fromkeys(found))


def _warnings(sides: Sequence[Side], speculation: Sequence[Data]) -> list[str]:
    losses = [
        f"Speculation slows {row['on']} down at depth {depth_label(row['depth'])}: {row['gain']:.2f}× of {row['off']}."
        for row in speculation
        if row["below_one"] and row["within_noise"] is False
    ]
    return [*(text for other in sides[1:] for text in _unlike(sides[0], other)), *losses, *_notices(sides)]


def _run(side: Side, setup: str, batches: Batches, key: str) -> Data:
    found = batches.ratio(measure_of(key))
    low, high = (found and found.interval) or (None, None)
    return {
        "label": side.label,
        "name": side.name,
        "setup": setup,
        "mark": side.mark,
        "model": side.server["model"],
        "settings": side.server["settings"],
        "started_at": side.server["started_at"],
        "time_of_day": side.server["time_of_day"],
        "launches": side.server["launches"],
        "samples": len(side.pool.paces),
        "batches": len(batches.parts),
        "rate": {
            "value": value_of(found),
            "low": low,
            "high": high,
            "is_estimate": side.server["overall"]["is_estimate"],
        },
        "wait_is_estimate": side.server["time"]["queue_source"] != "histogram",
        "findings": side.summary["findings"],
        "gated_by": [],
        "more_to_settle": None,
    }


def _judge(sides: Sequence[Side], batches: Sequence[Batches], overall: Data, index: int) -> tuple[str, Data]:
    """One side against the first: the verdict, and what it adds to that side's data."""
    first = sides[0]
    other = sides[index]
    values, gains = compare_verdicts.pair_of(overall, index)
    loaded = compare_ranking.is_loaded(first) or compare_ranking.is_loaded(other)
    key = "aggregate_tps" if loaded and gains["aggregate_tps"] else "decode_tps"
    more = None
    if compare_verdicts.is_open(gains[key]):
        more = compare_figures.more_to_settle(batches[0], batches[index], key)
    verdict = compare_verdicts.verdict(first, other, values, gains, more, loaded=loaded)
    return verdict, {"gated_by": compare_ranking.gates(first, other, values, gains), "more_to_settle": more}


def compare(sides: Sequence[Side]) -> Data:
    first, *others = sides
    batches = [Batches(side.pool) for side in sides]
    overall = compare_figures.overall(sides, batches)
    ranking = compare_ranking.rank(sides, batches, overall)
    differences = compare_rigs.rig_differences(sides)
    setups = compare_rigs.setup_names(sides, differences)
    runs = [_run(side, setup, one, ranking.key) for side, setup, one in zip(sides, setups, batches, strict=True)]
    verdicts = []
    for index in range(1, len(sides)):
        verdict, added = _judge(sides, batches, overall, index)
        verdicts.append(verdict)
        runs[index] |= added
    streams = groups.by_depth(first.pool)[0]
    depths = {side.label: _batched(groups.by_depth(side.pool, streams)[1]) for side in sides}
    levels = [_batched(groups.by_concurrency(side.pool)) for side in sides]
    speculation = [row for other in others for row in _speculation(first, other, depths)]
    return {
        "schema": SCHEMA,
        "is_sweep": bool(first.origin),
        "runs": runs,
        "ranked_by": ranking.key,
        "best": ranking.best,
        "tied": ranking.tied,
        "conclusion": compare_ranking.conclusion(ranking, runs, batches),
        "next_draft": next_draft_length(sides, ranking.order[0]) if ranking.order else None,
        "verdicts": verdicts,
        "warnings": _warnings(sides, speculation),
        "rig": compare_rigs.shared_rig(sides, differences),
        "rig_differences": differences,
        "overall": overall,
        "time_per_request": compare_figures.time_per_request(sides, batches),
        "by_depth": _by(list(depths.values()), "depth", ["decode_tps"]),
        "by_concurrency": _by(levels, "streams", ["decode_tps", "aggregate_tps"]),
        "speculation_by_depth": speculation,
    }


def below(comparison: Data, percent: float) -> list[str]:
    """The runs whose rate is under `percent` of the first's, unless noise is shown to explain it."""
    failures = []
    for index, run in enumerate(comparison["runs"][1:], 1):
        for key in run.get("gated_by", ["decode_tps"]):
            found = comparison["overall"][key]["gains"][index]
            if found and 100 * found["gain"] < percent and not found["within_noise"]:
                failures.append(f"{run['label']} {_SHORTFALLS[key].format(found['gain'])}, below {percent:g}%")
                break
    return failures
