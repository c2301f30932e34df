"""Tells a benchmark's growing prompts from a conversation's."""

from llmtop.model.cache.conversation import Conversation

_ROUND_STEPS = (256, 500)
_EQUAL_STEPS = 0.03
_STEEP_SHARE = 0.2


class Ladder:
    """Follows prompt sizes for a benchmark's climb: round steps, or equal ones too large for a conversation."""

    def __init__(self) -> None:
        self._size = 0
        self._step = 0
        self._rungs = 0

    def step_to(self, size: int) -> None:
        step = size - self._size
        is_round = any(step % unit == 0 for unit in _ROUND_STEPS)
        is_equal = abs(step - self._step) <= _EQUAL_STEPS * step
        was_climbing = self._rungs > 0 or self._step > _STEEP_SHARE * self._size
        is_rung = step > 0 and (is_round or (is_equal and was_climbing))
        self._rungs = self._rungs + 1 if is_rung else 0
        self._size = size
        self._step = step

    def explains(self, conversation: Conversation) -> bool:
        """Whether the step from this conversation's last prompt was a rung. One round step may be chance."""
        needed = 2 if conversation.is_proven else 1
        return self._rungs >= needed and conversation.prompt == self._size - self._step
