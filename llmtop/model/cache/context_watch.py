"""Which conversation is about to outgrow its slot."""

from collections.abc import Iterable

from llmtop.model.cache.conversation import LEAST_SHARED_TOKENS, Conversation, shared_start
from llmtop.model.requests.request import Request

# Enough turns for a user to read a note and act on it.
_FEW_TURNS = 4
# The first turns of an agent read its files, and later ones add far less.
# One large message can still overflow a context with no note before it.
_LEAST_FILL = 0.5


class ContextWatch:
    """Follows one launch's conversations for one that will soon be refused."""

    def __init__(self) -> None:
        # The one with the fewest turns left, if those are few.
        self.filling: Conversation | None = None
        # A client that has cut its history once will do so again in time.
        self._client_trims = False
        # The last turn of a conversation that its client has left for another.
        self._left: Request | None = None

    def note_trim(self) -> None:
        self._client_trims = True
        self.filling = None

    def note_opening(self, opened: Conversation) -> None:
        """Takes a new conversation. One that begins with part of a full one's size is what a client has kept of it."""
        full = self.filling
        if full is None or full.last.number > opened.last.number:
            return
        if full.first_prompt + full.growth < opened.first_prompt < full.prompt:
            self.note_trim()
        elif opened.last.slot == full.last.slot or shared_start(opened.last) >= LEAST_SHARED_TOKENS:
            # It has the full one's slot or its instructions, so it has likely taken its place.
            self._left = full.last

    def note_overflow(self) -> None:
        if self.filling:
            self.filling.has_overflowed = True
            self.filling = None

    def update(self, active: Iterable[Conversation], slot_context: int | None) -> None:
        self.filling = None
        if self._client_trims or not slot_context:
            return
        fewest = _FEW_TURNS + 1
        for conversation in active:
            if conversation.context < _LEAST_FILL * slot_context or conversation.has_overflowed:
                continue
            if conversation.last is self._left:
                continue
            left = conversation.turns_left(slot_context)
            if conversation.number is not None and left is not None and left < fewest:
                self.filling = conversation
                fewest = left
