"""A launch as the model holds it, turned into what the index keeps."""

import json
import time
from collections.abc import Callable, Iterator, Sequence

from llmtop.figures.json_form import to_json
from llmtop.figures.measuring import MeasuredServer
from llmtop.figures.speed_profile import SpeedProfile
from llmtop.history.entry import Clue, Entry, ServerKey, Sighting
from llmtop.model.launches.launch import Launch
from llmtop.model.requests.request import Request
from llmtop.model.server import Server
from llmtop.model.session import Session

# The process table gives a start to about a second.
_START_SLACK_S = 1.0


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


def _request_clue(kind: str, request: Request) -> Clue:
    """Returns a clue made of a request's timings. They have two decimals of a millisecond, so no other shares them."""
    marks = request.slot, request.task, request.processed, request.prompt_seconds, request.generated
    return Clue(kind, json.dumps(["request", *marks, request.decode_seconds]))


def _clues(key: ServerKey, server: Server, launch: Launch, requests: Sequence[Request]) -> Iterator[Clue]:
    """Yields the clues by which another sighting of this launch can be known, the surest first."""

    def clue(kind: str, mark: object, since: float = 0.0, until: float = 0.0) -> Clue:
        return Clue(kind, json.dumps([kind, mark, *key[1:]]), since, until)

    process = launch.process
    if process and process.pids and process.started_at:
        yield clue("process", process.pids[0], process.started_at - _START_SLACK_S, process.started_at + _START_SLACK_S)
    logged = [request for request in requests if request.in_log and request.decode_seconds]
    if logged:
        yield _request_clue("first", logged[0])
        yield _request_clue("recent", logged[-1])
    address = key[0], launch.facts.model
    counters = launch.routes.history.latest
    if boot := launch.boot or (counters and counters.process_started_at):
        # Its kind holds the address, since only the start times of one address can contradict each other.
        yield clue(f"boot {key[0]}", boot)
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
    # A log with no times of its own counts its requests instead.
    has_times = server.clock.axis is None or server.clock.axis.axis != "requests"
    seen = launch.began or launch.ran_at or server.first_time
    return seen if seen and has_times else server.clock.live_since or time.time()


def _last_worked(server: Server, launch: Launch, requests: Sequence[Request]) -> float | None:
    if requests:
        return requests[-1].ended
    return server.active_at if launch is server.launch else launch.ended


class Sighter:
    """Turns a session's launches into sightings. It gives a launch again only once that has changed."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._given: dict[tuple[ServerKey, int], object] = {}

    def changed(self, wanted: Callable[[Server, Launch], bool]) -> list[tuple[ServerKey, Launch]]:
        return [
            (key, launch)
            for key, server in self._session.by_key.items()
            for launch in server.launches
            if wanted(server, launch) and launch.has_work and self._given.get((key, launch.number)) != _state(launch)
        ]

    def forget_current(self) -> None:
        for key, server in self._session.by_key.items():
            self._given.pop((key, server.launch.number), None)

    def sight(self, launches: Sequence[tuple[ServerKey, Launch]], recording: str) -> list[Sighting]:
        servers = self._session.by_key
        measured = {key: MeasuredServer(self._session, servers[key]) for key in {key for key, _ in launches}}
        for key, launch in launches:
            self._given[key, launch.number] = _state(launch)
        return [self._sighting(key, launch, measured[key], recording) for key, launch in launches]

    def _sighting(self, key: ServerKey, launch: Launch, measured: MeasuredServer, recording: str) -> Sighting:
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
            summary=summary.to_json(),
            recording=recording,
            server=key,
            number=launch.number,
            ended_at=_last_worked(server, launch, pool.requests),
        )
        return Sighting(entry, list(_clues(key, server, launch, pool.requests)), _fullness(launch))


def _state(launch: Launch) -> object:
    return _fullness(launch), launch.ended, launch.loaded.facts
