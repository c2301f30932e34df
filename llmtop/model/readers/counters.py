"""Differences of a server's cumulative counters, across restarts."""

from typing import Any

from llmtop_parsers.events import Counters, Histogram

_CUMULATIVE = (
    "generated",
    "decode_seconds",
    "prompt_processed",
    "prompt_seconds",
    "prompt_cached",
    "passes",
    "drafts",
    "drafted",
    "accepted",
    "completed",
    "failed",
    "cancelled",
    "preemptions",
    "streamed",
    "timed_tokens",
    "timed_steps",
)
_HISTOGRAMS = ("first_token", "between_tokens")
# The others may be worked out from two counts that move at different moments.
_NEVER_FALL = ("generated", "streamed", "decode_seconds", "prompt_seconds", "passes", "drafted")


def _combine_histograms(one: Histogram | None, other: Histogram | None, sign: int) -> Histogram | None:
    if one is None or other is None or one.bounds != other.bounds:
        return one
    counts = tuple(now + sign * then for now, then in zip(one.counts, other.counts, strict=True))
    return Histogram(one.bounds, counts, one.total + sign * other.total)


def _combine(one: Counters, other: Counters, sign: int) -> Counters:
    """`one`, with `other`'s counts added or taken away. A count that `other` lacks is zero."""
    changes: dict[str, Any] = {
        name: value + sign * (getattr(other, name) or 0.0)
        for name in _CUMULATIVE
        if (value := getattr(one, name)) is not None
    }
    earlier = other.accepted_by_position + (0.0,) * len(one.accepted_by_position)
    changes["accepted_by_position"] = tuple(
        now + sign * then for now, then in zip(one.accepted_by_position, earlier, strict=False)
    )
    for name in _HISTOGRAMS:
        changes[name] = _combine_histograms(getattr(one, name), getattr(other, name), sign)
    return one._replace(**changes)


def _filled(one: Counters, other: Counters) -> Counters:
    """`one`, with the counts that it lacks taken from `other`."""
    names = (*_CUMULATIVE, *_HISTOGRAMS)
    return one._replace(**{name: getattr(other, name) for name in names if getattr(one, name) is None})


class CounterHistory:
    def __init__(self) -> None:
        self.latest: Counters | None = None
        self.total: Counters | None = None
        # The first reading holds work from before we were to count.
        self.skip_earlier_work = False

    def fell(self, counters: Counters) -> bool:
        """Counters only rise, so one that fell means a new process."""
        if self.latest is None:
            return False
        pairs = ((getattr(counters, name), getattr(self.latest, name)) for name in _NEVER_FALL)
        return any(now is not None and then is not None and now < then for now, then in pairs)

    def restart(self) -> None:
        self.latest, self.skip_earlier_work = None, False

    def read(self, counters: Counters) -> Counters:
        """What has been added since the last reading, with the gauges as they are now."""
        before = self.latest or (counters if self.skip_earlier_work else Counters())
        change = _combine(counters, before, -1)
        # A value that is missing from one reply must not be lost, nor count again when it returns.
        self.total = _filled(_combine(change, self.total or Counters(), 1), self.total or Counters())
        self.latest = _filled(counters, before)
        return change
