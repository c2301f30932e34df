"""llmtop record"""

import asyncio
import contextlib
import os
import shlex
import shutil
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from llmtop.alerts.teller import Teller
from llmtop.commands import setup
from llmtop.commands.bench_input import refuse_table
from llmtop.commands.bench_output import is_bench, keeping_results
from llmtop.commands.checks import check_answers, check_logs
from llmtop.commands.mark_inbox import taking_marks
from llmtop.commands.report import show_report, status_for
from llmtop.commands.streams import errors_in_background
from llmtop.comparison.runs import compare, named_by_setup
from llmtop.comparison.sweep import swept_sides
from llmtop.comparison.tables import sweep_blocks
from llmtop.errors import UserError
from llmtop.figures.measuring import measured_servers
from llmtop.findings.registry import CAUSED_BY_SWEEPS
from llmtop.findings.reported import ReportedFinding
from llmtop.monitor import Monitor
from llmtop.recording import Recorder
from llmtop.records import Record
from llmtop.redaction import cannot_run
from llmtop.reports.output import write_blocks
from llmtop.reports.report import report_of_measured
from llmtop.run import Run
from llmtop.signals import on_stop_signal
from llmtop.sources.spec import Target

if TYPE_CHECKING:
    from llmtop.history.keeper import Keeper

# How long the command waits for a slow server's first answer.
_FIRST_ANSWER_S = 30.0
_LAST_LINES_S = 0.5


def _awaited_logs(targets: Sequence[Target]) -> dict[str, str]:
    """Returns the path of each log that the command is to create, by its server's name."""
    return {target.name: target.log.names[-1] for target in targets if target.log and target.log.awaited}


def _tell_of_missing_logs(monitor: Monitor, targets: Sequence[Target]) -> None:
    for name, path in _awaited_logs(targets).items():
        if monitor.hub.state(name, "log") == "waiting" and not os.path.isfile(path):  # noqa: PTH113
            print(f"llmtop: {path} never appeared", file=sys.stderr)


def open_recorder(arguments: Namespace, targets: Sequence[Target]) -> Recorder:
    path = Path(arguments.output)
    if setup.recording_in(targets):
        raise UserError("the source is a recording already")
    is_a_log = path.exists() and any(path.samefile(source) for source in setup.files_of(targets))
    if is_a_log or os.path.realpath(path) in map(os.path.realpath, _awaited_logs(targets).values()):
        raise UserError(f"{path} is the log itself; choose another name for the recording")
    recorder = Recorder(path, overwrite=arguments.force)
    if recorder.failure:
        recorder.close()
        if not arguments.force:  # We made the file, and it would be in the way of the next try.
            path.unlink()
        raise UserError(recorder.failure)
    return recorder


def _keep_or_tell(recorder: Recorder, record: Record) -> None:
    """Writes a record. A failure is told at once, so that the user can choose to end a long run."""
    if recorder.failure:
        return
    recorder.keep(record)
    if recorder.failure:
        print(f"llmtop: {recorder.failure}; the run goes on, and its report will be whole", file=sys.stderr)


def _pass_on(child: asyncio.subprocess.Process, number: int) -> None:
    # A terminal sends Ctrl-C to the command itself, and so does every console on Windows.
    if os.name != "posix" or (number == signal.SIGINT and sys.stderr.isatty()):
        return
    with contextlib.suppress(ProcessLookupError):
        child.send_signal(number)


async def _run_command(monitor: Monitor, arguments: Namespace) -> int:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(monitor.caught_up.wait(), _FIRST_ANSWER_S)
    with contextlib.ExitStack() as signals:
        async with taking_marks(monitor) as environment, keeping_results(arguments.command, monitor.hub) as output:
            try:
                child = await asyncio.create_subprocess_exec(*arguments.command, env=environment, stdout=output)
            except OSError as error:
                raise UserError(f"cannot run {arguments.command[0]}: {error.strerror}") from None
            signals.enter_context(on_stop_signal(partial(_pass_on, child)))
            status = await child.wait()
        await asyncio.sleep(arguments.interval + _LAST_LINES_S)
    return status if status >= 0 else 128 - status


def _show(
    this_run: Run, arguments: Namespace, history: "Keeper | None", span: tuple[float, float]
) -> Sequence[ReportedFinding]:
    """Prints the report or, for people to read after a script's sweep, the ranking. Returns the findings that count."""
    servers = measured_servers(this_run.session, arguments.warmup)
    report = report_of_measured(this_run, servers, [])
    sides = swept_sides(arguments.output, this_run, servers, report) if arguments.command else []
    if not sides:
        show_report(report, arguments.format)
        return report.findings
    comparison = compare(named_by_setup(sides))
    if arguments.format in ("text", "markdown"):
        write_blocks(sweep_blocks(comparison, public=arguments.format == "markdown"), arguments.format, sys.stdout)
        print(f"llmtop: llmtop report {shlex.quote(arguments.output)} has each launch's figures", file=sys.stderr)
    else:
        show_report(report, arguments.format)
    if history:
        from llmtop.history.sweep_sighting import scripted_sighting

        history.list_as_sweep(partial(scripted_sighting, sides, comparison, span))
    return [finding for finding in report.findings if finding.kind not in CAUSED_BY_SWEEPS]


def _record(this_run: Run, targets: Sequence[Target], teller: Teller, arguments: Namespace) -> int:
    command = arguments.command
    with (
        contextlib.closing(open_recorder(arguments, targets)) as recorder,
        setup.keeping_history(arguments, this_run) as history,
    ):
        options = setup.options_from(arguments, past_requests=not command)
        monitor = setup.live_monitor(this_run, targets, options, partial(_keep_or_tell, recorder), history)
        teller.follow(monitor)
        if not command and not arguments.duration:
            print(f"llmtop: recording to {recorder.path}; Ctrl-C ends it", file=sys.stderr)
        for path in _awaited_logs(targets).values():
            print(f"llmtop: {path} does not exist yet; it is followed once the command creates it", file=sys.stderr)
        work = _run_command(monitor, arguments) if command else setup.until_stopped(monitor, arguments.duration)
        began = monitor.hub.now()
        status = setup.run_async(setup.watch_while(monitor, work)) or 0
    if history:
        from llmtop.history.earlier_days import recall_at_end

        recall_at_end(this_run, history.ids)
    this_run.finish()
    teller.look(is_last=True)
    if not command:
        check_answers(this_run.session, targets, watched=True)
    elif is_bench(command) and not any(result.row for result in this_run.bench):
        print(f"llmtop: {command[0]} printed no result on its standard output", file=sys.stderr)
    findings = _show(this_run, arguments, history, (began, monitor.hub.now()))
    # The report should not wait for the user's command.
    sys.stdout.flush()
    # Callers from before --fail-on do not set it.
    status = status or status_for(findings, getattr(arguments, "fail_on", None))
    _tell_of_missing_logs(monitor, targets)
    if recorder.failure:
        print(f"llmtop: {recorder.failure}", file=sys.stderr)
        return status or 2
    return status


def run(arguments: Namespace) -> int:
    command = arguments.command
    targets = setup.targets_from(arguments, may_be_awaited=bool(command))
    this_run = setup.report_run(arguments)
    if command and arguments.duration:
        raise UserError("give --duration or a command, not both")
    if command and not shutil.which(command[0]):
        raise UserError(cannot_run(command[0]))
    if not setup.recording_in(targets):
        refuse_table(targets)
        setup.run_async(check_logs(targets))
    with errors_in_background(), contextlib.closing(Teller(this_run, setup.finding_command(arguments))) as teller:
        return _record(this_run, targets, teller, arguments)
