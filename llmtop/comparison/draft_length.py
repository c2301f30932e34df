"""Which draft length is worth trying next, from how far drafts are accepted and what each position costs."""

from collections.abc import Sequence
from statistics import fmean, linear_regression

from llmtop.comparison.result import NextDraft
from llmtop.comparison.sides import Side
from llmtop.model.launches.setup import Setup, are_alike
from llmtop.units import listed, percent, rate

# Acceptance and cost are carried this many positions past the longest draft that was tried, and no further.
_REACH = 2
# A smaller gain is within the error of the forecast.
_WORTH_TRYING = 1.02
# A step time that misses the line by this share shows a cliff, such as a batch size at which another kernel takes over.
_OFF_THE_LINE = 0.15
_LENGTH_FLAGS = {"--spec-draft-n-max", "--speculative-config.num-speculative-tokens", "--speculative-num-steps"}


def _length(side: Side) -> int | None:
    """Returns the side's draft length, if its cost follows that. An n-gram draft is as long as its match."""
    rig = side.figures.rig
    is_ngram = "ngram" in f"{rig.drafter} {side.figures.settings}"
    has_rates = side.pool.steps and side.pool.per_step and side.pool.decode
    return rig.draft_length if side.drafts and has_rates and not is_ngram else None


def _differ_only_in_length(one: Side, other: Side) -> bool:
    def without_length(side: Side) -> Setup:
        setup = side.figures.setup
        flags = {flag: value for flag, value in setup.settings.items() if flag not in _LENGTH_FLAGS}
        return setup._replace(facts=setup.facts._replace(draft_length=None), settings=flags)

    return are_alike(without_length(one), without_length(other)) and one.rig["Power limit"] == other.rig["Power limit"]


def _completed(known: Sequence[float], accepted_per_step: float, length: int) -> list[float]:
    """The shares by position that give this mean, if each one past `known` keeps the same part of the one before."""
    last = known[-1] if known else 1.0

    def shares(kept: float) -> list[float]:
        return [*known, *(last * kept**step for step in range(1, length - len(known) + 1))]

    low = 0.0
    high = 1.0
    for _ in range(30):
        kept = (low + high) / 2
        if sum(shares(kept)) < accepted_per_step:
            low = kept
        else:
            high = kept
    return shares(low)


def _extended(shares: Sequence[float]) -> list[float]:
    kept = min(1.0, shares[-1] / shares[-2]) if shares[-2] else 0.0
    return [*shares, *(shares[-1] * kept**step for step in range(1, _REACH + 1))]


def next_draft_length(sides: Sequence[Side], leader: int) -> NextDraft | None:
    """Forecasts the best length, from two or more that differ in nothing else, which show what a position costs."""
    family = [
        (length, side, side.pool.steps.value, side.pool.per_step.value)
        for side in sides
        if (length := _length(side)) and side.pool.steps and side.pool.per_step
        if _differ_only_in_length(side, sides[leader])
    ]
    lengths = [length for length, *_ in family]
    if len(set(lengths)) < 2:
        return None
    step_seconds = [1 / steps_per_s for _, _, steps_per_s, _ in family]
    # A longer draft cannot make a step cheaper, so a falling line is noise.
    slope = max(0.0, linear_regression(lengths, step_seconds).slope)
    tried = sorted(zip(lengths, step_seconds, strict=True))
    longest, side, _, tokens_per_step = max(family, key=lambda member: member[0])
    stated = side.figures.acceptance_by_position[:longest]
    # Drafts of one token tell the first position's share, where the server does not.
    first_share = [per_step - 1 for length, _, _, per_step in family if length == 1][:1]
    shares = _extended(_completed(stated or first_share, tokens_per_step - 1, longest))
    seconds = {length: fmean(step_seconds) + slope * (length - fmean(lengths)) for length in range(1, len(shares) + 1)}
    if any(abs(seconds[length] - taken) > _OFF_THE_LINE * taken for length, taken in tried):
        return NextDraft(None, None, shares[:longest], len(stated) < longest, None, tried)
    forecast = {length: (1 + sum(shares[:length])) / cost for length, cost in seconds.items() if cost > 0}
    choice = max(forecast.keys() - set(lengths), key=forecast.__getitem__)
    best_tried = max(steps_per_s * per_step for _, _, steps_per_s, per_step in family)
    best_forecast = max(forecast[length] for length in lengths if length in forecast)
    is_worth = forecast[choice] > _WORTH_TRYING * max(best_tried, best_forecast)
    return NextDraft(
        length=choice if is_worth else None,
        decode_tps_estimate=forecast[choice] if is_worth else None,
        acceptance_by_position=shares[:longest],
        acceptance_is_estimate=len(stated) < longest,
        position_cost_s=slope,
        step_s=tried,
    )


def draft_advice(found: NextDraft) -> str:
    shares = ", ".join(percent(share, found.acceptance_is_estimate) for share in found.acceptance_by_position)
    if found.position_cost_s is None:
        lengths = listed([str(length) for length, _ in found.step_s])
        times = listed([rate(1000 * seconds) for _, seconds in found.step_s])
        uneven = f"Steps take {times} ms with drafts of {lengths}, which is too uneven to forecast another length"
        return f"Acceptance by position is {shares}. {uneven}."
    cost = rate(1000 * found.position_cost_s, estimated=True)
    basis = f"Acceptance by position is {shares}, and each position adds {cost} ms to a step."
    if found.length is None:
        return f"{basis} No other draft length looks worth trying."
    forecast = rate(found.decode_tps_estimate, estimated=True)
    return f"{basis} Try a draft length of {found.length} next: it may give {forecast} tok/s per stream."
