"""A comparison's or a sweep's plot: each run's rate, with its interval."""

from matplotlib.figure import Figure

from llmtop.comparison.llama_bench import BenchComparison
from llmtop.comparison.result import Comparison
from llmtop.comparison.verdicts import as_change
from llmtop.figures.catalogue import AGGREGATE, DECODE
from llmtop.plots import bench_plot, canvas, intervals
from llmtop.plots.intervals import Bar
from llmtop.units import listed, rate

_UNITS = {DECODE: "decode, tok/s per stream", AGGREGATE: "tok/s, all streams together"}


def _bar(comparison: Comparison, index: int) -> Bar:
    run = comparison.runs[index]
    found = run.rate
    is_top = index == comparison.best or index in comparison.tied
    gain = comparison.overall[comparison.ranked_by].gains[index]
    change = as_change(gain) if gain and comparison.is_judged(index) else ""
    if index in comparison.spoiled:
        change = "spoiled"
    return Bar(
        ": ".join(filter(None, [run.label, run.setup])),
        found.value,
        found.low,
        found.high,
        f"{rate(found.value, found.is_estimate)}   {change}",
        canvas.BLUE if is_top else canvas.FAINT,
    )


def _outcome(comparison: Comparison) -> str:
    labels = [run.label for run in comparison.runs]
    if comparison.spoiled:
        return f"no winner, with {listed([labels[index] for index in comparison.spoiled])} spoiled"
    if comparison.tied:
        return f"{', '.join(labels[index] for index in comparison.tied)} cannot be told apart"
    return "no clear winner" if comparison.best is None else f"{labels[comparison.best]} is fastest"


def draw(comparison: Comparison | BenchComparison) -> Figure:
    if isinstance(comparison, BenchComparison):
        return bench_plot.draw_comparison(comparison)
    runs = comparison.runs
    models = {run.model for run in runs}
    model = canvas.plain(runs[0].model or "", 50) if len(models) == 1 else ""
    figure = canvas.new_figure(1.4 + intervals.ROW_IN * len(runs))
    note = f"Whiskers are 95% intervals. Changes are against {runs[0].label}."
    if comparison.warnings:
        note += " The comparison has warnings, which its text gives."
    outcome = _outcome(comparison)
    canvas.add_title(figure, f"{model}: {outcome}" if model else outcome[0].upper() + outcome[1:], note)
    bars = [_bar(comparison, index) for index in range(len(runs))]
    intervals.draw(figure.subplots(), bars, _UNITS[comparison.ranking_figure])
    return figure
