"""Hands a live run the stored launches that came before each of its own."""

import contextlib
from collections.abc import Collection
from datetime import date
from functools import partial
from typing import TYPE_CHECKING

from llmtop.figures.speed_profile import SpeedProfile
from llmtop.findings.fixes.outcomes import Outcome
from llmtop.findings.speed.usual_day import PastLaunch
from llmtop.history.entry import Entry
from llmtop.model.launches.launch import Launch
from llmtop.model.launches.setup import differences
from llmtop.model.server import Server
from llmtop.monitor import Monitor
from llmtop.run import Run
from llmtop.sources.hub import next_tick, off_loop

if TYPE_CHECKING:
    from llmtop.history.store import Store

_LOOK_S = 1.0
_MAX_LAUNCHES = 300
# The process table, the log and the routes put one launch's start this far apart at most.
_START_SLACK_S = 3.0


def _when(day: date, today: date) -> str:
    if day == today:
        return "earlier today"
    return f"on {day.day} {day:%B}" if day.year == today.year else f"on {day.day} {day:%B %Y}"


def _is_earlier(entry: Entry, stored: SpeedProfile, now: SpeedProfile, started_at: float | None) -> bool:
    """Whether a stored launch came before this one.

    An earlier watch may have stored this very launch. With no start to go by, only a change rules that out.
    """
    if started_at is None:
        return bool(differences(stored.setup, now.setup))
    return entry.time < started_at - _START_SLACK_S


def past_launches(
    store: "Store", now: SpeedProfile, started_at: float | None, own_ids: Collection[int]
) -> list[PastLaunch]:
    """Returns the stored launches of this model that came before, newest first. It blocks."""
    found = []
    today = date.today()
    for entry in reversed(store.launches(model=now.facts.model, limit=_MAX_LAUNCHES)):
        stored = entry.profile
        if stored and entry.id not in own_ids and _is_earlier(entry, stored, now, started_at):
            with contextlib.suppress(ValueError, OverflowError):
                day = date.fromtimestamp(entry.time)
                outcome = Outcome.from_json(entry.summary.get("outcome"))
                found.append(PastLaunch(f"@{entry.id}", _when(day, today), day.toordinal(), stored, outcome))
    return found


def _started_at(launch: Launch) -> float | None:
    start = launch.started_at
    return start.seconds if start and start.zoned and start.dated else None


def recall_at_end(run: Run, own_ids: Collection[int]) -> None:
    """Gives the last launches their predecessors, since a short run may end before that was done. It blocks."""
    from llmtop.history.store import HistoryError, Store

    for server in run.session.servers:
        launch = server.launch
        if own_ids and launch.facts.model is not None:
            with contextlib.suppress(HistoryError):
                past = past_launches(Store(), SpeedProfile.of(launch), _started_at(launch), own_ids)
                run.tracker.remember(server, launch, past)


async def recall_earlier_days(monitor: Monitor, own_ids: Collection[int]) -> None:
    """Gives each new launch of the run its stored predecessors.

    Runs until it is cancelled. `own_ids` grows as the run's own launches are stored.
    """
    await monitor.caught_up.wait()
    # The writer goes first: it mends a damaged index and says so, and finds an earlier watch's entry of this launch.
    while not own_ids:
        await next_tick(_LOOK_S)
    # Loaded here, so that the screen does not wait for SQLite as it starts.
    from llmtop.history.store import HistoryError, Store

    store = Store()
    run = monitor.run
    asked: dict[Server, tuple[object, ...]] = {}
    while True:
        for server in run.session.servers:
            launch = server.launch
            question = (launch, launch.facts.model, launch.facts.build, _started_at(launch), len(own_ids))
            if launch.facts.model is None or asked.get(server) == question:
                continue
            asked[server] = question
            read = partial(past_launches, store, SpeedProfile.of(launch), _started_at(launch), set(own_ids))
            # The writer of the history tells of its faults.
            with contextlib.suppress(HistoryError):
                run.tracker.remember(server, launch, await off_loop(read))
        await next_tick(_LOOK_S)
