"""A request's place in a conversation, and what it read again."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Cause = Literal[
    "prompt_changed", "history_trimmed", "slot_taken", "evicted", "cache_full", "cache_off", "no_checkpoint"
]

CAUSE_WORDS: dict[Cause, str] = {
    "prompt_changed": "the client changed the start of its prompt",
    "history_trimmed": "the client trimmed its history",
    "slot_taken": "another request took the slot",
    "evicted": "the prompt cache evicted the conversation",
    "cache_full": "the KV cache ran full, and the server dropped the conversation",
    "cache_off": "prompt caching is off",
    "no_checkpoint": "the model had no checkpoint to resume from",
}
CLIENT_CAUSES: tuple[Cause, ...] = ("prompt_changed", "history_trimmed")
# With these, the server itself says how much of the prompt it held. For the others, that is inferred from sizes.
MEASURED_CAUSES: tuple[Cause, ...] = ("cache_off", "no_checkpoint")

# A sum of re-reads is told as fact from this share of stated seconds, and names a second cause from this share.
_STATED_SHARE = 0.9
_OTHER_SHARE = 0.5
_TWO_TURNS = "send two turns with nothing between: only a changed prompt would be read again"
_TO_TELL_APART: dict[frozenset[Cause], str] = {
    frozenset(("cache_off", "no_checkpoint")): "run the server with -lv 4, which logs a missing checkpoint",
    frozenset(("slot_taken", "evicted")): "run the server with -lv 4, which logs evictions",
    frozenset(("evicted", "prompt_changed")): _TWO_TURNS,
    frozenset(("slot_taken", "prompt_changed")): _TWO_TURNS,
    frozenset(("history_trimmed", "prompt_changed")): "look for the oldest messages in the client's last prompt",
}


class Reason(NamedTuple):
    """A cause, and how sure it is. Every output words it from here."""

    cause: Cause
    # The log or the command line says so. Any other cause is inferred, and only likely.
    is_stated: bool = False
    # A second cause that the log fits too.
    other: Cause | None = None

    def words(self, names: Mapping[Cause, str] = CAUSE_WORDS) -> str:
        likely = "" if self.is_stated else "likely "
        return likely + names[self.cause] + (f", or {names[self.other]}" if self.other else "")

    def label(self, names: Mapping[Cause, str]) -> str:
        """Returns it for a narrow column, which has no room for a second cause."""
        return self._replace(other=None).words(names)

    def in_full(self, names: Mapping[Cause, str] = CAUSE_WORDS) -> str:
        """Returns its words and, where two causes fit, a second sentence on telling them apart. It has no full stop."""
        if self.other is None:
            return self.words(names)
        return f"{self.words(names)}. To tell which, {_TO_TELL_APART[frozenset((self.cause, self.other))]}"


class Turn(NamedTuple):
    """A request's place in a conversation. Both numbers count from 1, the conversations within their launch."""

    conversation: int
    number: int
    # The first token that differs from the last turn's prompt. None if it only appended, or if that is unknown.
    diverged_at: int | None = None


class Reread(NamedTuple):
    cause: Cause
    tokens: int
    seconds: float
    is_stated: bool = False
    other: Cause | None = None

    @property
    def reason(self) -> Reason:
        return Reason(self.cause, self.is_stated, self.other)


class Correction(NamedTuple):
    """A change to an earlier request's re-read, which a later one showed to differ from what was counted."""

    counted: Reread | None
    actual: Reread | None


@dataclass(slots=True)
class CauseTotals:
    requests: int = 0
    tokens: int = 0
    seconds: float = 0.0
    # The part of `seconds` for which the cause was stated, and the parts that another cause fits too.
    stated_s: float = 0.0
    other_s: Mapping[Cause, float] = field(default_factory=dict)

    def add(self, reread: Reread, sign: int = 1) -> None:
        self.requests += sign
        self.tokens += sign * reread.tokens
        self.seconds += sign * reread.seconds
        if reread.is_stated:
            self.stated_s += sign * reread.seconds
        if other := reread.other:
            # Snapshots share the old mapping.
            self.other_s = {**self.other_s, other: self.other_s.get(other, 0.0) + sign * reread.seconds}

    def reason(self, cause: Cause) -> Reason:
        """Returns how sure `cause`, whose sums these are, is on the whole."""
        others = (other for other, seconds in self.other_s.items() if seconds > _OTHER_SHARE * self.seconds)
        return Reason(cause, self.stated_s > _STATED_SHARE * self.seconds, next(others, None))
