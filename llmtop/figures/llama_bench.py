"""The figures of a run of llama-bench: its rows, the settings that tell them apart, and what the GPUs did meanwhile."""

import math
import statistics
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from llmtop.figures.gpu import GpuFigures, GpuTrace
from llmtop.figures.stats import interval, ranked
from llmtop.model.series import Series
from llmtop.records import BenchResult
from llmtop.units import duration
from llmtop_parsers.bench_fields import DEFAULTS, flash_attention
from llmtop_parsers.bench_row import BenchRow, Tool

# llama-bench's default. Only its JSON says how many there were.
ASSUMED_REPEATS = 5
BENCHY_REPEATS = 3
# These follow from the model, or change between any two runs, so they name a row only where nothing else does.
_LAST_RESORT = ("size", "file", "build", "tool")
# The standard error of a rate that is rounded to two places.
_ROUNDING = 0.01 / math.sqrt(12)
# A card that was held back for less of a test than this did not change its result by much.
SPOILING_SHARE = 0.1
_CPU_BACKENDS = frozenset({"CPU", "BLAS", "OpenBLAS", "ZenDNN"})
_CAUSES = {"capped": "its power cap", "thermal": "heat", "slowdown": "a hardware slowdown"}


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
    tokens_per_s_per_request: float | None = None
    ttft_s: float | None = None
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
    repeats = row.repeats or (BENCHY_REPEATS if row.tool == "llama-benchy" else ASSUMED_REPEATS)
    # One repeat prints ± 0.00 too.
    if not row.stdev or repeats < 2:
        return MeanRate(rates[0], 1, None)
    # llama-benchy's deviation divides by n, where a sample's divides by n − 1.
    return MeanRate(rates[0], repeats, row.stdev / math.sqrt(repeats - 1 if row.tool == "llama-benchy" else repeats))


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
        tokens_per_s_per_request=row.tokens_per_s_per_request,
        ttft_s=row.ttft_s,
    )
    low, high = interval(mean_rate([test]))
    return replace(test, low=low, high=high)


def default(row: BenchTest, name: str) -> str | None:
    """Returns what the row's build of llama-bench uses unless it is told otherwise."""
    return flash_attention(row.settings, row.build or "") if name == "fa" else DEFAULTS.get(name)


def setting(row: BenchTest, name: str) -> str | None:
    """Returns the value that the row ran with, or None where its format does not say."""
    value = {**row.settings, "build": row.build, "cpu": row.cpu, "gpu": row.gpu, "tool": row.tool}.get(name)
    return default(row, name) if value is None and row.tool == "llama-bench" else value


def setting_names(rows: Sequence[BenchTest]) -> list[str]:
    names = [name for row in rows for name in row.settings]
    # Two builds may differ in it, though neither has a column for it.
    names += ["fa"] if len(values_of(rows, "fa")) > 1 else []
    return [*dict.fromkeys(names), "build", "cpu", "gpu"]


def values_of(rows: Sequence[BenchTest], name: str) -> list[str]:
    return list(dict.fromkeys(filter(None, (setting(row, name) for row in rows))))


def identity(row: BenchTest, names: Sequence[str]) -> tuple[Hashable, ...]:
    # llama-benchy names one request at a time only in a table that also has more.
    return (row.test.removesuffix(" (c1)"), *(setting(row, name) for name in names))


def varying(rows: Sequence[BenchTest]) -> list[str]:
    """The settings that tell one table's rows apart."""
    changing = [name for name in (*setting_names(rows), "tool") if len(values_of(rows, name)) > 1]
    names = [name for name in changing if name not in _LAST_RESORT]
    for name in (name for name in _LAST_RESORT if name in changing):
        if len({identity(row, [*names, name]) for row in rows}) > len({identity(row, names) for row in rows}):
            names.append(name)
    return names


def label(row: BenchTest, names: Sequence[str]) -> str:
    known = {name: value for name in names if (value := setting(row, name))}
    return ", ".join(value if name in ("model", "file", "tool") else f"{name} {value}" for name, value in known.items())


def assumes_repeats(rows: Sequence[BenchTest]) -> bool:
    return any(row.stdev and row.repeats is None for row in rows)


class BenchFigures(NamedTuple):
    rows: Sequence[BenchTest]
    # The settings that tell the rows apart.
    varying: Sequence[str]
    # Whether a cap or heat spoiled the results, and that as a sentence.
    spoiled: bool | None
    gpu_verdict: str | None


def _mean(series: Series, start: float, end: float) -> float | None:
    return series.columns(start, end, 1, end + 1)[0] if start < end else None


def _with_gpu_figures(row: BenchTest, gpus: Sequence[GpuTrace], start: float, end: float) -> BenchTest:
    powers = [_mean(gpu.history.power, start, end) for gpu in gpus]
    heats = [_mean(gpu.history.temperature, start, end) for gpu in gpus]
    held = [_mean(gpu.history.restrained, start, end) for gpu in gpus]
    can_tell = all(gpu.figures.throttling_known for gpu in gpus) or any(held)
    return replace(
        row,
        mean_power_w=sum(filter(None, powers)) if powers and None not in powers else None,
        temperature_c=max(filter(None, heats), default=None),
        throttled=max((share for share in held if share is not None and can_tell), default=None),
    )


def _rows(results: Sequence[BenchResult], gpus: Sequence[GpuTrace]) -> Iterator[BenchTest]:
    end = min((gpu.first_time for gpu in gpus), default=0.0)
    start = end
    for time, row in rows_of(results):
        if time > end:
            start = end
            end = time
        yield _with_gpu_figures(bench_test(row), gpus, start, end)


def _is_on_cpu(row: BenchTest) -> bool:
    return set(row.settings.get("backend", "").split(",")) <= _CPU_BACKENDS


def _held_back(gpu: GpuFigures) -> str:
    causes = " and ".join(f"{_CAUSES[why]} for {duration(seconds)}" for why, seconds in gpu.throttled_s.items())
    return f"GPU {gpu.index} was held back by {causes} of its {duration(gpu.busy_s)} of work."


def _gpu_verdict(rows: Sequence[BenchTest], gpus: Sequence[GpuFigures]) -> tuple[bool | None, str | None]:
    if not gpus:
        return None, None
    held = " ".join(_held_back(gpu) for gpu in gpus if gpu.throttled_s)
    if all(map(_is_on_cpu, rows)):
        return False, f"{held} These tests ran on the CPU, so the GPU's state did not spoil them.".lstrip()
    if spoiled := [row for row in rows if (row.throttled or 0) >= SPOILING_SHARE and not _is_on_cpu(row)]:
        return True, f"{held} That spoiled {len(spoiled)} of {len(rows)} results: the card can do more.".lstrip()
    if all(row.throttled is not None for row in rows):
        return False, f"{held} No power cap or heat spoiled these results.".lstrip()
    return None, f"{held} The GPU's readings do not show whether a cap or heat spoiled these results.".lstrip()


def _winners(rows: Sequence[BenchTest]) -> Iterator[int]:
    """Yields the index of each row that clearly beats all others at its test."""
    by_test: dict[str, list[int]] = {}
    for index, row in enumerate(rows):
        by_test.setdefault(row.test, []).append(index)
    for rivals in by_test.values():
        best = ranked([mean_rate([rows[index]]) for index in rivals]).best
        # Between runs of one setup there is nothing to choose.
        if best is not None and len({rows[index].label for index in rivals}) > 1:
            yield rivals[best]


def bench_figures(results: Sequence[BenchResult], all_gpus: Sequence[GpuTrace]) -> BenchFigures | None:
    local = [gpu for gpu in all_gpus if not gpu.figures.gpu_url]
    gpus = [gpu for gpu in local if gpu.figures.busy_s] or local
    rows = list(_rows(results, gpus))
    if not rows:
        return None
    names = varying(rows)
    rows = [replace(row, label=label(row, names)) for row in rows]
    for index in list(_winners(rows)):
        rows[index] = replace(rows[index], best=True)
    spoiled, verdict = _gpu_verdict(rows, [gpu.figures for gpu in gpus])
    return BenchFigures(rows, names, spoiled, verdict)
