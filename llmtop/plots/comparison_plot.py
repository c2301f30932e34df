"""A comparison's or a sweep's plot: each run's rate, with its interval."""

from matplotlib.figure import Figure

from llmtop.comparison.ladder import ladder_of
from llmtop.comparison.llama_bench import BenchComparison
from llmtop.comparison.post import base_of, gain_of, place_of
from llmtop.comparison.result import Comparison
from llmtop.comparison.verdicts import as_change
from llmtop.figures.catalogue import AGGREGATE, DECODE
from llmtop.figures.stats import is_useful
from llmtop.plots import bench_plot, canvas, intervals, ladder_plot
from llmtop.plots.intervals import Bar
from llmtop.units import listed, rate

_LADDER_IN = 5.0
_LONGEST_OUTCOME = 45
_UNITS = {DECODE: "decode, tok/s per stream", AGGREGATE: "tok/s, all streams together"}


def _bar(comparison: Comparison, index: int) -> Bar:
    run = comparison.runs[index]
    found = run.rate
    is_top = index == comparison.best or index in comparison.tied
    gain = gain_of(comparison, index)
    change = as_change(gain) if gain else ""
    if run.failure or index in comparison.spoiled:
        change = place_of(comparison, index)
    has_interval = found.low is not None and found.high is not None and is_useful(found.low, found.high)
    return Bar(
        run.row_name if comparison.is_sweep else ": ".join(filter(None, [run.title, run.setup])),
        found.value,
        found.low if has_interval else None,
        found.high if has_interval else None,
        f"{rate(found.value, found.is_estimate)}   {change}",
        canvas.BLUE if is_top else canvas.FAINT,
    )


def _outcome(comparison: Comparison) -> str:
    labels = [run.title for run in comparison.runs]
    if comparison.spoiled:
        return f"no winner, with {listed([labels[index] for index in comparison.spoiled])} spoiled"
    if len(labels) == 1:
        return comparison.runs[0].setup or "speed"
    if comparison.tied:
        tied = f"{', '.join(labels[index] for index in comparison.tied)} cannot be told apart"
        return tied if len(tied) <= _LONGEST_OUTCOME and not ladder_of(comparison) else "no clear winner overall"
    return "no clear winner" if comparison.best is None else f"{labels[comparison.best]} is fastest"


def draw(comparison: Comparison | BenchComparison) -> Figure:
    if isinstance(comparison, BenchComparison):
        return bench_plot.draw_comparison(comparison)
    runs = comparison.runs
    model = canvas.plain(comparison.rig.get("Model", ""), 50)
    ladder = ladder_of(comparison)
    figure = canvas.new_figure(_LADDER_IN if ladder else 1.4 + intervals.ROW_IN * len(runs))
    note = "Changes within noise are left out." if ladder else "Whiskers are 95% intervals."
    if len(runs) > 1:
        note += f" Changes are against {base_of(comparison).title}."
    if comparison.warnings:
        note += " The comparison has warnings, which its text gives."
    outcome = _outcome(comparison)
    canvas.add_title(figure, f"{model}: {outcome}" if model else outcome, note)
    if ladder:
        ladder_plot.draw(figure.subplots(), ladder)
    else:
        bars = [_bar(comparison, index) for index in range(len(runs))]
        intervals.draw(figure.subplots(), bars, _UNITS[comparison.ranking_figure])
    return figure
