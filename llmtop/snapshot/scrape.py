"""A run at one moment, for the exporter: what the screen would show, and the counters since the run began."""

from typing import NamedTuple

from llmtop import input_problems
from llmtop.figures.counters import LogCounters, LogCounts
from llmtop.figures.gpu import GpuFigures, gpu_figures
from llmtop.findings.finding import Finding
from llmtop.model.host.usage import WorkSums, summed
from llmtop.model.server import Server
from llmtop.records import Status
from llmtop.run import Run
from llmtop.snapshot.build import gpu_views, view_of
from llmtop.snapshot.views import ServerView
from llmtop_parsers.events import Histogram
from llmtop_parsers.gpu_sample import GpuSample


class ServerScrape(NamedTuple):
    # No other server of the run has it.
    name: str
    view: ServerView
    sources: list[Status]
    queued_s: float | None
    # Only from a log. The engines' own counters are better scraped from the engines.
    log: LogCounts | None
    # The engine's own, with the wait.
    first_token: Histogram | None
    host_work: WorkSums
    findings: list[Finding]


class GpuScrape(NamedTuple):
    sample: GpuSample
    figures: GpuFigures
    findings: list[Finding]


class Scraper:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._counters: dict[Server, LogCounters] = {}

    def _counters_of(self, server: Server) -> LogCounters:
        if server not in self._counters:
            self._counters[server] = LogCounters(server)
        return self._counters[server]

    def observe_new_requests(self) -> None:
        for server in self._run.session.servers:
            self._counters_of(server).observe_new_requests()

    def servers(self) -> list[ServerScrape]:
        found: dict[str, ServerScrape] = {}
        for server in self._run.session.servers:
            # Two routers may each have a model of the same name.
            name = f"{server.group}/{server.name}" if server.name in found else server.name
            counters = server.launch.counters()
            found[name] = ServerScrape(
                name=name,
                view=view_of(self._run, server),
                sources=input_problems.main_sources(server.sources),
                queued_s=server.queue.waited_s,
                log=self._counters_of(server).read() if server.ownership.reads_log else None,
                first_token=counters.first_token if counters else None,
                host_work=summed([server.host.work]),
                findings=self._run.tracker.findings([server]),
            )
        return list(found.values())

    def local_gpus(self) -> list[GpuScrape]:
        session = self._run.session
        return [
            GpuScrape(view.sample, gpu_figures(gpu), self._run.tracker.findings([gpu]))
            for gpu, view in zip(session.gpus.values(), gpu_views(session), strict=True)
            if not gpu.rig
        ]
