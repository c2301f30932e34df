"""The pictures for `--plot`. matplotlib is loaded only when one is asked for.

A command calls `check` before its work, and one of the `draw_` functions after it. Each does nothing without a file.
"""

from typing import Any

from llmtop.plots.destination import check as check
from llmtop.run import Run

_Data = dict[str, Any]


def draw_report(file: str | None, run: Run, summary: _Data) -> None:
    if "bench" in summary:
        draw_bench(file, summary)
    elif file is not None:
        from llmtop.plots import canvas, report_plot

        canvas.save(file, lambda: report_plot.draw(run, summary))


def draw_comparison(file: str | None, comparison: _Data) -> None:
    """Of several runs, or of a sweep's launches."""
    if "bench" in comparison:
        draw_bench(file, comparison)
    elif file is not None:
        from llmtop.plots import canvas, comparison_plot

        canvas.save(file, lambda: comparison_plot.draw(comparison))


def draw_bench(file: str | None, data: _Data) -> None:
    if file is not None:
        from llmtop.plots import bench_plot, canvas

        canvas.save(file, lambda: bench_plot.draw(data))


def draw_history(file: str | None, history: _Data) -> None:
    if file is not None:
        from llmtop.plots import canvas, history_plot

        canvas.save(file, lambda: history_plot.draw(history))
