"""The things that happened, in words: what the event view lists and the timeline marks."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from llmtop.model.cache.turn import Cause
from llmtop.model.requests.request import Request
from llmtop.units import duration, plural
from llmtop_parsers.events import CacheAction, Phase, Resident

Topic = Literal["error", "cache", "server", "source", "mark", "finding"]

# Fewer re-processed tokens than this are routine, and get no mark on the timeline.
NOTABLE_MISS_TOKENS = 256

# For a table's column.
CAUSE_LABELS: dict[Cause, str] = {
    "prompt_changed": "prompt changed",
    "history_trimmed": "history trimmed",
    "slot_taken": "slot taken",
    "evicted": "evicted",
    "cache_full": "KV cache full",
    "cache_off": "caching off",
    "no_checkpoint": "no checkpoint",
}
CACHE_WORDS: dict[CacheAction, str] = {
    "checkpoint": "created a context checkpoint",
    "restore": "restored a context checkpoint",
    "erase": "erased a context checkpoint",
    "evict": "evicted the oldest prompt from the prompt cache",
    "shift": "context shift: the slot was full, and older tokens were dropped",
    "kv_full": "no room in the KV cache; retried with a smaller batch",
    "purge": "an idle slot was purged to make room in the KV cache",
}
ROUTINE_CACHE_ACTIONS = frozenset({"checkpoint", "restore", "erase"})
PHASE_WORDS: dict[Phase, str] = {
    "loading": "loading the model",
    "ready": "model loaded",
    "sleeping": "fell asleep",
    "waking": "woke up",
    "stopping": "stopped",
    "restarted": "restarted",
}


class Note(NamedTuple):
    time: float | None
    topic: Topic
    text: str
    routine: bool = False


def label(slot: int | None, task: int | None) -> str:
    parts = [f"{word} {number}" for word, number in (("slot", slot), ("task", task)) if number not in (None, -1)]
    return " ".join(parts) + ": " if parts else ""


def on_residents(before: Sequence[Resident] | None, now: Sequence[Resident]) -> list[str]:
    old, new = ({model.name for model in models} for models in (now if before is None else before, now))
    return [*(f"unloaded {name}" for name in sorted(old - new)), *(f"loaded {name}" for name in sorted(new - old))]


def lifetime(request: Request) -> float | None:
    """Returns how long a request ran, or None where a log's stamps are missing or too coarse to tell."""
    if request.started is None or request.ended is None or request.ended <= request.started:
        return None
    return request.ended - request.started


def cancellation(request: Request) -> str:
    """Words a cancelled request. It leaves no timings, so this tells how far it was last seen to get."""
    text = "cancelled by its client"
    if seconds := lifetime(request):
        text += f" after {duration(seconds, True)}"
    if request.seen_tokens:
        return f"{text}, with ≥{plural(request.seen_tokens, 'token')} generated"
    if request.prefill_progress and request.prefill_progress < 1:
        return f"{text}, with ≥{request.prefill_progress:.0%} of its prompt read"
    return text


def note_on(request: Request) -> Note | None:
    """Returns what is worth saying of a settled request, if anything."""
    topic: Topic
    routine = False
    if request.error is not None:
        size = f" ({request.oversize:,} tokens)" if request.oversize else ""
        topic = "error"
        text = f"failed: {request.error}{size}"
    elif request.status == "cancelled":
        topic = "server"
        text = cancellation(request)
    elif request.overflowed:
        topic = "error"
        text = "the prompt was cut to fit the slot"
    elif reread := request.reread:
        topic = "cache"
        text = f"read ~{reread.tokens:,} tokens again, ~{reread.seconds:.1f} s lost: {reread.reason.words()}"
        routine = reread.tokens < NOTABLE_MISS_TOKENS
    else:
        return None
    return Note(request.ended, topic, label(request.slot, request.task) + text, routine)
