"""The order of a report's sections and tables. The rate, where the time went and what to do come before all else."""

from collections.abc import Iterator, Sequence

from llmtop.figures.gpu import GpuFigures
from llmtop.figures.launch import LaunchFigures, SetupFigures
from llmtop.figures.server import ServerFigures
from llmtop.figures.time_account import TimeAccount
from llmtop.findings.reported import ReportedFinding
from llmtop.host_words import trouble_rows
from llmtop.reports.document import Block, Heading, Sentence, Table
from llmtop.reports.report import Report
from llmtop.reports.tables import launches, time_account
from llmtop.reports.tables.findings import finding_blocks
from llmtop.reports.tables.hardware import gpus_table, headroom_table
from llmtop.reports.tables.rereads import conversation_blocks
from llmtop.reports.tables.rig import launch_labels, rig_table
from llmtop.reports.tables.speed import servers_table, speed_table
from llmtop.reports.tables.statistics import statistics_blocks
from llmtop.reports.tables.totals import counts_table, totals_table
from llmtop.units import fixed

_MAX_SECTIONS = 12


def _figure_blocks(figures: LaunchFigures, gpus: Sequence[GpuFigures], warmup: int, *, public: bool) -> Iterator[Block]:
    """The details of one launch, or of like launches together."""
    yield totals_table(figures)
    yield from statistics_blocks(figures, warmup)
    yield rig_table(figures, gpus)
    if figures.host:
        yield Table("Host", (), list(trouble_rows(figures.host, public=public).items()))
    yield headroom_table(figures)


def _errors(server: ServerFigures) -> Table:
    return Table("Errors", ["cause", "requests"], [[cause, fixed(count)] for cause, count in server.errors.items()])


def _is_all_alike(server: ServerFigures) -> bool:
    return len(server.launches) <= 1 or (len(server.setups) == 1 and not server.launches_left_out)


def _latest_setup(server: ServerFigures) -> SetupFigures | None:
    """Returns the like launches of which one worked last. None where the server's own figures are of a single one."""
    if len(server.launches) <= 1:
        return None
    return max(server.setups, key=lambda setup: setup.launches[-1], default=None)


def _launch_words(server: ServerFigures, setup: SetupFigures) -> str:
    return f"{'launch' if len(setup.launches) == 1 else 'launches'} {server.launch_numbers(setup.launches)}"


def _opening_blocks(server: ServerFigures) -> Iterator[Block]:
    """The rate, and where the time went. No rate covers unlike launches."""
    latest = _latest_setup(server)
    if latest is None or _is_all_alike(server):
        yield speed_table(latest or server, server.warmup)
        yield from time_account.blocks(server.time)
    else:
        yield speed_table(latest, server.warmup, f" in {_launch_words(server, latest)}")
        yield from time_account.blocks(server.time, ", in all launches")


def _time_by_launch(server: ServerFigures, findings: Sequence[ReportedFinding]) -> Iterator[Block]:
    """Yields the time account of each setup, or of each launch where a finding costs one of like ones."""
    costed = {one.launch for one in findings if one.cost_s}
    rows: list[tuple[Sequence[int], TimeAccount]] = []
    for setup in server.setups[-_MAX_SECTIONS:]:
        cited = [index for index in setup.launches if index in costed]
        if not cited or len(setup.launches) == 1:
            rows.append((setup.launches, setup.time))
        else:
            shown = setup.launches if len(setup.launches) <= _MAX_SECTIONS else cited
            rows += [([index], server.launches[index].time) for index in shown]
    if len(server.setups) > 1 or any(len(indices) < len(server.setups[0].launches) for indices, _ in rows):
        rows.sort(key=lambda row: row[0][0])
        named = [(server.launch_numbers(indices), time) for indices, time in rows]
        yield time_account.table_by_launch(named, server.time)


def _setup_blocks(server: ServerFigures, report: Report, labels: Sequence[str], *, public: bool) -> Iterator[Block]:
    """A section for each setup of unlike launches."""
    if len(server.setups) > _MAX_SECTIONS:
        yield Sentence(f"Tables follow for the last {_MAX_SECTIONS} setups; --format json has them all.", "note")
    latest = _latest_setup(server)
    for setup in server.setups[-_MAX_SECTIONS:]:
        yield Heading(" · ".join(filter(None, [_launch_words(server, setup).capitalize(), labels[setup.launches[-1]]])))
        if setup is not latest:
            yield speed_table(setup, server.warmup)
        yield from _figure_blocks(setup, report.gpus, server.warmup, public=public)


def _detail_blocks(server: ServerFigures, report: Report, *, public: bool) -> Iterator[Block]:
    findings = [one for one in report.findings if one.subject == server.name]
    labels = launch_labels(server.launches, report.gpus) if len(server.launches) > 1 else []
    if labels:
        yield from launches.blocks(server, labels)
        yield from _time_by_launch(server, findings)
    yield from conversation_blocks(server, findings)
    yield _errors(server)
    if _is_all_alike(server):
        yield from _figure_blocks(_latest_setup(server) or server, report.gpus, server.warmup, public=public)
    else:
        yield counts_table(server)
        yield from _setup_blocks(server, report, labels, public=public)


def _server_title(server: ServerFigures, name: str | None) -> str:
    models = {launch.model for launch in server.launches} - {None}
    model = f"{len(models):,} models" if len(models) > 1 else server.model
    return " · ".join(dict.fromkeys(filter(None, [model, name]))) or server.engine or ""


def _server_blocks(server: ServerFigures, title: str) -> Iterator[Block]:
    yield Heading(title)
    yield from (Sentence(notice, "warning") for notice in server.notices)
    yield from _opening_blocks(server)


def report_blocks(report: Report, *, public: bool) -> Iterator[Block]:
    """Yields the whole report. A `public` one names no host, no file and no other program."""
    servers = report.servers
    names = {server.name: f"server {n}" if public else server.name for n, server in enumerate(servers, 1)}
    named = len(servers) > 1 or not public
    titled = [(_server_title(server, names[server.name] if named else None), server) for server in servers]
    if report.period_words:
        yield Sentence(report.period_words)
    yield from (Sentence(notice, "warning") for notice in report.notices)
    if len(servers) == 1:
        yield from _server_blocks(servers[0], titled[0][0])
    else:
        yield servers_table([(title, _latest_setup(server) or server) for title, server in titled])
    yield Heading("Findings")
    first_launches = {one.name: one.launches_left_out + 1 for one in servers if len(one.launches) > 1}
    yield from finding_blocks(report.findings, names, first_launches, public=public)
    if not report.findings:
        yield Sentence("None.")
    for title, server in titled:
        yield from _server_blocks(server, title) if len(servers) > 1 else [Heading("Details")]
        yield from _detail_blocks(server, report, public=public)
    yield gpus_table(report.gpus)
