"""Which side of a comparison is best, or which ones tie, and by which rate."""

from collections.abc import Sequence
from typing import NamedTuple

from llmtop.comparison import verdicts as words
from llmtop.comparison.gains import gain_data, measure_of, more_to_settle
from llmtop.comparison.sides import Side
from llmtop.figures.batches import Batches
from llmtop.figures.stats import gain
from llmtop.reports.data import Data
from llmtop.units import rate

# A side is under load if this share of its samples overlapped others, or of its requests' time was spent in a queue.
_LOADED_SHARE = 0.25


class Ranking(NamedTuple):
    key: str
    # The sides that have the rate, fastest first, and the leader's gain over each of the others.
    order: list[int]
    leads: dict[int, Data | None]

    @property
    def tied(self) -> list[int]:
        """The leader and all that it is not shown to beat. It is empty if there are none of those."""
        others = [index for index in self.order[1:] if not words.is_real(self.leads[index])]
        return sorted([self.order[0], *others]) if others else []

    @property
    def best(self) -> int | None:
        return self.order[0] if len(self.order) > 1 and not self.tied else None


def is_loaded(side: Side) -> bool:
    """Whether the rate of one stream falls short of telling how the server did."""
    samples = side.pool.requests or side.pool.paces
    overlapped = [sample for sample in samples if (sample.peak_streams or 1) > 1]
    queued_share = side.server["time"]["queued_share"] or 0
    return len(overlapped) > _LOADED_SHARE * len(samples) or queued_share > _LOADED_SHARE or not side.pool.decode


def _ranking(batches: Sequence[Batches], key: str) -> Ranking:
    ratios = {index: found for index, one in enumerate(batches) if (found := one.ratio(measure_of(key)))}
    order = sorted(ratios, key=lambda index: -ratios[index].value)
    return Ranking(key, order, {index: gain_data(gain(ratios[index], ratios[order[0]])) for index in order[1:]})


def _streams(side: Side) -> float | None:
    return side.pool.median(lambda request: request.peak_streams)


def rank(sides: Sequence[Side], batches: Sequence[Batches], overall: Data) -> Ranking:
    in_all = _ranking(batches, "aggregate_tps")
    per_stream = _ranking(batches, "decode_tps")
    if len(in_all.order) < len(sides):
        # A log with no times has no rate in all, and rates per stream rank only at one number of streams.
        return per_stream if len(set(map(_streams, sides))) == 1 else Ranking("aggregate_tps", [], {})
    if any(map(is_loaded, sides)):
        return in_all
    # What decodes fastest is not best if it lost more than that to a cache that misses.
    leader = per_stream.order[0]
    hit_rates = overall["cache_hit_rate"]["values"]
    misses = words.cache_shift((hit_rates[in_all.order[0]], hit_rates[leader]), None) < 0
    return in_all if misses and words.is_real(in_all.leads.get(leader)) else per_stream


def gates(first: Side, other: Side, values: Data, gains: Data) -> list[str]:
    """The rates that `--fail-below` holds against the first side's."""
    keys = []
    loaded = is_loaded(first) or is_loaded(other)
    # More slots lower the rate per stream by design.
    if not loaded or _streams(first) == _streams(other) or gains["aggregate_tps"] is None:
        keys.append("decode_tps")
    if loaded or words.cache_shift(values["cache_hit_rate"], gains["cache_hit_rate"]) < 0:
        keys.append("aggregate_tps")
    return keys


def _listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}"


def conclusion(ranking: Ranking, runs: Sequence[Data], batches: Sequence[Batches]) -> str:
    if len(ranking.order) < 2:
        return "There is no winner: the runs have no rate that is known of all and can be ranked."
    names = [f"{run['label']} ({run['setup']})" if run["setup"] else run["label"] for run in runs]
    leader, second, *_ = ranking.order
    unit = "tok/s in all" if ranking.key == "aggregate_tps" else "tok/s"
    speed = f"{rate(runs[leader]['rate']['value'], runs[leader]['rate']['is_estimate'])} {unit}"
    lead = ranking.leads[second]
    margin = f" ({words.with_interval(lead)})" if lead else ""
    if not ranking.tied:
        return f"{names[leader]} wins, at {speed}, ahead of {runs[second]['label']}{margin}."
    tied = _listed([names[index] for index in ranking.tied])
    undecided = [index for index in ranking.order[1:] if words.is_open(ranking.leads[index])]
    if not undecided:
        return f"{tied} tie: they are level, within 5% of {speed}."
    rival = undecided[0]
    more = words.settling(more_to_settle(batches[leader], batches[rival], ranking.key))
    lead = ranking.leads[rival]
    margin = f" ({words.with_interval(lead)})" if lead else ""
    doubt = f"{runs[leader]['label']} leads at {speed}, but cannot be told from {runs[rival]['label']}{margin}"
    return f"{tied} tie: {doubt}.{more}"
