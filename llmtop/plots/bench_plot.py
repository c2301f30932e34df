"""The plot of bench tables: each row's rate or, for a comparison, before and after."""

from collections import defaultdict
from collections.abc import Sequence

from matplotlib.figure import Figure

from llmtop.plots import canvas, intervals
from llmtop.plots.intervals import Bar
from llmtop.reports.data import Data
from llmtop.reports.llama_bench.report import SPOILING_SHARE
from llmtop.units import rate

_MAX_BARS = 60
_ROW_IN = 0.32
_PANEL_IN = 0.8


def _kind(test: str) -> str:
    """Prompts are read many times faster than replies are written, so each kind gets its own axis."""
    measured = test.partition(" ")[0]
    if "+" in measured:
        return "Prompt and generation"
    return "Prompt processing" if measured.startswith("pp") else "Generation"


def _name(row: Data) -> str:
    return " · ".join(filter(None, [row["test"], row["label"]]))


def _report_bars(row: Data) -> list[Bar]:
    text = rate(row["tokens_per_s"]) + ("   throttled" if (row["throttled"] or 0) >= SPOILING_SHARE else "")
    return [Bar(_name(row), row["tokens_per_s"], row["low"], row["high"], text, canvas.BLUE)]


def _comparison_bars(row: Data, runs: Sequence[Data]) -> list[Bar]:
    bars = []
    for index, (run, value, gain) in enumerate(zip(runs, row["values"], row["gains"], strict=True)):
        before = row["values"][0]
        has_interval = gain and before and gain["low"] is not None and gain["high"] is not None
        low = before * gain["low"] if has_interval else None
        high = before * gain["high"] if has_interval else None
        text = f"{run['label']}  {rate(value)}   {intervals.gain_words(gain)}"
        colour = canvas.colour(index - 1) if index else canvas.FAINT
        bars.append(Bar("" if index else _name(row), value, low, high, text, colour, is_grouped=index > 0))
    return bars


def draw(data: Data) -> Figure:
    """`data` is a report or a comparison."""
    runs = data.get("runs")
    rows = data["bench"]["rows"]
    shown = rows[: _MAX_BARS // len(runs or [data])]
    panels: dict[str, list[Bar]] = defaultdict(list)
    for row in shown:
        panels[_kind(row["test"])] += _comparison_bars(row, runs) if runs else _report_bars(row)
    heights = [_ROW_IN * len(bars) for bars in panels.values()] or [1.0]
    figure = canvas.new_figure(0.7 + sum(heights) + _PANEL_IN * len(heights))
    title = "Benchmark rates"
    note = "Whiskers are 95% intervals, where the tool gives repeats."
    if runs:
        title = f"Before ({runs[0]['label']}) and after ({', '.join(run['label'] for run in runs[1:])})"
        note = f"Whiskers are 95% intervals of the change from {runs[0]['label']}, where the tool gives repeats."
    if len(shown) < len(rows):
        note += f" These are the first {len(shown)} of {len(rows):,} rows."
    canvas.add_title(figure, title, note)
    all_axes = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    if not panels:
        canvas.say_empty(all_axes[0], "No rows match.")
    for axes, (kind, bars) in zip(all_axes, panels.items(), strict=False):
        intervals.draw(axes, bars, "tok/s")
        axes.set_title(kind)
    return figure
