"""The likeliest reason why a prompt was read again."""

from collections import Counter

from llmtop.model.cache.conversation import Conversation
from llmtop.model.cache.turn import Cause
from llmtop.model.launches.loaded_model import LoadedModel
from llmtop.model.requests.request import Request
from llmtop_parsers.events import CacheAction

# With this share of its slot's tokens in common, a prompt finds a checkpoint if the model needs one.
_WHOLE_SLOT = 0.9


class Causes:
    def __init__(self, loaded: LoadedModel, cache_actions: Counter[CacheAction]) -> None:
        self._loaded = loaded
        self._cache_actions = cache_actions
        # Requests that failed on a full KV cache. The server clears their slots.
        self.failures = 0

    @property
    def evictions(self) -> int:
        return self._cache_actions["evict"]

    def measured(self, request: Request) -> Cause:
        """Returns the cause where the slot held the start of the prompt, and the server read it anyway."""
        if request.reprocessed or request.cached:
            return "no_checkpoint"
        if self._cache_actions["checkpoint"] or self._caching_is_off():
            # A log that tells of checkpoints would have told of a missing one. Newer builds hide both.
            return "cache_off"
        holds_it_all = request.missed_tokens >= _WHOLE_SLOT * (request.previous_context or 0)
        return "cache_off" if holds_it_all else "no_checkpoint"

    def inferred(self, conversation: Conversation, prompt: int, *, was_interrupted: bool, has_slot: bool) -> Cause:
        """Returns the cause where the server knew little of a turn.

        `was_interrupted` says that other requests came since the last turn.
        """
        if self._caching_is_off():
            return "cache_off"
        if self.failures > conversation.failures and prompt >= conversation.prompt:
            return "cache_full"
        if was_interrupted and prompt >= conversation.prompt:
            if self.evictions > conversation.evictions:
                return "evicted"
            if not (has_slot or conversation.habit or self._loaded.facts.cache_limit_bytes):
                return "slot_taken"
        if conversation.has_shrunk(prompt) or conversation.habit == "history_trimmed":
            return "history_trimmed"
        return "prompt_changed"

    def _caching_is_off(self) -> bool:
        return self._loaded.settings.get("--cache-prompt") == "off"
