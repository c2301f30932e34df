"""How far a benchmark has come, for the screen or for lines on standard error."""

import asyncio
import sys
import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

from llmtop.comparison.gains import compared, estimate
from llmtop.comparison.ladder import unit_of
from llmtop.comparison.standings import standings_of
from llmtop.comparison.verdicts import change
from llmtop.figures.trials import SweepResults
from llmtop.units import elapsed, rate

Place = Literal["leads", "open", "dropped", "spoiled", "failed"]


class Entrant(NamedTuple):
    name: str
    # Its rate so far, and how far that is behind the leader's.
    figures: str
    place: Place

    @property
    def text(self) -> str:
        return " ".join(filter(None, [self.name, self.figures, "" if self.place in ("leads", "open") else self.place]))


def _entrants(results: SweepResults) -> list[Entrant]:
    """Returns the setups that have been tried, the leader first."""
    standings = standings_of(results)
    order = standings.ranking.order
    rates = [estimate(setup.batches(results.points), results.ranking_figure) for setup in results.setups]
    values, gains, _ = compared(rates, order[0] if order else 0)
    entrants = []
    for index in [*order, *(index for index in range(len(rates)) if index not in order)]:
        setup = results.setups[index]
        name = results.plan.setups[index].name
        gain = gains[index]
        if results.failure_of(setup):
            entrants.append(Entrant(name, "", "failed"))
        elif setup.disturbance:
            entrants.append(Entrant(name, "", "spoiled"))
        elif index in order[:1]:
            entrants.append(Entrant(name, f"{rate(values[index])} {unit_of(results.ranking_figure)}", "leads"))
        elif gain:
            entrants.append(Entrant(name, change(gain.value), "dropped" if index in standings.beaten else "open"))
    return entrants


class Progress:
    def __init__(self, max_time_s: float, *, is_on_screen: bool) -> None:
        self.is_on_screen = is_on_screen
        self.round = 1
        self.setup = ""
        self.activity = ""
        self.entrants: Sequence[Entrant] = ()
        # For the screen: the latest thing that went wrong in this round or the last.
        self.notice = ""
        # The screen waits for this, so that sudo can ask for its password first.
        self.has_set_up = asyncio.Event()
        self._deadline = time.monotonic() + max_time_s
        self._notice_round = 0

    @property
    def time_left(self) -> str:
        return elapsed(self._deadline - time.monotonic())

    def begin_round(self, number: int) -> None:
        self.round = number
        if number > self._notice_round + 1:
            self.notice = ""

    def tell(self, notice: str) -> None:
        self.notice = notice
        self._notice_round = self.round
        self._print(notice)

    def tell_of_failure(self, name: str, where: str, reason: str) -> None:
        self.tell(": ".join(filter(None, [" ".join(filter(None, [name, where])), reason])))

    def take(self, results: SweepResults) -> None:
        self.entrants = _entrants(results)

    def end_round(self) -> None:
        standings = ", ".join(entrant.text for entrant in self.entrants)
        self._print(f"round {self.round}: {standings}; {self.time_left} left at most")

    def _print(self, text: str) -> None:
        if not self.is_on_screen:
            print(f"llmtop: {text}", file=sys.stderr, flush=True)
