"""Where a benchmark stands after its trials so far: which setups need another round, and whether it is settled."""

from collections.abc import Sequence
from typing import NamedTuple

from llmtop.comparison.gains import estimate
from llmtop.figures.batches import MIN_LAUNCHES
from llmtop.figures.stats import LEVEL, Estimate, Ranking, interval, ranked
from llmtop.figures.trials import SetupResults, SweepResults


class Standings(NamedTuple):
    # Of the setups that can win.
    ranking: Ranking
    # Those that the next round must measure. With none, the benchmark is over.
    open: Sequence[int]
    # Those that have clearly lost.
    beaten: Sequence[int]

    @property
    def is_settled(self) -> bool:
        return bool(self.ranking.order) and not self.open


def _is_precise(rate: Estimate) -> bool:
    high = interval(rate)[1]
    return high is not None and high <= LEVEL * rate.value


def stand(rates: Sequence[Estimate | None], running: Sequence[int]) -> Standings:
    """Judges the setups by their rates. `running` are those that have not failed, whether or not they have one yet.

    Nothing is kept from one round to the next, so a setup that was dropped returns if the leader falls back to it.
    """
    known = {index: rate for index in running if (rate := rates[index])}
    ranking = ranked([known.get(index) for index in range(len(rates))])
    new = [index for index in running if index not in known or known[index].n < MIN_LAUNCHES]
    if not ranking.order or ranking.order[0] in new:
        return Standings(ranking, running, [])
    leader = ranking.order[0]
    if len(rates) == 1:
        return Standings(ranking, [] if _is_precise(known[leader]) else [leader], [])
    beaten = [index for index in running if index not in new and ranking.beats(index)]
    unsure = [index for index, lead in ranking.leads.items() if lead is None or lead.is_open]
    # Those that are level go on too, since one of them may be the next leader.
    contenders = [index for index in running if index not in beaten]
    return Standings(ranking, contenders if new or unsure else [], beaten)


def standings_of(results: SweepResults) -> Standings:
    figure = results.ranking_figure

    def rate(setup: SetupResults) -> Estimate | None:
        return None if setup.disturbance else estimate(setup.batches(results.points), figure)

    running = [index for index, setup in enumerate(results.setups) if not results.failure_of(setup)]
    return stand(list(map(rate, results.setups)), running)
