"""One server's sources, kept attached while its process comes and goes."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import psutil

from llmtop.records import Placement
from llmtop.restart.start import Start
from llmtop.sources import discovery
from llmtop.sources.config_files import command_line_of
from llmtop.sources.discovery import ProcessTable, ServerProcess
from llmtop.sources.http.sleep_guard import Signs
from llmtop.sources.hub import Hub, Nudge, off_loop, seconds_to_tick
from llmtop.sources.locating import locate
from llmtop.sources.logs.feed import LogFeed
from llmtop.sources.logs.file import Progress
from llmtop.sources.logs.last_lines import LastLines
from llmtop.sources.logs.proxy_log import without_proxy_log
from llmtop.sources.logs.reading import NO_SERVER_LINE as NO_SERVER_LINE
from llmtop.sources.logs.reading import follow_log, read_log
from llmtop.sources.logs.sharing import SharingGuard
from llmtop.sources.model_files import ModelFiles
from llmtop.sources.process import is_alive, start_time
from llmtop.sources.spec import Endpoint, LogSpec, Target
from llmtop.sources.tmux.pane import is_our_pane
from llmtop_parsers.engines import LLAMA_CPP

if TYPE_CHECKING:
    from llmtop.sources.http.connection import Connection

_WATCH_TIMEOUT_S = 120.0
_ONCE_TIMEOUT_S = 20.0
# How often the process table is read for a steady server, and for one that is down or loading.
_LOOK_AGAIN_S = 10.0
# A little under the usual interval, so that no round is skipped.
_LOOK_AGAIN_SOON_S = 0.9
_MAX_BACK_OFF_S = 10.0
_CPU_SAMPLE_S = 0.3
# A script may start the next server without waiting for the last one to end.
_HANDOVER_S = 1.5


@dataclass(frozen=True)
class Options:
    interval: float = 1.0
    log_only: bool = False
    may_sleep: bool = False
    # Off when only what happens from now on should count.
    past_requests: bool = True
    # On the screen, a log that nobody writes is a saved one, and a long log shows its end first.
    on_screen: bool = False
    stdin: int = 0
    table: ProcessTable = discovery.all_processes


class Attachment:
    """Runs one target's log and polls. `find` is accepted for older callers, and not used."""

    def __init__(self, hub: Hub, target: Target, options: Options, find: object = None) -> None:
        target = without_proxy_log(target)
        self.target = target
        self.process: ServerProcess | None = None
        # Of its latest process. It is kept once that has ended, since users stop a server to start it anew.
        self.start: Start | None = None
        # Set once what the server did before we began to watch has been read.
        self.caught_up = asyncio.Event()
        self.poll_is_due = Nudge()
        self.log = target.log
        self.endpoint = target.endpoint
        self._hub = hub
        self._options = options
        self._looked_at: float | None = None
        self._placement: Placement | None = None
        self._children: dict[tuple[str, int], psutil.Process | None] = {}
        self._family: list[psutil.Process] = []
        self._logs_followed: set[LogSpec] = set()
        self._feed: LogFeed | None = None
        self._last_pid: int | None = None
        self._model_files = ModelFiles(hub)

    def adopt(self, process: ServerProcess) -> None:
        """Takes the server's process, which fills in what the user did not give."""
        self.process = process
        self.start = process.start
        self._last_pid = process.process.pid
        self._children = {}
        self._family = [process.process]
        self._hub.host_is_due.set()
        self._looked_at = None
        if given := self.target.endpoint:
            self.endpoint = replace(given, prefix=given.prefix or process.launch.api_prefix)
        if self.target.log is None:
            self.log = self._log_of(process)

    def _log_of(self, process: ServerProcess) -> LogSpec | None:
        if process.pane and process.pane == self.log and not (self._feed and self._feed.is_refused):
            # The pane has shown its first lines already, and a file would show them again.
            return self.log
        # Our own screen hides what else is printed in its pane.
        if process.log and not (self._options.on_screen and is_our_pane(process.log)):
            return process.log
        return None if self.log and self.log.kind == "tmux" else self.log

    def move_to(self, endpoint: Endpoint | None, api_key: str | None = None) -> None:
        """Takes the address of a server that a benchmark has started or, with None, is about to stop."""
        self.target = replace(self.target, endpoint=endpoint, api_key=api_key)
        self.endpoint = endpoint
        self._looked_at = None

    def families(self) -> dict[str, list[psutil.Process]]:
        """Returns the processes of each model behind a router, by its name, and under no name all the rest."""
        if self.process is None:
            return {}
        main = self.process.process
        models = {child: [process] for (child, _), process in self._children.items() if process and process != main}
        return {"": [process for process in self._family if [process] not in models.values()], **models}

    def announce(self) -> None:
        """Emits a first status, so that servers are listed in the order given and not as they answer."""
        if self.log:
            self._hub.status(self.target.name, "log", "loading")
        elif self.endpoint and not self._options.log_only:
            self._hub.status(self.target.name, "http", "waiting")

    async def read_once(self, progress: Progress) -> None:
        """Reads the log to its end, and asks each route once."""
        if self.endpoint:
            self._hub.activity.track(self.target.name)
        if self.endpoint or self.process or self.target.gpu_url:
            await self._refresh()
        feed = LogFeed(self._hub, self.target.name)
        if self.log and await self._admit(feed):
            await read_log(feed, self.log, progress, stdin=self._options.stdin, may_be_empty=bool(self.endpoint))
        # Replies take the log's last time, so that a log and its server need no common clock.
        time = self._hub.now() if feed.last_time is None else feed.last_time
        if connection := self._connect(_ONCE_TIMEOUT_S, lambda: time):
            if self.process and self.process.launch.sleeps:
                self.process.is_working(self.process.process)
                await asyncio.sleep(_CPU_SAMPLE_S)
            async with contextlib.aclosing(connection):
                await self._ask(connection)
                await connection.poller.finish()
        async with asyncio.TaskGroup() as tasks:
            self._model_files.read_new(tasks)

    async def watch(self) -> None:
        """Follows the log and polls the routes, until it is cancelled."""
        self._hub.activity.track(self.target.name)
        log: LogSpec | None = None
        writer: int | None = None
        follower: asyncio.Task[None] | None = None
        endpoint: Endpoint | None = None
        connection: Connection | None = None
        async with contextlib.AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
            while True:
                with self.poll_is_due.round():
                    await self._refresh()
                    if self.log and (self.log != log or (writer != self._last_pid and await self._check_new_writer())):
                        if follower:
                            follower.cancel()
                        log = self.log
                        follower = await self._start_following(log, tasks)
                    elif follower and not self.log:
                        follower.cancel()
                        follower = None
                        log = None
                        self._hub.status(self.target.name, "log", "ended", "the server has left its tmux pane")
                    writer = self._last_pid
                    if self.endpoint != endpoint:
                        if self._options.on_screen and self._hub.state(self.target.name, "log") in ("ok", "saved"):
                            # The screen can show what the log held before the HTTP library is loaded.
                            await self._hub.wait_for_first_frame()
                        await stack.aclose()
                        endpoint = self.endpoint
                        connection = self._connect(_WATCH_TIMEOUT_S, self._hub.now)
                        self._hub.live.set()
                        if connection:
                            stack.push_async_callback(connection.aclose)
                    took = await self._poll(connection)
                await self._wait(took)
                # After the first poll, so that the screen's first frame does not share the processor with it.
                self._model_files.read_new(tasks)

    @property
    def _counts_requests(self) -> bool:
        return self._options.past_requests or self.caught_up.is_set()

    async def _start_following(self, log: LogSpec, tasks: asyncio.TaskGroup) -> "asyncio.Task[None] | None":
        """Returns once the log's past has been read."""
        options = self._options
        has_known_past = log in self._logs_followed or (log.kind == "tmux" and bool(self._logs_followed))
        feed = self._feed = LogFeed(
            self._hub,
            self.target.name,
            past_requests=self._counts_requests,
            # What earlier processes appended to it is from before the count began, or has been counted.
            last_process_only=not options.past_requests or has_known_past,
        )
        self._logs_followed.add(log)
        feed.last_lines = LastLines(lambda: self._last_pid, feed.shows_work)
        if not await self._admit(feed):
            return None
        written_now = self.process is not None or not (options.on_screen or self.endpoint)
        follower = tasks.create_task(
            follow_log(feed, log, stdin=options.stdin, written_now=written_now, pipe_may_be_saved=options.on_screen)
        )
        await feed.caught_up.wait()
        return follower

    async def _admit(self, feed: LogFeed) -> bool:
        """Guards a log against other servers' lines, where routes can stand in for it. False: it has them already."""
        if self.endpoint and not self._options.log_only:
            feed.guard = SharingGuard(self._has_other_writer, feed.refuse)
            if self.target.shares_log or await self._has_other_writer():
                feed.refuse()
        return not feed.is_refused

    async def _has_other_writer(self) -> bool:
        process = self.process
        log = self.log
        if process is None or log is None or not process.alive:
            return False
        look = partial(discovery.shares_log, process, log, self._options.table)
        if not await off_loop(look):
            return False
        await asyncio.sleep(_HANDOVER_S)
        return await off_loop(look)

    async def _check_new_writer(self) -> bool:
        """Refuses the log if a new process shares it. Returns whether it has one to itself that was refused."""
        feed = self._feed
        if feed is None or feed.guard is None or self.target.shares_log or not (self.log and self.log.can_be_shared):
            return False
        if await self._has_other_writer():
            feed.refuse()
            return False
        return feed.is_refused

    async def _poll(self, connection: "Connection | None") -> float:
        """Returns how long it took."""
        started = self._hub.now()
        if self._options.past_requests:
            self.caught_up.set()
        if connection:
            await self._ask(connection)
            # To count from now on, the first reading of every model's counters is needed too.
            if not self.caught_up.is_set():
                await connection.poller.finish()
        self.caught_up.set()
        return self._hub.now() - started

    async def _wait(self, took: float) -> None:
        # A reply that waited behind a prefill cost the server nothing, and the decode that follows is worth seeing.
        was_behind_batch = self.target.name in self._hub.behind_batch
        self._hub.behind_batch.discard(self.target.name)
        if took < self._options.interval or was_behind_batch:
            await self.poll_is_due.sleep(seconds_to_tick(self._options.interval))
        else:
            # A server that is slow to answer gets as long again before it is asked once more.
            await self.poll_is_due.sleep(min(took, _MAX_BACK_OFF_S))

    async def _refresh(self) -> None:
        """Looks for the server's process when that is due, and reports any change."""
        now = self._hub.now()
        alive = self.process is not None and self.process.alive
        # Its successor may answer before it is found, and be gone again within a sweep's few seconds.
        has_ended = self._last_pid is not None and not alive
        changing = has_ended or self._hub.state(self.target.name, "http") in ("down", "loading")
        wait = _LOOK_AGAIN_SOON_S if changing else _LOOK_AGAIN_S
        if self._looked_at is not None and now - self._looked_at < wait:
            return
        local = True
        if not alive:
            found, local = await off_loop(lambda: locate(self.endpoint, self.target.log, self._options.table))
            self.process = None
            if found:
                self.adopt(found)
        self._looked_at = now
        await self._place(now, local)

    async def _place(self, now: float, local: bool) -> None:
        rig = self.target.gpu_url.label if self.target.gpu_url else ""
        placement = Placement(0.0, self.target.name, "", local, rig=rig)
        if process := self.process:
            self._family = await off_loop(process.family)
            placement = placement._replace(
                # The server's main process comes first.
                pids=tuple(one.pid for one in self._family),
                draft_length=process.launch.draft_length,
                settings=process.launch.settings,
                all_flags_read=True,
                started_at=start_time(process.process),
            )
        elif self._placement and self._placement.pids:
            self._hub.activity.lose_process(placement)
        if local and not rig:
            self._hub.local.set()
        if placement != self._placement:
            self._placement = placement
            with_gguf = process.process if process and process.engine == LLAMA_CPP else None
            self._model_files.place(placement._replace(time=now), with_gguf)

    def _child_process(self, owner: ServerProcess, child: str, port: int) -> psutil.Process | None:
        """Returns the process of a router's model. A new one may have the port of one that has ended."""
        known = self._children.get((child, port))
        if (child, port) in self._children and (known is None or is_alive(known)):
            return known
        found = owner.child_on(port)
        self._children = {key: one for key, one in self._children.items() if key[0] != child}
        self._children[child, port] = found
        if found:
            self._hub.host_is_due.set()
            settings = command_line_of(found, owner.engine).settings
            placement = Placement(self._hub.now(), self.target.name, child, True, (found.pid,), all_flags_read=True)
            self._model_files.place(placement._replace(settings=settings, started_at=start_time(found)), found)
        return found

    def _signs(self, child: str, port: int | None) -> Signs:
        """Returns what the sleep guard can know without asking the server."""
        hub = self._hub
        group = self.target.name
        owner = self.process
        process = owner.process if owner else None
        if owner and port:
            process = self._child_process(owner, child, port)
        logged = hub.activity.of_model(group, child, port)
        set_to_sleep = owner.launch.sleeps if owner and not child else None
        if self._options.may_sleep or (set_to_sleep is None and any(one.has_slept for one in logged)):
            set_to_sleep = True
        has_log = (hub.state(group, "log", child) or hub.state(group, "log")) == "ok"
        log_shows_work = any(one.tasks for one in logged) if has_log else None
        working = owner.is_working(process) if owner and process and set_to_sleep is not False else None
        return Signs(set_to_sleep, log_shows_work, working, process.pid if process else None)

    def _connect(self, timeout: float, clock: Callable[[], float]) -> "Connection | None":
        if self.endpoint is None or self._options.log_only:
            return None
        # A report on a file should not wait for an HTTP library to load.
        from llmtop.sources.http.connection import Connection

        return Connection(self._hub, self.target.name, self.endpoint, self._signs, timeout, clock)

    async def _ask(self, connection: "Connection") -> None:
        process = self.process
        local = bool(self._placement and self._placement.local)
        await connection.ask_all(
            api_key=self.target.api_key or (process.api_key if process else None),
            engine=process.engine if process else None,
            shares_loopback=local and not (process and process.contained),
            has_log=self.log is not None,
            past_requests=self._counts_requests,
        )
