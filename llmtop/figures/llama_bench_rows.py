"""The rows of llama-bench as figures with intervals, and the settings that tell them apart."""

import math
import statistics
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from llmtop.figures.stats import interval
from llmtop.records import BenchResult
from llmtop_parsers.bench_fields import DEFAULTS
from llmtop_parsers.bench_row import BenchRow, Tool

# llama-bench's default. Only its JSON says how many there were.
ASSUMED_REPEATS = 5
# These follow from the model, or change between any two runs, so they name a row only where nothing else does.
_LAST_RESORT = ("size", "file", "build")
# The standard error of a rate that is rounded to two places.
_ROUNDING = 0.01 / math.sqrt(12)


@dataclass(frozen=True, kw_only=True)
class BenchTest:
    """One row of a table. Each field is a key of the JSON report."""

    tool: Tool
    test: str
    tokens_per_s: float
    stdev: float | None
    repeats: int | None
    settings: Mapping[str, str]
    build: str | None
    cpu: str | None
    gpu: str | None
    low: float | None = None
    high: float | None = None
    # From one row's printing to the next, which includes any loading and warm-up.
    mean_power_w: float | None = None
    temperature_c: float | None = None
    throttled: float | None = None
    # The settings that tell it from the table's other rows, and whether it clearly beats them at its test.
    label: str = ""
    best: bool = False


class MeanRate(NamedTuple):
    """An `Estimate` of a test's rate."""

    value: float
    n: int
    standard_error: float | None

    @property
    def variance(self) -> float | None:
        return None if self.standard_error is None else (max(self.standard_error, _ROUNDING) / self.value) ** 2


def mean_rate(rows: Sequence[BenchTest]) -> MeanRate:
    """Returns one test's rate. Several runs of it are one sample each, since runs differ more than repeats do."""
    rates = [row.tokens_per_s for row in rows]
    if len(rows) > 1:
        return MeanRate(statistics.fmean(rates), len(rates), statistics.stdev(rates) / math.sqrt(len(rates)))
    (row,) = rows
    repeats = row.repeats or ASSUMED_REPEATS
    # One repeat prints ± 0.00 too.
    if not row.stdev or repeats < 2:
        return MeanRate(rates[0], 1, None)
    return MeanRate(rates[0], repeats, row.stdev / math.sqrt(repeats))


def rows_of(results: Sequence[BenchResult]) -> list[tuple[float, BenchRow]]:
    """Each row once, with its time and its build. A reply on a forum often quotes the whole table again."""
    rows: list[tuple[float, BenchRow]] = []
    unnamed_from = 0
    for result in results:
        if result.row and result.row.tokens_per_s >= _ROUNDING:
            rows.append((result.time, result.row))
        elif result.build:
            unnamed = rows[unnamed_from:]
            rows[unnamed_from:] = [(time, row._replace(build=row.build or result.build)) for time, row in unnamed]
            unnamed_from = len(rows)
    named = {row._replace(build="") for _, row in rows if row.build}
    return [(time, row) for time, row in dict.fromkeys(rows) if row not in named]


def bench_test(row: BenchRow) -> BenchTest:
    test = BenchTest(
        tool=row.tool,
        test=row.test,
        tokens_per_s=row.tokens_per_s,
        stdev=row.stdev,
        repeats=row.repeats,
        settings=dict(row.settings),
        build=row.build or None,
        cpu=row.cpu or None,
        gpu=row.gpu or None,
    )
    low, high = interval(mean_rate([test]))
    return replace(test, low=low, high=high)


def setting(row: BenchTest, name: str) -> str | None:
    """Returns the value that the row ran with, or None where its format does not say."""
    value = {**row.settings, "build": row.build, "cpu": row.cpu, "gpu": row.gpu}.get(name)
    return DEFAULTS.get(name) if value is None and row.tool == "llama-bench" else value


def setting_names(rows: Sequence[BenchTest]) -> list[str]:
    return [*dict.fromkeys(name for row in rows for name in row.settings), "build", "cpu", "gpu"]


def values_of(rows: Sequence[BenchTest], name: str) -> list[str]:
    return list(dict.fromkeys(filter(None, (setting(row, name) for row in rows))))


def identity(row: BenchTest, names: Sequence[str]) -> tuple[Hashable, ...]:
    return (row.test, *(setting(row, name) for name in names))


def varying(rows: Sequence[BenchTest]) -> list[str]:
    """The settings that tell one table's rows apart."""
    changing = [name for name in setting_names(rows) if len(values_of(rows, name)) > 1]
    names = [name for name in changing if name not in _LAST_RESORT]
    for name in (name for name in _LAST_RESORT if name in changing):
        if len({identity(row, [*names, name]) for row in rows}) > len({identity(row, names) for row in rows}):
            names.append(name)
    return names


def label(row: BenchTest, names: Sequence[str]) -> str:
    known = {name: value for name in names if (value := setting(row, name))}
    return ", ".join(value if name in ("model", "file") else f"{name} {value}" for name, value in known.items())


def assumes_repeats(rows: Sequence[BenchTest]) -> bool:
    return any(row.stdev and row.repeats is None for row in rows)
