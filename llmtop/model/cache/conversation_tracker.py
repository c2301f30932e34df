"""Tells which of a launch's requests continue which, and why a turn's prompt was read again."""

import copy
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from llmtop.model.cache.context_watch import ContextWatch
from llmtop.model.cache.conversation import Conversation, Ladder, PossibleTurn, SizeMatch, shared_start
from llmtop.model.cache.long_prompts import LongPrompts
from llmtop.model.cache.reread_causes import Causes
from llmtop.model.cache.turn import CLIENT_CAUSES, Correction, Reason, Turn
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
# They need this much more evidence.
_TEMPLATE_SHARE = 1 / 3
_EVIDENCE_FOR_TEMPLATE = 1.5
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
        self._loaded = loaded
        self._causes = Causes(loaded, cache_actions)
        self._requests = 0
        # The one with the latest turn is first.
        self._recent: deque[Conversation] = deque(maxlen=_MAX_CONVERSATIONS)
        self._in_slot: dict[int | None, Conversation | None] = {}
        # The conversation with the latest turn.
        self._latest: Conversation | None = None
        self._ladder = Ladder()
        self._context_watch = ContextWatch()
        self._revised: list[tuple[Request, Request]] = []

    @property
    def growth(self) -> int:
        """Returns the tokens by which the conversation with the latest turn grows in a turn, or 0 if unknown."""
        return self._latest.growth if self._latest else 0

    @property
    def filling(self) -> Conversation | None:
        """Returns a conversation that will outgrow its slot in a few turns, unless its client is known to trim."""
        return self._context_watch.filling

    def add(self, request: Request) -> Sequence[tuple[Request, Request]]:
        """Gives a settled request its turn and its cause. Call it before the request is counted.

        Returns the earlier requests that it sheds light on, each with a corrected copy: snapshots share the originals.
        """
        if request.status != "completed":
            self._add_unfinished(request)
            return ()
        self._revised = []
        self._requests += 1
        if request.missed_tokens:
            request.explain_miss(self._causes.measured(request))
        prompt = request.prompt_tokens or 0
        conversation = None
        if prompt >= _LEAST_PROMPT_TOKENS and request.cached is not None:
            conversation = self._place(request, prompt)
        if conversation is None or conversation.opening is request:
            self.long_prompts.add_opening(request)
        if request.slot in self._in_slot or len(self._in_slot) < MAX_SLOTS:
            self._in_slot[request.slot] = conversation
        self._context_watch.update(self._active(), self._loaded.facts.slot_context)
        if request.overflowed or request.truncated:
            self._context_watch.note_overflow()
        self._note_miss(request)
        self.requests_since_huge_miss += 1
        if request.missed_tokens >= _HUGE_MISS_TOKENS and conversation and conversation.is_proven:
            self._note_huge_miss(request)
        return self._revised

    def _add_unfinished(self, request: Request) -> None:
        if request.status == "cancelled":
            self.long_prompts.add_cancelled(request)
            if not request.similarity and self._in_slot.get(request.slot):
                # It had begun to overwrite the slot.
                self._requests += 1
                self._in_slot[request.slot] = None
        elif request.overflowed:
            self._context_watch.note_overflow()
        elif request.error and request.error.startswith(NO_ROOM):
            self._causes.failures += 1

    def _active(self) -> Iterator[Conversation]:
        since = self._requests - _MAX_SIDE_REQUESTS
        return takewhile(lambda row: row.seen_at >= since, self._recent)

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
        shared = shared_start(request)
        conversation = self._in_slot.get(request.slot)
        is_found = request.similarity and shared >= _LEAST_SHARED_TOKENS
        if not (conversation and is_found and conversation.is_continued_by(prompt, shared)):
            self._split_interleaved(prompt)
            conversation = self._restored(request, prompt, shared)
        held = conversation or self._in_slot.get(request.slot)
        if held and shared >= _LEAST_SHARED_TOKENS and held.diverges_at(shared):
            self.edited_turns += not held.is_appended_to(prompt, shared)
        if conversation:
            self._continue(conversation, request, prompt, shared)
        else:
            conversation = self._follow_by_size(request, prompt, shared)
        if conversation.last is request:
            self._make_room()
        else:
            conversation.advance(request, prompt)
            conversation.interval = self._requests - conversation.seen_at
            self._recent.remove(conversation)
        self._recent.appendleft(conversation)
        conversation.seen_at = self._requests
        conversation.drops = self._causes.drops
        return conversation

    def _split_interleaved(self, prompt: int) -> None:
        """Splits a row of two into two chats, if this prompt follows the first better than the second."""
        pair = self._recent[0] if self._recent else None
        # If another request came between the two, one is due now too.
        if pair is None or pair.first_link is None or pair.seen_at + pair.interval > self._requests:
            return
        first, doubt = pair.first_link
        pair.first_link = None
        if pair.is_followed_by(prompt) and pair.context > first.context:
            return
        falls_between = prompt < pair.prompt and first.fit(prompt, is_next_in_slot=False) is SizeMatch.GROWS
        if not (first.is_followed_by(prompt) or falls_between):
            return
        second = Conversation.opened_by(doubt.request)
        second.seen_at = pair.seen_at
        second.drops = pair.drops
        second.interval = 2
        self._tally_doubt(doubt, -1)
        self._recent[0] = first
        self._make_room()
        self._recent.appendleft(second)
        self._in_slot[first.last.slot] = first
        self._in_slot[second.last.slot] = second

    def _tally_doubt(self, doubt: PossibleTurn, sign: int) -> None:
        # Jobs that share long instructions are too common to cast doubt on.
        if not doubt.is_mostly_shared:
            self.doubtful_requests += sign
            self.doubtful_s = max(0.0, self.doubtful_s + sign * _uncounted_seconds(doubt))

    def _make_room(self) -> None:
        """Drops an old, unproven row, so that a flood of side requests does not push out their conversation."""
        if len(self._recent) == _MAX_CONVERSATIONS and self._recent[-1].is_proven:
            older = list(self._recent)[_MAX_CONVERSATIONS // 2 :]
            self._recent.remove(next((other for other in reversed(older) if not other.is_proven), older[-1]))

    def _restored(self, request: Request, prompt: int, shared: int) -> Conversation | None:
        """Returns the conversation that the server found at this prompt's start, other than its slot's last."""
        if shared < _LEAST_SHARED_TOKENS:
            return None
        in_slot = self._in_slot.get(request.slot)
        slot_had_it = request.similarity and shared <= (request.shared_tokens or 0) + LEAST_MISS_TOKENS
        if in_slot and slot_had_it and in_slot.fit(prompt, is_next_in_slot=True):
            # An older request that ended where this one diverges only had the same instructions.
            return None
        fitting = (
            other
            for other in self._recent
            if other.is_continued_by(prompt, shared)
            and other.ended_before(request)
            and (shared >= prompt / 2 or other.is_appended_to(prompt, shared))
        )
        return min(fitting, key=lambda other: other.distance(shared), default=None)

    def _continue(self, conversation: Conversation, request: Request, prompt: int, shared: int) -> None:
        conversation.first_link = None
        conversation.lookalike = None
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
        self._context_watch.note_opening(conversation)
        if opening:
            self._revise(opening).turn = Turn(self.count, 1)

    def _is_resumed(self, conversation: Conversation) -> bool:
        return self._requests > conversation.seen_at + 1

    def _take_turn(
        self, conversation: Conversation, request: Request, diverged_at: int | None, is_resumed: bool
    ) -> None:
        self.later_turns += 1
        self.resumed_turns += is_resumed
        self._latest = conversation
        conversation.turns += 1
        request.turn = Turn(conversation.number or 0, conversation.turns, diverged_at)

    def _follow_by_size(self, request: Request, prompt: int, shared: int) -> Conversation:
        """Returns the row that a prompt with no known history continues by its size, or a new one."""
        self._ladder.step_to(prompt)
        found = self._best_fit(request, prompt)
        if found is None:
            return Conversation.opened_by(request)
        conversation, fit = found
        doubt = self._as_turn_of(conversation, request, prompt, shared)
        if doubt is None:
            return Conversation.opened_by(request)
        cause = doubt.reason.cause
        if fit is SizeMatch.HOVERS and doubt.is_mostly_shared:
            # Long instructions keep any jobs' sizes close.
            fit = SizeMatch.RESEMBLES
        if self._ladder.explains(conversation) or (conversation.same_sizes and conversation.has_same_size(prompt)):
            fit = SizeMatch.RESEMBLES
            conversation.is_proven = False
            conversation.lookalike = None
        elif conversation.is_proven and self._may_be_new_chat(conversation, doubt, fit):
            opened = Conversation.opened_by(request)
            opened.lookalike = conversation, doubt
            if fit is SizeMatch.FOLLOWS and cause == "prompt_changed" and not doubt.is_mostly_shared:
                # If it too is followed by a prompt that the server does not know, that is no longer chance.
                opened.habit = cause
            return opened
        is_alone = conversation.opening is conversation.last and conversation.lookalike is None
        alone = replace(conversation, doubts=[]) if is_alone else None
        # An eviction that the log hides may be all there is to it.
        if cause in CLIENT_CAUSES and doubt.reason.other != "evicted":
            conversation.note_habit(cause, prompt)
        if doubt.is_mostly_shared and not conversation.is_proven:
            conversation.note_branch()
        self._weigh(conversation, doubt, fit)
        conversation.first_link = (alone, doubt) if alone else None
        return conversation

    def _as_turn_of(
        self, conversation: Conversation, request: Request, prompt: int, shared: int
    ) -> PossibleTurn | None:
        """Returns what a request read again if it is this conversation's next turn, or None if that is little."""
        is_resumed = self._is_resumed(conversation)
        has_slot = self._in_slot.get(conversation.last.slot) is conversation
        reason = self._causes.inferred(conversation, request, is_resumed=is_resumed, has_slot=has_slot)
        known = conversation.known_tokens(prompt, is_trimmed=reason.cause == "history_trimmed")
        if known - shared < LEAST_MISS_TOKENS:
            return None
        tokens = min(known - (request.cached or 0), (request.processed or 0) - 1)
        return PossibleTurn(request, reason, tokens, is_resumed, conversation.is_mostly(shared))

    def _may_be_new_chat(self, conversation: Conversation, doubt: PossibleTurn, fit: SizeMatch) -> bool:
        """Whether a prompt of a proven conversation's size needs later ones to show that it is a turn of it."""
        cause = doubt.reason.cause
        if cause == conversation.habit or cause == "cache_full":
            return False
        if doubt.is_mostly_shared:
            return True
        if conversation.is_hard_to_mistake(self._loaded.facts.slot_context):
            return False
        shares_start = shared_start(doubt.request) >= _LEAST_SHARED_TOKENS
        found_its_slot = shares_start and self._in_slot.get(doubt.request.slot) is conversation
        if cause in CLIENT_CAUSES and conversation is not self._latest and not found_its_slot:
            # Another chat has been held since, and nothing shows that the server would have lost this one.
            return True
        follows = fit is SizeMatch.FOLLOWS and cause != "history_trimmed"
        if conversation.is_long:
            # A trim leaves the instructions as they were.
            return not (follows or shares_start)
        return not (follows and doubt.is_resumed)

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
            rank = self._rank(other, fit, prompt)
            if best_rank is None or rank < best_rank:
                best = other, fit
                best_rank = rank
        return best

    def _rank(self, row: Conversation, fit: SizeMatch, prompt: int) -> tuple[bool, bool, int]:
        """Sorts first a row whose turn it is, then one that has grown, and then the one nearest its due size."""
        keeps_step = row.seen_at + row.interval == self._requests and (row.is_proven or fit.is_longer)
        carries_on = not self._is_resumed(row) and (row.is_proven or row.lookalike is not None)
        # A row of one has no growth of its own yet, and the same client is likely behind the others.
        expected = row.prompt + (row.growth or self._recent[0].growth or self.growth)
        surprise = abs(prompt - expected) if fit.is_longer else row.distance(prompt)
        return not (keeps_step or carries_on), not fit.is_longer, surprise

    def _weigh(self, conversation: Conversation, doubt: PossibleTurn, fit: SizeMatch) -> None:
        """Counts the loss if this is a conversation by now, and otherwise keeps it in doubt."""
        if conversation.is_proven:
            self._count_turn(conversation, doubt)
            return
        if conversation.slides_on(doubt.request.prompt_tokens or 0, shared_start(doubt.request)):
            # Two new chats in a row may have an old one's size, but hardly three.
            if conversation.doubts:
                self._resolve_doubts(conversation, doubt, as_trims=True)
                return
            fit = SizeMatch.HOVERS
        conversation.evidence += fit.value
        if fit is not SizeMatch.RESEMBLES and (surplus := self._surplus_evidence(conversation, doubt.request)) >= 0:
            self._resolve_doubts(conversation, doubt, as_trims=False)
            conversation.is_proven = conversation.is_proven or surplus >= _EVIDENCE_BEYOND_DOUBT
            return
        self._tally_doubt(doubt, 1)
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
            surplus -= _EVIDENCE_FOR_TEMPLATE
        like_sized = (
            other
            for other in self._recent
            if not other.is_proven and conversation.smallest / 2 <= other.prompt <= conversation.largest * 2
        )
        # One that has only grown is another conversation, and no sign of chance.
        rivals = sum(other.breaks if other.evidence else other.breaks + 1 for other in like_sized)
        return surplus - _EVIDENCE_PER_RIVAL * rivals

    def _resolve_doubts(self, conversation: Conversation, latest: PossibleTurn, *, as_trims: bool) -> None:
        """Counts a row's requests as turns, now that `latest` has shown them to be."""
        doubts = conversation.doubts
        conversation.doubts = []
        for doubt in doubts:
            self._tally_doubt(doubt, -1)
        if conversation.lookalike:
            earlier, first = conversation.lookalike
            conversation.lookalike = None
            has_paused = earlier in self._recent and earlier.last.number < first.request.number
            if has_paused and (as_trims or earlier.is_followed_by(conversation.first_prompt)):
                conversation.take_over(earlier)
                self._recent.remove(earlier)
                doubts.insert(0, first)
        if conversation.number is None:
            self._begin(conversation, conversation.opening)
        if as_trims:
            conversation.note_habit("history_trimmed", conversation.prompt)
            *doubts, latest = (doubt._replace(reason=Reason("history_trimmed")) for doubt in (*doubts, latest))
        corrections = []
        for doubt in doubts:
            counted = doubt.request.reread
            revised = self._revise(doubt.request)
            self._count_turn(conversation, doubt._replace(request=revised))
            if actual := revised.reread:
                corrections.append(Correction(counted, actual))
        latest.request.corrections = tuple(corrections)
        self._count_turn(conversation, latest)

    def _count_turn(self, conversation: Conversation, doubt: PossibleTurn) -> None:
        request = doubt.request
        cause = doubt.reason.cause
        self._take_turn(
            conversation, request, shared_start(request) if cause in CLIENT_CAUSES else None, doubt.is_resumed
        )
        if not conversation.is_proven:
            self.unproven_s += _uncounted_seconds(doubt)
        request.missed_tokens = max(request.missed_tokens, doubt.tokens)
        request.explain_miss(doubt.reason)
        if cause == "history_trimmed":
            self._context_watch.note_trim()


def _uncounted_seconds(doubt: PossibleTurn) -> float:
    rate = doubt.request.prefill_tps
    return max(0, doubt.tokens - doubt.request.missed_tokens) / rate if rate else 0.0
