"""A prefill in progress, in the words that the Decode and Slots panels share."""

from llmtop import units
from llmtop.snapshot import Prefill

# A shorter prefill would only make a panel flicker.
NOTABLE_S = 2.0


def _seconds(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 100 else units.elapsed(seconds)


def elapsed(prefill: Prefill) -> str:
    if prefill.elapsed_s is None:
        return ""
    return ("~" if prefill.is_inferred else "") + _seconds(prefill.elapsed_s)


def progress(prefill: Prefill) -> str:
    return "" if prefill.share is None else units.percent(prefill.share, prefill.share_is_estimate)


def time_left(prefill: Prefill) -> str:
    if prefill.left_s is None:
        return ""
    return f"{'≥' if prefill.left_is_least else '~'}{_seconds(max(1.0, prefill.left_s))} left"
