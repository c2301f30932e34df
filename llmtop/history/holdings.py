"""What a watch holds of a launch, in brief, so that it can be told without its recording whether that is new."""

from collections.abc import Sequence
from typing import NamedTuple

# The `log_end` of a watch that has read the launch's last line.
LOG_IS_OVER = "over"


class Holdings(NamedTuple):
    # It saw work, a mark or a finding as that happened, and so with readings that no other watch has.
    saw_events: bool = False
    # The requests in its copy of the log, or the tokens where a log lists none.
    log_work: float = 0
    # The last request and error in that copy, in words that another watch would give too.
    log_end: str = ""
    # The tokens of the server's whole life, by its counters' last reading.
    life_tokens: float = 0
    flags: int = 0
    # Its log tells of all that the launch has done so far.
    is_whole: bool = False
    # Its totals take in nothing from before this time, where that is known, and nothing after the other.
    counted_from: float | None = None
    counted_until: float | None = None

    def is_new_beside(self, others: Sequence["Holdings"]) -> bool:
        # A log that is read again is a stretch up to the same end, so the longer stretch holds the shorter.
        has_known_log = any(
            one.log_end in (self.log_end, LOG_IS_OVER) and one.log_work >= self.log_work for one in others
        )
        return (
            self.saw_events
            or not others
            or (bool(self.log_work) and not has_known_log)
            or self.life_tokens > max(one.life_tokens for one in others)
            or self.flags > max(one.flags for one in others)
        )

    def follows(self, others: Sequence["Holdings"]) -> bool:
        """Whether it counts only work that came after all that the others have counted."""
        start = self.counted_from
        return start is not None and all(one.counted_until is not None and one.counted_until <= start for one in others)

    @property
    def is_sound(self) -> bool:
        numbers = (self.log_work, self.life_tokens, self.flags, self.counted_from or 0, self.counted_until or 0)
        return all(isinstance(number, int | float) for number in numbers)
