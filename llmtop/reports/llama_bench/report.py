"""The report on llama-bench's results: its rows and, for a recording, what the GPUs did meanwhile."""

from collections.abc import Iterator, Sequence

from llmtop.model.gpu.card import Gpu
from llmtop.model.series import Series
from llmtop.reports.figures import Data
from llmtop.reports.llama_bench import rows as bench_rows
from llmtop.run import Run
from llmtop.units import duration

# A card that was held back for less of a test than this did not change its result by much.
SPOILING_SHARE = 0.1
_CPU_BACKENDS = frozenset({"CPU", "BLAS", "OpenBLAS", "ZenDNN"})
_CAUSES = {"capped": "its power cap", "thermal": "heat", "slowdown": "a hardware slowdown"}


def _mean(series: Series, start: float, end: float) -> float | None:
    return series.columns(start, end, 1, end + 1)[0] if start < end else None


def _gpu_figures(gpus: Sequence[Gpu], start: float, end: float) -> Data:
    """From one row's printing to the next, which includes any loading and warm-up."""
    powers = [_mean(gpu.history.power, start, end) for gpu in gpus]
    heats = [_mean(gpu.history.temperature, start, end) for gpu in gpus]
    held = [_mean(gpu.history.restrained, start, end) for gpu in gpus]
    can_tell = all(gpu.gives_throttle_reasons for gpu in gpus) or any(held)
    return {
        "mean_power_w": sum(filter(None, powers)) if powers and None not in powers else None,
        "temperature_c": max(filter(None, heats), default=None),
        "throttled": max((share for share in held if share is not None and can_tell), default=None),
    }


def _rows(run: Run, gpus: Sequence[Gpu]) -> Iterator[Data]:
    end = min((gpu.first_time for gpu in gpus), default=0.0)
    start = end
    for time, row in bench_rows.rows_of(run.bench):
        if time > end:
            start = end
            end = time
        yield bench_rows.row_data(row) | _gpu_figures(gpus, start, end)


def _is_on_cpu(row: Data) -> bool:
    return set(row["settings"].get("backend", "").split(",")) <= _CPU_BACKENDS


def _held_back(gpu: Gpu) -> str:
    causes = " and ".join(f"{_CAUSES[why]} for {duration(seconds)}" for why, seconds in gpu.restrained_seconds.items())
    return f"GPU {gpu.sample.index} was held back by {causes} of its {duration(gpu.busy_seconds)} of work."


def _gpu_verdict(rows: Sequence[Data], gpus: Sequence[Gpu]) -> tuple[bool | None, str | None]:
    """Whether a cap or heat spoiled the results, and that as a sentence."""
    if not gpus:
        return None, None
    held = " ".join(_held_back(gpu) for gpu in gpus if gpu.restrained_seconds)
    if all(map(_is_on_cpu, rows)):
        return False, f"{held} These tests ran on the CPU, so the GPU's state did not spoil them.".lstrip()
    if spoiled := [row for row in rows if (row["throttled"] or 0) >= SPOILING_SHARE and not _is_on_cpu(row)]:
        return True, f"{held} That spoiled {len(spoiled)} of {len(rows)} results: the card can do more.".lstrip()
    if all(row["throttled"] is not None for row in rows):
        return False, f"{held} No power cap or heat spoiled these results.".lstrip()
    return None, f"{held} The GPU's readings do not show whether a cap or heat spoiled these results.".lstrip()


def _mark_best(rows: Sequence[Data]) -> None:
    by_test: dict[str, list[Data]] = {}
    for row in rows:
        by_test.setdefault(row["test"], []).append(row)
    for rivals in by_test.values():
        best = bench_rows.clear_best([bench_rows.estimate([row]) for row in rivals])
        for index, row in enumerate(rivals):
            # Between runs of one setup there is nothing to choose.
            row["best"] = index == best and any(other["label"] != row["label"] for other in rivals)


def with_bench(summary: Data, run: Run) -> Data:
    local = [gpu for gpu in run.session.gpus.values() if not gpu.rig]
    gpus = [gpu for gpu in local if gpu.busy_seconds] or local
    rows = list(_rows(run, gpus))
    if not rows:
        return summary
    names = bench_rows.varying(rows)
    for row in rows:
        row["label"] = bench_rows.label(row, names)
    _mark_best(rows)
    spoiled, verdict = _gpu_verdict(rows, gpus)
    return summary | {"bench": {"rows": rows, "varying": names, "spoiled": spoiled, "gpu_verdict": verdict}}
