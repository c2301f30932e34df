"""llmtop compare"""

import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

from llmtop import plots
from llmtop.commands import setup
from llmtop.commands.checks import check_answers
from llmtop.comparison import llama_bench, llama_bench_tables
from llmtop.comparison.benchmark import benchmark_comparison, leading_side
from llmtop.comparison.gate import checks_of
from llmtop.comparison.llama_bench import BenchComparison, BenchSide
from llmtop.comparison.result import Comparison
from llmtop.comparison.runs import compare, named_by_setup
from llmtop.comparison.sides import MAX_SIDES, Side, side_of
from llmtop.comparison.sweep import sides_of
from llmtop.comparison.tables import comparison_blocks
from llmtop.errors import UserError
from llmtop.figures.trials import sweep_results
from llmtop.reports.output import write_blocks, write_json
from llmtop.reports.report import report_of
from llmtop.sources.attachment import Options
from llmtop.sources.spec import parse_targets
from llmtop.units import listed


def _read(index: int, source: str, arguments: Namespace, *, embedded: bool) -> Sequence[Side | BenchSide] | Comparison:
    """Reads one RUN as one side or, if it is the only RUN, as a sweep."""
    targets = parse_targets([source])
    name = targets[0].name
    this_run = setup.report_run(arguments)
    if targets[0].endpoint:
        raise UserError(f"{name} is a server, and a RUN is a recording or a log; see llmtop record")
    given_name = name if source.startswith(f"{name}=") else ""
    notices = setup.read_to_end(this_run, targets, Options(), embedded=embedded)
    if this_run.bench and (report := report_of(this_run, 0, notices)).bench:
        return [BenchSide(name, report, report.bench, given_name)]
    if results := sweep_results(this_run.session):
        if len(arguments.runs) == 1:
            return benchmark_comparison(name, this_run, results, notices)
        return [replace(leading_side(index, name, this_run, results, notices), given_name=given_name)]
    check_answers(this_run.session, targets, watched=True)
    if len(arguments.runs) == 1:
        sides = sides_of(name, this_run, arguments.warmup, notices)
        return named_by_setup(sides) if arguments.format == "markdown" else sides
    return [replace(side_of(index, name, this_run, arguments.warmup, notices), given_name=given_name)]


def comparison_from(arguments: Namespace, *, embedded: bool = False) -> Comparison | BenchComparison:
    """Reads the runs. The Python API calls this too, with `embedded` set."""
    if not 1 <= len(arguments.runs) <= MAX_SIDES:
        raise UserError(f"compare takes from 1 to {MAX_SIDES} runs")
    sides: list[Side | BenchSide] = []
    for index, source in enumerate(arguments.runs):
        found = _read(index, source, arguments, embedded=embedded)
        if isinstance(found, Comparison):
            return found
        sides += found
    servers = [side for side in sides if isinstance(side, Side)]
    return compare(servers) if len(servers) == len(sides) else llama_bench.compare(sides)


def show_comparison(comparison: Comparison | BenchComparison, format_name: str) -> None:
    public = format_name == "markdown"
    if format_name == "json":
        write_json(comparison, sys.stdout)
    elif isinstance(comparison, BenchComparison):
        write_blocks(llama_bench_tables.comparison_blocks(comparison, public=public), format_name, sys.stdout)
    else:
        write_blocks(comparison_blocks(comparison, public=public), format_name, sys.stdout)


def _gate(comparison: Comparison | BenchComparison, percent: float, *, fail_unsure: bool) -> int:
    """Returns the exit status. A sure failure goes before any doubt."""
    checks = checks_of(comparison, percent)
    failures = [check.text for check in checks if check.fails and not (fail_unsure and check.is_unsure)]
    doubts = [check.text for check in checks if fail_unsure and check.is_unsure]
    if isinstance(comparison, Comparison) and comparison.spoiled:
        titles = listed([comparison.runs[index].title for index in comparison.spoiled])
        print(f"llmtop: --fail-below does not judge what is spoiled: {titles}", file=sys.stderr)
    if failures:
        print(f"llmtop: {'; '.join(failures)}", file=sys.stderr)
        return 1
    if doubts:
        print(f"llmtop: cannot tell: {'; '.join(doubts)}", file=sys.stderr)
        return 3
    return 0


def run(arguments: Namespace) -> int:
    # Callers from before these options do not set them.
    fail_unsure = getattr(arguments, "fail_unsure", False)
    plot = getattr(arguments, "plot", None)
    if 0 < (arguments.fail_below or 0) <= 1:
        raise UserError("--fail-below takes a percentage, as in 95, and not a share")
    if fail_unsure and not arguments.fail_below:
        raise UserError("--fail-unsure goes with --fail-below, as in --fail-below 95 --fail-unsure")
    plots.check(plot, [file for source in arguments.runs for file in setup.files_of(parse_targets([source]))])
    comparison = comparison_from(arguments)
    show_comparison(comparison, arguments.format)
    plots.draw_comparison(plot, comparison)
    return _gate(comparison, arguments.fail_below, fail_unsure=fail_unsure) if arguments.fail_below else 0
