"""Runs side by side: how much they differ, how sure that is, and why."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from llmtop.errors import UserError
from llmtop.model.request import Request
from llmtop.reports import groups, launch_table
from llmtop.reports.data import SCHEMA, Data, gpus_used, reported_servers, summarise, value_of
from llmtop.reports.groups import Pool
from llmtop.reports.stats import Gain, gain
from llmtop.reports.tables import depth_label, rig_rows
from llmtop.run import Run
from llmtop.units import UNKNOWN, fixed

FIGURES = {
    "decode_tps": "decode",
    "steps_per_s": "steps",
    "tokens_per_step": "per_step",
    "acceptance": "acceptance",
    "aggregate_tps": "aggregate",
    "prefill_tps": "prefill",
    "mean_ttft_s": "ttft",
}
# Workloads whose medians differ by more than this factor, and this many tokens, are not alike.
_UNLIKE = 1.5
_UNLIKE_TOKENS = 64
_WORKLOAD: dict[str, tuple[Callable[[Request], float | None], float]] = {
    "prompt tokens": (lambda request: request.prompt_tokens, _UNLIKE_TOKENS),
    "reply tokens": (lambda request: request.generated, _UNLIKE_TOKENS),
    "streams": (lambda request: request.peak_streams, 0),
}
# A factor that explains this share of a difference is said to explain all of it.
_ALL_OF_IT = 0.9
# This share is enough where the other factor's change is within noise.
_MOST_OF_IT = 0.7
_CAPPED_SHARE = 0.5


class Side(NamedTuple):
    label: str
    name: str
    pool: Pool
    server: Data
    summary: Data

    @property
    def drafts(self) -> bool:
        return bool(self.server["totals"]["draft_generated"]) or any(pace.accepted for pace in self.pool.paces)


def _generated(figures: Data) -> int:
    totals = figures["totals"]
    return int(totals["generated_tokens"] or totals["generated_tokens_estimate"] or 0)


def _busiest_setup(server: Data, pools: Sequence[Pool]) -> tuple[Data, Pool]:
    """Of the setups that have a decode rate, the one that generated most. `pools` has one for each launch."""
    for setup in sorted(server["setups"], key=_generated, reverse=True):
        pool = groups.joined([pools[index] for index in setup["launches"]])
        if pool.decode:
            return setup, pool
    return {}, Pool([])


def side_of(index: int, name: str, run: Run, warmup: int, notices: Sequence[str]) -> Side:
    """Of several servers in one run, and of unlike launches on that server, what generated most stands for the run."""
    summary = summarise(run, warmup, notices)
    when = " after the warm-up" if warmup else ""
    nothing = UserError(f"{name} has no completed request to compare{when}")
    servers = list(zip(reported_servers(run.session), summary["servers"], strict=True))
    if not servers:
        raise nothing
    server, data = max(servers, key=lambda pair: _generated(pair[1]))
    pools = groups.by_launch(server, warmup)
    setup, pool = _busiest_setup(data, [pools[launch.number] for launch in server.launches])
    if not setup:
        raise nothing
    if len([one for one in summary["servers"] if _generated(one)]) > 1:
        summary["notices"].append("It holds several servers; the one that generated most is used.")
    if len(data["setups"]) > 1:
        used = f"launch {launch_table.numbers(data, setup['launches'])}"
        summary["notices"].append(f"It holds unlike launches; only the setup that generated most is used ({used}).")
    return Side(chr(ord("A") + index), name, pool, setup | {"notices": data["notices"]}, summary)


def _gain_data(found: Gain | None) -> Data | None:
    if found is None:
        return None
    return {"gain": found.value, "low": found.low, "high": found.high, "within_noise": found.within_noise}


def _figure(pools: Sequence[Pool | None], name: str) -> Data:
    ratios = [getattr(pool, name) if pool else None for pool in pools]
    return {
        "values": [value_of(ratio) for ratio in ratios],
        "gains": [None, *(_gain_data(gain(ratios[0], ratio)) for ratio in ratios[1:])],
    }


def _by(splits: Sequence[dict[int, Pool]], key: str, figures: Sequence[str]) -> list[Data]:
    levels = sorted({level for split in splits for level in split})
    return [
        {key: level, **{f: _figure([split.get(level) for split in splits], FIGURES[f]) for f in figures}}
        for level in levels
    ]


def _change(value: float) -> str:
    return f"{value - 1:+.0%}".replace("-", "−")


def _split_of(first: Pool, other: Pool, total: Gain) -> str:
    """Says which of the rate's two factors the difference lies in."""
    steps = gain(first.steps, other.steps)
    per_step = gain(first.per_step, other.per_step)
    if steps is None or per_step is None or total.value == 1:
        return ""
    for name, part, rest in (("steps/s", steps, per_step), ("tokens/step", per_step, steps)):
        share = math.log(part.value) / math.log(total.value)
        only_real_change = rest.within_noise and part.within_noise is False
        if abs(1 - share) <= 1 - _ALL_OF_IT or (only_real_change and abs(1 - share) < 1 - _MOST_OF_IT):
            return f", all of it in {name}"
    return f": steps/s {_change(steps.value)}, tokens/step {_change(per_step.value)}"


def _power_limit(side: Side) -> str:
    return rig_rows(side.server, side.summary["gpus"])["Power limit"]


def _was_capped(side: Side) -> bool:
    gpus = gpus_used(side.server, side.summary["gpus"])
    return any(gpu["throttled_s"].get("capped", 0) > _CAPPED_SHARE * (gpu["busy_s"] or 0) for gpu in gpus)


def _cause(first: Side, other: Side) -> str:
    known_limits = {_power_limit(first), _power_limit(other)} - {"", UNKNOWN}
    if len(known_limits) == 2 and (_was_capped(first) or _was_capped(other)):
        held = other if _was_capped(other) else first
        free = first if held is other else other
        return f" {held.label} was held at {_power_limit(held)}, {free.label} at {_power_limit(free)}."
    if first.drafts != other.drafts:
        off, on = _drafting_last(first, other)
        return f" Speculation was on in {on.label}, and off in {off.label}."
    return ""


def _drafting_last(first: Side, other: Side) -> tuple[Side, Side]:
    return (first, other) if other.drafts else (other, first)


def _verdict(first: Side, other: Side) -> str:
    found = gain(first.pool.decode, other.pool.decode)
    if found is None:
        return f"{other.label} cannot be compared with {first.label}."
    if found.within_noise:
        return f"{other.label} decodes as fast as {first.label}, within noise ({_change(found.value)})."
    unsure = " There are too few requests to tell this from noise." if found.within_noise is None else ""
    size = f"{abs(found.value - 1):.0%} {'faster' if found.value > 1 else 'slower'}"
    return f"{other.label} is {size}{_split_of(first.pool, other.pool, found)}.{_cause(first, other)}{unsure}"


def _unlike(first: Side, other: Side) -> Iterator[str]:
    for what, (value, least) in _WORKLOAD.items():
        one = first.pool.median(value)
        two = other.pool.median(value)
        if one and two and max(one, two) > _UNLIKE * min(one, two) and abs(one - two) > least:
            medians = f"{fixed(one)} {what} in {first.label}, {fixed(two)} in {other.label}"
            yield f"The workloads are not alike: the median is {medians}."
    if not (first.pool.requests and other.pool.requests):
        yield f"{first.label} and {other.label} do not both tell their requests' sizes, so the workloads may differ."


def _speculation(first: Side, other: Side, depths: dict[str, dict[int, Pool]]) -> Iterator[Data]:
    if first.drafts == other.drafts:
        return
    off, on = _drafting_last(first, other)
    for band in sorted(depths[on.label].keys() & depths[off.label].keys()):
        if found := _gain_data(gain(depths[off.label][band].decode, depths[on.label][band].decode)):
            yield {"on": on.label, "off": off.label, "depth": band, **found, "below_one": found["gain"] < 1}


def compare(sides: Sequence[Side]) -> Data:
    first, *others = sides
    streams = groups.by_depth(first.pool)[0]
    depths = {side.label: groups.by_depth(side.pool, streams)[1] for side in sides}
    rigs = [rig_rows(side.server, side.summary["gpus"]) for side in sides]
    speculation = [row for other in others for row in _speculation(first, other, depths)]
    losses = [
        f"Speculation slows {row['on']} down at depth {depth_label(row['depth'])}: {row['gain']:.2f}× of {row['off']}."
        for row in speculation
        if row["below_one"] and not row["within_noise"]
    ]
    notices = [
        f"{side.label}: {text}" for side in sides for text in (*side.summary["notices"], *side.server["notices"])
    ]
    return {
        "schema": SCHEMA,
        "runs": [
            {
                "label": s.label,
                "name": s.name,
                "model": s.server["model"],
                "started_at": s.server["started_at"],
                "time_of_day": s.server["time_of_day"],
                "launches": s.server["launches"],
                "samples": len(s.pool.paces),
                "findings": s.summary["findings"],
            }
            for s in sides
        ],
        "verdicts": [_verdict(first, other) for other in others],
        "warnings": [*(text for other in others for text in _unlike(first, other)), *losses, *notices],
        "rig_differences": {
            key: [rig[key] or UNKNOWN for rig in rigs]
            for key in rigs[0]
            if len({rig[key] for rig in rigs} - {"", UNKNOWN}) > 1
        },
        "overall": {key: _figure([side.pool for side in sides], name) for key, name in FIGURES.items()},
        "by_depth": _by(list(depths.values()), "depth", ["decode_tps"]),
        "by_concurrency": _by(
            [groups.by_concurrency(side.pool) for side in sides], "streams", ["decode_tps", "aggregate_tps"]
        ),
        "speculation_by_depth": speculation,
    }


def below(comparison: Data, percent: float) -> list[str]:
    """The runs whose decode rate is under `percent` of the first's, by more than noise can explain."""
    gains = zip(comparison["runs"], comparison["overall"]["decode_tps"]["gains"], strict=True)
    return [
        f"{run['label']} decodes at {found['gain']:.1%} of A's rate, below {percent:g}%"
        for run, found in gains
        if found and 100 * found["gain"] < percent and not found["within_noise"]
    ]
