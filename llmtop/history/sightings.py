"""A launch as the model holds it, turned into what the index keeps."""

import json
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from llmtop.figures.json_form import to_json
from llmtop.figures.measuring import MeasuredServer
from llmtop.figures.speed_profile import SpeedProfile
from llmtop.figures.trials import server_of, sweep_results
from llmtop.history.entry import SWEEP_KEY, Clue, Entry, ServerKey, Sighting
from llmtop.history.holdings import LOG_IS_OVER, Holdings, log_work_in
from llmtop.model.launches.launch import Launch
from llmtop.model.requests.request import Request
from llmtop.model.server import Server
from llmtop.run import Run
from llmtop_parsers.events import Counters, Fault

# The process table gives a start to about a second.
_START_SLACK_S = 1.0
# A source may be read this long before the first tick.
_FIRST_TICK_S = 2.0


def _fullness(launch: Launch) -> tuple[float, ...]:
    """Ranks a sighting by how much it saw. The tokens that we saw made come first, since only they have rates."""
    totals = launch.totals(watched=True)
    counted = launch.routes.history.watched
    seen: list[float | None] = [launch.log_totals.generated, totals.generated_tokens_estimate]
    if counted:
        seen += [counted.generated, counted.streamed]
    return (
        max(tokens or 0 for tokens in seen),
        launch.log_totals.requests,
        totals.generated_tokens or 0,
        len(launch.settings),
    )


def _request_text(request: Request) -> str:
    """Returns a request's timings as a clue. They have two decimals of a millisecond, so no other shares them."""
    marks = request.slot, request.task, request.processed, request.prompt_seconds, request.generated
    return json.dumps(["request", *marks, request.decode_seconds])


def _timed(requests: Sequence[Request]) -> list[Request]:
    return [request for request in requests if request.in_log and request.decode_seconds]


def _counters_text(reading: Counters | None, less: Counters | None = None) -> str | None:
    """Returns a reading of the counters as a clue, where it has seconds, which no other launch shares."""
    if reading is None or not reading.decode_seconds:
        return None
    less = less or Counters()
    tokens = (reading.generated or 0) - (less.generated or 0)
    seconds = round(reading.decode_seconds - (less.decode_seconds or 0), 5)
    prompt_seconds = round((reading.prompt_seconds or 0) - (less.prompt_seconds or 0), 5)
    return (
        json.dumps(["counters", round(tokens), seconds, float(prompt_seconds)]) if seconds and prompt_seconds else None
    )


def _passed(launch: Launch, requests: Sequence[Request]) -> list[str]:
    history = launch.routes.history
    first_reading = _counters_text(history.latest, less=history.watched)
    return [*map(_request_text, _timed(requests)), *filter(None, [first_reading])]


def _clues(key: ServerKey, server: Server, launch: Launch, requests: Sequence[Request]) -> Iterator[Clue]:
    """Yields the clues by which another sighting of this launch can be known, the surest first."""

    def clue(kind: str, mark: object, since: float = 0.0, until: float = 0.0) -> Clue:
        text = json.dumps([kind, mark, *key[1:]])
        # A model that is loaded on demand is one launch in many processes, so another process does not rule it out.
        return Clue("load" if server.lifecycle.loads_on_demand else kind, text, since, until)

    process = launch.process
    if process and process.pids and process.started_at:
        yield clue("process", process.pids[0], process.started_at - _START_SLACK_S, process.started_at + _START_SLACK_S)
    logged = _timed(requests)
    if logged:
        yield Clue("first", _request_text(logged[0]))
        yield Clue("recent", _request_text(logged[-1]))
    address = key[0], launch.facts.model
    counters = launch.routes.history.latest
    if boot := launch.boot or (counters and counters.process_started_at):
        # Its kind holds the address, since only the start times of one address can contradict each other.
        yield clue(f"boot {key[0]}", boot)
    elif last_reading := _counters_text(counters):
        yield Clue("recent", last_reading)
    axis = server.clock.axis
    if not logged and axis and axis.axis != "requests" and launch.log_saw_it_serve and launch.ran_at is not None:
        stamp = launch.ran_at - axis.shift
        slack = _START_SLACK_S if axis.axis == "wall" else 0.001
        yield clue("stamp", launch.facts.model, stamp - slack, stamp + slack)
    until = _last_answered(server, launch)
    if launch.ran_at is not None and server.clock.live_since is not None and until is not None:
        since = max(launch.ran_at, server.clock.live_since)
        if since < until:
            yield clue("answered", address, since, until)


def _last_answered(server: Server, launch: Launch) -> float | None:
    """Returns when the launch last answered. An idle server's counters are seldom read, though it is seen to be up."""
    http = server.sources.get("http")
    if launch is server.launch and http and http.state == "ok" and server.now is not None:
        return server.now - _START_SLACK_S
    return launch.routes.read_at


def _time_of(server: Server, launch: Launch) -> float:
    start = launch.started_at
    if start and start.zoned and start.dated:
        return start.seconds
    seen = launch.began or launch.ran_at or server.first_time
    return seen if seen and server.clock.has_times else server.clock.live_since or time.time()


def _last_worked(server: Server, launch: Launch, requests: Sequence[Request]) -> float | None:
    if requests:
        return requests[-1].ended
    return server.active_at if launch is server.launch else launch.ended


def _log_end(server: Server, launch: Launch) -> str:
    if server.launches.log_has_left(launch):
        return LOG_IS_OVER
    last = next((one for one in reversed(server.requests) if one.in_log), None)
    fault = next((one.event for one in reversed(server.incidents) if isinstance(one.event, Fault)), None)
    running = sorted(one.task or 0 for one in server.ledger.running.values() if one.in_log)
    if last is None:
        # A log of intervals has no line that stands out.
        work: object = launch.readers.interval_log.totals.generated_tokens_estimate
    else:
        # An access log gives only each request's length.
        work = last.busy_seconds if last.task is None else _request_text(last)
    return json.dumps([work, running, fault, server.phase == "stopping"])


def _life_tokens(launch: Launch) -> float:
    latest = launch.routes.history.latest
    return (latest.generated or 0) + (latest.prompt_processed or 0) if latest else 0


def _was_seen_live(server: Server, launch: Launch) -> bool:
    since = server.clock.live_since
    return launch.ended is None or (since is not None and launch.ended >= since)


def _watched_from(server: Server) -> float | None:
    """Returns a time before the first reading of the server's counters, or the first line that was followed."""
    if server.clock.live_since is None:
        return None
    return max(server.clock.live_since - _FIRST_TICK_S, server.first_time or 0.0)


def _holdings(server: Server, launch: Launch, entry: Entry, *, has_remarks: bool) -> Holdings:
    live_since = server.clock.live_since
    worked_at = server.active_at if launch is server.launch else entry.ended_at
    saw_work = live_since is not None and (worked_at or -math.inf) >= live_since
    is_from_log = entry.totals["source"] == "log"
    # After a `Begin`, a log's past is left out too.
    counts_own_time = launch.routes.history.skipped_earlier_work or entry.totals["period"] == "watched"
    return Holdings(
        saw_events=saw_work or has_remarks,
        log_work=log_work_in(entry.totals),
        log_end=_log_end(server, launch),
        life_tokens=_life_tokens(launch),
        facts=entry.known_facts,
        is_whole=is_from_log and launch.log_saw_start and not (counts_own_time or entry.totals["is_lower_bound"]),
        since=_watched_from(server),
        until=server.now,
        counts_own_time=counts_own_time,
    )


class Sighter:
    """Turns a run's launches into sightings. It gives a launch again only once that has changed."""

    def __init__(self, run: Run) -> None:
        self._session = run.session
        self._tracker = run.tracker
        self._given: dict[tuple[ServerKey, int], object] = {}
        self._trials_given = 0

    def changed(self, wanted: Callable[[Server, Launch], bool]) -> list[tuple[ServerKey, Launch]]:
        if sweep := self._session.sweep:
            has_result = any(not cell.failure for trial in sweep.trials for cell in trial.cells)
            is_due = has_result and self._trials_given != len(sweep.trials)
            return [(SWEEP_KEY, server_of(self._session, "").launch)] if is_due else []
        found = []
        for key, server in self._session.by_key.items():
            remarks = self._remarks(server)
            for launch in server.launches:
                is_worth_keeping = wanted(server, launch) and (
                    launch.has_work or remarks[launch.number] or _life_tokens(launch)
                )
                if is_worth_keeping and self._given.get((key, launch.number)) != _state(server, launch, remarks):
                    found.append((key, launch))
        return found

    def _remarks(self, server: Server) -> Counter[int]:
        """Counts the marks that were dropped and the findings that arose while we watched, by the launch's number."""
        since = server.clock.live_since
        if since is None:
            return Counter()
        spans = [(mark.time, mark.time) for mark in self._session.marks]
        for finding in self._tracker.findings([server, *self._session.gpus_of(server)]):
            start, end = finding.spans[-1]
            if finding.about_gpu or start >= since:
                spans.append((start, math.inf if end is None else end))
        counts: Counter[int] = Counter()
        for launch in server.launches:
            if _was_seen_live(server, launch):
                ended = math.inf if launch.ended is None else launch.ended
                counts[launch.number] = sum(start <= ended and end >= (launch.began or 0.0) for start, end in spans)
        return counts

    def forget_current(self) -> None:
        self._trials_given = 0
        for key, server in self._session.by_key.items():
            self._given.pop((key, server.launch.number), None)

    def sight(self, launches: Sequence[tuple[ServerKey, Launch]], recording: str) -> list[Sighting]:
        if launches and (results := sweep_results(self._session)):
            # Loaded here, since it brings the comparisons with it, and few runs are sweeps.
            from llmtop.history.sweep_sighting import sweep_sighting

            self._trials_given = len(results.trials)
            return [sweep_sighting(results, recording)]
        servers = self._session.by_key
        measured = {key: MeasuredServer(self._session, servers[key]) for key in {key for key, _ in launches}}
        remarks = {key: self._remarks(servers[key]) for key in measured}
        sightings = []
        for key, launch in launches:
            sightings.append(self._sighting(key, launch, measured[key], recording, remarks[key][launch.number] > 0))
            self._given[key, launch.number] = _state(servers[key], launch, remarks[key])
        return sightings

    def _sighting(
        self, key: ServerKey, launch: Launch, measured: MeasuredServer, recording: str, has_remarks: bool
    ) -> Sighting:
        server = measured.server
        pool = measured.pools[launch.number]
        figures = measured.figures([measured.launches.index(launch)])
        summary = SpeedProfile.of(launch, measured.gpus, server.placement)
        entry = Entry(
            id=0,
            time=_time_of(server, launch),
            engine=server.engine,
            model=figures.model,
            build=launch.facts.build,
            started_at=figures.started_at,
            settings=dict(figures.settings),
            gpus=list(summary.gpus),
            totals=to_json(figures.totals),
            overall=to_json(figures.overall),
            summary=summary.to_json() | {"outcome": self._tracker.outcome(server, launch).to_json()},
            recording=recording,
            server=key,
            number=launch.number,
            ended_at=_last_worked(server, launch, pool.requests),
        )
        # They are many, so they are given only as a watch of the launch begins and as it ends.
        gives_passed = (key, launch.number) not in self._given or launch.ended is not None
        return Sighting(
            entry,
            list(_clues(key, server, launch, pool.requests)),
            _fullness(launch),
            _holdings(server, launch, entry, has_remarks=has_remarks),
            passed=_passed(launch, pool.requests) if gives_passed else (),
            has_work=launch.has_work,
            loads_on_demand=server.lifecycle.loads_on_demand,
        )


def _state(server: Server, launch: Launch, remarks: Counter[int]) -> object:
    log_is_over = server.launches.log_has_left(launch)
    return _fullness(launch), launch.ended, launch.loaded.facts, log_is_over, remarks[launch.number]
