"""Tells which of a launch's requests continue which, and why a turn's prompt was read again."""

import copy
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace

from llmtop.model.cache.conversation import Conversation, Ladder, PossibleTurn, SizeMatch
from llmtop.model.cache.long_prompts import LongPrompts
from llmtop.model.cache.reread_causes import Causes
from llmtop.model.cache.turn import CLIENT_CAUSES, Correction, Turn
from llmtop.model.launches.loaded_model import LoadedModel
from llmtop.model.requests.ledger import MAX_SLOTS
from llmtop.model.requests.request import LEAST_MISS_TOKENS, NO_ROOM, Request
from llmtop_parsers.events import CacheAction

# A shorter prompt is quick to read again, and its size says little.
_LEAST_PROMPT_TOKENS = 256
# Any two prompts may share less than this, from the chat template alone.
_LEAST_SHARED_TOKENS = 128
_MAX_CONVERSATIONS = 32
_MAX_DOUBTS = 64
# Sizes alone make a conversation from this much evidence, which two turns that follow closely give.
_ENOUGH_EVIDENCE = 2.0
# With this much more, it is as good as proven.
_EVIDENCE_BEYOND_DOUBT = 4.0
# Unrelated prompts that are made from one template are alike in size, since this much of each is the same.
_TEMPLATE_SHARE = 1 / 3
# Among many prompts of like size, some follow one another by chance.
_EVIDENCE_PER_RIVAL = 1.5
# Sizes alone link no requests that have more than this many others between them.
_MAX_SIDE_REQUESTS = 8
# One turn that reads this much again, for this long, is felt however long the launch. Healthy agents' published
# runs lose up to 15,000 tokens and 25 s in a turn.
_HUGE_MISS_TOKENS = 32_000
_HUGE_MISS_S = 30.0


class Conversations:
    """One launch's recent conversations, and the re-reads that are still in doubt."""

    def __init__(self, loaded: LoadedModel, cache_actions: Counter[CacheAction]) -> None:
        # The conversations found.
        self.count = 0
        # Their turns after the first, and those of them that came after another request had run in between.
        self.later_turns = 0
        self.resumed_turns = 0
        # Requests, turns or not, that began like the last prompt and then differed from it.
        self.edited_turns = 0
        # Turns since the last re-read that only appended to what the server held.
        self.appends_since_miss = 0
        # The conversation with the latest turn.
        self.latest: Conversation | None = None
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
        self.long_prompts = LongPrompts()
        self._causes = Causes(loaded, cache_actions)
        self._requests = 0
        # The one with the latest turn is first.
        self._recent: deque[Conversation] = deque(maxlen=_MAX_CONVERSATIONS)
        self._in_slot: dict[int | None, Conversation | None] = {}
        self._ladder = Ladder()
        self._revised: list[tuple[Request, Request]] = []

    @property
    def growth(self) -> int:
        """Returns the tokens by which the conversation with the latest turn grows in a turn, or 0 if unknown."""
        return self.latest.growth if self.latest else 0

    def add(self, request: Request) -> Sequence[tuple[Request, Request]]:
        """Gives a settled request its turn and its cause. Call it before the request is counted.

        Returns the earlier requests that it sheds light on, each with a corrected copy: snapshots share the originals.
        """
        if request.status == "cancelled":
            self.long_prompts.add_cancelled(request)
        elif request.error and request.error.startswith(NO_ROOM):
            self._causes.failures += 1
        if request.status != "completed":
            return ()
        self._revised = []
        self._requests += 1
        if request.missed_tokens:
            request.miss_cause = self._causes.measured(request)
        prompt = request.prompt_tokens or 0
        conversation = None
        if prompt >= _LEAST_PROMPT_TOKENS and request.cached is not None:
            conversation = self._place(request, prompt)
        if conversation is None or conversation.opening is request:
            self.long_prompts.add_opening(request)
        if request.slot in self._in_slot or len(self._in_slot) < MAX_SLOTS:
            self._in_slot[request.slot] = conversation
        self._note_miss(request)
        self.requests_since_huge_miss += 1
        if request.missed_tokens >= _HUGE_MISS_TOKENS and conversation and conversation.is_proven:
            self._note_huge_miss(request)
        return self._revised

    def _revise(self, request: Request) -> Request:
        self._revised.append((request, copy.copy(request)))
        return self._revised[-1][1]

    def _note_miss(self, request: Request) -> None:
        if request.missed_tokens:
            self.last_miss = request
            self.appends_since_miss = 0
            self.requests_since_miss = 0
            self.seconds_since_miss = 0.0
        elif self.last_miss:
            self.requests_since_miss += 1
            self.seconds_since_miss += (request.prompt_seconds or 0.0) + (request.decode_seconds or 0.0)

    def _note_huge_miss(self, request: Request) -> None:
        # A long history has to be trimmed some time, and one large trim is the cheapest way.
        if request.missed_seconds >= _HUGE_MISS_S and request.miss_cause != "history_trimmed":
            self.huge_miss = request
            self.requests_since_huge_miss = 0

    def _place(self, request: Request, prompt: int) -> Conversation:
        shared = max(request.shared_tokens or 0, request.cached or 0)
        if shared < prompt / 2 or not request.similarity:
            self._split_interleaved(prompt)
        conversation = self._sharing_start(request, shared)
        held = conversation or self._in_slot.get(request.slot)
        if held and shared >= _LEAST_SHARED_TOKENS and held.diverges_at(shared):
            self.edited_turns += not held.is_appended_to(prompt, shared)
        if conversation and not self._shares_only_a_template(conversation, request, prompt, shared):
            self._continue(conversation, request, prompt, shared)
        else:
            conversation = self._follow_by_size(request, prompt, shared)
        if conversation is None:
            conversation = Conversation.opened_by(request)
            self._make_room()
        else:
            conversation.advance(request, prompt)
            self._recent.remove(conversation)
        self._recent.appendleft(conversation)
        conversation.seen_at = self._requests
        conversation.evictions = self._causes.evictions
        conversation.failures = self._causes.failures
        return conversation

    def _split_interleaved(self, prompt: int) -> None:
        """Splits a row of two into two chats, if this prompt follows the first better than the second."""
        pair = self._recent[0] if self._recent else None
        if pair is None or pair.first_link is None:
            return
        first, doubt = pair.first_link
        pair.first_link = None
        if not first.is_followed_by(prompt) or (pair.is_followed_by(prompt) and pair.context > first.context):
            return
        second = Conversation.opened_by(doubt.request)
        second.seen_at = pair.seen_at
        second.evictions = pair.evictions
        second.failures = pair.failures
        self._forget_doubt(doubt)
        self._recent[0] = first
        self._make_room()
        self._recent.appendleft(second)
        self._in_slot[first.last.slot] = first
        self._in_slot[second.last.slot] = second

    def _forget_doubt(self, doubt: PossibleTurn) -> None:
        self.doubtful_requests -= 1
        self.doubtful_s = max(0.0, self.doubtful_s - _uncounted_seconds(doubt))

    def _make_room(self) -> None:
        """Drops an old, unproven row, so that a flood of side requests does not push out their conversation."""
        if len(self._recent) == _MAX_CONVERSATIONS and self._recent[-1].is_proven:
            older = list(self._recent)[_MAX_CONVERSATIONS // 2 :]
            self._recent.remove(next((other for other in reversed(older) if not other.is_proven), older[-1]))

    def _sharing_start(self, request: Request, shared: int) -> Conversation | None:
        """Returns the conversation that the server found at this prompt's start, in a slot or its prompt cache."""
        if shared < _LEAST_SHARED_TOKENS:
            return None
        in_slot = self._in_slot.get(request.slot)
        if in_slot and request.similarity and in_slot.is_start_of(shared):
            return in_slot
        fitting = (other for other in self._recent if other.is_start_of(shared) and other.ended_before(request))
        return min(fitting, key=lambda other: other.distance(shared), default=None)

    def _shares_only_a_template(self, conversation: Conversation, request: Request, prompt: int, shared: int) -> bool:
        """Whether the shared start is only instructions, which were all that a short, earlier request had."""
        if shared >= prompt / 2:
            return False
        in_slot = self._in_slot.get(request.slot)
        if in_slot and in_slot is not conversation and in_slot.fit(prompt, is_next_in_slot=True):
            return True
        return not conversation.is_appended_to(prompt, shared) and in_slot is not conversation

    def _continue(self, conversation: Conversation, request: Request, prompt: int, shared: int) -> None:
        conversation.first_link = None
        if conversation.is_appended_to(prompt, shared):
            conversation.note_append(prompt, shared)
            self.appends_since_miss += 1
            if conversation.number is None:
                # This says nothing of how the requests before its last are related.
                conversation.doubts.clear()
                self._begin(conversation, conversation.last)
        else:
            conversation.note_branch()
        if conversation.number is not None:
            self._take_turn(conversation, request, conversation.diverges_at(shared), self._is_resumed(conversation))

    def _begin(self, conversation: Conversation, opening: Request | None) -> None:
        self.count += 1
        conversation.number = self.count
        conversation.opening = None
        if opening:
            self._revise(opening).turn = Turn(self.count, 1)

    def _is_resumed(self, conversation: Conversation) -> bool:
        return self._requests > conversation.seen_at + 1

    def _take_turn(
        self, conversation: Conversation, request: Request, diverged_at: int | None, is_resumed: bool
    ) -> None:
        self.later_turns += 1
        self.resumed_turns += is_resumed
        self.latest = conversation
        conversation.turns += 1
        request.turn = Turn(conversation.number or 0, conversation.turns, diverged_at)

    def _follow_by_size(self, request: Request, prompt: int, shared: int) -> Conversation | None:
        """Returns the conversation that a prompt continues by its size, where the server knew little of it."""
        self._ladder.step_to(prompt)
        found = self._best_fit(request, prompt)
        if found is None:
            return None
        conversation, fit = found
        is_alone = conversation.opening is conversation.last
        alone = replace(conversation, doubts=[]) if is_alone else None
        cause = self._causes.inferred(
            conversation,
            prompt,
            was_interrupted=self._is_resumed(conversation),
            has_slot=self._in_slot.get(conversation.last.slot) is conversation,
        )
        known = conversation.known_tokens(prompt, is_trimmed=cause == "history_trimmed")
        tokens = min(known - (request.cached or 0), (request.processed or 0) - 1)
        doubt = PossibleTurn(request, cause, tokens, self._is_resumed(conversation))
        if known - shared < max(LEAST_MISS_TOKENS, known / 4):
            # Most of it was known, so it is a shorter prompt with the same start.
            return None
        if cause in CLIENT_CAUSES:
            conversation.habit = cause
        if self._ladder.explains(conversation) or (conversation.same_sizes and conversation.has_same_size(prompt)):
            fit = SizeMatch.RESEMBLES
            conversation.is_proven = False
        self._weigh(conversation, doubt, fit)
        conversation.first_link = (alone, doubt) if alone else None
        return conversation

    def _best_fit(self, request: Request, prompt: int) -> tuple[Conversation, SizeMatch] | None:
        in_slot = self._in_slot.get(request.slot)
        best = None
        best_rank = None
        recent_since = self._requests - _MAX_SIDE_REQUESTS - 1
        for other in self._recent:
            is_recent = other.seen_at >= recent_since
            if other.number is None and not is_recent:
                continue
            is_next = other is in_slot
            if not (is_next or is_recent or other.is_followed_by(prompt)):
                continue
            fit = other.fit(prompt, is_next_in_slot=is_next)
            if fit is None or not other.ended_before(request):
                continue
            rank = not (is_next and other.is_proven), fit is not SizeMatch.FOLLOWS, other.distance(prompt)
            if best_rank is None or rank < best_rank:
                best = other, fit
                best_rank = rank
        return best

    def _weigh(self, conversation: Conversation, doubt: PossibleTurn, fit: SizeMatch) -> None:
        """Counts the loss if this is a conversation by now, and otherwise keeps it in doubt."""
        if conversation.is_proven:
            self._count_turn(conversation, doubt)
            return
        conversation.evidence += fit.value
        if fit is not SizeMatch.RESEMBLES and (surplus := self._surplus_evidence(conversation, doubt.request)) >= 0:
            self._resolve_doubts(conversation, doubt.request)
            self._count_turn(conversation, doubt)
            conversation.is_proven = surplus >= _EVIDENCE_BEYOND_DOUBT
            return
        self.doubtful_requests += 1
        self.doubtful_s += _uncounted_seconds(doubt)
        if fit is SizeMatch.RESEMBLES:
            conversation.break_off()
        elif len(conversation.doubts) < _MAX_DOUBTS:
            conversation.doubts.append(doubt)

    def _surplus_evidence(self, conversation: Conversation, request: Request) -> float:
        """Returns what is left of a row's evidence after all that chance or a template could explain."""
        surplus = conversation.evidence - _ENOUGH_EVIDENCE
        if surplus < 0:
            return surplus
        if (request.cached or 0) > _TEMPLATE_SHARE * conversation.prompt:
            surplus -= _EVIDENCE_BEYOND_DOUBT
        like_sized = (
            other
            for other in self._recent
            if not other.is_proven and conversation.smallest / 2 <= other.prompt <= conversation.largest * 2
        )
        # One that has only grown is another conversation, and no sign of chance.
        rivals = sum(other.breaks if other.evidence else other.breaks + 1 for other in like_sized)
        return surplus - _EVIDENCE_PER_RIVAL * rivals

    def _resolve_doubts(self, conversation: Conversation, request: Request) -> None:
        if conversation.number is None:
            self._begin(conversation, conversation.opening)
        corrections = []
        for doubt in conversation.doubts:
            self._forget_doubt(doubt)
            counted = doubt.request.reread
            revised = self._revise(doubt.request)
            self._count_turn(conversation, doubt._replace(request=revised))
            if actual := revised.reread:
                corrections.append(Correction(counted, actual))
        conversation.doubts.clear()
        request.corrections = tuple(corrections)

    def _count_turn(self, conversation: Conversation, doubt: PossibleTurn) -> None:
        request = doubt.request
        shared = max(request.shared_tokens or 0, request.cached or 0)
        self._take_turn(conversation, request, shared if doubt.cause in CLIENT_CAUSES else None, doubt.is_resumed)
        if not conversation.is_proven:
            self.unproven_s += _uncounted_seconds(doubt)
        request.missed_tokens = max(request.missed_tokens, doubt.tokens)
        request.miss_cause = doubt.cause


def _uncounted_seconds(doubt: PossibleTurn) -> float:
    rate = doubt.request.prefill_tps
    return max(0, doubt.tokens - doubt.request.missed_tokens) / rate if rate else 0.0
