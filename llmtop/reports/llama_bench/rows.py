"""The rows of llama-bench as figures with intervals, and the settings that tell them apart."""

import math
import statistics
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from llmtop.figures.stats import Gain, student_t
from llmtop.records import BenchResult
from llmtop.reports.figures import Data
from llmtop_parsers.bench_fields import DEFAULTS
from llmtop_parsers.bench_row import BenchRow

# llama-bench's default. Only its JSON says how many there were.
ASSUMED_REPEATS = 5
# These follow from the model, or change between any two runs, so they name a row only where nothing else does.
_LAST_RESORT = ("size", "file", "build")
# The standard error of a rate that is rounded to two places.
_ROUNDING = 0.01 / math.sqrt(12)


class Estimate(NamedTuple):
    mean: float
    # The mean's standard error, and the number of samples that it comes from.
    error: float | None
    samples: int


def estimate(rows: Sequence[Data]) -> Estimate:
    """A test that was run several times has one sample from each run, since runs differ more than repeats do."""
    rates = [row["tokens_per_s"] for row in rows]
    if len(rows) > 1:
        error = statistics.stdev(rates) / math.sqrt(len(rates))
        return Estimate(statistics.fmean(rates), max(error, _ROUNDING), len(rates))
    (row,) = rows
    repeats = row["repeats"] or ASSUMED_REPEATS
    # One repeat prints ± 0.00 too.
    if not row["stdev"] or repeats < 2:
        return Estimate(rates[0], None, 1)
    return Estimate(rates[0], max(row["stdev"] / math.sqrt(repeats), _ROUNDING), repeats)


def gain(first: Estimate, second: Estimate) -> Gain:
    """Welch's interval on the logarithm of the gain."""
    value = second.mean / first.mean
    if first.error is None or second.error is None:
        return Gain(value, None, None)
    one = (first.error / first.mean) ** 2
    two = (second.error / second.mean) ** 2
    freedom = (one + two) ** 2 / (one**2 / (first.samples - 1) + two**2 / (second.samples - 1))
    # The cap only keeps absurd figures from overflowing.
    reach = math.exp(min(student_t(freedom) * math.sqrt(one + two), 100.0))
    return Gain(value, value / reach, value * reach)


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


def row_data(row: BenchRow) -> Data:
    data: Data = row._asdict() | {key: getattr(row, key) or None for key in ("build", "cpu", "gpu")}
    data["settings"] = dict(row.settings)
    found = estimate([data])
    if found.error is None:
        return data | {"low": None, "high": None}
    reach = student_t(found.samples - 1) * found.error
    return data | {"low": max(0.0, found.mean - reach), "high": found.mean + reach}


def setting(row: Data, name: str) -> str | None:
    """None where the row's format does not say."""
    value: str | None = row[name] if name in ("build", "cpu", "gpu") else row["settings"].get(name)
    return DEFAULTS.get(name) if value is None and row["tool"] == "llama-bench" else value


def setting_names(rows: Sequence[Data]) -> list[str]:
    return [*dict.fromkeys(name for row in rows for name in row["settings"]), "build", "cpu", "gpu"]


def values_of(rows: Sequence[Data], name: str) -> list[str]:
    return list(dict.fromkeys(filter(None, (setting(row, name) for row in rows))))


def identity(row: Data, names: Sequence[str]) -> tuple[Hashable, ...]:
    return (row["test"], *(setting(row, name) for name in names))


def varying(rows: Sequence[Data]) -> list[str]:
    """The settings that tell one table's rows apart."""
    changing = [name for name in setting_names(rows) if len(values_of(rows, name)) > 1]
    names = [name for name in changing if name not in _LAST_RESORT]
    for name in (name for name in _LAST_RESORT if name in changing):
        if len({identity(row, [*names, name]) for row in rows}) > len({identity(row, names) for row in rows}):
            names.append(name)
    return names


def label(row: Data, names: Sequence[str]) -> str:
    known = {name: value for name in names if (value := setting(row, name))}
    return ", ".join(value if name in ("model", "file") else f"{name} {value}" for name, value in known.items())


def clear_best(estimates: Sequence[Estimate]) -> int | None:
    """The index of the one that beats every other by more than noise."""
    top = max(range(len(estimates)), key=lambda index: estimates[index].mean)
    others = [one for index, one in enumerate(estimates) if index != top]
    return top if others and all(gain(one, estimates[top]).within_noise is False for one in others) else None


def assumes_repeats(rows: Sequence[Data]) -> bool:
    return any(row["stdev"] and row["repeats"] is None for row in rows)
