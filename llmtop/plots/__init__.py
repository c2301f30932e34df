"""The pictures for `--plot`. matplotlib is loaded only when one is asked for.

A command calls `check` before its work, and one of the `draw_` functions after it. Each does nothing without a file.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from llmtop.plots.destination import check as check

if TYPE_CHECKING:
    from llmtop.comparison.llama_bench import BenchComparison
    from llmtop.comparison.result import Comparison
    from llmtop.reports.history import StoredLaunch
    from llmtop.reports.report import Report
    from llmtop.run import Run


def draw_report(file: str | None, run: "Run", report: "Report") -> None:
    if file is not None:
        from llmtop.plots import bench_plot, canvas, report_plot

        bench = report.bench
        canvas.save(file, lambda: bench_plot.draw_run(bench) if bench else report_plot.draw(run, report))


def draw_comparison(file: str | None, comparison: "Comparison | BenchComparison") -> None:
    if file is not None:
        from llmtop.plots import canvas, comparison_plot

        canvas.save(file, lambda: comparison_plot.draw(comparison))


def draw_history(file: str | None, launches: Sequence["StoredLaunch"]) -> None:
    if file is not None:
        from llmtop.plots import canvas, history_plot

        canvas.save(file, lambda: history_plot.draw(launches))
