"""llmtop report"""

import sys
import time
from argparse import Namespace
from collections.abc import Iterable

from llmtop import plots
from llmtop.commands import setup
from llmtop.commands.bench_input import refuse_table
from llmtop.commands.checks import check_answers, check_logs
from llmtop.errors import UserError
from llmtop.findings.finding import SEVERITIES
from llmtop.findings.reported import ReportedFinding
from llmtop.monitor import Monitor
from llmtop.period.replay import KeepingRun, replay_since
from llmtop.reports.output import write
from llmtop.reports.report import Report, covering_period, report_of
from llmtop.run import Run
from llmtop.sources.spec import Target
from llmtop.when import parse_when
from llmtop_compat import keep_old_names


def show_report(report: Report, format_name: str) -> None:
    write(report, format_name, sys.stdout)
    if format_name == "csv":  # A CSV has no place for notices.
        for notice in (*report.notices, *(text for server in report.servers for text in server.notices)):
            print(f"llmtop: {notice}", file=sys.stderr)
        if not report.bench and not any(server.requests for server in report.servers):
            print("llmtop: CSV has a row for each request, and only llama-server's log lists them", file=sys.stderr)


def status_for(findings: Iterable[ReportedFinding], fail_on: str | None) -> int:
    failing = SEVERITIES[SEVERITIES.index(fail_on) :] if fail_on else ()
    return 1 if any(finding.severity in failing for finding in findings) else 0


def _read(this_run: Run, targets: list[Target], arguments: Namespace, *, embedded: bool) -> list[str]:
    """Reads or watches the sources. Returns a recording's notices."""
    options = setup.options_from(arguments)
    notices = []
    if arguments.duration is None:
        notices = setup.read_to_end(this_run, targets, options, embedded=embedded)
    elif setup.recording_in(targets):
        raise UserError("--duration is for live sources, and a recording has its own length")
    else:
        refuse_table(targets)
        setup.run_async(check_logs(targets), embedded=embedded)
        monitor = Monitor(this_run, targets, options)
        wait = setup.until_stopped(monitor, arguments.duration, embedded=embedded)
        setup.run_async(setup.watch_while(monitor, wait), embedded=embedded)
        this_run.finish()
    if not setup.recording_in(targets) and not this_run.bench:
        check_answers(this_run.session, targets, watched=arguments.duration is not None)
    return notices


def _report(targets: list[Target], arguments: Namespace, *, embedded: bool) -> tuple[Run, Report]:
    this_run = setup.report_run(arguments)
    # Callers from before --since do not set it.
    when = getattr(arguments, "since", None)
    if when is None:
        notices = _read(this_run, targets, arguments, embedded=embedded)
        return this_run, report_of(this_run, arguments.warmup, notices)
    since = parse_when(when, time.time())
    first = KeepingRun()
    notices = _read(first, targets, arguments, embedded=embedded)
    if first.bench:
        raise UserError("--since is for a server's run, and this is llama-bench's")
    period = replay_since(first, since, this_run)
    return this_run, covering_period(
        report_of(this_run, arguments.warmup, notices), since, assumes_local_time=period.is_local
    )


def report_from(arguments: Namespace, *, embedded: bool = False) -> Report:
    """Reads the sources and reports on them. The Python API calls this, with `embedded` set."""
    return _report(setup.targets_from(arguments), arguments, embedded=embedded)[1]


def run(arguments: Namespace) -> int:
    targets = setup.targets_from(arguments)
    plot = getattr(arguments, "plot", None)
    plots.check(plot, setup.files_of(targets))
    this_run, report = _report(targets, arguments, embedded=False)
    show_report(report, arguments.format)
    plots.draw_report(plot, this_run, report)
    return status_for(report.findings, arguments.fail_on)


keep_old_names(__name__)
