"""llmtop compare"""

import sys
from argparse import Namespace
from collections.abc import Sequence

from llmtop import plots
from llmtop.commands import setup
from llmtop.commands.checks import check_answers
from llmtop.comparison import llama_bench as bench_compare
from llmtop.comparison.llama_bench import BenchSide
from llmtop.comparison.runs import below, compare
from llmtop.comparison.sides import MAX_SIDES, Side, side_of
from llmtop.comparison.sweep import sides_of
from llmtop.comparison.tables import comparison_blocks
from llmtop.errors import UserError
from llmtop.reports.data import Data, summarise
from llmtop.reports.llama_bench import tables as bench_tables
from llmtop.reports.output import write_blocks, write_json
from llmtop.sources.attachment import Options
from llmtop.sources.spec import parse_targets


def _read(index: int, source: str, arguments: Namespace, *, embedded: bool) -> Sequence[Side | BenchSide]:
    """A RUN is one side, unless it is the only one."""
    targets = parse_targets([source])
    this_run = setup.report_run(arguments)
    if targets[0].endpoint:
        raise UserError(f"{targets[0].name} is a server, and a RUN is a recording or a log; see llmtop record")
    notices = setup.read_to_end(this_run, targets, Options(), embedded=embedded)
    if any(result.row for result in this_run.bench):
        return [BenchSide(targets[0].name, summarise(this_run, 0, notices))]
    check_answers(this_run.session, targets, watched=True)
    if len(arguments.runs) == 1:
        return sides_of(targets[0].name, this_run, arguments.warmup, notices)
    return [side_of(index, targets[0].name, this_run, arguments.warmup, notices)]


def comparison_from(arguments: Namespace, *, embedded: bool = False) -> Data:
    """Reads the runs. The Python API calls this too, with `embedded` set."""
    if not 1 <= len(arguments.runs) <= MAX_SIDES:
        raise UserError(f"compare takes from 1 to {MAX_SIDES} runs")
    sides: list[Side | BenchSide] = []
    for index, source in enumerate(arguments.runs):
        sides += _read(index, source, arguments, embedded=embedded)
    servers = [side for side in sides if isinstance(side, Side)]
    return compare(servers) if len(servers) == len(sides) else bench_compare.compare(sides)


def run(arguments: Namespace) -> int:
    if 0 < (arguments.fail_below or 0) <= 1:
        raise UserError("--fail-below takes a percentage, as in 95, and not a share")
    plot = getattr(arguments, "plot", None)
    plots.check(plot, [file for source in arguments.runs for file in setup.files_of(parse_targets([source]))])
    comparison = comparison_from(arguments)
    if arguments.format == "json":
        write_json(comparison, sys.stdout)
    else:
        blocks_of = bench_tables.comparison_blocks if "bench" in comparison else comparison_blocks
        blocks = blocks_of(comparison, public=arguments.format == "markdown")
        write_blocks(blocks, arguments.format, sys.stdout)
    find_failures = bench_compare.below if "bench" in comparison else below
    plots.draw_comparison(plot, comparison)
    failures = find_failures(comparison, arguments.fail_below or 0)
    if failures:
        print(f"llmtop: {'; '.join(failures)}", file=sys.stderr)
    return 1 if failures else 0
