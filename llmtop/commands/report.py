"""llmtop report"""

import sys
from argparse import Namespace

from llmtop.commands import setup
from llmtop.commands.checks import check_answers, check_logs
from llmtop.errors import UserError
from llmtop.findings.finding import SEVERITIES
from llmtop.monitor import Monitor
from llmtop.reports.data import Data, summarise
from llmtop.reports.output import write_report


def print_report(summary: Data, format_name: str) -> None:
    write_report(summary, format_name, sys.stdout)
    if format_name == "csv":  # A CSV has no place for notices.
        for notice in summary["notices"] + [text for server in summary["servers"] for text in server["notices"]]:
            print(f"llmtop: {notice}", file=sys.stderr)
        if not any(server["requests"] for server in summary["servers"]):
            print("llmtop: CSV has a row for each request, and only llama-server's log lists them", file=sys.stderr)


def report_from(arguments: Namespace, *, embedded: bool = False) -> Data:
    """Reads or watches the sources. The Python API calls this too, with `embedded` set."""
    targets = setup.targets_from(arguments)
    options = setup.options_from(arguments)
    this_run = setup.report_run(arguments)
    notices = []
    if arguments.duration is None:
        notices = setup.read_to_end(this_run, targets, options, embedded=embedded)
    elif setup.recording_in(targets):
        raise UserError("--duration is for live sources, and a recording has its own length")
    else:
        setup.run_async(check_logs(targets), embedded=embedded)
        monitor = Monitor(this_run, targets, options)
        wait = setup.until_stopped(monitor, arguments.duration, embedded=embedded)
        setup.run_async(setup.watch_while(monitor, wait), embedded=embedded)
        this_run.finish()
    if not setup.recording_in(targets):
        check_answers(this_run.session, targets, watched=arguments.duration is not None)
    return summarise(this_run, arguments.warmup, notices)


def run(arguments: Namespace) -> int:
    summary = report_from(arguments)
    print_report(summary, arguments.format)
    failing = SEVERITIES[SEVERITIES.index(arguments.fail_on) :] if arguments.fail_on else ()
    return 1 if any(finding["severity"] in failing for finding in summary["findings"]) else 0
