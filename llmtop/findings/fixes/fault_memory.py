"""Remembers one server's faults, so that a later launch can be held against them."""

from collections.abc import Callable, Iterator, Sequence

from llmtop.figures.speed_profile import SpeedProfile, machine_of
from llmtop.findings.fixes.outcomes import EarlierLaunch, Fault, Outcome, Precedents, precedents_among
from llmtop.findings.speed.usual_day import PastLaunch
from llmtop.model.launches.launch import Launch
from llmtop.model.launches.sequence import MAX_LAUNCHES
from llmtop.model.server import Server

# How many launches back a fault is looked for: in this run, and again in the history.
_LOOK_BACK = 16


class FaultMemory:
    def __init__(
        self,
        faults_of: Callable[[Launch], tuple[Fault, ...]] = lambda _: (),
        outcome_of: Callable[[Launch], Outcome] = lambda _: Outcome(),
    ) -> None:
        self.of = faults_of
        self._outcome_of = outcome_of
        self._before: dict[Launch, Precedents] = {}
        # The launches of this run that are over. None for one with nothing to tell.
        self._ended: dict[Launch, EarlierLaunch | None] = {}
        self._recalled_for: tuple[object, ...] = ()

    def before(self, launch: Launch) -> Precedents:
        return self._before.get(launch, {})

    def recall(self, server: Server, past: Sequence[PastLaunch]) -> None:
        """Finds the precedents of the present launch, again whenever more is known of it or of those before."""
        launch = server.launch
        facts = launch.loaded.facts
        question = launch, server.launches.of_log, facts.model, id(past)
        if question == self._recalled_for:
            return
        self._recalled_for = question
        machine = machine_of(server.placement)
        stored = [one for one in past if one.summary.machine == machine]
        earlier = list(self._of_this_run(server))
        earlier += (EarlierLaunch(one.name, one.summary, one.outcome) for one in stored[:_LOOK_BACK])
        found = precedents_among(one for one in earlier if one.profile.facts.model == facts.model)
        if len(self._before) > MAX_LAUNCHES:
            del self._before[next(iter(self._before))]
        self._before.pop(launch, None)
        if found:
            self._before[launch] = found

    def _of_this_run(self, server: Server) -> Iterator[EarlierLaunch]:
        """Yields the launches before the present one, newest first."""
        launches = server.launches
        last = server.launch.number - 1
        known = self._ended
        self._ended = {}
        for launch in filter(None, map(launches.numbered, range(last, last - _LOOK_BACK, -1))):
            earlier = known[launch] if launch in known else self._told_by(launch, launches.name_of(launch.number))
            if launches.log_has_left(launch) or not server.has_log:
                self._ended[launch] = earlier
            if earlier:
                yield earlier

    def _told_by(self, launch: Launch, name: str) -> EarlierLaunch | None:
        outcome = self._outcome_of(launch)
        return EarlierLaunch(name, SpeedProfile.of(launch), outcome) if any(outcome) else None
