"""A sweep as a post: the verdict, one table, the rig, the workload and the command. The rest stays in the JSON."""

from collections.abc import Iterator
from typing import Never

from llmtop.comparison.ladder import Ladder, Rung, depth_words, ladder_of, unit_of
from llmtop.comparison.result import Cell, ComparedRun, Comparison
from llmtop.comparison.verdicts import as_change, with_margin
from llmtop.figures.catalogue import ACCEPTANCE, AGGREGATE, DECODE, ENERGY, FELT_TTFT, PER_STREAM, PREFILL, Figure
from llmtop.figures.stats import Gain
from llmtop.reports.document import Block, Code, Sentence, Table
from llmtop.units import UNKNOWN, duration, fixed

_RIG_WORDS = {
    "Model": "{}",
    "Engine": "{}",
    "Build": "build {}",
    "GPU": "{}",
    "Power limit": "limited to {}",
    "Driver": "driver {}",
    "CPU": "{}",
}


def _has_figures(run: ComparedRun) -> bool:
    return bool(run.samples) or any(cell.decode_tps or cell.aggregate_tps for cell in run.cells or ())


def place_of(comparison: Comparison, index: int) -> str:
    run = comparison.runs[index]
    if run.failure:
        return "failed"
    if index in comparison.spoiled:
        return "spoiled"
    if index == comparison.best:
        return "best"
    if index in comparison.tied:
        return "tie" if comparison.is_level else "unsure"
    if run.rounds == 0:
        return "unfinished" if _has_figures(run) else "not reached"
    return "dropped" if run.dropped else ""


def _overall(comparison: Comparison, index: int, figure: Figure[Never], estimated: bool = False) -> str:
    return figure.text(comparison.overall[figure.key].values[index], estimated)


def base_of(comparison: Comparison) -> ComparedRun:
    """Returns the run that the gains are on."""
    measured = (run for run in comparison.runs if run.cells and _has_figures(run) and not run.disturbance)
    return next(measured, comparison.runs[0])


def gain_of(comparison: Comparison, index: int) -> Gain | None:
    """Returns a run's gain, in a comparison that has no ladder."""
    if cells := comparison.runs[index].cells:
        return cells[0].gain
    return comparison.overall[comparison.ranked_by].gains[index] if comparison.is_judged(index) else None


def _row(comparison: Comparison, index: int) -> list[str]:
    run = comparison.runs[index]
    in_all = comparison.ranking_figure is AGGREGATE
    gain = gain_of(comparison, index)
    if run.cells:
        (cell,) = run.cells
        prefill = PREFILL.text(cell.prefill_tps, cell.prefill_is_estimate)
        wait = duration(cell.ttft_s)
    else:
        is_alike = all(comparison.overall[PREFILL.key].comparable or ())
        prefill = _overall(comparison, index, PREFILL) if is_alike else UNKNOWN
        wait = _overall(comparison, index, FELT_TTFT, run.wait_is_estimate) if in_all else UNKNOWN
    return [
        run.row_name,
        with_margin(run.rate),
        as_change(gain) if gain else "",
        _overall(comparison, index, PER_STREAM, run.rate.is_estimate) if in_all else UNKNOWN,
        # A prompt that is read beside others only seems slow.
        UNKNOWN if in_all else prefill,
        wait,
        _overall(comparison, index, ACCEPTANCE),
        _overall(comparison, index, ENERGY),
        f"{run.failed:,} of {run.failed + (run.completed or 0):,}" if run.failed else "",
        place_of(comparison, index),
    ]


def ranking_table(comparison: Comparison) -> Table:
    rates = [unit_of(comparison.ranking_figure), "gain", PER_STREAM.heading, PREFILL.heading]
    header = ["setup", *rates, FELT_TTFT.heading, ACCEPTANCE.heading, ENERGY.heading, "failed", ""]
    return Table("", header, [_row(comparison, index) for index in range(len(comparison.runs))])


def _rung_text(rung: Rung, ladder: Ladder, run: ComparedRun) -> str:
    text = ladder.figure.text(rung.value, run.rate.is_estimate)
    if rung.gain is None:
        return text
    return f"{text}, {as_change(rung.gain)}"


def _ladder_table(comparison: Comparison, ladder: Ladder) -> Table:
    rows = []
    for number, line in enumerate(ladder.lines):
        run = comparison.runs[line.run]
        is_runs_first = number == 0 or ladder.lines[number - 1].run != line.run
        place = place_of(comparison, line.run) if is_runs_first else ""
        rows.append([line.name, *(_rung_text(rung, ladder, run) for rung in line.rungs), place])
    corner = unit_of(ladder.figure) + (" at depth" if ladder.axis == "depth" else "")
    return Table("", [corner, *ladder.headings, ""], rows)


def _cell_row(cell: Cell, run: ComparedRun, in_all: bool) -> list[str]:
    return [
        DECODE.text(cell.decode_tps, run.rate.is_estimate),
        AGGREGATE.text(cell.aggregate_tps, run.rate.is_estimate) if in_all else UNKNOWN,
        PREFILL.text(cell.prefill_tps, cell.prefill_is_estimate) if cell.streams == 1 else UNKNOWN,
        duration(cell.ttft_s),
        ACCEPTANCE.text(cell.acceptance),
    ]


def _table_of_one(run: ComparedRun, cells: list[Cell], in_all: bool) -> Table:
    """With no other setup to set beside it, there is room for all its figures at each point."""
    axes = {
        "streams": [fixed(cell.streams) for cell in cells],
        "depth": [depth_words(cell.depth) for cell in cells],
    }
    axes = {name: column for name, column in axes.items() if len(set(column)) > 1}
    figures = [PER_STREAM.heading if in_all else DECODE.heading, unit_of(AGGREGATE), PREFILL.heading]
    rows = [
        [*(column[y] for column in axes.values()), *_cell_row(cell, run, in_all), "failed" if cell.failure else ""]
        for y, cell in enumerate(cells)
    ]
    return Table("", [*axes, *figures, FELT_TTFT.heading, ACCEPTANCE.heading, ""], rows, len(axes))


def _table(comparison: Comparison) -> Table:
    ladder = ladder_of(comparison)
    first, *others = comparison.runs
    if ladder and first.cells and not others:
        return _table_of_one(first, list(first.cells), comparison.ranking_figure is AGGREGATE)
    if ladder:
        return _ladder_table(comparison, ladder)
    table = ranking_table(comparison)
    if first.setup or others:
        return table
    return Table("", table.header[1:], [row[1:] for row in table.rows], 0)


def how_to_read(comparison: Comparison) -> Iterator[str]:
    if sum(_has_figures(run) and not run.disturbance for run in comparison.runs) > 1:
        yield f"Gains are on {base_of(comparison).title}."
    if comparison.ranking_figure is AGGREGATE:
        yield "The rate in all counts the time of prompts too."
    if not ladder_of(comparison):
        if any("±" in with_margin(run.rate) for run in comparison.runs):
            yield "± is a 95% interval."
    elif any(run.rate.value for run in comparison.runs):
        yield "The verdict's rate is of the whole load."


def post_blocks(comparison: Comparison) -> Iterator[Block]:
    yield Sentence(comparison.conclusion, "warning" if comparison.spoiled else "plain")
    if len(comparison.runs) > 1 or _has_figures(comparison.runs[0]):
        yield _table(comparison)
    yield from (Sentence(warning, "warning") for warning in comparison.warnings)
    rig = [words.format(comparison.rig[row]) for row, words in _RIG_WORDS.items() if row in comparison.rig]
    if rig:
        yield Sentence(f"Rig: {' · '.join(rig)}.", "note")
    if comparison.workload and any(map(_has_figures, comparison.runs)):
        yield Sentence(" ".join([f"Workload: {comparison.workload}.", *how_to_read(comparison)]), "note")
    if command := comparison.command or comparison.rig.get("Flags"):
        yield Code(command)
