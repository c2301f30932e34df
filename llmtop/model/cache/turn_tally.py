"""A launch's sums of turns and re-reads. What is added for a recent request can be taken back."""

from math import inf

from llmtop.model.cache.context_watch import ContextWatch
from llmtop.model.cache.conversation import Conversation, PossibleTurn, shared_start
from llmtop.model.cache.recent_requests import Placed, RecentRequests
from llmtop.model.cache.turn import CLIENT_CAUSES, Turn
from llmtop.model.requests.request import Request

# One turn that reads this much again, for this long, is felt however long the launch. Healthy agents' published
# runs lose up to 15,000 tokens and 25 s in a turn.
_HUGE_MISS_TOKENS = 32_000
_HUGE_MISS_S = 30.0
# Prompts within this factor of one another may be of the same work.
_LIKE_WORK = 1.3


class TurnTally:
    def __init__(self) -> None:
        # The conversations found.
        self.count = 0
        # Their turns after the first, and those of them that came after another request had run in between.
        self.later_turns = 0
        self.resumed_turns = 0
        # Requests, turns or not, that began like the last prompt and then differed from it.
        self.edited_turns = 0
        # Turns since the last re-read that only appended, in conversations of about the size of the one that had it.
        self.appends_since_miss = 0
        # Prompts that were read anew and may or may not be turns, and the seconds lost if they are.
        self.doubtful_requests = 0
        self.doubtful_s = 0.0
        # The seconds lost in conversations that rest on sizes alone.
        self.unproven_s = 0.0
        # The last request that read some prompt again, and the requests and busy seconds since.
        self.last_miss: Request | None = None
        self.requests_since_miss = 0
        self.seconds_since_miss = 0.0
        # The last turn that lost a very long history, and the requests since.
        self.huge_miss: Request | None = None
        self.requests_since_huge_miss = 0
        # The least and the most that a prompt may have to be like those of the last re-read's conversation.
        self._like_sizes = 0.0, inf
        # The conversation with the latest turn.
        self._latest: Conversation | None = None
        self._context_watch = ContextWatch()
        self._window = RecentRequests()
        # The numbers of conversations that proved to be none.
        self._spare_numbers: list[int] = []

    @property
    def growth(self) -> int:
        """Returns the tokens by which the conversation with the latest turn grows in a turn, or 0 if unknown."""
        return self._latest.growth if self._latest else 0

    @property
    def filling(self) -> Conversation | None:
        """Returns a conversation that will outgrow its slot in a few turns, unless its client is known to trim."""
        return self._context_watch.filling

    def _begin(self, conversation: Conversation, opening: Request | None) -> None:
        self.count += 1
        conversation.number = self._spare_numbers.pop() if self._spare_numbers else self.count
        conversation.opening = None
        self._context_watch.note_opening(conversation)
        if opening:
            self._window.revise(opening).turn = Turn(conversation.number, 1)

    def _unnumber(self, row: Conversation, number: int) -> None:
        """Makes a row no conversation again, now that the requests that made it one have left it."""
        if row.opening and not self._window.find(row.opening):
            # It is too late to correct its first turn.
            row.number = number
            row.opening = None
            return
        self.count -= 1
        self._spare_numbers.append(number)
        row.doubts = []
        for one in self._window.placed:
            if one.row is row and one.request.turn:
                self._take_back(one)

    def _take_turn(
        self, conversation: Conversation, request: Request, diverged_at: int | None, is_resumed: bool
    ) -> None:
        self.later_turns += 1
        self.resumed_turns += is_resumed
        self._latest = conversation
        conversation.turns += 1
        request.turn = Turn(conversation.number or 0, conversation.turns, diverged_at)
        if placed := self._window.find(request):
            placed.is_resumed = is_resumed

    def _count_turn(self, conversation: Conversation, doubt: PossibleTurn) -> None:
        request = self._window.revise(doubt.request)
        cause = doubt.reason.cause
        self._take_turn(
            conversation, request, shared_start(request) if cause in CLIENT_CAUSES else None, doubt.is_resumed
        )
        if not doubt.tokens:
            return
        if not conversation.is_proven:
            seconds = _uncounted_seconds(doubt)
            self.unproven_s += seconds
            if placed := self._window.find(request):
                placed.unproven_s = seconds
        request.missed_tokens = max(request.missed_tokens, doubt.tokens)
        request.explain_miss(doubt.reason)
        if cause == "history_trimmed":
            self._context_watch.note_trim()

    def _take_back(self, placed: Placed) -> None:
        """Leaves a request with no more than the log itself shows."""
        request = self._window.revise(placed.request)
        self._set_doubt(placed, None)
        self.unproven_s -= placed.unproven_s
        if request.turn and request.turn.number > 1:
            self.later_turns -= 1
            self.resumed_turns -= placed.is_resumed
        placed.unproven_s = 0.0
        placed.before = None
        request.turn = None
        request.set_reread(placed.measured)
        if placed.measured is None:
            self._forget_miss(placed)

    def _set_doubt(self, placed: Placed | None, doubt: PossibleTurn | None) -> None:
        if placed is None:
            return
        for one, sign in ((placed.doubt, -1), (doubt, 1)):
            # Jobs that share long instructions are too common to cast doubt on.
            if one and not one.is_mostly_shared:
                self.doubtful_requests += sign
                self.doubtful_s = max(0.0, self.doubtful_s + sign * _uncounted_seconds(one))
        placed.doubt = doubt

    def _clear_doubts(self, row: Conversation) -> list[PossibleTurn]:
        doubts = row.doubts
        row.doubts = []
        for doubt in doubts:
            self._set_doubt(self._window.find(doubt.request), None)
        return doubts

    def _note_miss(self, request: Request, conversation: Conversation | None) -> None:
        self.requests_since_huge_miss += 1
        if request.missed_tokens >= _HUGE_MISS_TOKENS and conversation and conversation.is_proven:
            self._note_huge_miss(request)
        if request.missed_tokens:
            self.last_miss = request
            prompt = request.prompt_tokens or 0
            opening = conversation.first_prompt if conversation else prompt
            self._like_sizes = min(opening, prompt) / _LIKE_WORK, max(opening, prompt) * _LIKE_WORK
            self.appends_since_miss = 0
            self.requests_since_miss = 0
            self.seconds_since_miss = 0.0
        elif self.last_miss:
            self.requests_since_miss += 1
            self.seconds_since_miss += (request.prompt_seconds or 0.0) + (request.decode_seconds or 0.0)

    def _note_append(self, conversation: Conversation, prompt: int) -> None:
        """Counts a turn as a sign that the client is mended, unless it is of some other kind of chat."""
        least, most = self._like_sizes
        self.appends_since_miss += least <= conversation.first_prompt <= most or least <= prompt <= most

    def _note_huge_miss(self, request: Request) -> None:
        # A long history has to be trimmed some time, and one large trim is the cheapest way.
        if request.missed_seconds >= _HUGE_MISS_S and request.miss_cause != "history_trimmed":
            self.huge_miss = request
            self.requests_since_huge_miss = 0

    def _forget_miss(self, placed: Placed) -> None:
        number = placed.request.number
        if self.huge_miss and self.huge_miss.number == number:
            self.huge_miss = None
        if self.last_miss and self.last_miss.number == number:
            self.last_miss = placed.miss_before
        for one in self._window.placed:
            if one.miss_before and one.miss_before.number == number:
                one.miss_before = placed.miss_before


def _uncounted_seconds(doubt: PossibleTurn) -> float:
    rate = doubt.request.prefill_tps
    return max(0, doubt.tokens - doubt.request.missed_tokens) / rate if rate else 0.0
