"""What a watch holds of a launch, in brief, so that it can be told without its recording whether that is new."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

# The `log_end` of a watch that has read the launch's last line.
LOG_IS_OVER = "over"
_COUNTS = (
    "completed",
    "failed",
    "cancelled",
    "unmeasured",
    "generated_tokens",
    "generated_tokens_estimate",
    "prompt_tokens_processed",
)


def log_work_in(totals: Mapping[str, Any]) -> float:
    """Returns a measure that grows with any request or token that a log tells of."""
    counts = map(totals.get, _COUNTS) if totals.get("source") == "log" else ()
    return sum(count for count in counts if isinstance(count, int | float))


class Holdings(NamedTuple):
    # It saw work, a mark or a finding as that happened, and so with readings that no other watch has.
    saw_events: bool = False
    # How much its copy of the log tells of.
    log_work: float = 0
    # The last request and error in that copy, in words that another watch would give too.
    log_end: str = ""
    # The tokens of the server's whole life, by its counters' last reading.
    life_tokens: float = 0
    # How many it knows of the launch's model, build and flags.
    facts: int = 0
    # Its log tells of all that the launch has done so far.
    is_whole: bool = False
    # When it began and ended, where that is known.
    since: float | None = None
    until: float | None = None
    # Its totals take in nothing from before it began.
    counts_own_time: bool = False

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
            or self.facts > max(one.facts for one in others)
        )

    def follows(self, others: Sequence["Holdings"]) -> bool:
        """Whether it began after all that the others have counted."""
        since = self.since
        return since is not None and all(one.until is not None and one.until <= since for one in others)

    @property
    def is_sound(self) -> bool:
        numbers = (self.log_work, self.life_tokens, self.facts, self.since or 0, self.until or 0)
        return all(isinstance(number, int | float) for number in numbers)
