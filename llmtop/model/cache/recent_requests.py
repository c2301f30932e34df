"""A launch's last requests, with what was made of each, so that a later one can correct it."""

import copy
from collections import deque
from dataclasses import dataclass
from math import inf

from llmtop.model.cache.conversation import (
    LEAST_SHARED_TOKENS,
    Conversation,
    Drops,
    PossibleTurn,
    is_side_request,
    shared_start,
    slot_had_it,
)
from llmtop.model.cache.turn import Reread
from llmtop.model.requests.request import Request

# Enough for six rounds of eight chats.
_KEPT = 48


@dataclass(slots=True, eq=False)
class Placed:
    """A request in the row that it was taken to belong to."""

    # Its latest copy.
    request: Request
    prompt: int
    # The launch's counts of requests and of drops, and its last re-read, when this came.
    seen_at: int
    drops: Drops
    miss_before: Request | None
    # What the log itself shows it to have read again.
    measured: Reread | None
    row: Conversation
    # The server showed that it continues its row.
    is_shown: bool = False
    # Set if only its size joined it to its row: that row as it was until then.
    before: Conversation | None = None
    # What it has added to the launch's sums.
    doubt: PossibleTurn | None = None
    unproven_s: float = 0.0
    is_resumed: bool = False


class RecentRequests:
    def __init__(self) -> None:
        self.placed: deque[Placed] = deque(maxlen=_KEPT)
        # By request number: each original that is being corrected, and its copy.
        self._revised: dict[int, tuple[Request, Request]] = {}

    def find(self, request: Request) -> Placed | None:
        return next((one for one in reversed(self.placed) if one.request.number == request.number), None)

    def revise(self, request: Request) -> Request:
        """Returns the copy of a request that may be changed. Snapshots share those that have been counted."""
        placed = self.find(request)
        if placed is self.placed[-1]:
            return request
        if request.number not in self._revised:
            original = placed.request if placed else request
            self._revised[request.number] = original, copy.copy(original)
        revised = self._revised[request.number][1]
        if placed:
            placed.request = revised
        return revised

    def take_revised(self) -> list[tuple[Request, Request]]:
        revised = list(self._revised.values())
        self._revised.clear()
        return revised

    def unexplained(self) -> list[Placed]:
        """Returns the prompts that the server neither knew nor has reused since, without side requests."""
        reused = set()
        prompts: list[Placed] = []
        for one in reversed(self.placed):
            if one.is_shown:
                reused.add(one.row)
            elif one.row not in reused and not (prompts and is_side_request(one.prompt, prompts[-1].prompt)):
                prompts.append(one)
        return prompts[::-1]

    def rest_of_row(self, first: Placed) -> list[Placed]:
        """Returns a request and those after it in its row."""
        return [one for one in self.placed if one.row is first.row and one.seen_at >= first.seen_at]

    def first_of_guesses(self, guess: Placed) -> Placed:
        """Returns where the unbroken run of joins by size began that this one is part of."""
        for one in reversed(self.placed):
            if one.row is guess.row and one.seen_at < guess.seen_at:
                if one.before is None:
                    break
                guess = one
        return guess

    def first_in_doubt_at(self, guess: Placed) -> Placed:
        """Returns the first join of its row that was still in doubt when this came, and may have been counted since."""
        while (row := guess.before) and (row.doubts or row.lookalike):
            earlier = self.find(row.last)
            if earlier is None or earlier.before is None:
                break
            guess = earlier
        return guess

    def disproved_by(self, placed: Placed, continued: Conversation | None) -> Placed | None:
        """Returns the join that a request shows to be wrong: it appends to the turn that the join superseded.

        `continued` is the row that it would continue otherwise.
        """
        request = placed.request
        shared = shared_start(request)
        is_append = continued and continued.is_appended_to(placed.prompt, shared)
        least_gap = continued.gap_to_end(shared) if continued and is_append else inf
        # A healthy turn stops here: of the last one, only the reply's last token is not cached.
        if least_gap <= 1 or shared < LEAST_SHARED_TOKENS:
            return None
        wrong = None
        for one in self.placed:
            before = one.before
            if before and before.outlives(one.request, placed.prompt, shared) and self._may_hold(before, placed):
                gap = before.gap_to_end(shared)
                if gap < least_gap:
                    wrong = one
                    least_gap = gap
        return wrong

    def _may_hold(self, row: Conversation, placed: Placed) -> bool:
        """Whether the tokens that the server held for a request can be those of this row's last turn."""
        if not slot_had_it(placed.request):
            return True
        return row.last.slot == placed.request.slot and self.has_slot(row, placed)

    def has_slot(self, row: Conversation, placed: Placed) -> bool:
        """Whether no prompt used a row's slot between its last turn and this request."""
        between = (one for one in self.placed if row.seen_at < one.seen_at < placed.seen_at)
        return all(one.request.slot != row.last.slot for one in between)
