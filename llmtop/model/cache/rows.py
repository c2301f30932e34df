"""A launch's recent rows of requests, and which of them a prompt continues."""

from collections.abc import Iterator
from itertools import takewhile

from llmtop.model.cache.conversation import LEAST_SHARED_TOKENS, Conversation, SizeMatch, slot_had_it
from llmtop.model.requests.request import Request

_MAX_ROWS = 32
# Sizes alone link no requests that have more than this many others between them.
_MAX_SIDE_REQUESTS = 8


class Rows:
    """Where a method takes `now`, that is the launch's count of requests."""

    def __init__(self) -> None:
        # The one with the latest request is first.
        self.recent: list[Conversation] = []
        self.in_slot: dict[int | None, Conversation | None] = {}

    def keep(self, row: Conversation) -> None:
        self.drop(row)
        if len(self.recent) == _MAX_ROWS:
            # An unproven one goes first, so that a flood of side requests does not push out their conversation.
            older = self.recent[_MAX_ROWS // 2 :]
            self.drop(next((other for other in reversed(older) if not other.is_proven), older[-1]))
        later = sum(1 for _ in takewhile(lambda other: other.seen_at > row.seen_at, self.recent))
        self.recent.insert(later, row)

    def drop(self, row: Conversation) -> None:
        if row in self.recent:
            self.recent.remove(row)

    def active(self, now: int) -> Iterator[Conversation]:
        return takewhile(lambda row: row.seen_at >= now - _MAX_SIDE_REQUESTS, self.recent)

    def continued_by(self, request: Request, prompt: int, shared: int) -> Conversation | None:
        """Returns the row whose history the server had for this prompt, in its slot or in the prompt cache."""
        if shared < LEAST_SHARED_TOKENS:
            return None
        in_slot = self.in_slot.get(request.slot)
        if in_slot and request.similarity and in_slot.is_continued_by(prompt, shared):
            return in_slot
        if in_slot and slot_had_it(request) and in_slot.fit(prompt, is_next_in_slot=True):
            # An older request that ended where this one diverges only had the same instructions.
            return None
        fitting = (
            other
            for other in self.recent
            if other.is_continued_by(prompt, shared)
            and other.ended_before(request)
            and (shared >= prompt / 2 or other.is_appended_to(prompt, shared))
        )
        return min(fitting, key=lambda other: (other.distance(shared), abs(other.context - shared)), default=None)

    def best_fit(self, request: Request, prompt: int, now: int, growth: int) -> tuple[Conversation, SizeMatch] | None:
        """Returns the row that a prompt fits best by its size. `growth` is for rows that have shown none yet."""
        in_slot = self.in_slot.get(request.slot)
        best = None
        best_rank = None
        for other in self.recent:
            is_recent = other.seen_at >= now - _MAX_SIDE_REQUESTS - 1
            if other.number is None and not is_recent:
                continue
            is_next = other is in_slot
            if not (is_next or is_recent or other.is_followed_by(prompt)):
                continue
            fit = other.fit(prompt, is_next_in_slot=is_next)
            if fit is None or not other.ended_before(request):
                continue
            rank = _rank(other, fit, prompt, now, self.recent[0].growth or growth)
            if best_rank is None or rank < best_rank:
                best = other, fit
                best_rank = rank
        return best


def _rank(row: Conversation, fit: SizeMatch, prompt: int, now: int, growth: int) -> tuple[bool, bool, int]:
    """Sorts first a row whose turn it is, then one that has grown, and then the one nearest its due size."""
    keeps_step = row.seen_at + row.interval == now and (row.is_proven or fit.is_longer)
    carries_on = row.seen_at + 1 == now and (row.is_proven or row.lookalike is not None)
    expected = row.prompt + (row.growth or growth)
    surprise = abs(prompt - expected) if fit.is_longer else row.distance(prompt)
    return not (keeps_step or carries_on), not fit.is_longer, surprise
