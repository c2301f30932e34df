"""Differences of a server's cumulative counters, across restarts."""

from typing import Any

from llmtop_parsers.events import Counters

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
)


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
    return one._replace(**changes)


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
        pairs = ((getattr(counters, name), getattr(self.latest, name)) for name in _CUMULATIVE)
        return any(now is not None and then is not None and now < then for now, then in pairs)

    def restart(self) -> None:
        self.latest, self.skip_earlier_work = None, False

    def read(self, counters: Counters) -> Counters:
        """What has been added since the last reading, with the gauges as they are now."""
        before = self.latest or (counters if self.skip_earlier_work else Counters())
        change = _combine(counters, before, -1)
        self.total = _combine(change, self.total or Counters(), 1)
        # A value that is missing from one reply must not count again, in whole, when it returns.
        kept: dict[str, Any] = {name: getattr(before, name) for name in _CUMULATIVE if getattr(counters, name) is None}
        self.latest = counters._replace(**kept)
        return change
