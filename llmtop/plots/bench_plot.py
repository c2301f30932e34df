"""The plot of bench tables: each row's rate or, for a comparison, before and after."""

from collections import defaultdict
from collections.abc import Sequence

from matplotlib.figure import Figure

from llmtop.comparison.llama_bench import BenchComparison, BenchRun, MatchedTest
from llmtop.comparison.verdicts import as_change
from llmtop.figures.llama_bench import SPOILING_SHARE, BenchFigures, BenchTest
from llmtop.plots import canvas, intervals
from llmtop.plots.intervals import Bar
from llmtop.units import rate

_MAX_BARS = 60
_ROW_IN = 0.32
_PANEL_IN = 0.8


def _kind(test: str) -> str:
    """Names a test's kind. Each gets its own axis, as prompts are read many times faster than replies are written."""
    measured = test.partition(" ")[0]
    if "+" in measured:
        return "Prompt and generation"
    return "Prompt processing" if measured.startswith(("pp", "ctx_pp")) else "Generation"


def _name(row: BenchTest | MatchedTest) -> str:
    return " · ".join(filter(None, [row.test, row.label]))


def _test_bar(row: BenchTest) -> Bar:
    text = rate(row.tokens_per_s) + ("   throttled" if (row.throttled or 0) >= SPOILING_SHARE else "")
    return Bar(_name(row), row.tokens_per_s, row.low, row.high, text, canvas.BLUE)


def _comparison_bars(row: MatchedTest, runs: Sequence[BenchRun]) -> list[Bar]:
    bars = []
    before = row.values[0]
    for index, (run, value, gain) in enumerate(zip(runs, row.values, row.gains, strict=True)):
        low = before * gain.low if before and gain and gain.low else None
        high = before * gain.high if before and gain and gain.high else None
        text = f"{run.title}  {rate(value)}   {as_change(gain) if gain else ''}"
        colour = canvas.colour(index - 1) if index else canvas.FAINT
        bars.append(Bar("" if index else _name(row), value, low, high, text, colour, is_grouped=index > 0))
    return bars


def _draw(title: str, note: str, tests: Sequence[tuple[str, list[Bar]]]) -> Figure:
    """Draws each test's bars, in a panel for its kind."""
    shown = tests[: _MAX_BARS // len(tests[0][1])]
    panels: dict[str, list[Bar]] = defaultdict(list)
    for test, bars in shown:
        panels[_kind(test)] += bars
    heights = [_ROW_IN * len(bars) for bars in panels.values()]
    figure = canvas.new_figure(0.7 + sum(heights) + _PANEL_IN * len(heights))
    if len(shown) < len(tests):
        note += f" These are the first {len(shown)} of {len(tests):,} rows."
    canvas.add_title(figure, title, note)
    all_axes = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (kind, bars) in zip(all_axes, panels.items(), strict=True):
        intervals.draw(axes, bars, "tok/s")
        axes.set_title(kind)
    return figure


def draw_run(bench: BenchFigures) -> Figure:
    note = "Whiskers are 95% intervals, where the tool gives repeats."
    return _draw("Benchmark rates", note, [(row.test, [_test_bar(row)]) for row in bench.rows])


def draw_comparison(comparison: BenchComparison) -> Figure:
    runs = comparison.runs
    first, *others = runs
    title = f"Before ({first.title}) and after ({', '.join(run.title for run in others)})"
    note = f"Whiskers are 95% intervals of the change from {first.title}, where the tool gives repeats."
    return _draw(title, note, [(row.test, _comparison_bars(row, runs)) for row in comparison.bench.rows])
