"""One server's sources, kept attached while its process comes and goes."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from llmtop.errors import UserError
from llmtop.model.server import Server
from llmtop.records import Placement
from llmtop.sources import discovery
from llmtop.sources.discovery import ProcessTable, ServerProcess
from llmtop.sources.http.scrape import saved_scrape
from llmtop.sources.http.sleep_guard import Signs
from llmtop.sources.hub import Hub, next_tick, off_loop
from llmtop.sources.logs.feed import Batches, LogFeed
from llmtop.sources.logs.file import LogFile, Progress, whole_files
from llmtop.sources.logs.stream import ClientLog, follow_stream, pipe_lines
from llmtop.sources.spec import LogSpec, Target

if TYPE_CHECKING:
    from llmtop.sources.http.connection import Connection

_WATCH_PATIENCE_S, _ONCE_PATIENCE_S = 120.0, 20.0
_LOOK_AGAIN_S = 10.0
_MAX_BACK_OFF_S = 10.0
_CPU_GLANCE_S = 0.3
_FIRST_FRAME_S = 0.1
NO_SERVER_LINE = "holds no line from a server that llmtop knows"


@dataclass(frozen=True)
class Options:
    interval: float = 1.0
    log_only: bool = False
    may_sleep: bool = False
    # Off when only what happens from now on should count.
    past_requests: bool = True
    # There, a log that nobody writes is a saved one, and a long log shows its end first.
    on_screen: bool = False
    stdin: int = 0
    table: ProcessTable = discovery.all_processes


class Attachment:
    def __init__(self, hub: Hub, target: Target, options: Options, find: Callable[[str, str], Server | None]) -> None:
        self.target = target
        self.process: ServerProcess | None = None
        self.caught_up = asyncio.Event()
        self.log = target.log
        self.endpoint = target.endpoint
        self._hub, self._options, self._find = hub, options, find
        self._looked_at: float | None = None
        self._placement: Placement | None = None
        self._children: dict[tuple[str, int], psutil.Process | None] = {}

    def adopt(self, process: ServerProcess) -> None:
        """What the user gave stands. The process fills in the rest."""
        self.process, self._children, self._looked_at = process, {}, None
        if given := self.target.endpoint:
            self.endpoint = replace(given, prefix=given.prefix or process.launch.api_prefix)
        if self.target.log is None:
            self.log = process.log or self.log

    def announce(self) -> None:
        """Gives the server its place in the order, which would else go by who answers first."""
        if self.log:
            self._hub.status(self.target.name, "log", "loading")
        elif self.endpoint and not self._options.log_only:
            self._hub.status(self.target.name, "http", "waiting")

    def _locate(self) -> tuple[ServerProcess | None, bool]:
        """The server's process if it can be seen, and whether the server is on this machine."""
        endpoint, log, table = self.endpoint, self.target.log, self._options.table
        if endpoint and not discovery.is_this_machine(endpoint):
            return None, False
        for server in discovery.find_servers(table, with_children=True):
            if discovery.serves(server, endpoint) if endpoint else log and discovery.writes(server, log):
                return server, True
        if endpoint is None and log and log.kind == "docker":
            return None, not os.environ.get("DOCKER_HOST", "").startswith(("ssh:", "tcp:"))
        if endpoint is None and log and log.kind == "pipe":
            return None, not discovery.is_piped_from_afar(table)
        return None, not (endpoint and discovery.is_forwarded(endpoint, table))

    async def _refresh(self) -> None:
        now, alive = self._hub.now(), self.process is not None and self.process.alive
        changing = self._hub.state(self.target.name, "http") in ("down", "loading") or (self.process and not alive)
        if self._looked_at is not None and now - self._looked_at < (1.0 if changing else _LOOK_AGAIN_S):
            return
        local = True
        if not alive:
            found, local = await off_loop(self._locate)
            self.process = None
            if found:
                self.adopt(found)
        self._looked_at = now
        pids = tuple(one.pid for one in await off_loop(self.process.family)) if self.process else ()
        draft_length = self.process.launch.draft_length if self.process else None
        rig = self.target.gpu_url.label if self.target.gpu_url else ""
        placement = Placement(0.0, self.target.name, "", local, pids, draft_length, rig)
        if local and not rig:
            self._hub.local.set()
        if placement != self._placement:
            self._placement = placement
            self._hub.emit(placement._replace(time=now))

    def _signs(self, child: str, port: int | None) -> Signs:
        server, owner = self._find(self.target.name, child), self.process
        process = owner and owner.process
        if owner and port:
            if (child, port) not in self._children:
                found = self._children[child, port] = owner.child_on(port)
                if found:
                    self._hub.emit(Placement(self._hub.now(), self.target.name, child, True, (found.pid,)))
            process = self._children[child, port]
        set_to_sleep = owner.launch.sleeps if owner and not child else None
        if self._options.may_sleep or (server and server.has_slept and set_to_sleep is None):
            set_to_sleep = True
        in_log = any(r.in_log for r in server.ledger.running.values()) if server and server.has_log else None
        working = owner.is_working(process) if owner and process and set_to_sleep is not False else None
        return Signs(set_to_sleep, in_log, working, process.pid if process else None)

    def _connect(self, patience: float, clock: Callable[[], float]) -> "Connection | None":
        if self.endpoint is None or self._options.log_only:
            return None
        # A report on a file should not wait for an HTTP library to load.
        from llmtop.sources.http.connection import Connection

        return Connection(self._hub, self.target.name, self.endpoint, self._signs, patience, clock)

    async def _ask(self, connection: "Connection") -> None:
        process, local = self.process, bool(self._placement and self._placement.local)
        await connection.ask_all(
            api_key=self.target.api_key or (process.api_key if process else None),
            engine=process.engine if process else None,
            shares_loopback=local and not (process and process.contained),
            has_log=self.log is not None,
            past_requests=self._options.past_requests or self.caught_up.is_set(),
        )

    def _stream(self, log: LogSpec) -> Batches:
        name = log.names[0]
        return pipe_lines(lambda: self._options.stdin if name == "-" else os.open(name, os.O_RDONLY))

    async def read_once(self, progress: Progress) -> None:
        """Reads the log to its end, and asks each route once."""
        if self.endpoint or self.process or self.target.gpu_url:
            await self._refresh()
        if self.log:
            try:
                await self._read_log_once(self.log, progress)
            except UserError as error:
                self._hub.status(self.target.name, "log", "down", str(error))
        server = self._find(self.target.name, "")
        # Replies take the log's last time, so that a log and its server need no common clock.
        time = server.now if server and server.now is not None else self._hub.now()
        if connected := self._connect(_ONCE_PATIENCE_S, lambda: time):
            if self.process and self.process.launch.sleeps:
                self.process.is_working(self.process.process)
                await asyncio.sleep(_CPU_GLANCE_S)
            async with contextlib.aclosing(connected):
                await self._ask(connected)
                await connected.poller.finish()

    async def _read_log_once(self, log: LogSpec, progress: Progress) -> None:
        feed, client = LogFeed(self._hub, self.target.name), ClientLog(log)
        feed.status("loading")
        if log.kind == "file":
            await feed.read_past(whole_files([Path(name) for name in log.names], progress))
        else:
            await feed.read_past(self._stream(log) if log.kind == "pipe" else client.lines(follow=False))
        if client.complaint:
            raise UserError(f"{log.label}: {client.complaint}")
        is_empty = log.kind == "file" and not Path(log.names[-1]).stat().st_size
        if (
            not feed.understood
            and log.kind == "file"
            and (reply := saved_scrape(Path(log.names[-1]), self.target.name))
        ):
            self._hub.emit(reply)
        elif not feed.understood and not (is_empty and self.endpoint):
            raise UserError(
                f"{log.names[-1] if log.kind == 'file' else log.label} {'is empty' if is_empty else NO_SERVER_LINE}"
            )
        feed.status("saved")

    async def _follow(self, feed: LogFeed, log: LogSpec) -> None:
        try:
            if log.kind == "file":
                written = self.process is not None or not (self._options.on_screen or self.endpoint)
                await LogFile(feed, [Path(name) for name in log.names]).follow(written_now=written)
            elif log.kind == "pipe":
                await follow_stream(feed, self._stream(log), ends=self._options.on_screen)
            else:
                await follow_stream(feed, ClientLog(log).forever(feed), ends=False)
        except* UserError as errors:
            feed.status("down", str(errors.exceptions[0]))

    async def watch(self) -> None:
        """Runs until it is cancelled."""
        async with contextlib.AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
            followed, follower, endpoint, connected = None, None, None, None
            while True:
                await self._refresh()
                if self.log and self.log != followed:
                    if follower:
                        follower.cancel()
                    past = self._options.past_requests or self.caught_up.is_set()
                    feed, followed = LogFeed(self._hub, self.target.name, past_requests=past), self.log
                    follower = tasks.create_task(self._follow(feed, followed))
                    await feed.caught_up.wait()
                if self.endpoint != endpoint:
                    # The screen can show what the log held while the HTTP library has yet to load.
                    await asyncio.sleep(_FIRST_FRAME_S if self._options.on_screen and followed and not endpoint else 0)
                    await stack.aclose()
                    endpoint, connected = self.endpoint, self._connect(_WATCH_PATIENCE_S, self._hub.now)
                    self._hub.live.set()
                    if connected:
                        stack.push_async_callback(connected.aclose)
                started = self._hub.now()
                if self._options.past_requests:
                    self.caught_up.set()
                if connected:
                    await self._ask(connected)
                # To count from now on, the counters' first reading is needed too.
                if connected and not self.caught_up.is_set():
                    await connected.poller.finish()
                self.caught_up.set()
                # A server that is slow to answer gets as long again before it is asked once more.
                took, interval = self._hub.now() - started, self._options.interval
                await (next_tick(interval) if took < interval else asyncio.sleep(min(took, _MAX_BACK_OFF_S)))
