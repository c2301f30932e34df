"""llmtop export"""

import asyncio
import contextlib
import sys
from argparse import Namespace

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from llmtop import input_problems
from llmtop.alerts.teller import Teller
from llmtop.commands import setup
from llmtop.commands.bench_input import refuse_table
from llmtop.commands.checks import check_logs
from llmtop.commands.streams import errors_in_background
from llmtop.errors import UserError
from llmtop.exporter import Exporter
from llmtop.model.server import Retention
from llmtop.monitor import Monitor
from llmtop.records import Record, Reply
from llmtop.run import Run
from llmtop.sources.spec import parse_endpoint

_SCRAPE_TIMEOUT_S = 10.0


class _OnLoop(Collector):
    """Collects each scrape on the event loop, which owns the model. Scrapes arrive on threads of their own."""

    def __init__(self, exporter: Exporter) -> None:
        self._exporter = exporter
        self._loop = asyncio.get_running_loop()

    def collect(self) -> list[Metric]:
        async def now() -> list[Metric]:
            return list(self._exporter.collect())

        return asyncio.run_coroutine_threadsafe(now(), self._loop).result(_SCRAPE_TIMEOUT_S)


def _address(text: str) -> tuple[str, int]:
    endpoint = parse_endpoint(text)
    if endpoint.socket or not text.rpartition(":")[2].isdecimal():
        raise UserError("--listen takes HOST:PORT, as in 127.0.0.1:9877")
    # parse_endpoint turns these two into loopback, but for a listener they mean every interface.
    everywhere = next((host for host in ("0.0.0.0", "[::]") if text.startswith(f"{host}:")), endpoint.host)
    return everywhere.strip("[]"), endpoint.port


async def _tell_of_failing_sources(monitor: Monitor) -> None:
    """A server that has never answered raises no finding, so a mistyped address would go unsaid."""
    await monitor.caught_up.wait()
    await asyncio.gather(*(one.poll_is_due.wait_for_round() for one in monitor.attachments))
    for server in monitor.run.session.by_key.values():
        for status in input_problems.main_sources(server.sources):
            if status.state in input_problems.TROUBLED:
                print(f"llmtop: {server.name}: {input_problems.describe(status)}", file=sys.stderr)


async def _serve(monitor: Monitor, exporter: Exporter, host: str, port: int) -> None:
    # Scraped while a log's past is being read, the counters would show it as a burst of work.
    await monitor.caught_up.wait()
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_OnLoop(exporter))
    try:
        start_http_server(port, host, registry)
    except OSError as error:
        raise UserError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    host_in_url = f"[{host}]" if ":" in host else host
    print(f"llmtop: serving http://{host_in_url}:{port}/metrics", file=sys.stderr, flush=True)
    await setup.until_stopped(monitor, None)


def run(arguments: Namespace) -> int:
    targets = setup.targets_from(arguments)
    address = _address(arguments.listen)
    if setup.recording_in(targets):
        raise UserError("export is for live sources; for a recording, use llmtop report")
    refuse_table(targets)
    setup.run_async(check_logs(targets))
    this_run = Run(setup.settings_from(arguments), Retention())
    exporter = Exporter(this_run)

    def keep(record: Record) -> None:
        if not isinstance(record, Reply):
            exporter.count_new_requests()

    with (
        errors_in_background(),
        contextlib.closing(Teller(this_run, setup.finding_command(arguments))) as teller,
        setup.keeping_history(arguments, this_run) as history,
    ):
        monitor = setup.live_monitor(this_run, targets, setup.options_from(arguments), keep, history)
        teller.follow(monitor)
        monitor.companions.append(lambda: _tell_of_failing_sources(monitor))
        setup.run_async(setup.watch_while(monitor, _serve(monitor, exporter, *address)))
    return 0
