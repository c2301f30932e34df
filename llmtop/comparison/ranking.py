"""Which side of a comparison is best, or which ones tie, and by which rate."""

from collections.abc import Mapping, Sequence

from llmtop.comparison.close_calls import Standing, by_floor, by_prefill
from llmtop.comparison.gains import Pair, estimate, more_to_settle
from llmtop.comparison.ladder import unit_of
from llmtop.comparison.result import Compared, ComparedRun
from llmtop.comparison.sides import Side
from llmtop.comparison.verdicts import cache_shift, settling, spoiled_sentences, with_interval
from llmtop.figures.catalogue import AGGREGATE, CACHE_HIT_RATE, DECODE, SampleFigure
from llmtop.figures.stats import Ranking, ranked
from llmtop.units import listed

# A side is under load if this share of its samples overlapped others, or of its requests' time was spent in a queue.
_LOADED_SHARE = 0.25


def is_loaded(side: Side) -> bool:
    """Whether the rate of one stream falls short of telling how the server did."""
    samples = side.pool.samples
    overlapped = [sample for sample in samples if (sample.peak_streams or 1) > 1]
    queued_share = side.figures.time.queued_share or 0
    return len(overlapped) > _LOADED_SHARE * len(samples) or queued_share > _LOADED_SHARE or not side.pool.decode


def _streams(side: Side) -> float | None:
    return side.pool.median(lambda request: request.peak_streams)


def rank(sides: Sequence[Side], overall: Mapping[str, Compared]) -> tuple[SampleFigure, Ranking]:
    """Chooses the rate that tells most of these sides, and ranks them by it."""
    in_all = ranked([estimate(side.batches, AGGREGATE) for side in sides])
    per_stream = ranked([estimate(side.batches, DECODE) for side in sides])
    if len(in_all.order) < len(sides):
        # A log with no times has no rate in all, and rates per stream rank only at one number of streams.
        return (DECODE, per_stream) if len(set(map(_streams, sides))) == 1 else (AGGREGATE, ranked([]))
    if any(map(is_loaded, sides)):
        return AGGREGATE, in_all
    # What decodes fastest is not best if it lost more than that to a cache that misses.
    leader = per_stream.order[0]
    hit_rates = overall[CACHE_HIT_RATE.key].values
    misses = cache_shift((hit_rates[in_all.order[0]], hit_rates[leader]), None) < 0
    return (AGGREGATE, in_all) if misses and in_all.beats(leader) else (DECODE, per_stream)


def gates(first: Side, other: Side, pair: Pair) -> list[SampleFigure]:
    """Returns the rates that `--fail-below` holds against the first side's."""
    figures = []
    loaded = is_loaded(first) or is_loaded(other)
    # More slots lower the rate per stream by design.
    if not loaded or _streams(first) == _streams(other) or pair.gain(AGGREGATE) is None:
        figures.append(DECODE)
    if loaded or cache_shift(pair.values(CACHE_HIT_RATE), pair.gain(CACHE_HIT_RATE)) < 0:
        figures.append(AGGREGATE)
    return figures


def spoiled_conclusion(figure: SampleFigure, runs: Sequence[ComparedRun], sides: Sequence[Side]) -> str:
    """Names no winner, since a spoiled run may have been the best. The others can still be told apart."""
    again = listed([side.title for side in sides if side.is_spoiled])
    text = f"{spoiled_sentences(sides)} There is no winner until {again} can be run undisturbed."
    rest = ranked([None if side.is_spoiled else estimate(side.batches, figure) for side in sides])
    if len(rest.order) < 2 or rest.tied or (lead := rest.leads[rest.order[1]]) is None:
        return text
    leader, second = (runs[index].title for index in rest.order[:2])
    return f"{text} Of the others, {leader} is ahead of {second} ({with_interval(lead)})."


def standing(figure: SampleFigure, ranking: Ranking, runs: Sequence[ComparedRun], sides: Sequence[Side]) -> Standing:
    names = [f"{run.label} ({run.setup})" if run.setup and not run.given_name else run.title for run in runs]
    is_open = len(ranking.order) < len(sides) or any(lead and lead.is_open for lead in ranking.leads.values())
    decided = by_floor(sides, ranking, names) if is_open and ranking.best is None else None
    if decided is None and figure is DECODE:
        decided = by_prefill(sides, ranking, names)
    words = conclusion(figure, ranking, runs, sides, names)
    return decided or Standing(ranking.best, ranking.tied, words, is_level=bool(ranking.tied) and not is_open)


def speed_words(figure: SampleFigure, run: ComparedRun) -> str:
    return f"{figure.text(run.rate.value, run.rate.is_estimate)} {unit_of(figure)}"


def _with_lead(index: int, ranking: Ranking, runs: Sequence[ComparedRun]) -> str:
    lead = ranking.leads[index]
    return runs[index].title + (f" ({with_interval(lead)})" if lead else "")


def _open_rival(ranking: Ranking) -> int | None:
    return next((index for index, lead in ranking.leads.items() if lead and lead.is_open), None)


def lead_words(figure: SampleFigure, ranking: Ranking, runs: Sequence[ComparedRun]) -> str:
    """Says who leads, where that does not make a winner."""
    leader = runs[ranking.order[0]]
    leads = f"No winner yet: {leader.title} leads at {speed_words(figure, leader)}"
    rival = _open_rival(ranking)
    if rival is None:
        return f"{leads}."
    return f"{leads}, but its lead over {_with_lead(rival, ranking, runs)} may be chance."


def conclusion(
    figure: SampleFigure, ranking: Ranking, runs: Sequence[ComparedRun], sides: Sequence[Side], names: Sequence[str]
) -> str:
    if len(ranking.order) < 2:
        return "There is no winner: the runs have no rate that is known of all and can be ranked."
    leader, second, *_ = ranking.order
    speed = speed_words(figure, runs[leader])
    if not ranking.tied:
        return f"{names[leader]} wins, at {speed}, ahead of {_with_lead(second, ranking, runs)}."
    rival = _open_rival(ranking)
    if rival is None:
        return f"{listed([names[index] for index in ranking.tied])} tie: they are level, within 5% of {speed}."
    more = more_to_settle(sides[leader].batches, sides[rival].batches, figure)
    return lead_words(figure, ranking, runs) + settling(ranking.leads[rival], more)
