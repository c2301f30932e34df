"""Runs the rounds, until the question is settled or the time is up."""

import asyncio
from collections import deque
from collections.abc import Sequence

from llmtop.bench.trial import Trials
from llmtop.comparison.standings import standings_of
from llmtop.figures.batches import MIN_LAUNCHES
from llmtop.figures.trials import SweepResults, sweep_results
from llmtop.host_words import disturbance_words
from llmtop.records import Ending, SweepEnd
from llmtop.units import duration


def _results(trials: Trials) -> SweepResults:
    results = sweep_results(trials.monitor.run.session)
    assert results, "the plan is recorded before the first round"
    return results


def _warn_of_short_time(trials: Trials, turn_s: float) -> None:
    """It is better to learn now than at the end that the time cannot be enough."""
    needed_s = MIN_LAUNCHES * len(trials.plan.setups) * turn_s
    if needed_s > trials.plan.max_time_s:
        least = f"the {MIN_LAUNCHES} rounds that an answer needs take {duration(needed_s, estimated=True)}"
        trials.progress.tell(f"at this pace {least}; raise --max-time, or lower --tokens or --depth")


async def _run_round(trials: Trials, number: int, setups: Sequence[int]) -> None:
    """Gives each setup its turn. One that was spoiled goes again after the others, when the cause may have passed."""
    progress = trials.progress
    progress.begin_round(number)
    waiting = deque(setups)
    while waiting:
        index = waiting.popleft()
        name = progress.setup = trials.plan.setups[index].name
        started = trials.monitor.hub.now()
        trial = await trials.run(index, number, _results(trials).setups[index].failures)
        results = _results(trials)
        progress.take(results)
        if trial.failure:
            progress.tell_of_failure(name, "", trial.failure)
        elif trial.disturbance and not results.failure_of(results.setups[index]):
            progress.tell(f"{name or 'the round'} is run again, since {disturbance_words(trial.disturbance)}")
            waiting.append(index)
        elif len(results.trials) == 1 and results.setups[index].rounds(results.points):
            _warn_of_short_time(trials, trials.monitor.hub.now() - started)
    progress.end_round()


async def run_rounds(trials: Trials) -> None:
    hub = trials.monitor.hub
    ending: Ending = "stopped"
    try:
        async with asyncio.timeout(trials.plan.max_time_s):
            await trials.monitor.caught_up.wait()
            number = 0
            while (standings := standings_of(_results(trials))).open:
                number += 1
                await _run_round(trials, number, standings.open)
        ending = "settled" if standings.is_settled else "failed"
    except TimeoutError:
        ending = "time"
    finally:
        hub.emit(SweepEnd(hub.now(), ending))
