"""The order of a report's sections and tables."""

from collections.abc import Iterator, Sequence

from llmtop import units
from llmtop.figures.dates import shown_start
from llmtop.figures.gpu import GpuFigures
from llmtop.figures.launch import LaunchFigures
from llmtop.figures.server import ServerFigures
from llmtop.figures.time_account import TimeAccount
from llmtop.host_words import host_rows
from llmtop.model.launches.setup import as_flags
from llmtop.reports.document import Block, Heading, Sentence, Table
from llmtop.reports.report import Report
from llmtop.reports.tables import launches, time_account
from llmtop.reports.tables.findings import finding_blocks
from llmtop.reports.tables.hardware import ceiling_tables, gpus_table
from llmtop.reports.tables.rereads import conversation_blocks
from llmtop.reports.tables.rig import launch_labels, rig_rows
from llmtop.reports.tables.statistics import breakdown_tables, statistics_table
from llmtop.reports.tables.totals import counts_table, totals_tables
from llmtop.units import duration, fixed

_MAX_SECTIONS = 12


def _ttft_note(time: TimeAccount) -> str:
    if time.queued_s is None:
        return "TTFT is the prompt's processing time. The wait in the queue is unknown: it needs /metrics, watched."
    return "TTFT in these tables is the prompt's processing time. The time account has the wait in the queue."


def _figure_blocks(figures: LaunchFigures, gpus: Sequence[GpuFigures], warmup: int, *, public: bool) -> Iterator[Block]:
    """The tables of one launch, or of like launches together."""
    start = [("Settings", as_flags(figures.settings)), ("Started", shown_start(figures))]
    yield Table("Rig", (), [*rig_rows(figures, gpus).items(), *start])
    yield from totals_tables(figures, warmup)
    yield from ceiling_tables(figures)
    if figures.host:
        yield Table("Host", (), list(host_rows(figures.host, public=public).items()))
    yield statistics_table(figures, warmup)
    if figures.overall.median_ttft_s is not None:
        yield Sentence(_ttft_note(figures.time), "note")
    latency = [
        [units.LATENCY_NAMES[name], fixed(found.n), duration(found.mean)]
        + [duration(value, estimated=True) for value in (found.p50, found.p95, found.p99)]
        for name, found in figures.latency_s.items()
    ]
    yield Table("Latency, from the server's histograms", ["", "n", "mean", "median", "p95", "p99"], latency)
    yield from breakdown_tables(figures)
    memory = [
        [row.device, *map(units.size, (row.weights_bytes, row.kv_bytes, row.compute_bytes))] for row in figures.memory
    ]
    yield Table("Where memory goes", ["device", "weights", "KV cache", "compute"], memory)


def _errors(server: ServerFigures) -> Table:
    return Table("Errors", ["cause", "requests"], [[cause, fixed(count)] for cause, count in server.errors.items()])


def _launch_blocks(server: ServerFigures, gpus: Sequence[GpuFigures], *, public: bool) -> Iterator[Block]:
    """A row for each launch, then the tables of each setup. No rate here covers unlike launches."""
    labels = launch_labels(server.launches, gpus)
    yield from launches.blocks(server, labels)
    setups = server.setups
    if len(setups) == 1 and not server.launches_left_out:
        yield from _figure_blocks(setups[0], gpus, server.warmup, public=public)
        yield _errors(server)
        return
    yield counts_table(server)
    yield _errors(server)
    if len(setups) > _MAX_SECTIONS:
        yield Sentence(f"Tables follow for the last {_MAX_SECTIONS} setups; --format json has them all.", "note")
    for setup in setups[-_MAX_SECTIONS:]:
        noun = "Launch" if len(setup.launches) == 1 else "Launches"
        numbers = server.launch_numbers(setup.launches)
        yield Heading(" · ".join(filter(None, [f"{noun} {numbers}", labels[setup.launches[-1]]])))
        yield from _figure_blocks(setup, gpus, server.warmup, public=public)


def _server_title(server: ServerFigures, name: str | None) -> str:
    models = {launch.model for launch in server.launches} - {None}
    model = f"{len(models):,} models" if len(models) > 1 else server.model
    return " · ".join(dict.fromkeys(filter(None, [model, name]))) or server.engine or ""


def _time_blocks(server: ServerFigures, report: Report) -> Iterator[Block]:
    """Yields the time account, with a row for each setup, or for each launch where a finding costs one of like ones."""
    costed = {one.launch for one in report.findings if one.subject == server.name and one.cost_s}
    rows: list[tuple[Sequence[int], TimeAccount]] = []
    for setup in server.setups[-_MAX_SECTIONS:]:
        cited = [index for index in setup.launches if index in costed]
        if not cited or len(setup.launches) == 1:
            rows.append((setup.launches, setup.time))
        else:
            shown = setup.launches if len(setup.launches) <= _MAX_SECTIONS else cited
            rows += [([index], server.launches[index].time) for index in shown]
    if len(server.setups) <= 1 and all(len(indices) == len(server.setups[0].launches) for indices, _ in rows):
        yield from time_account.blocks(server.time)
        return
    labels = launch_labels(server.launches, report.gpus)
    named = [(server.launch_numbers(indices), labels[indices[-1]], time) for indices, time in rows]
    yield from time_account.blocks_by_setup(named, server.time)


def _detail_blocks(server: ServerFigures, gpus: Sequence[GpuFigures], *, public: bool) -> Iterator[Block]:
    yield from conversation_blocks(server)
    if len(server.launches) > 1:
        yield from _launch_blocks(server, gpus, public=public)
    else:
        yield from _figure_blocks(server, gpus, server.warmup, public=public)
        yield _errors(server)


def report_blocks(report: Report, *, public: bool) -> Iterator[Block]:
    """Yields the whole report. A `public` one names no host, no file and no other program."""
    servers = report.servers
    names = {server.name: f"server {n}" if public else server.name for n, server in enumerate(servers, 1)}
    if report.period_words:
        yield Sentence(report.period_words)
    yield from (Sentence(notice, "warning") for notice in report.notices)
    named = len(servers) > 1 or not public
    titles = [_server_title(server, names[server.name] if named else None) for server in servers]
    for server, title in zip(servers, titles, strict=True):
        yield Heading(title)
        yield from (Sentence(notice, "warning") for notice in server.notices)
        yield from _time_blocks(server, report)
    yield Heading("Findings")
    first_launches = {one.name: one.launches_left_out + 1 for one in servers if len(one.launches) > 1}
    yield from finding_blocks(report.findings, names, first_launches, public=public)
    if not report.findings:
        yield Sentence("None.")
    for server, title in zip(servers, titles, strict=True):
        yield Heading(f"Details of {title}" if len(servers) > 1 else "Details")
        yield from _detail_blocks(server, report.gpus, public=public)
    yield gpus_table(report.gpus)
