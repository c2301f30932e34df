"""Why a prompt was read again, and how sure the log makes that."""

from collections import Counter

from llmtop.model.cache.conversation import Conversation, Drops
from llmtop.model.cache.turn import Cause, Reason
from llmtop.model.launches.loaded_model import LoadedModel
from llmtop.model.requests.request import Request
from llmtop_parsers.engines import ENGINES, LLAMA_CPP
from llmtop_parsers.events import CacheAction

# With this share of its slot's tokens in common, a prompt finds a checkpoint if the model needs one.
_WHOLE_SLOT = 0.9
# llama.cpp neither saves a slot nor looks in its prompt cache for a prompt that keeps this share of the slot.
_SKIPS_CACHE = 0.5


class Causes:
    def __init__(self, loaded: LoadedModel, cache_actions: Counter[CacheAction]) -> None:
        self._loaded = loaded
        self._cache_actions = cache_actions
        # Requests that failed on a full KV cache. The server clears their slots.
        self.failures = 0

    @property
    def drops(self) -> Drops:
        return Drops(self._cache_actions["evict"], self.failures + self._cache_actions["purge"])

    def measured(self, request: Request) -> Reason:
        """Returns the reason where the slot held the start of the prompt, and the server read it anyway."""
        # Only the command line and the lines on checkpoints state a cause. Any other is inferred from sizes.
        if self._caching_is_off():
            return Reason("cache_off", is_stated=True)
        if request.reprocessed:
            return Reason("no_checkpoint", is_stated=True)
        if request.cached:
            return Reason("no_checkpoint", is_stated=self._cache_actions["restore"] > 0)
        if self._tells_of_caches():
            # It would have told of a missing checkpoint.
            return Reason("cache_off")
        if request.missed_tokens >= _WHOLE_SLOT * (request.previous_context or 0):
            return Reason("cache_off", other="no_checkpoint")
        return Reason("no_checkpoint", other="cache_off")

    def inferred(
        self, conversation: Conversation, request: Request, drops: Drops, *, is_resumed: bool, has_slot: bool
    ) -> Reason:
        """Returns the reason where the server knew little of a turn.

        `drops` are those until it came. `is_resumed` says that other requests came since the last turn, and
        `has_slot` that none used its slot.
        """
        if self._caching_is_off():
            return Reason("cache_off", is_stated=True)
        if request.miss_cause == "cache_off":
            # It would have been read again, whatever else happened to it.
            return self.measured(request)
        prompt = request.prompt_tokens or 0
        if prompt >= conversation.prompt:
            if drops.on_full_cache > conversation.drops.on_full_cache:
                return Reason("cache_full")
            # A client that spoils its prompt with nothing in between does so after other requests too.
            may_be_displaced = is_resumed and not conversation.habit
            if may_be_displaced and (reason := self._displaced(conversation, request, drops, has_slot=has_slot)):
                return reason
        if conversation.has_shrunk(prompt):
            return Reason("history_trimmed")
        if conversation.is_trimmed_at(prompt):
            return Reason("history_trimmed", other="prompt_changed")
        return Reason("prompt_changed")

    def _displaced(
        self, conversation: Conversation, request: Request, drops: Drops, *, has_slot: bool
    ) -> Reason | None:
        """Returns how the requests in between made the server lose a conversation, or None if it should have it."""
        # Until a turn has been reused, nothing shows that the client keeps its prompt's start the same.
        or_client: Cause | None = None if conversation.appends else "prompt_changed"
        if drops.evictions > conversation.drops.evictions:
            # The log does not say whose prompt was evicted.
            return Reason("evicted", other=or_client)
        has_cache = self._has_prompt_cache()
        if not has_slot and (has_cache is False or skipped_the_cache(request)):
            return Reason("slot_taken", other=or_client)
        if has_cache is False or self._loaded.facts.cache_limit_bytes:
            return None
        # Newer builds log neither that they have a prompt cache nor what it evicts.
        may_evict = self._loaded.facts.engine in (None, LLAMA_CPP)
        if has_slot:
            # Where slots share a KV cache, an idle one is moved to the prompt cache.
            return Reason("prompt_changed", other="evicted") if may_evict else None
        if has_cache:
            return Reason("evicted", other="prompt_changed")
        return Reason("slot_taken", other="evicted" if may_evict else or_client)

    def _caching_is_off(self) -> bool:
        return self._loaded.settings.get("--cache-prompt") == "off"

    def _has_prompt_cache(self) -> bool | None:
        size = self._loaded.settings.get("--cache-ram")
        if size is not None:
            return size != "0"
        builds = self._loaded.facts.builds
        (control,) = ENGINES[LLAMA_CPP].controls["prompt cache"]
        return False if builds and builds.last < control.builds.first else None

    def _tells_of_caches(self) -> bool:
        """Whether the log would show a missing checkpoint. Newer builds hide all lines on their caches."""
        return self._loaded.facts.cache_limit_bytes is not None or self._cache_actions["checkpoint"] > 0


def skipped_the_cache(request: Request) -> bool:
    held = request.previous_context
    return bool(request.similarity and held and (request.shared_tokens or 0) >= _SKIPS_CACHE * held)
