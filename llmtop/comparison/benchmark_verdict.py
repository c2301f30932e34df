"""A benchmark's answer in words: who won, where another is ahead, and why it ended."""

from collections.abc import Iterable, Iterator, Sequence

from llmtop.comparison import ranking
from llmtop.comparison.close_calls import Standing
from llmtop.comparison.gains import estimate
from llmtop.comparison.ladder import point_words
from llmtop.comparison.result import ComparedRun
from llmtop.comparison.sides import Side
from llmtop.comparison.standings import Standings
from llmtop.comparison.verdicts import change, spoiled_sentences
from llmtop.figures.catalogue import PREFILL, SampleFigure
from llmtop.figures.stats import LEVEL, Gain, Ranking, ranked
from llmtop.figures.trials import Point, SweepResults
from llmtop.units import listed, plural

# Where prompts take less of the requests' time than this, their rate is no reason to choose a setup.
_LEAST_PREFILL_SHARE = 0.1


def _is_clear(lead: Gain | None) -> bool:
    """Whether a lead is sure to be over 5%. A side question needs that, or asking many would breed false answers."""
    return lead is not None and lead.low is not None and lead.low > LEVEL


def _among(results: SweepResults, setups: Sequence[int], points: Sequence[Point], figure: SampleFigure) -> Ranking:
    batches = (setup.batches(points) if index in setups else None for index, setup in enumerate(results.setups))
    return ranked([estimate(one, figure) for one in batches])


def _by_prefill_rate(results: SweepResults, setups: Sequence[int]) -> Ranking:
    """Only prompts that were read alone count. Several at once each seem slower, though together they may be faster."""

    def is_alone(point: Point) -> bool:
        pools = (results.setups[index].batches([point]).pool for index in setups)
        return all(request.peak_streams == 1 for pool in pools for request in pool.requests)

    return _among(results, setups, list(filter(is_alone, results.points)), PREFILL)


def _prefill_matters(results: SweepResults, setup: int) -> bool:
    requests = results.setups[setup].batches(results.points).pool.requests
    prompts_s = sum(one.prompt_seconds or 0.0 for one in requests)
    replies_s = sum(one.decode_seconds or 0.0 for one in requests)
    return prompts_s > _LEAST_PREFILL_SHARE * (prompts_s + replies_s)


def _exceptions(results: SweepResults, order: Sequence[int], sides: Sequence[Side], *, has_won: bool) -> Iterator[str]:
    """Tells where another setup is clearly ahead of the leader and, unless that has won anyway, where it is ahead."""
    figure = results.ranking_figure
    points = results.points if len(results.points) > 1 else ()
    places = {point_words(point, results.grid): _among(results, order, [point], figure) for point in points}
    if _prefill_matters(results, order[0]):
        places["in prefill"] = _by_prefill_rate(results, order)
    found: dict[tuple[int, int], list[str]] = {}
    for place, here in places.items():
        if len(here.order) < 2 or (here.order[0] == order[0] and has_won):
            continue
        behind = here.order[1] if here.order[0] == order[0] else order[0]
        if (lead := here.leads.get(behind)) and _is_clear(lead):
            found.setdefault((here.order[0], behind), []).append(f"{place} ({change(lead.value)})")
    for (ahead, behind), where in found.items():
        yield f"{sides[ahead].title} is ahead of {sides[behind].title} {listed(where)}."


def winner(results: SweepResults, standings: Standings) -> int | None:
    """Returns the setup that has won, if any. A tie goes to the one that clearly reads prompts fastest."""
    is_spoiled = any(setup.disturbance and not results.failure_of(setup) for setup in results.setups)
    if is_spoiled or not standings.is_settled or len(results.setups) == 1:
        return None
    tied = standings.ranking.tied
    if not tied:
        return standings.ranking.order[0]
    prefill = _by_prefill_rate(results, tied)
    is_clear = len(prefill.order) == len(tied) and all(map(_is_clear, prefill.leads.values()))
    return prefill.order[0] if is_clear and _prefill_matters(results, prefill.order[1]) else None


def _prefill_win(results: SweepResults, tied: Sequence[int], sides: Sequence[Side]) -> str:
    prefill = _by_prefill_rate(results, tied)
    best, second, *_ = prefill.order
    lead = prefill.leads[second]
    assert lead is not None
    level = f"{listed([sides[index].title for index in tied])} are level otherwise"
    return f"{sides[best].title} wins on prefill, at {change(lead.value)} on {sides[second].title}; {level}."


def _alone(run: ComparedRun, figure: SampleFigure, others: Sequence[ComparedRun]) -> str:
    speed = ranking.speed_words(figure, run)
    if not others:
        return f"{run.setup} gives {speed}." if run.setup else f"It gives {speed}."
    rest = "could do the whole load" if all(one.failure for one in others) else "has a result yet"
    return f"{run.title} gives {speed}, and no other setup {rest}."


def _ending(results: SweepResults, standings: Standings) -> str:
    if standings.is_settled:
        return f"Settled after {plural(results.round, 'round')}."
    if results.ending == "failed":
        return ""
    reached = f"in round {max(1, results.round)}"
    if results.ending == "time":
        return f"Not settled when --max-time ran out, {reached}. Give it longer, or a quieter machine."
    return f"Stopped before it was settled, {reached}."


def _outcome(
    results: SweepResults, standings: Standings, runs: Sequence[ComparedRun], sides: Sequence[Side]
) -> Standing:
    order = standings.ranking.order
    figure = results.ranking_figure
    best = winner(results, standings)
    if spoiled := [side for side, run in zip(sides, runs, strict=True) if side.is_spoiled and not run.failure]:
        return Standing(None, [], f"{spoiled_sentences(spoiled)} No undisturbed round was had in time.")
    if not order:
        if results.ending == "failed":
            return Standing(None, [], "Every setup failed." if len(runs) > 1 else "It failed.")
        return Standing(None, [], "No setup got through the whole load." if results.trials else "")
    if len(order) == 1:
        others = [run for index, run in enumerate(runs) if index != order[0]]
        return Standing(best, [], _alone(runs[order[0]], figure, others))
    if not standings.is_settled:
        return Standing(None, standings.ranking.tied, ranking.lead_words(figure, standings.ranking, runs))
    tied = standings.ranking.tied
    if tied and best is not None:
        return Standing(best, [], _prefill_win(results, tied, sides))
    names = [run.title for run in runs]
    words = ranking.conclusion(figure, standings.ranking, runs, sides, names)
    return Standing(best, tied, words, is_level=bool(tied))


def standing(
    results: SweepResults, standings: Standings, runs: Sequence[ComparedRun], sides: Sequence[Side]
) -> Standing:
    found = _outcome(results, standings, runs, sides)
    exceptions: Iterable[str] = ()
    # A winner on prefill has been explained already.
    if standings.ranking.order and found.best in (None, standings.ranking.best):
        exceptions = _exceptions(results, standings.ranking.order, sides, has_won=found.best is not None)
    ending = _ending(results, standings)
    return found._replace(conclusion=" ".join(filter(None, [found.conclusion, *exceptions, ending])))
