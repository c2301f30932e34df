"""What nobody saw of a launch that was watched more than once."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Gap(NamedTuple):
    """A time between two watches. `until` is None while a replay is in it."""

    since: float
    until: float | None = None


@dataclass(slots=True)
class Unwatched:
    gaps: list[Gap] = field(default_factory=list)
    # Some of its log was read by no watch.
    log_has_hole: bool = False
    # A watch that read its counters has ended, so they are out of date until another reads them.
    routes_were_left: bool = False
    # Its first watch read no counters, or told of their whole life. Only that count then takes in every watch.
    counts_whole_life: bool = False

    @property
    def is_in_gap(self) -> bool:
        return bool(self.gaps) and self.gaps[-1].until is None

    def overlaps(self, start: float, end: float) -> bool:
        return any(end > gap.since and (gap.until is None or start < gap.until) for gap in self.gaps)
