"""A request's place in a conversation, and what it read again."""

from dataclasses import dataclass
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
    "no_checkpoint": "a hybrid or SWA model had no checkpoint to resume from",
}
CLIENT_CAUSES: tuple[Cause, ...] = ("prompt_changed", "history_trimmed")
# With these, the server itself says how much of the prompt it held. The others are inferred from sizes.
MEASURED_CAUSES: tuple[Cause, ...] = ("cache_off", "no_checkpoint")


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


class Correction(NamedTuple):
    """A change to an earlier request's re-read, which a later turn showed to be larger than was counted."""

    counted: Reread | None
    actual: Reread


@dataclass(slots=True)
class CauseTotals:
    requests: int = 0
    tokens: int = 0
    seconds: float = 0.0
