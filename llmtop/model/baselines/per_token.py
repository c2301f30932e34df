"""Acceptance per token, by which drafts of any length compare."""

_HALVINGS = 12


def per_token_acceptance(gain: float, length: float) -> float:
    """The chance that a draft token is accepted once those before it were.

    A step that drafts `length` tokens, each with the chance p, gains p + p² + … + p^length of them.
    """
    if gain <= 0:
        return 0.0
    if length <= 1 or gain >= length:
        return min(1.0, gain / length)
    low = 0.0
    high = 1.0
    for _ in range(_HALVINGS):
        chance = (low + high) / 2
        if chance * (1 - chance**length) / (1 - chance) < gain:
            low = chance
        else:
            high = chance
    return (low + high) / 2
