"""Tells which of a launch's requests continue which, and why a turn's prompt was read again."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from llmtop.model.cache.conversation import (
    LEAST_SHARED_TOKENS,
    Conversation,
    PossibleTurn,
    SizeMatch,
    is_side_request,
    shared_start,
)
from llmtop.model.cache.ladder import Ladder
from llmtop.model.cache.long_prompts import LongPrompts
from llmtop.model.cache.recent_requests import Placed
from llmtop.model.cache.reread_causes import Causes
from llmtop.model.cache.rotation import rotation_in
from llmtop.model.cache.rows import Rows
from llmtop.model.cache.turn import CLIENT_CAUSES, Correction, Reason
from llmtop.model.cache.turn_tally import TurnTally
from llmtop.model.launches.loaded_model import LoadedModel
from llmtop.model.requests.ledger import MAX_SLOTS
from llmtop.model.requests.request import LEAST_MISS_TOKENS, NO_ROOM, Request
from llmtop_parsers.events import CacheAction

# A shorter prompt is quick to read again, and its size says little.
_LEAST_PROMPT_TOKENS = 256
_MAX_DOUBTS = 32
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


class Conversations(TurnTally):
    """One launch's recent conversations, and the re-reads that are still in doubt."""

    def __init__(self, loaded: LoadedModel, cache_actions: Counter[CacheAction]) -> None:
        super().__init__()
        self.long_prompts = LongPrompts()
        self._loaded = loaded
        self._causes = Causes(loaded, cache_actions)
        self._requests = 0
        self._rows = Rows()
        self._ladder = Ladder()

    def add(self, request: Request) -> Sequence[tuple[Request, Request]]:
        """Gives a settled request its turn and its cause. Call it before the request is counted.

        Returns the earlier requests that it sheds light on, each with a corrected copy: snapshots share the originals.
        """
        if request.status != "completed":
            self._add_unfinished(request)
            return ()
        self._requests += 1
        if request.missed_tokens:
            request.explain_miss(self._causes.measured(request))
        prompt = request.prompt_tokens or 0
        conversation = None
        if prompt >= _LEAST_PROMPT_TOKENS and request.cached is not None:
            conversation = self._place(request, prompt)
        if conversation is None or conversation.opening is request:
            self.long_prompts.add_opening(request)
        if request.slot in self._rows.in_slot or len(self._rows.in_slot) < MAX_SLOTS:
            self._rows.in_slot[request.slot] = conversation
        self._context_watch.update(self._rows.active(self._requests), self._loaded.facts.slot_context)
        if request.overflowed or request.truncated:
            self._context_watch.note_overflow()
        self._note_miss(request, conversation)
        revised = self._window.take_revised()
        request.corrections = tuple(Correction(old.reread, new.reread) for old, new in revised)
        return revised

    def _add_unfinished(self, request: Request) -> None:
        if request.status == "cancelled":
            self.long_prompts.add_cancelled(request)
            if not request.similarity and self._rows.in_slot.get(request.slot):
                # It had begun to overwrite the slot.
                self._requests += 1
                self._rows.in_slot[request.slot] = None
        elif request.overflowed:
            self._context_watch.note_overflow()
        elif request.error and request.error.startswith(NO_ROOM):
            self._causes.failures += 1

    def _place(self, request: Request, prompt: int) -> Conversation:
        shared = shared_start(request)
        alone = Conversation.opened_by(request)
        placed = Placed(request, prompt, self._requests, self._causes.drops, self.last_miss, request.reread, alone)
        self._window.placed.append(placed)
        conversation = self._rows.continued_by(request, prompt, shared)
        if wrong := self._window.disproved_by(placed, conversation):
            self._take_apart(self._window.first_of_guesses(wrong))
            conversation = self._rows.continued_by(request, prompt, shared)
        held = conversation or self._rows.in_slot.get(request.slot)
        if held and shared >= LEAST_SHARED_TOKENS and held.diverges_at(shared):
            self.edited_turns += not held.is_appended_to(prompt, shared)
        if conversation:
            if conversation.is_appended_to(prompt, shared):
                self._note_append(conversation, prompt)
            self._continue(conversation, placed)
        else:
            self._ladder.step_to(prompt)
            if not self._follow_rotation():
                self._split_pair(placed)
                self._follow_by_size(placed)
        self._enter(placed)
        return placed.row

    def _enter(self, placed: Placed) -> None:
        """Makes a request the last of its row."""
        row = placed.row
        if row.last.number != placed.request.number:
            row.advance(placed.request, placed.prompt)
            row.interval = placed.seen_at - row.seen_at
        row.seen_at = placed.seen_at
        row.drops = placed.drops
        self._rows.keep(row)

    def _split_pair(self, placed: Placed) -> None:
        """Splits a row of two into two chats, if this prompt follows the first better than the second."""
        second = self._window.placed[-2] if len(self._window.placed) > 1 else None
        if second is None or second.before is None:
            return
        first = second.before
        pair = second.row
        # If another request came between the two, one is due now too.
        if first.opening is not first.last or first.lookalike or pair.seen_at + pair.interval > placed.seen_at:
            return
        prompt = placed.prompt
        if pair.is_followed_by(prompt) and pair.context > first.context:
            return
        falls_between = prompt < pair.prompt and first.fit(prompt, is_next_in_slot=False) is SizeMatch.GROWS
        if first.is_followed_by(prompt) or falls_between:
            self._take_apart(second)
            second.row.interval = 2

    def _take_apart(self, first: Placed) -> None:
        """Takes back a join by size, and the later ones of its row. Each of those requests opens a row of its own."""
        first = self._window.first_in_doubt_at(first)
        joined = first.row
        row = first.before
        if row is None:
            return
        rest = self._window.rest_of_row(first)
        self._rows.drop(joined)
        for one in self._window.placed:
            if one.row is joined and one.seen_at < first.seen_at:
                one.row = row
        if row.number is None and joined.number is not None:
            self._unnumber(row, joined.number)
        self._rows.keep(row)
        for one in rest:
            self._take_back(one)
            if one.is_shown:
                self._continue(row, one)
            else:
                row = Conversation.opened_by(one.request)
                one.row = row
            self._enter(one)
        for slot, held in self._rows.in_slot.items():
            if held is joined:
                users = (one.row for one in reversed(self._window.placed) if one.request.slot == slot)
                self._rows.in_slot[slot] = next((user for user in users if user in self._rows.recent), None)
        if self._latest is joined:
            self._latest = next((other for other in self._rows.recent if other.number), None)

    def _follow_rotation(self) -> bool:
        """Counts the last request as a turn, if it keeps step with chats that take turns. Returns whether it does."""
        chats = rotation_in(self._window.unexplained())
        if not chats:
            return False
        links = [link for turns in chats for link in pairwise(turns)]
        # Taking one chat's turns out of a row can undo another's, so all come out before any is joined.
        for earlier, one in links:
            if not _is_counted_after(earlier, one):
                self._take_apart(one)
                self._end_row_at(one)
                self._end_row_at(earlier)
        for earlier, one in links:
            if not _is_counted_after(earlier, one):
                self._join(earlier, one)
        return True

    def _end_row_at(self, placed: Placed) -> None:
        _, *later = self._window.rest_of_row(placed)
        if later:
            self._take_apart(later[0])

    def _join(self, earlier: Placed, placed: Placed) -> None:
        """Counts a request that is alone in its row as the turn after `earlier`."""
        row = earlier.row
        alone = placed.row
        doubt = self._as_turn_of(row, placed, has_slot=self._window.has_slot(row, placed))
        placed.before = row.copy()
        placed.row = row
        self._clear_doubts(row)
        row.lookalike = None
        if row.number is None:
            self._begin(row, row.last)
        self._count_turn(row, doubt)
        self._rows.drop(alone)
        if self._rows.in_slot.get(placed.request.slot) is alone:
            self._rows.in_slot[placed.request.slot] = row
        self._enter(placed)

    def _continue(self, conversation: Conversation, placed: Placed) -> None:
        shared = shared_start(placed.request)
        placed.row = conversation
        placed.is_shown = True
        if conversation.lookalike:
            # It was a new chat, and nothing has been done to it.
            conversation.lookalike = None
            conversation.habit = None
        if conversation.is_appended_to(placed.prompt, shared):
            conversation.note_append(placed.prompt, shared)
            if conversation.number is None:
                # This says nothing of how the requests before its last are related.
                conversation.doubts.clear()
                self._begin(conversation, conversation.last)
        else:
            conversation.note_branch()
        if conversation.number is not None:
            is_resumed = placed.seen_at > conversation.seen_at + 1
            self._take_turn(conversation, placed.request, conversation.diverges_at(shared), is_resumed)

    def _follow_by_size(self, placed: Placed) -> None:
        """Puts a prompt with no known history in the row that it continues by its size, if there is one."""
        prompt = placed.prompt
        found = self._rows.best_fit(placed.request, prompt, self._requests, self.growth)
        if found is None:
            return
        conversation, fit = found
        if conversation.number is None and self._is_beside_chat(conversation, prompt):
            return
        has_slot = self._rows.in_slot.get(conversation.last.slot) is conversation
        doubt = self._as_turn_of(conversation, placed, has_slot=has_slot)
        if not doubt.tokens:
            return
        cause = doubt.reason.cause
        if fit is SizeMatch.HOVERS and doubt.is_mostly_shared:
            # Long instructions keep any jobs' sizes close.
            fit = SizeMatch.RESEMBLES
        before = conversation.copy()
        if self._ladder.explains(conversation) or (conversation.same_sizes and conversation.has_same_size(prompt)):
            fit = SizeMatch.RESEMBLES
            conversation.is_proven = False
            conversation.lookalike = None
        elif conversation.is_proven and self._may_be_new_chat(conversation, doubt, fit):
            placed.row.lookalike = conversation, doubt
            if fit is SizeMatch.FOLLOWS and cause == "prompt_changed" and not doubt.is_mostly_shared:
                # If it too is followed by a prompt that the server does not know, that is no longer chance.
                placed.row.habit = cause
            return
        placed.before = before
        placed.row = conversation
        # An eviction that the log hides may be all there is to it.
        if cause in CLIENT_CAUSES and doubt.reason.other != "evicted":
            conversation.note_habit(cause, prompt)
        if doubt.is_mostly_shared and not conversation.is_proven:
            conversation.note_branch()
        self._weigh(conversation, doubt, fit)

    def _is_beside_chat(self, row: Conversation, prompt: int) -> bool:
        """Whether a row is of side requests. They may grow with their chat, and yet have no history of their own."""
        chat = self._latest
        return chat is not None and chat.seen_at > row.seen_at and is_side_request(prompt, chat.prompt)

    def _as_turn_of(self, conversation: Conversation, placed: Placed, *, has_slot: bool) -> PossibleTurn:
        """Returns what a request read again if it is this conversation's next turn. A few tokens count as none."""
        request = placed.request
        shared = shared_start(request)
        is_resumed = placed.seen_at > conversation.seen_at + 1
        reason = self._causes.inferred(conversation, request, placed.drops, is_resumed=is_resumed, has_slot=has_slot)
        known = conversation.known_tokens(placed.prompt, is_trimmed=reason.cause == "history_trimmed")
        tokens = min(known - (request.cached or 0), (request.processed or 0) - 1)
        is_loss = known - shared >= LEAST_MISS_TOKENS
        return PossibleTurn(request, reason, tokens if is_loss else 0, is_resumed, conversation.is_mostly(shared))

    def _may_be_new_chat(self, conversation: Conversation, doubt: PossibleTurn, fit: SizeMatch) -> bool:
        """Whether a prompt of a proven conversation's size needs later ones to show that it is a turn of it."""
        cause = doubt.reason.cause
        if cause == conversation.habit or cause == "cache_full":
            return False
        if doubt.is_mostly_shared:
            return True
        if conversation.is_hard_to_mistake(self._loaded.facts.slot_context):
            return False
        shares_start = shared_start(doubt.request) >= LEAST_SHARED_TOKENS
        found_its_slot = shares_start and self._rows.in_slot.get(doubt.request.slot) is conversation
        if cause in CLIENT_CAUSES and conversation is not self._latest and not found_its_slot:
            # Another chat has been held since, and nothing shows that the server would have lost this one.
            return True
        prompt = doubt.request.prompt_tokens or 0
        others = (other for other in self._rows.recent if other.appends and other is not conversation)
        if cause in CLIENT_CAUSES and any(other.opened_like(prompt) for other in others):
            # This client does open chats of that size.
            return True
        follows = fit is SizeMatch.FOLLOWS and cause != "history_trimmed"
        if conversation.is_long:
            # A trim leaves the instructions as they were, and some history after them.
            return not (follows or (shares_start and conversation.has_history_in(prompt)))
        return not (follows and doubt.is_resumed)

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
        self._set_doubt(self._window.placed[-1], doubt)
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
            for other in self._rows.recent
            if not other.is_proven and conversation.smallest / 2 <= other.prompt <= conversation.largest * 2
        )
        # One that has only grown is another conversation, and no sign of chance.
        rivals = sum(other.breaks if other.evidence else other.breaks + 1 for other in like_sized)
        return surplus - _EVIDENCE_PER_RIVAL * rivals

    def _resolve_doubts(self, conversation: Conversation, latest: PossibleTurn, *, as_trims: bool) -> None:
        """Counts a row's requests as turns, now that `latest` has shown them to be."""
        doubts = self._clear_doubts(conversation)
        if conversation.lookalike:
            earlier, first = conversation.lookalike
            conversation.lookalike = None
            has_paused = earlier in self._rows.recent and earlier.last.number < first.request.number
            if has_paused and (as_trims or earlier.is_followed_by(conversation.first_prompt)):
                conversation.take_over(earlier)
                self._rows.drop(earlier)
                doubts.insert(0, first)
                if placed := self._window.find(first.request):
                    placed.before = earlier
        if conversation.number is None:
            self._begin(conversation, conversation.opening)
        if as_trims:
            conversation.note_habit("history_trimmed", conversation.prompt)
            *doubts, latest = (doubt._replace(reason=Reason("history_trimmed")) for doubt in (*doubts, latest))
        for doubt in (*doubts, latest):
            self._count_turn(conversation, doubt)


def _is_counted_after(earlier: Placed, placed: Placed) -> bool:
    follows = placed.before is not None and placed.before.seen_at == earlier.seen_at
    return follows and placed.request.turn is not None
