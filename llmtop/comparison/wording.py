"""A gain in words, for every table, sentence and plot of a comparison."""

from llmtop.figures.stats import Gain
from llmtop.units import UNKNOWN, percent


def _size(value: float) -> str:
    return percent(abs(value - 1), places=1 if abs(value - 1) < 0.01 else 0)


def change(value: float) -> str:
    return ("+" if value >= 1 else "−") + _size(value)


def faster(gain: Gain) -> str:
    return f"{_size(gain.value)} {'faster' if gain.value > 1 else 'slower'}"


def with_interval(gain: Gain) -> str:
    if gain.low is None or gain.high is None:
        return f"{change(gain.value)}; too few independent samples for an interval"
    return f"{change(gain.value)}; 95% interval {change(gain.low)} to {change(gain.high)}"


def as_change(gain: Gain | None) -> str:
    """Writes it briefly, as in `+12% (noise)`."""
    if gain is None:
        return UNKNOWN
    if gain.is_real:
        return change(gain.value)
    return f"{change(gain.value)} ({'too few' if gain.verdict == 'too few' else 'noise'})"


def as_factor(gain: Gain | None, places: int = 2) -> str:
    """Writes it in full, as in `1.12× (0.98 to 1.28) within noise`."""
    if gain is None:
        return UNKNOWN
    if gain.verdict == "too few":
        return f"{gain.value:.{places}f}× (no interval)"
    if gain.low == gain.high == 1:
        return "the same"
    text = f"{gain.value:.{places}f}× ({gain.low:.{places}f} to {gain.high:.{places}f})"
    return f"{text} within noise" if gain.within_noise else text
