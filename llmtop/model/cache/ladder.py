"""Tells a benchmark's climb through prompt sizes from a conversation's growth."""

from llmtop.model.cache.conversation import ONE_SIZE, Conversation

# A benchmark's sizes differ by multiples of these, or by steps that are equal within this share.
_ROUND_STEPS = (256, 500)
_EQUAL_STEPS = 0.03
# A turn seldom adds both this share of its prompt and this many tokens.
_STEEP_SHARE = 0.2
_STEEP_TOKENS = 500


def is_rung_of_repeats(sizes: list[int], before: list[int]) -> bool:
    """Whether rounds of prompts climb as a benchmark's do: in round steps, or steeply with one size to a round."""
    steps = [size - earlier for size, earlier in zip(sizes, before, strict=True)]
    is_steep = min(steps) > _STEEP_TOKENS and min(sizes) >= (1 - ONE_SIZE) * max(sizes)
    return is_steep or all(map(_is_round, steps))


def _is_round(step: int) -> bool:
    return any(step % unit == 0 for unit in _ROUND_STEPS)


class Ladder:
    """Follows prompt sizes for a benchmark's climb: round steps, or equal ones too large for a conversation."""

    def __init__(self) -> None:
        self._size = 0
        self._step = 0
        self._rungs = 0

    def step_to(self, size: int) -> None:
        step = size - self._size
        is_equal = abs(step - self._step) <= _EQUAL_STEPS * step
        was_climbing = self._rungs > 0 or self._step > max(_STEEP_SHARE * self._size, _STEEP_TOKENS)
        is_rung = step > 0 and (_is_round(step) or (is_equal and was_climbing))
        self._rungs = self._rungs + 1 if is_rung else 0
        self._size = size
        self._step = step

    def explains(self, conversation: Conversation) -> bool:
        """Whether the step from this conversation's last prompt was a rung. One round step may be chance."""
        needed = 2 if conversation.is_proven else 1
        return self._rungs >= needed and conversation.prompt == self._size - self._step
