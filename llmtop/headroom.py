"""The ceiling's arithmetic and what fits, in the words that the screen and the reports share."""

from collections import Counter

from llmtop import units
from llmtop.figures.bandwidth import Bandwidth
from llmtop.figures.ceiling import Ceiling
from llmtop.figures.context_room import Fit, q8_0_cache

_COMBINED = {
    "in turn": "which hold the layers in turn",
    "side by side": "which read side by side",
    "fastest": "of which the fastest counts",
}
_SOURCES = {"driver": "from the driver", "table": "by the card's name"}
EXCEEDED = "ceiling unknown: the run exceeds it"
_NO_SIZES = "unknown: it needs the model's file, or a log that lists its sizes (-lv 4)"


def _gigabytes(size: float) -> str:
    """Writes a size in decimal units, as bandwidths are, so that the division can be checked by eye."""
    return f"{size / 1e9:,.2f} GB" if size >= 1e8 else f"{size / 1e6:,.1f} MB"


def _bandwidth(bandwidth: Bandwidth) -> str:
    names = [f"{count} × {name}" if count > 1 else name for name, count in Counter(bandwidth.cards).items()]
    if bandwidth.combined:
        names.append(_COMBINED[bandwidth.combined])
    return f"{bandwidth.bytes_per_s / 1e9:,.0f} GB/s, {_SOURCES[bandwidth.source]}: {', '.join(names)}"


def _step(ceiling: Ceiling) -> str:
    weights = f"~{_gigabytes(ceiling.weights_read_bytes or 0)} of weights"
    if ceiling.kv_read_bytes is None:
        return f"{weights}; the KV cache is not counted"
    streams = ceiling.streams or 1
    each = f" in each of {streams:.3g} streams" if streams >= 1.05 else ""
    return f"{weights} + {_gigabytes(ceiling.kv_read_bytes)} of KV cache, at {ceiling.depth:,.0f} tokens{each}"


def _bound(ceiling: Ceiling) -> str:
    if ceiling.is_on_cpu:
        amount = f"~{units.size(ceiling.cpu_weights_bytes)} of" if ceiling.cpu_weights_bytes else "some"
        return f"{amount} weights are on the CPU, and these bound the rate"
    if not ceiling.bytes_per_step:
        return _NO_SIZES
    if not ceiling.bandwidth:
        return "unknown: no GPU's memory bandwidth is known"
    division = f"{ceiling.bandwidth.bytes_per_s / 1e9:,.0f} GB/s ÷ {_gigabytes(ceiling.bytes_per_step)} a step"
    if ceiling.is_exceeded:
        return f"unknown: the run is faster than {division}, so a figure below does not hold"
    return f"{units.rate(ceiling.steps_per_s, estimated=True)} steps/s = {division}"


def ceiling_rows(ceiling: Ceiling | None, *, rate_is_estimate: bool = False) -> dict[str, str]:
    if ceiling is None:
        return {"Ceiling": _NO_SIZES}
    rows = {"Ceiling": _bound(ceiling)}
    reached = units.rate(ceiling.reached_steps_per_s, rate_is_estimate)
    if share := ceiling.share:
        rows["Reached"] = f"{reached} steps/s, ~{share:.0%} of the ceiling"
    elif ceiling.is_exceeded:
        rows["Reached"] = f"{reached} steps/s"
    if ceiling.weights_read_bytes:
        rows["A step reads"] = _step(ceiling)
    if ceiling.bandwidth and not ceiling.is_on_cpu:
        rows["Bandwidth"] = _bandwidth(ceiling.bandwidth)
    return rows


def more_context_rows(fit: Fit, engine: str | None) -> dict[str, str]:
    more = f"{units.count(fit.more_context, estimated=True)} more tokens fit, if the model allows"
    rows = {"More context": more if fit.more_context else "none fits"}
    if fit.more_context_at_q8_0:
        rows["Quantised"] = f"{units.count(fit.more_context_at_q8_0, estimated=True)} more with {q8_0_cache(engine)}"
    return rows


def fit_rows(fit: Fit | None, engine: str | None) -> dict[str, str]:
    if fit is None:
        return {"More context": "unknown: it needs the model's sizes, and the free VRAM with its cache on the GPU"}
    free = f"~{units.size(fit.free_bytes)}, by the log of the load" if fit.is_from_log else units.size(fit.free_bytes)
    if fit.kept_free_bytes:
        free += f"; --fit keeps {units.size(fit.kept_free_bytes)} free on each card"
    elif fit.usable_bytes < 0.99 * fit.free_bytes:
        free += f"; ~{units.size(fit.usable_bytes)} until one card is full"
    if fit.kv_bytes_per_token is None or fit.more_context is None:
        return {"More context": "unknown: this model's KV cache cannot be worked out", "Free VRAM": free}
    per_token = f"{fit.kv_bytes_per_token / 1024:,.1f} KiB a token"
    return more_context_rows(fit, engine) | {"Free VRAM": free, "KV cache": per_token}
