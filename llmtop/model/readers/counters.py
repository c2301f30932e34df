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
_HISTOGRAMS = ("first_token", "between_tokens", "queue_wait")
# The others may be worked out from two counts that move at different moments.
_NEVER_FALL = ("generated", "streamed", "decode_seconds", "prompt_seconds", "passes", "drafted")
# These are such differences, and may dip for a reading.
_MAY_DIP = ("completed", "prompt_cached", "timed_tokens")


def _combine_histograms(one: Histogram | None, other: Histogram | None, sign: int) -> Histogram | None:
    if one is None or other is None or one.bounds != other.bounds:
        return one
    counts = tuple(now + sign * then for now, then in zip(one.counts, other.counts, strict=True))
    return Histogram(one.bounds, counts, one.total + sign * other.total)


def _combine(one: Counters, other: Counters, sign: int) -> Counters:
    """Returns `one`, with `other`'s counts added or taken away. A count that `other` lacks is zero."""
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
    """Returns `one`, with the counts that it lacks taken from `other`."""
    names = (*_CUMULATIVE, *_HISTOGRAMS)
    return one._replace(**{name: getattr(other, name) for name in names if getattr(one, name) is None})


def _without_fallen(counters: Counters, before: Counters) -> Counters:
    """Returns a reading without the counts that cannot be true, since they fell within one process or are below zero.

    Each is then like one that is missing from a reply: it adds nothing, and does not count again when it recovers.
    """
    fallen = []
    for name in _CUMULATIVE:
        floor = 0.0 if name in _MAY_DIP else getattr(before, name) or 0.0
        if (value := getattr(counters, name)) is not None and value < floor:
            fallen.append(name)
    for name in _HISTOGRAMS:
        now = getattr(counters, name)
        then = getattr(before, name)
        if now and then and (now.total < then.total or now.counts[-1] < then.counts[-1]):
            fallen.append(name)
    missing: dict[str, Any] = dict.fromkeys(fallen)
    return counters._replace(**missing)


def _added(total: Counters | None, change: Counters) -> Counters:
    # A value that is missing from one reply must not be lost, nor count again when it returns.
    total = total or Counters()
    return _filled(_combine(change, total, 1), total)


def _fell(earlier: Counters, later: Counters) -> bool:
    if earlier.process_started_at and later.process_started_at:
        return earlier.process_started_at != later.process_started_at
    pairs = ((getattr(later, name), getattr(earlier, name)) for name in _NEVER_FALL)
    return any(now is not None and then is not None and now < then for now, then in pairs)


class CounterHistory:
    def __init__(self) -> None:
        self.latest: Counters | None = None
        self.total: Counters | None = None
        # The part of `total` that was added while we watched.
        self.watched: Counters | None = None
        # The process started while we watched, so its first reading holds nothing earlier.
        self.from_zero = False
        # Work before the next reading is not to count, not even in `total`.
        self.skip_earlier_work = False
        self.skipped_earlier_work = False
        # The last reading of the launch before, for as long as only the log has shown that its process is gone.
        self.of_last_launch: Counters | None = None

    def fell(self, counters: Counters) -> bool:
        """Whether this reading is of a new process. Counters only rise, so one that fell shows it."""
        return self.latest is not None and _fell(self.latest, counters)

    def is_last_launchs(self, counters: Counters) -> bool:
        """Whether a reading is still that of the process before. No two take the same time to the millisecond."""
        last = self.of_last_launch
        if self.latest is not None or last is None or not last.decode_seconds:
            return False
        return not _fell(last, counters) and not _fell(counters, last)

    def leave_out_last_launch(self) -> None:
        """Takes away what the launch before had counted, now that both are known to be of one process."""
        if self.latest is None:
            self.latest = self.of_last_launch
        elif self.of_last_launch and self.total and self.watched:
            self.total = _combine(self.total, self.of_last_launch, -1)
            self.watched = _combine(self.watched, self.of_last_launch, -1)
        self.of_last_launch = None

    def carry_on_from(self, reload: "CounterHistory") -> None:
        """Goes on with the counters of a new process, which `reload` may have begun to read."""
        self.restart()
        self.latest = reload.latest
        self.of_last_launch = reload.of_last_launch
        if reload.total and reload.watched:
            self.total = _added(self.total, reload.total)
            self.watched = _added(self.watched, reload.watched)

    def restart(self) -> None:
        self.latest = None
        self.from_zero = True
        self.skip_earlier_work = False
        self.of_last_launch = None

    def count_from_here(self, *, is_up: bool) -> None:
        """Leaves the work so far out of the totals. A server that is not up yet has none."""
        self.total = None
        self.watched = None
        self.skip_earlier_work = is_up
        self.skipped_earlier_work = True
        self.from_zero = not is_up

    def count_whole_life(self) -> None:
        """Makes the first reading count in `total`, with nothing known of when its work was done."""
        self.from_zero = False
        self.skip_earlier_work = False
        self.skipped_earlier_work = False

    def read(self, counters: Counters) -> Counters:
        """Returns what has been added since the last reading, with the gauges as they are now."""
        if self.latest is None and (last := self.of_last_launch):
            if _fell(last, counters):
                self.of_last_launch = None
            elif last.process_started_at:
                self.leave_out_last_launch()
        counters = _without_fallen(counters, self.latest or Counters())
        before = self.latest or (counters if self.skip_earlier_work else Counters())
        change = _combine(counters, before, -1)
        was_watched = self.latest is not None or self.from_zero
        self.total = _added(self.total, change)
        self.watched = _added(self.watched, change if was_watched else _combine(counters, counters, -1))
        self.latest = _filled(counters, before)
        return change
