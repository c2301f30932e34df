"""One setup's turn in a round: set up, start, warm up, load, and stop."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Callable, Collection, Sequence

from llmtop.bench.client import RequestError
from llmtop.bench.filling import fill_script
from llmtop.bench.load import Load, TokenScale, check_depth
from llmtop.bench.plan import Plan
from llmtop.bench.processes import Supervised, ending_words, run_setup
from llmtop.bench.progress import Progress
from llmtop.bench.serving import Served, Servers, TrialError, is_loading
from llmtop.bench.watching import Watch
from llmtop.comparison.ladder import point_words
from llmtop.figures.trials import Point, mark_of
from llmtop.model.host.usage import WorkSums
from llmtop.monitor import Monitor
from llmtop.records import CellRun, Exchange, Trial
from llmtop.sources.hub import off_loop
from llmtop.units import plural
from llmtop_parsers.text import model_name

_WARM_UP_MARK = "warm-up"
_RETRY_S = 0.25
# After a lost connection, a server that has crashed is seen to have ended within this.
_CRASH_S = 1.0
_LISTED_MODELS = 5


class Trials:
    """What the trials of one benchmark share."""

    def __init__(self, plan: Plan, monitor: Monitor, progress: Progress, on_output: Callable[[bytes], None]) -> None:
        self.plan = plan
        self.monitor = monitor
        self.progress = progress
        self.watch = Watch(monitor)
        self.servers = Servers(plan, self.watch, monitor.hub.now, on_output)
        # By model, so that its setups get the very same prompts.
        self.scales: dict[object, TokenScale] = {}

    async def run(self, index: int, number: int, skipped: Collection[Point]) -> Trial:
        """Runs and records a trial, without the points that its setup has failed at."""
        return await _Trial(self, index, number, [point for point in self.plan.grid if point not in skipped]).run()


class _Trial:
    def __init__(self, shared: Trials, index: int, number: int, points: list[Point]) -> None:
        self._shared = shared
        self._plan = shared.plan
        self._watch = shared.watch
        self._progress = shared.progress
        self._now = shared.monitor.hub.now
        self._index = index
        self._setup = shared.plan.setups[index]
        self._number = number
        self._points = points
        self._cells: list[CellRun] = []
        self._model = ""
        self._work_before: WorkSums | None = None

    async def run(self) -> Trial:
        async with contextlib.AsyncExitStack() as stack:
            try:
                await self._set_up()
                self._progress.activity = "loading" if self._plan.command else "connecting"
                await self._measure(await stack.enter_async_context(self._shared.servers.serving(self._setup)))
            except TrialError as error:
                return self._record(str(error))
            except asyncio.CancelledError:
                # The points that it has done are worth having, above all in a first round.
                if self._cells:
                    self._record()
                raise
            self._progress.activity = "stopping" if self._plan.command else ""
            return self._record()

    def _record(self, failure: str = "") -> Trial:
        disturbance = self._watch.work().since(self._work_before).disturbance if self._work_before else None
        child = self._watch.child(self._model)
        launch = self._watch.launch(self._model)
        trial = Trial(self._now(), self._index, self._number, tuple(self._cells), failure, disturbance, child, launch)
        self._shared.monitor.hub.emit(trial)
        return trial

    async def _set_up(self) -> None:
        self._shared.monitor.mark(_WARM_UP_MARK)
        if self._plan.setup_script:
            self._progress.activity = "running --setup"
            status, line = await run_setup(fill_script(self._plan.setup_script, self._setup.values))
            if status:
                raise TrialError(ending_words("--setup", status, self._plan.censor.text(line)))
        self._progress.has_set_up.set()

    def _choose_model(self, listed: Sequence[str]) -> str:
        if self._plan.model:
            return self._plan.model_for(self._setup)
        choices = listed if len(listed) <= 1 else self._watch.loaded_models
        if len(choices) == 1 or not listed or self._plan.load_script:
            return choices[0] if len(choices) == 1 else ""
        names = ", ".join(map(model_name, listed[:_LISTED_MODELS])) + (", …" if len(listed) > _LISTED_MODELS else "")
        raise TrialError(f"it has {plural(len(listed), 'model')}, so name one with --model: {names}")

    def _leave_out_what_does_not_fit(self) -> None:
        tokens = 0 if self._plan.load_script else self._plan.tokens
        for point in list(self._points):
            if reason := self._watch.why_it_does_not_fit(point, tokens, self._model):
                self._points.remove(point)
                self._fail_at(point, reason)

    def _fail_at(self, point: Point, reason: str) -> None:
        self._cells.append(CellRun(*point, failure=reason))
        self._progress.tell_of_failure(self._setup.name, point_words(point, self._plan.grid), reason)

    async def _measure(self, served: Served) -> None:
        self._model = self._choose_model(served.models)
        self._leave_out_what_does_not_fit()
        if not self._points:
            return
        options = dict(self._watch.benchmarking.request_options)
        # A server that stays up may still have the last trial's prompts in its cache.
        salt = "" if served.process or "cache_prompt" in options else secrets.token_hex()
        load = Load(served.client, {"model": self._model, **options} if self._model else options, self._number, salt)
        try:
            async with self._watching_for_a_hang():
                scale = await self._warm_up(load)
        except RequestError as error:
            raise TrialError(f"in the warm-up, {await self._explain(error, served)}") from None
        await self._watch.catch_up()
        self._shared.monitor.mark(mark_of(self._setup.name))
        self._work_before = self._watch.work()
        for point in self._points:
            self._progress.activity = f"measuring {point_words(point, self._plan.grid)}".rstrip()
            try:
                async with self._watching_for_a_hang():
                    self._cells.append(await self._run_cell(point, served, load, scale))
            except RequestError as error:
                self._fail_at(point, await self._explain(error, served))
                if error.status is None:
                    break
        await self._watch.catch_up()

    async def _warm_up(self, load: Load) -> TokenScale | None:
        self._progress.activity = "warming up"
        deadline = self._now() + self._shared.servers.patience_s
        while True:
            try:
                await load.warm_up(1)
                break
            except RequestError as error:
                # Some servers list their model before it is loaded.
                if error.status and is_loading(error) and self._now() < deadline:
                    await asyncio.sleep(_RETRY_S)
                elif self._plan.load_script and error.status:
                    # The user's load may well be for another route.
                    return None
                else:
                    raise
        # A server that loads on demand tells its context only now.
        await self._watch.catch_up()
        self._leave_out_what_does_not_fit()
        if self._plan.load_script or not self._points:
            return None
        if (streams := max(point.streams for point in self._points)) > 1:
            # A refusal of so many is told at their own point of the grid.
            with contextlib.suppress(RequestError):
                await load.warm_up(streams)
        if not (depth := max(point.depth for point in self._points)):
            return None
        tokenizer = self._watch.tokenizer_of(self._model)
        if tokenizer not in self._shared.scales:
            self._shared.scales[tokenizer] = await load.measure_scale(depth)
        return self._shared.scales[tokenizer]

    async def _run_cell(self, point: Point, served: Served, load: Load, scale: TokenScale | None) -> CellRun:
        if self._plan.load_script:
            return await self._run_users_load(point, served)
        # Deep prompts take a while to write, and that is no part of the measure.
        bodies = await off_loop(lambda: list(load.bodies(point, self._plan.prompts, self._plan.tokens, scale)))
        exchanges: list[Exchange] = await load.send(bodies, point.streams)
        check_depth(exchanges, point.depth)
        return CellRun(
            *point, min(one.sent for one in exchanges), max(one.ended for one in exchanges), tuple(exchanges)
        )

    async def _run_users_load(self, point: Point, served: Served) -> CellRun:
        given = {
            "url": served.endpoint.url,
            "streams": point.streams,
            "depth": point.depth,
            "tokens": self._plan.tokens,
        }
        script = fill_script(self._plan.load_script, {**self._setup.values, **{k: str(v) for k, v in given.items()}})
        failed_before = self._watch.failed_requests()
        cell = CellRun(*point, started=self._now(), after_request=self._watch.last_request(self._model))
        command = Supervised(script, {}, shows_errors=not self._progress.is_on_screen)
        try:
            status = await command.wait()
        finally:
            await command.stop()
        await self._watch.catch_up()
        cell = cell._replace(ended=self._now(), last_request=self._watch.last_request(self._model))
        if status:
            raise RequestError(ending_words("--load", status))
        if failed := self._watch.failed_requests() - failed_before:
            raise RequestError(f"{plural(failed, 'request')} of --load failed")
        if not self._watch.has_rate(self._model, cell):
            raise RequestError("the server's log and metrics show no reply to --load")
        return cell

    @contextlib.asynccontextmanager
    async def _watching_for_a_hang(self) -> AsyncIterator[None]:
        """A deep prompt and a hang look the same to a client. The monitor can tell them apart."""

        async def end_at_a_hang(limit: asyncio.Timeout) -> None:
            await self._watch.until_hung()
            limit.reschedule(0)

        try:
            async with asyncio.timeout(None) as limit:
                watcher = asyncio.create_task(end_at_a_hang(limit))
                try:
                    yield
                finally:
                    watcher.cancel()
        except TimeoutError:
            raise RequestError("the server hung") from None

    async def _explain(self, error: RequestError, served: Served) -> str:
        if served.process and error.status is None:
            with contextlib.suppress(TimeoutError):
                return ending_words("the server", await asyncio.wait_for(served.process.wait(), _CRASH_S))
        return str(error)
