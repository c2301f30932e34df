"""A benchmark's trials as samples: one pool for each setup, round and point of the grid."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

from llmtop.figures.batches import Batches
from llmtop.figures.catalogue import AGGREGATE, DECODE, SampleFigure
from llmtop.figures.measuring import MeasuredServer
from llmtop.figures.pool import Pool, by_mark, joined, measured
from llmtop.figures.stats import Ratio, ratio
from llmtop.model.requests.request import Request
from llmtop.model.server import Retention, Server
from llmtop.model.session import Session
from llmtop.model.sweep import SweepLog
from llmtop.records import BENCH_GROUP, CellRun, Disturbance, Exchange, Trial


class Point(NamedTuple):
    """A point of the grid. A depth of 0 means the prompts as they are."""

    streams: int
    depth: int


def grid(streams: Sequence[int], depths: Sequence[int]) -> list[Point]:
    return [Point(*pair) for pair in product(streams, depths)]


def _request(exchange: Exchange, cell: CellRun) -> Request:
    """Takes the server's own timings where the reply had them, so that they agree with its log."""
    request = Request(0, None, None, exchange.sent, "completed", exchange.ended)
    request.first_token_at = exchange.first_token
    request.peak_streams = cell.streams
    request.busy_seconds = (cell.ended - cell.started) / len(cell.exchanges)
    request.generated = exchange.generated
    request.drafted = exchange.drafted
    request.accepted = exchange.accepted
    request.prompt_size = exchange.prompt_tokens
    request.cached = exchange.cached
    if exchange.prompt_tokens:
        request.processed = max(0, exchange.prompt_tokens - (exchange.cached or 0))
    request.prompt_seconds = exchange.prompt_seconds
    # Beside other streams, the wait for the first token holds their prompts too.
    if exchange.prompt_seconds is None and cell.streams == 1:
        request.prompt_seconds = max(0.0, exchange.first_token - exchange.sent)
    request.decode_tps = exchange.decode_tps
    if exchange.decode_tps is None and exchange.ended > exchange.first_token and exchange.generated > 1:
        request.decode_tps = (exchange.generated - 1) / (exchange.ended - exchange.first_token)
    request.decode_seconds = exchange.generated / request.decode_tps if request.decode_tps else None
    request.conclude()
    if request.pace and exchange.decode_tps is None:
        # Nothing tells how many tokens a step gave.
        request.pace = request.pace._replace(steps=None, estimated=exchange.is_estimate)
    return request


def mark_of(setup_name: str) -> str:
    """Returns the mark under which a setup's load is recorded."""
    return setup_name or "measured"


def server_of(session: Session, child: str) -> Server:
    """Returns the server that a benchmark watched, or a blank one if none was ever seen."""
    return session.find(BENCH_GROUP, child) or Server(BENCH_GROUP, BENCH_GROUP, Retention(0))


def blank_server() -> MeasuredServer:
    """Returns a server of which nothing is known."""
    session = Session(Retention(0), lambda _: None)
    return MeasuredServer(session, server_of(session, ""))


def served_in(pool: Pool, cell: CellRun) -> Pool:
    """Returns those of a server's samples that came of the user's own load in a cell."""
    if pool.requests:
        return Pool([request for request in pool.requests if cell.after_request < request.number <= cell.last_request])
    return Pool([], (pace for pace in pool.paces if cell.started < pace.end <= cell.ended))


def client_wait(pool: Pool) -> Ratio | None:
    """Returns the mean time from sending a request to its first token."""
    return ratio((one.first_token_at - one.started, 1) for one in pool.requests if one.first_token_at and one.started)


class SetupResults:
    """One setup's trials. Those that were spoiled count only while it has no other."""

    def __init__(self, session: Session, trials: Sequence[Trial], served: Mapping[str, Pool] | None) -> None:
        self._session = session
        self._served = served
        done = [trial for trial in trials if any(not cell.failure for cell in trial.cells)]
        clean = [trial for trial in done if trial.disturbance is None]
        self.counted = clean or done
        self.spoiled = [trial for trial in done if trial.disturbance]
        self.failure = next((trial.failure for trial in trials if trial.failure), "")
        cells = (cell for trial in trials for cell in trial.cells)
        self.failures = {Point(cell.streams, cell.depth): cell.failure for cell in cells if cell.failure}

    @property
    def disturbance(self) -> Disturbance | None:
        return self.counted[-1].disturbance if self.counted else None

    def _pool(self, trial: Trial, cell: CellRun) -> Pool:
        if self._served is None:
            return Pool([_request(exchange, cell) for exchange in cell.exchanges])
        return served_in(self._served[trial.child], cell)

    @cached_property
    def _pools(self) -> list[dict[Point, Pool]]:
        return [
            {Point(cell.streams, cell.depth): self._pool(trial, cell) for cell in trial.cells if not cell.failure}
            for trial in self.counted
        ]

    def rounds(self, points: Sequence[Point]) -> list[Pool]:
        """Returns a pool for each trial that did all these points."""
        whole = (pools for pools in self._pools if points and all(point in pools for point in points))
        return [joined([pools[point] for point in points]) for pools in whole]

    def batches(self, points: Sequence[Point]) -> Batches:
        return Batches.of_rounds(self.rounds(points))

    @property
    def is_of_load_command(self) -> bool:
        return self._served is not None

    def served_under(self, mark: str) -> Pool:
        """Returns the server's own samples, which know their power limit."""
        return by_mark(self.measured.pool(self.launches)).get(mark, Pool([]))

    @property
    def has_server_timings(self) -> bool:
        exchanges = (one for trial in self.counted for cell in trial.cells for one in cell.exchanges)
        return all(one.prompt_seconds is not None for one in exchanges)

    @cached_property
    def measured(self) -> MeasuredServer:
        """The server that did its work. It is a blank one if none was done."""
        if self.counted:
            return MeasuredServer(self._session, server_of(self._session, self.counted[-1].child))
        return blank_server()

    @property
    def launches(self) -> list[int]:
        """The indices of the launches that its counted trials ran on."""
        numbers = {trial.launch for trial in self.counted}
        return [index for index, launch in enumerate(self.measured.launches) if launch.number in numbers] or [0]


class SweepResults:
    def __init__(self, session: Session, log: SweepLog) -> None:
        self.plan = log.plan
        self.ending = log.ending
        self.trials = list(log.trials)
        self.grid = grid(log.plan.streams, log.plan.depths)
        served = None
        if log.plan.has_load_command:
            served = {child: measured(server_of(session, child), 0) for child in {one.child for one in log.trials}}
        self.setups = [
            SetupResults(session, [trial for trial in log.trials if trial.setup == index], served)
            for index in range(len(log.plan.setups))
        ]

    @property
    def round(self) -> int:
        return max((trial.round for trial in self.trials), default=0)

    @cached_property
    def points(self) -> list[Point]:
        """The points that the setups are ranked on: all but those that every one of them failed at."""
        started = [setup for setup in self.setups if setup.counted or not setup.failure]
        return [point for point in self.grid if any(point not in setup.failures for setup in started)]

    @cached_property
    def ranking_figure(self) -> SampleFigure:
        """The rate in all where requests overlap, and otherwise the decode rate."""
        pools = [pool for setup in self.setups for pool in setup.rounds(self.points)]
        overlap = max(self.plan.streams) > 1 or any(
            (one.peak_streams or 1) > 1 for pool in pools for one in pool.samples
        )
        # Replies of one token have no decode rate, and counters that were read once no rate in all.
        has_decode = all(pool.decode for pool in pools)
        return AGGREGATE if (overlap or not has_decode) and all(pool.aggregate for pool in pools) else DECODE

    def _failures_of(self, setup: SetupResults) -> Iterator[str]:
        yield setup.failure
        yield from (setup.failures.get(point, "") for point in self.points or self.grid)

    def failure_of(self, setup: SetupResults) -> str:
        """Returns why a setup cannot win, if it could not do what another can."""
        return next(filter(None, self._failures_of(setup)), "")


def sweep_results(session: Session) -> SweepResults | None:
    return SweepResults(session, session.sweep) if session.sweep else None
