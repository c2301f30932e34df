"""One conversation, and how well a request fits as its next turn. Only sizes are known."""

from dataclasses import dataclass, field, replace
from enum import Enum
from math import inf
from statistics import median_low
from typing import NamedTuple

from llmtop.model.cache.turn import Cause, Reason
from llmtop.model.requests.request import LEAST_MISS_TOKENS, Request

# Any two prompts may share less than this, from the chat template alone.
LEAST_SHARED_TOKENS = 128
# A prompt that begins with this share of the last one differs only in its tail, which may well be new text.
_KEPT_SHARE = 0.6
# A template may write the end of the last prompt anew, and a hybrid model resumes a little before it.
_APPENDED_SHARE = 0.97
# Reused tokens are derived, and a similarity has three decimals.
_SLACK_TOKENS = 32
_SLACK_SHARE = 0.001
# The last token of a reply is never cached, and a template adds its own.
_EXACT_TOKENS = 8
# How far from the last turn's size the next may be: anywhere, and straight after it in its own slot.
_NEAR = 0.12
_FAR = 0.3
_MAX_GROWTH = 0.5
# The least that a template puts around a new message.
_LEAST_MESSAGE_TOKENS = 4
# Benchmarks aim at a size, and miss it by a little.
ONE_SIZE = 0.03
_SAME_SIZE = 0.001
# Clients trim only what has outgrown a context window: their own, or most of a slot.
_LEAST_TRIMMED_TOKENS = 10_000
_FULL_SHARE = 0.75
# A history this long, and longer than the opening, makes a prompt too large to be a like chat's first.
_LONG_HISTORY_TOKENS = 2000
# Chats of one client open at sizes within this factor of one another.
_LIKE_OPENING = 1.5
# A client trims only after its chat has grown for a while.
_APPENDS_BEFORE_TRIM = 5
# An agent opens with its instructions and tools, which are seldom longer than this.
_LARGEST_OPENING_TOKENS = 32_000
# A side request is shorter than this, and than this share of its chat's prompt.
_LARGEST_SIDE_TOKENS = 1000
_SIDE_SHARE = 1 / 3
# A turn may add this many times more than usual, or less.
_STEP_SPREAD = 2
_STEPS_KEPT = 7
_STAMP_SLACK_S = 0.05


class SizeMatch(Enum):
    """How a prompt's size stands to the last turn's. Each value is its weight as evidence of a conversation."""

    # Just past the last reply.
    FOLLOWS = 1.0
    GROWS = 0.5
    # Long, and about as long as before.
    HOVERS = 0.4
    RESEMBLES = 0.0

    @property
    def is_longer(self) -> bool:
        return self in (SizeMatch.FOLLOWS, SizeMatch.GROWS)


class Drops(NamedTuple):
    """How often a launch has dropped prompts: from its prompt cache, and from a slot on a full KV cache."""

    evictions: int = 0
    on_full_cache: int = 0


class PossibleTurn(NamedTuple):
    """A request that may be a turn, and what it read again if so."""

    request: Request
    reason: Reason
    tokens: int
    # Another request ran since the turn before it.
    is_resumed: bool
    # Most of the last prompt was in it, as with any two jobs that have the same long instructions.
    is_mostly_shared: bool


@dataclass(slots=True, eq=False)
class Conversation:
    """The sizes of a row of turns, and the evidence that they belong together.

    Until it has a number, it is only a row of requests that may be a conversation.
    """

    last: Request
    # The size of its last prompt, and that with the reply.
    prompt: int
    context: int
    first_prompt: int
    smallest: int
    largest: int
    # The launch's counts of requests and of drops at its last turn.
    seen_at: int = 0
    drops: Drops = field(default_factory=Drops)
    # How many requests its last turn came after the one before. It is 2 for each of two chats that take turns.
    interval: int = 0
    number: int | None = None
    turns: int = 1
    # The server has reused one of its turns for the next, or it has grown for longer than chance explains.
    is_proven: bool = False
    # How many later prompts began with all of the last one, and how many with most of it.
    appends: int = 0
    branches: int = 0
    # Reasoning models' replies are mostly left out of the next prompt.
    keeps_replies: bool = True
    # A running mean of the tokens that a turn adds.
    usual_addition: float = 0.0
    # By how much each of its last turns' prompts was longer than the one before. Trimmed ones are left out.
    steps: tuple[int, ...] = ()
    # Their median, so that one pasted file does not set it. It is 0 without any.
    growth: int = 0
    # What the client last did to it. An append does not clear this, since clients trim only now and then.
    habit: Cause | None = None
    # The size from which it was last trimmed.
    trimmed_from: int = 0
    # How many turns in a row had the size of the one before.
    same_sizes: int = 0
    # What its sizes have said for its being a conversation, since they last spoke against it; and how often they did.
    evidence: float = 0.0
    breaks: int = 0
    opening: Request | None = None
    doubts: list[PossibleTurn] = field(default_factory=list)
    # The conversation whose size its first prompt had, and what that read again if it was a turn of it after all.
    lookalike: "tuple[Conversation, PossibleTurn] | None" = None
    # It has run out of context, so it is too late to say that it will.
    has_overflowed: bool = False

    @classmethod
    def opened_by(cls, request: Request) -> "Conversation":
        prompt = request.prompt_tokens or 0
        return cls(request, prompt, _context_of(request, prompt), prompt, prompt, prompt, opening=request)

    def copy(self) -> "Conversation":
        return replace(self, doubts=self.doubts.copy())

    def slides_on(self, prompt: int, shared: int) -> bool:
        """Whether it stays at the size of its lookalike, as a history does that loses a message for each new one."""
        # Among many jobs, one may extend another by chance.
        if self.lookalike is None or self.lookalike[0].appends < 2:
            return False
        earlier = self.lookalike[0]
        has_grown = prompt - self.first_prompt >= (len(self.doubts) + 1) * earlier.growth / _STEP_SPREAD
        return not has_grown and all(earlier.is_window_on(size, shared) for size in (self.first_prompt, prompt))

    def break_off(self) -> None:
        """Drops the evidence after a request that did not fit as a turn. The earlier ones stay in doubt for good."""
        self.evidence = 0.0
        self.breaks += 1
        self.opening = None
        self.lookalike = None
        self.habit = None
        self.steps = ()
        self.growth = 0
        self.doubts.clear()

    def ended_before(self, request: Request) -> bool:
        ended = self.last.ended
        return ended is None or request.started is None or request.started >= ended - _STAMP_SLACK_S

    def is_start_of(self, shared: int) -> bool:
        """Whether a prompt that begins with this many known tokens can have them from here."""
        return self.is_mostly(shared) and shared <= self.context + _slack(self.context)

    def gap_to_end(self, shared: int) -> int:
        """Returns how far these known tokens are from being its last prompt, with or without the reply."""
        return min(abs(shared - self.prompt), abs(shared - self.context))

    def is_mostly(self, shared: int) -> bool:
        return shared >= _KEPT_SHARE * self.prompt

    def is_continued_by(self, prompt: int, shared: int) -> bool:
        """Whether a prompt has some of its history. A new chat may have all the instructions that it opened with."""
        if not self.is_start_of(shared):
            return False
        return shared >= self.first_prompt or self.is_appended_to(prompt, shared) or self.diverges_at(shared) is None

    def is_appended_to(self, prompt: int, shared: int) -> bool:
        if prompt <= self.prompt:
            return False
        # Jobs with the same long instructions also share nearly all of a prompt, but no more each time.
        has_moved_on = shared >= _APPENDED_SHARE * self.prompt and shared > shared_start(self.last) + _slack(shared)
        return has_moved_on or shared >= self.prompt - _SLACK_TOKENS

    def outlives(self, successor: Request, prompt: int, shared: int) -> bool:
        """Whether a prompt appends to it, though `successor` was taken for its next turn and had less of it."""
        exact = _EXACT_TOKENS + _SLACK_SHARE * shared
        is_whole = self.prompt - exact <= shared <= self.context + exact and prompt > self.prompt
        return is_whole and shared > shared_start(successor) + _slack(shared)

    def diverges_at(self, shared: int) -> int | None:
        return shared if shared < self.prompt - _slack(self.prompt) else None

    def note_append(self, prompt: int, shared: int) -> None:
        self.appends += 1
        self.is_proven = self.is_proven or self._mostly_appends()
        self.keeps_replies = shared >= self.context - _slack(self.context)
        self.usual_addition += (prompt - shared - self.usual_addition) / min(self.turns, 8)

    def note_branch(self) -> None:
        self.branches += 1
        self.is_proven = self.is_proven and self._mostly_appends()

    def _mostly_appends(self) -> bool:
        """Whether most prompts extended the last. Jobs that share long instructions do so only now and then."""
        return self.appends > self.branches

    def distance(self, prompt: int) -> int:
        return max(self.prompt - prompt, prompt - self.context, 0)

    def fit(self, prompt: int, *, is_next_in_slot: bool) -> SizeMatch | None:
        """Returns how a prompt's size stands to the last turn's, or None if it is too far off to be the next.

        It is for a prompt that shares little with this conversation.
        """
        added = prompt - self.context
        if added >= _LEAST_MESSAGE_TOKENS:
            if self.is_followed_by(prompt):
                return SizeMatch.FOLLOWS
            return SizeMatch.GROWS if added <= (_FAR if self.is_proven else _MAX_GROWTH) * self.context else None
        if self.distance(prompt) > (_FAR if is_next_in_slot else _NEAR) * self.prompt or self._starts_over(prompt):
            return None
        if self._hovers(prompt):
            return SizeMatch.HOVERS
        # Without the last reply, a turn still grows past the last prompt.
        return SizeMatch.GROWS if prompt >= self.largest + _LEAST_MESSAGE_TOKENS else SizeMatch.RESEMBLES

    def is_followed_by(self, prompt: int) -> bool:
        """Whether a prompt is longer by a message: a short one, or one like those before it."""
        added = prompt - self.context
        if added < _LEAST_MESSAGE_TOKENS:
            return False
        return added <= _NEAR * self.context or 1 / _STEP_SPREAD <= self.growth / (prompt - self.prompt) <= _STEP_SPREAD

    @property
    def is_long(self) -> bool:
        return self.context >= _LEAST_TRIMMED_TOKENS

    def is_hard_to_mistake(self, slot_context: int | None) -> bool:
        """Whether hardly a chat opens at its size: it is mostly history, or huge, or nearly fills a slot."""
        if self.context - self.first_prompt >= max(_LONG_HISTORY_TOKENS, self.first_prompt):
            return True
        return self.context >= min(_LARGEST_OPENING_TOKENS, _FULL_SHARE * (slot_context or inf))

    def opened_like(self, prompt: int) -> bool:
        return self.first_prompt / _LIKE_OPENING <= prompt <= self.first_prompt * _LIKE_OPENING

    def has_history_in(self, prompt: int) -> bool:
        """Whether a prompt is likelier what a trim has left of it than the opening of a like chat."""
        if prompt > self.first_prompt * _LIKE_OPENING:
            return True
        return self.appends >= _APPENDS_BEFORE_TRIM and self.first_prompt + self.growth < prompt < self.prompt

    def is_window_on(self, prompt: int, shared: int) -> bool:
        """Whether a prompt could be its latest messages without the oldest: far from its opening, and near its end."""
        has_history = prompt - self.first_prompt > max(self.context - prompt, self.growth)
        return has_history and self.distance(prompt) <= max(_FAR * (self.prompt - shared), self.growth)

    def turns_left(self, slot_context: int) -> int | None:
        """Returns how many more turns fit in a slot, or None until two turns have shown how it grows."""
        return max(0, slot_context - self.context) // self.growth if len(self.steps) > 1 else None

    def take_over(self, earlier: "Conversation") -> None:
        """Carries on a conversation that this row has proved to be the rest of."""
        self.number = earlier.number
        self.turns = earlier.turns
        self.first_prompt = earlier.first_prompt
        self.appends = earlier.appends
        self.branches = earlier.branches
        self.steps = earlier.steps
        self.growth = earlier.growth
        self.usual_addition = earlier.usual_addition
        self.keeps_replies = earlier.keeps_replies
        self.is_proven = True
        self.opening = None

    def _starts_over(self, prompt: int) -> bool:
        """Whether a prompt is back at the size of the opening, as a new chat with the same instructions is."""
        only_grew = self.number is not None and self.habit != "history_trimmed" and self.prompt > self.first_prompt
        # One that has hardly grown has nothing to trim.
        is_near = prompt <= (1 + ONE_SIZE) * self.first_prompt or self.prompt <= (1 + _NEAR) * self.first_prompt
        return only_grew and is_near and (1 - ONE_SIZE) * self.first_prompt <= prompt < self.prompt

    def _hovers(self, prompt: int) -> bool:
        largest = max(self.largest, prompt)
        spread = 1 - min(self.smallest, prompt) / largest
        return prompt >= _LEAST_TRIMMED_TOKENS and ONE_SIZE < spread <= 1.5 * _NEAR

    def has_same_size(self, prompt: int) -> bool:
        return prompt < self.context + _LEAST_MESSAGE_TOKENS and abs(prompt - self.prompt) <= _SAME_SIZE * prompt

    def has_shrunk(self, prompt: int) -> bool:
        """Whether something was taken out: the prompt is shorter than the last turn alone would make it."""
        return prompt < (self.context if self.usual_addition and self.keeps_replies else self.prompt)

    def is_trimmed_at(self, prompt: int) -> bool:
        """Whether a prompt that has grown may yet have lost old messages, to make room for the new one."""
        if self.habit == "history_trimmed":
            return prompt <= (1 + _FAR) * self.trimmed_from
        return self.appends > 1 and prompt - self.prompt < min(self.steps, default=0) / _STEP_SPREAD

    def note_habit(self, cause: Cause, prompt: int) -> None:
        if cause == "history_trimmed" and (self.habit != cause or self.has_shrunk(prompt)):
            self.trimmed_from = self.context
        self.habit = cause

    def known_tokens(self, prompt: int, *, is_trimmed: bool) -> int:
        """Returns how much of the prompt the server had read before."""
        held = self.context if self.keeps_replies and prompt > self.context else self.prompt
        added = min(self.usual_addition, _NEAR * prompt) if is_trimmed else 0
        return min(held, prompt - round(added))

    def advance(self, request: Request, prompt: int) -> None:
        self.same_sizes = self.same_sizes + 1 if self.has_same_size(prompt) else 0
        if prompt > self.prompt and request.miss_cause != "history_trimmed":
            self.steps = (*self.steps, prompt - self.prompt)[-_STEPS_KEPT:]
            self.growth = median_low(self.steps)
        self.last = request
        self.prompt = prompt
        self.context = _context_of(request, prompt)
        self.smallest = min(self.smallest, prompt)
        self.largest = max(self.largest, prompt)


def shared_start(request: Request) -> int:
    """Returns how many of a prompt's first tokens the server held."""
    return max(request.shared_tokens or 0, request.cached or 0)


def slot_had_it(request: Request) -> bool:
    """Whether all that the server held of a prompt was in the slot, and none of it came from the prompt cache."""
    return bool(request.similarity) and shared_start(request) <= (request.shared_tokens or 0) + LEAST_MISS_TOKENS


def is_side_request(prompt: int, chat_prompt: int) -> bool:
    """Whether a prompt between a chat's turns is small enough to be for a title, a tag or a check."""
    return prompt < min(_LARGEST_SIDE_TOKENS, _SIDE_SHARE * chat_prompt)


def message_between(earlier: Request, later: Request) -> int | None:
    """Returns the new tokens in a prompt if it is the turn after another, or None if its size speaks against that."""
    prompt = earlier.prompt_tokens or 0
    context = _context_of(earlier, prompt)
    size = later.prompt_tokens or 0
    if size - context > _MAX_GROWTH * context:
        return None
    if size - context >= _LEAST_MESSAGE_TOKENS:
        return size - context
    # The reply may have been left out.
    return size - prompt if size - prompt >= _SLACK_TOKENS else None


def _context_of(request: Request, prompt: int) -> int:
    return prompt + (request.generated or 0)


def _slack(tokens: int) -> float:
    return _SLACK_TOKENS + _SLACK_SHARE * tokens
