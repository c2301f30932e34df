"""What tells two sides apart where the rate that ranks them does not: a floor under that rate, or their prefill."""

from collections.abc import Sequence
from typing import NamedTuple

from llmtop.comparison.sides import Side
from llmtop.comparison.verdicts import cause, with_interval
from llmtop.figures.catalogue import DECODE, PREFILL
from llmtop.figures.prefill_loss import PrefillLoss, prefill_loss
from llmtop.figures.stats import Gain, Ranking, value_of
from llmtop.units import listed, percent


class Standing(NamedTuple):
    """As in a `Comparison`."""

    best: int | None
    tied: Sequence[int]
    conclusion: str
    is_level: bool = False


def _floor_lead(fast: Side, slow: Side) -> Gain | None:
    return fast.floor.lead_over(slow.batches) if fast.floor else None


def floor_verdict(first: Side, other: Side) -> str:
    """Says which side is faster even at its floor, if either is."""
    for fast, slow, word in ((other, first, "faster"), (first, other, "slower")):
        if fast.floor and (lead := _floor_lead(fast, slow)):
            rates = f"{DECODE.text(fast.floor.rate.value, True)} tok/s a stream"
            rates += f" against {DECODE.text(value_of(slow.pool.decode))} ({with_interval(lead)})"
            why = f"Even with its pauses and prompts counted as decoding, {fast.title} gave {rates}."
            return f"{other.title} is {word} than {first.title}. {why}{cause(first, other)}"
    return ""


def by_floor(sides: Sequence[Side], ranking: Ranking, names: Sequence[str]) -> Standing | None:
    """Names the side whose floor beats all that its rate is not shown to beat."""
    for index, side in enumerate(sides):
        leads = ranking.order[:1] == [index]
        rivals = [one for at, one in enumerate(sides) if at != index and not (leads and ranking.beats(at))]
        if side.floor and all(_floor_lead(side, rival) for rival in rivals):
            floor = f"{DECODE.text(side.floor.rate.value, True)} tok/s a stream"
            return Standing(index, [], f"{names[index]} wins: it gave {floor} even with its pauses counted.")
    return None


def _loss_words(slow: Side, fast: Side, loss: PrefillLoss) -> str:
    rates = f"{PREFILL.text(loss.rate)} against {PREFILL.text(loss.other_rate, True)} tok/s"
    fall = percent(1 - loss.rate / loss.other_rate)
    return f"On like prompts, prefill is {fall} slower in {slow.title} than in {fast.title}: {rates}."


def prefill_sentence(first: Side, other: Side) -> str:
    for slow, fast in ((other, first), (first, other)):
        if loss := prefill_loss(slow.pool, fast.pool):
            return _loss_words(slow, fast, loss)
    return ""


def _loses_on_prefill(slow: Side, fast: Side) -> bool:
    """Whether its prefill lost more time than its decoding seems to have gained."""
    loss = prefill_loss(slow.pool, fast.pool)
    ours = slow.pool.decode
    theirs = value_of(fast.pool.decode)
    if loss is None or ours is None or not theirs:
        return False
    return loss.lost_s > sum(ours.bottoms) * (ours.value / theirs - 1)


def by_prefill(sides: Sequence[Side], ranking: Ranking, names: Sequence[str]) -> Standing | None:
    """Takes the sides that lose on prefill out of a tie in decode."""
    tied = ranking.tied
    losers = [one for one in tied if any(_loses_on_prefill(sides[one], sides[two]) for two in tied if two != one)]
    rest = [index for index in tied if index not in losers]
    if not losers or not rest:
        return None
    behind = f"{listed([names[index] for index in losers])} {'is' if len(losers) == 1 else 'are'} slower in prefill"
    why = f"{behind}, and not shown to be faster in decode"
    if len(rest) == 1:
        return Standing(rest[0], [], f"{names[rest[0]]} wins: {why}.")
    return Standing(None, rest, f"{listed([names[index] for index in rest])} tie. {why}.")
