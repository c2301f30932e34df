"""llmtop compare"""

import sys
from argparse import Namespace
from collections.abc import Sequence

from llmtop import plots
from llmtop.commands import setup
from llmtop.commands.checks import check_answers
from llmtop.comparison import llama_bench, llama_bench_tables
from llmtop.comparison.llama_bench import BenchComparison, BenchSide
from llmtop.comparison.result import Comparison
from llmtop.comparison.runs import below, compare
from llmtop.comparison.sides import MAX_SIDES, Side, side_of
from llmtop.comparison.sweep import sides_of
from llmtop.comparison.tables import comparison_blocks
from llmtop.errors import UserError
from llmtop.reports.output import write_blocks, write_json
from llmtop.reports.report import report_of
from llmtop.sources.attachment import Options
from llmtop.sources.spec import parse_targets
from llmtop.units import listed


def _read(index: int, source: str, arguments: Namespace, *, embedded: bool) -> Sequence[Side | BenchSide]:
    """Reads one RUN as one side or, if it is the only RUN, as the sides of a sweep."""
    targets = parse_targets([source])
    this_run = setup.report_run(arguments)
    if targets[0].endpoint:
        raise UserError(f"{targets[0].name} is a server, and a RUN is a recording or a log; see llmtop record")
    notices = setup.read_to_end(this_run, targets, Options(), embedded=embedded)
    if this_run.bench and (report := report_of(this_run, 0, notices)).bench:
        return [BenchSide(targets[0].name, report, report.bench)]
    check_answers(this_run.session, targets, watched=True)
    if len(arguments.runs) == 1:
        return sides_of(targets[0].name, this_run, arguments.warmup, notices)
    return [side_of(index, targets[0].name, this_run, arguments.warmup, notices)]


def comparison_from(arguments: Namespace, *, embedded: bool = False) -> Comparison | BenchComparison:
    """Reads the runs. The Python API calls this too, with `embedded` set."""
    if not 1 <= len(arguments.runs) <= MAX_SIDES:
        raise UserError(f"compare takes from 1 to {MAX_SIDES} runs")
    sides: list[Side | BenchSide] = []
    for index, source in enumerate(arguments.runs):
        sides += _read(index, source, arguments, embedded=embedded)
    servers = [side for side in sides if isinstance(side, Side)]
    return compare(servers) if len(servers) == len(sides) else llama_bench.compare(sides)


def run(arguments: Namespace) -> int:
    if 0 < (arguments.fail_below or 0) <= 1:
        raise UserError("--fail-below takes a percentage, as in 95, and not a share")
    plot = getattr(arguments, "plot", None)
    plots.check(plot, [file for source in arguments.runs for file in setup.files_of(parse_targets([source]))])
    comparison = comparison_from(arguments)
    public = arguments.format == "markdown"
    if isinstance(comparison, BenchComparison):
        blocks = llama_bench_tables.comparison_blocks(comparison, public=public)
        failures = llama_bench.below(comparison, arguments.fail_below or 0)
    else:
        blocks = comparison_blocks(comparison, public=public)
        failures = below(comparison, arguments.fail_below or 0)
        if arguments.fail_below and comparison.spoiled:
            labels = listed([comparison.runs[index].label for index in comparison.spoiled])
            print(f"llmtop: --fail-below does not judge what is spoiled: {labels}", file=sys.stderr)
    if arguments.format == "json":
        write_json(comparison, sys.stdout)
    else:
        write_blocks(blocks, arguments.format, sys.stdout)
    plots.draw_comparison(plot, comparison)
    if failures:
        print(f"llmtop: {'; '.join(failures)}", file=sys.stderr)
    return 1 if failures else 0
