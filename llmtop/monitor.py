"""Runs the sources of a live session, and feeds their records to a run and to any recording."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from llmtop.records import Begin, Mark, Record, Tick
from llmtop.restart.start import Start
from llmtop.run import Run
from llmtop.sources import discovery
from llmtop.sources.attachment import Attachment, Options
from llmtop.sources.discovery import ServerProcess
from llmtop.sources.gpus.local import LocalGpus
from llmtop.sources.hub import Hub, next_tick, off_loop
from llmtop.sources.logs.backlog import RunBacklog
from llmtop.sources.logs.file import Progress
from llmtop.sources.spec import Target
from llmtop.sources.starts import starter_of_log

if TYPE_CHECKING:
    from llmtop.sources.gpus.remote import RemoteGpus
    from llmtop.sources.host.local import Families

_TICK_S = 1.0
# The process table is read less often while every known server is running.
_SEARCH_S = 1.0
_IDLE_SEARCH_S = 5.0


class Monitor:
    """Feeds a run from its live sources. With no targets, it finds the local servers, and goes on looking."""

    def __init__(
        self,
        run: Run,
        targets: Sequence[Target],
        options: Options,
        keep: Callable[[Record], None] | None = None,
        history: Callable[[Record], None] | None = None,
    ) -> None:
        self.run = run
        self.searching = not targets
        self.caught_up = asyncio.Event()
        self.backlog = RunBacklog(run, self._commit)
        # A recording must reach the disk as it happens, so with one there is no preview.
        self.hub = Hub(self._commit, self.backlog if options.on_screen and not keep else None)
        self.attachments = [Attachment(self.hub, target, options) for target in targets]
        # Further work that runs for as long as the sources are watched.
        self.companions: list[Callable[[], Coroutine[None, None, None]]] = []
        self._options = options
        self._keep = keep
        self._history = history

    @property
    def present(self) -> Run:
        """The run or, while a long log's past is being read, its preview."""
        return self.backlog.present

    def _commit(self, record: Record) -> None:
        self.run.apply(record)
        if self._keep:
            self._keep(record)
        if self._history:
            self._history(record)

    def mark(self, label: str) -> None:
        self.hub.emit(Mark(self.hub.now(), label))

    def start_of(self, group: str) -> Start | None:
        """Returns how a server was last seen to be started. Where no process was seen, its log may tell by what."""
        starts = (
            one.start or Start(starter=starter_of_log(one.log)) for one in self.attachments if one.target.name == group
        )
        return next(starts, None)

    async def read_once(self, progress: Progress = lambda _: None) -> None:
        if self.searching:
            await self._search()
        async with asyncio.TaskGroup() as tasks:
            for attachment in self.attachments:
                attachment.announce()
                tasks.create_task(attachment.read_once(progress))

    async def watch(self) -> None:
        """Reads the sources into the run, until it is cancelled."""
        if self.searching or not self._options.on_screen:
            self.hub.live.set()
        async with asyncio.TaskGroup() as tasks:
            if self.searching:
                await self._search()
            for attachment in self.attachments:
                attachment.announce()
                tasks.create_task(attachment.watch())
            tasks.create_task(self._tick())
            tasks.create_task(self._watch_gpus())
            tasks.create_task(self._watch_host())
            for companion in self.companions:
                tasks.create_task(companion())
            for attachment in self.attachments:
                await attachment.caught_up.wait()
            if not self._options.past_requests:
                self.hub.emit(Begin(self.hub.now()))
            self.caught_up.set()
            while self.searching:
                await self._wait_for_search()
                for attachment in await self._search():
                    # Its process served nothing before we began to watch, so all of its requests count.
                    attachment.caught_up.set()
                    tasks.create_task(attachment.watch())

    async def _wait_for_search(self) -> None:
        for _ in range(round(_IDLE_SEARCH_S / _SEARCH_S)):
            await next_tick(_SEARCH_S)
            if not (self.attachments and all(one.process and one.process.alive for one in self.attachments)):
                return

    async def _tick(self) -> None:
        await self.hub.live.wait()
        while True:
            self.hub.emit(Tick(self.hub.now()))
            await next_tick(_TICK_S)

    async def _watch_gpus(self) -> None:
        await self.hub.live.wait()
        async with asyncio.TaskGroup() as tasks:
            for remote in self._remote_gpus():
                tasks.create_task(remote.watch())
            if not self.searching:
                await self.hub.local.wait()
                if self._options.on_screen:
                    await self.hub.wait_for_first_frame()
            await LocalGpus(self.hub, self._server_pids).watch()

    async def _watch_host(self) -> None:
        await self.hub.live.wait()
        await self.hub.local.wait()
        if self._options.on_screen:
            await self.hub.wait_for_first_frame()
        # Loaded here, so that neither a saved log nor the first frame waits for it.
        from llmtop.sources.host.local import watch_host

        await watch_host(self.hub, self._options.table, self._families)

    def _families(self) -> "Families":
        return {(one.target.name, child): found for one in self.attachments for child, found in one.families().items()}

    async def read_gpus_once(self) -> None:
        await asyncio.gather(LocalGpus(self.hub).read(), *(remote.read_once() for remote in self._remote_gpus()))

    def _remote_gpus(self) -> "list[RemoteGpus]":
        urls = {one.target.gpu_url for one in self.attachments if one.target.gpu_url}
        if not urls:
            return []
        from llmtop.sources.gpus.remote import RemoteGpus

        return [RemoteGpus(self.hub, url) for url in urls]

    def _server_pids(self) -> list[int]:
        return [pid for server in self.present.session.servers if server.placement for pid in server.placement.pids]

    async def _search(self) -> list[Attachment]:
        """Returns the attachments that are new."""
        found = await off_loop(lambda: discovery.find_servers(self._options.table))
        known = len(self.attachments)
        for process in found:
            # One that is still starting has no socket yet, and is taken up once it has.
            if process.endpoint or (process.log and process.age > _IDLE_SEARCH_S):
                self._take_up(process)
        return self.attachments[known:]

    def _take_up(self, process: ServerProcess) -> None:
        if any(one.process and one.process.process == process.process for one in self.attachments):
            return
        for one in self.attachments:
            # A script that restarts its server keeps its address, or at least its log.
            same = (one.endpoint and discovery.serves(process, one.endpoint)) or (
                one.log and discovery.writes(process, one.log)
            )
            if same and not (one.process and one.process.alive):
                one.target = replace(one.target, endpoint=process.endpoint)
                one.adopt(process)
                return
        name = process.endpoint.label if process.endpoint else f"pid {process.process.pid}"
        if all(one.target.name != name for one in self.attachments):
            self.attachments.append(Attachment(self.hub, Target(name, process.endpoint), self._options))
            self.attachments[-1].adopt(process)
