"""The figures of a run of llama-bench: its rows and, for a recording, what the GPUs did meanwhile."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from llmtop.figures.gpu import GpuFigures, GpuTrace
from llmtop.figures.llama_bench_rows import BenchTest, bench_test, label, mean_rate, rows_of, varying
from llmtop.figures.stats import ranked
from llmtop.model.series import Series
from llmtop.records import BenchResult
from llmtop.units import duration

# A card that was held back for less of a test than this did not change its result by much.
SPOILING_SHARE = 0.1
_CPU_BACKENDS = frozenset({"CPU", "BLAS", "OpenBLAS", "ZenDNN"})
_CAUSES = {"capped": "its power cap", "thermal": "heat", "slowdown": "a hardware slowdown"}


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
