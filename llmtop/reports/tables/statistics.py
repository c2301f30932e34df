"""How a run's figures are spread, and how they break down by depth, concurrency, power limit and mark."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from llmtop import units
from llmtop.reports.data import Data
from llmtop.reports.document import Table
from llmtop.units import duration, fixed, percent, rate

Format = Callable[[Any], str]

_MAX_LEVELS = 12
_TWO_PLACES: Format = partial(fixed, places=2)
_SHARE: Format = partial(percent, places=1)


def _milliseconds(seconds: float | None) -> str:
    return rate(None if seconds is None else 1000 * seconds)


def _estimate(value: float | None) -> str:
    return fixed(value, 2, estimated=True)


_STATISTICS: dict[str, tuple[str, Format]] = {
    "decode_tps": ("decode, tok/s", rate),
    "steps_per_s": ("steps/s", rate),
    "tokens_per_step": ("tokens/step", _TWO_PLACES),
    "acceptance": ("acceptance", _SHARE),
    "prefill_tps": ("prefill, tok/s", rate),
    "ttft_s": ("TTFT, ms", _milliseconds),
    "tpot_s": ("TPOT, ms", _milliseconds),
}
_COLUMNS: dict[str, tuple[str, Format]] = {
    "depth": ("depth", lambda band: "≤1k" if band == 1024 else f"{band // 1024}k"),
    "streams": ("streams", fixed),
    "power_limit_w": ("limit, W", fixed),
    "mark": ("from mark", lambda mark: mark or "(start)"),
    "samples": ("n", fixed),
    "decode_tps": ("tok/s", rate),
    "aggregate_tps": ("aggregate tok/s", rate),
    "rate_kept": ("rate kept", _SHARE),
    "steps_per_s": ("steps/s", rate),
    "tokens_per_step": ("tok/step", _TWO_PLACES),
    "acceptance": ("acceptance", _SHARE),
    "prefill_tps": ("prefill tok/s", rate),
    "median_ttft_s": ("median TTFT", duration),
    "mean_power_w": ("draw, W", fixed),
    "joules_per_token": ("J/token", _estimate),
}


def depth_label(band: int) -> str:
    return _COLUMNS["depth"][1](band)


def statistics_table(figures: Data, warmup: int) -> Table:
    overall = figures["overall"]
    rows = []
    for key, (name, show) in _STATISTICS.items():
        found = figures["statistics"][key]
        if found is None or (found["n"] == 1 and not overall["requests"]):
            continue
        # Without drafts, a step is a token.
        if "step" in key and not figures["rig"]["speculative"]:
            continue
        spread = [show(found[part]) for part in ("min", "median", "p95", "max")]
        rows.append([name, fixed(found["n"]), show(found["mean"]), show(found["stdev"]), _SHARE(found["cv"]), *spread])
    title = "Per request" if overall["requests"] else "Per interval"
    if overall["is_estimate"] and not overall["requests"]:
        title += ", estimated"
    if warmup:
        title += f", after {units.plural(warmup, 'warm-up')}"
    return Table(title, ["", "n", "mean", "stdev", "CV", "min", "median", "p95", "max"], rows)


def _breakdown(title: str, rows: Sequence[Data], keys: str, **names: str) -> Table:
    """A breakdown with one row would only repeat the totals, so it is left empty."""
    shown = [key for key in keys.split() if "step" not in key or any(row["acceptance"] is not None for row in rows)]
    cells = [[_COLUMNS[key][1](row[key]) for key in shown] for row in rows]
    return Table(title, [names.get(key, _COLUMNS[key][0]) for key in shown], cells if len(rows) > 1 else [])


def breakdown_tables(figures: Data) -> Iterator[Table]:
    depths = figures["by_depth"]
    at = f", at {units.plural(depths[0]['streams'], 'stream')}" if depths else ""
    keys = "depth samples decode_tps rate_kept steps_per_s acceptance prefill_tps"
    yield _breakdown(f"By context depth{at}", depths, keys)
    levels = figures["by_concurrency"]
    common = sorted(levels, key=lambda row: -row["samples"])[:_MAX_LEVELS]
    title = "By concurrency"
    if len(levels) > _MAX_LEVELS:
        title += f", the {_MAX_LEVELS} commonest of {len(levels)}"
    keys = "streams samples aggregate_tps decode_tps acceptance median_ttft_s"
    yield _breakdown(title, [row for row in levels if row in common], keys, decode_tps="per stream")
    keys = "power_limit_w samples decode_tps rate_kept steps_per_s mean_power_w joules_per_token"
    yield _breakdown("By power limit", figures["by_power_limit"], keys)
    keys = "mark samples decode_tps steps_per_s tokens_per_step acceptance median_ttft_s"
    yield _breakdown("By mark", figures["by_mark"], keys)
