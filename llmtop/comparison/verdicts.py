"""A comparison's gains in words, for its sentences, tables and plots."""

import math
from collections.abc import Iterable, Iterator

from llmtop.comparison.gains import Pair
from llmtop.comparison.result import MoreWork, RankedRate
from llmtop.comparison.sides import Side
from llmtop.figures.catalogue import (
    AGGREGATE,
    CACHE_HIT_RATE,
    DECODE,
    FELT_TTFT,
    MEAN_TTFT,
    STEPS,
    TOKENS_PER_STEP,
    SampleFigure,
)
from llmtop.figures.gpu import gpus_used
from llmtop.figures.stats import NO_CHANGE, Gain, GainVerdict, is_useful
from llmtop.host_words import disturbance_words
from llmtop.units import UNKNOWN, duration, fixed, listed, percent, plural, rate

# A factor that explains this share of a difference is said to explain all of it.
_ALL_OF_IT = 0.9
# This share is enough where the other factor's change is within noise.
_MOST_OF_IT = 0.7
_CAPPED_SHARE = 0.5
_CACHE_SHIFT = 0.1
# A wait from polls has no interval, so only a large change in it is called one.
_WAIT_SHIFT = 1.25
_DOUBTS: dict[GainVerdict, str] = {"too few": "too few samples", "drift": "may be drift"}


def settling(found: Gain | None, more: MoreWork | None) -> str:
    """Says what would settle an open question."""
    if found and found.verdict == "drift":
        return " One launch can differ from the next by that much; three launches of each would settle it."
    if more is None:
        return ""
    if more.requests is None:
        return f" About {duration(more.seconds)} more of load on each would settle it."
    return f" About {plural(more.requests, 'more request')} to each would settle it."


def _split_of(pair: Pair, whole: Gain) -> str:
    """Says which of the rate's two factors the difference lies in."""
    steps = pair.gain(STEPS)
    per_step = pair.gain(TOKENS_PER_STEP)
    if steps is None or per_step is None or not (steps.value and per_step.value and whole.value):
        return ""
    for name, part, rest in (("steps/s", steps, per_step), ("tokens/step", per_step, steps)):
        share = math.log(part.value) / math.log(whole.value)
        only_real_change = rest.within_noise and part.within_noise is False
        if abs(1 - share) <= 1 - _ALL_OF_IT or (only_real_change and abs(1 - share) < 1 - _MOST_OF_IT):
            return f", all of it in {name}"
    return f": steps/s {change(steps.value)}, tokens/step {change(per_step.value)}"


def _was_capped(side: Side) -> bool:
    gpus = gpus_used(side.figures, side.report.gpus)
    return any(gpu.throttled_s.get("capped", 0) > _CAPPED_SHARE * (gpu.busy_s or 0) for gpu in gpus)


def drafting_last(first: Side, other: Side) -> tuple[Side, Side]:
    return (first, other) if other.drafts else (other, first)


def cause(first: Side, other: Side) -> str:
    limits = {side.title: side.rig["Power limit"] for side in (first, other)}
    if len(set(limits.values()) - {"", UNKNOWN}) == 2 and (_was_capped(first) or _was_capped(other)):
        held = other if _was_capped(other) else first
        free = first if held is other else other
        return f" {held.title} was held at {limits[held.title]}, {free.title} at {limits[free.title]}."
    if len({first.rig["CPU"], other.rig["CPU"]} - {""}) == 2:
        return f" {first.title} had {first.rig['CPU']}; {other.title} had {other.rig['CPU']}."
    if first.drafts != other.drafts:
        off, on = drafting_last(first, other)
        return f" Speculation was on in {on.title}, and off in {off.title}."
    return ""


def _one_stream(first: Side, other: Side, pair: Pair, more: MoreWork | None) -> str:
    found = pair.gain(DECODE)
    if found is None:
        return f"{other.title} cannot be compared with {first.title}."
    if found.is_real:
        return f"{other.title} is {faster(found)}{_split_of(pair, found)}.{cause(first, other)}"
    if found.is_open:
        cannot_tell = f"Cannot tell whether {other.title} differs from {first.title} ({with_interval(found)})."
        return cannot_tell + settling(found, more)
    return f"{other.title} decodes as fast as {first.title}, within noise ({with_interval(found)})."


def _rate_sentence(lead: str, label: str, pair: Pair, figure: SampleFigure) -> str:
    found = pair.gain(figure)
    if found is None:
        return f"{lead}, the rate is not known of both."
    one, two = pair.values(figure)
    rates = f"{figure.text(two)} against {figure.text(one)} tok/s"
    if found.is_real:
        return f"{lead}, {label} is {faster(found)}: {rates}."
    if found.is_open:
        return f"{lead}, cannot tell whether {label} differs: {rates} ({with_interval(found)})."
    return f"{lead}, {label} is level: {rates} ({with_interval(found)})."


def _wait_sentence(first: Side, other: Side, pair: Pair) -> str:
    one, two = pair.values(FELT_TTFT)
    if one is None or two is None:
        return "The clients' wait is unknown: it needs whole launches, recorded with the server's metrics."
    estimated = any(side.figures.time.wait_is_estimate for side in (first, other))
    waits = f"{duration(two, estimated)} against {duration(one, estimated)} for the first token"
    if one > _WAIT_SHIFT * two:
        return f"Clients wait less: {waits}."
    if two > _WAIT_SHIFT * one:
        return f"Clients wait longer: {waits}."
    return f"Clients wait about as long: {waits}."


def _under_load(first: Side, other: Side, pair: Pair, more: MoreWork | None) -> Iterator[str]:
    yield _rate_sentence("In all", other.title, pair, AGGREGATE)
    yield _rate_sentence("Per stream", other.title, pair, DECODE)
    yield _wait_sentence(first, other, pair)
    if (found := pair.gain(AGGREGATE) or pair.gain(DECODE)) and found.is_real:
        yield cause(first, other).strip()
    yield settling(found, more).strip()


def cache_shift(hit_rates: tuple[float | None, float | None], found: Gain | None) -> float:
    """The change in the hit rate, or 0 where it is small or may be noise."""
    one, two = hit_rates
    if one is None or two is None or abs(two - one) < _CACHE_SHIFT or (found and found.within_noise):
        return 0.0
    return two - one


def cache_sentence(other: Side, pair: Pair) -> str:
    shift = cache_shift(pair.values(CACHE_HIT_RATE), pair.gain(CACHE_HIT_RATE))
    if not shift:
        return ""
    before, after = map(percent, pair.values(CACHE_HIT_RATE))
    text = f"In {other.title} the cache hit rate {'rose' if shift > 0 else 'fell'} from {before} to {after}"
    if None in pair.values(MEAN_TTFT):
        return f"{text}."
    before, after = map(duration, pair.values(MEAN_TTFT))
    return f"{text}, and the mean TTFT went from {before} to {after}."


def failed_words(failed: int, completed: int | None) -> str:
    return f"failed {failed:,} of {plural(failed + (completed or 0), 'request')}"


def spoiled_sentences(sides: Iterable[Side]) -> str:
    found = ((side.title, side.figures.disturbance) for side in sides)
    return " ".join(f"{label} is spoiled: {disturbance_words(one)}." for label, one in found if one)


def spoiled_verdict(first: Side, other: Side) -> str:
    again = listed([side.title for side in (first, other) if side.is_spoiled])
    cannot = f"{other.title} cannot be compared with {first.title}; run {again} again."
    return f"{spoiled_sentences([first, other])} {cannot}"


def verdict(first: Side, other: Side, pair: Pair, more: MoreWork | None, *, loaded: bool) -> str:
    if pair.is_identical:
        return f"{other.title} is the same as {first.title} in every figure."
    sentences = list(_under_load(first, other, pair, more)) if loaded else [_one_stream(first, other, pair, more)]
    return " ".join(filter(None, [*sentences, cache_sentence(other, pair)]))


def _size(value: float) -> str:
    return percent(abs(value - 1), places=1 if abs(value - 1) < 0.01 else 0)


def change(value: float) -> str:
    if abs(value - 1) < NO_CHANGE:
        return "0%"
    return ("+" if value >= 1 else "−") + _size(value)


def faster(gain: Gain) -> str:
    return f"{_size(gain.value)} {'faster' if gain.value > 1 else 'slower'}"


def with_interval(gain: Gain) -> str:
    if gain.low is None or gain.high is None or gain.verdict == "too few":
        return f"{change(gain.value)}; too few independent samples for an interval"
    return f"{change(gain.value)}; 95% interval {change(gain.low)} to {change(gain.high)}"


def with_margin(found: RankedRate) -> str:
    text = rate(found.value, found.is_estimate)
    if found.value is None or found.low is None or found.high is None:
        return text
    if not is_useful(found.low, found.high):
        return f"{text} (too few samples)"
    # Half the interval, which reaches a little further above the rate than below it.
    margin = (found.high - found.low) / 2
    return f"{text} ± {rate(margin) if '.' in text else fixed(math.ceil(margin))}"


def as_change(gain: Gain | None) -> str:
    """Writes it briefly, as in `+12% (noise)`."""
    if gain is None:
        return UNKNOWN
    if gain.is_real or abs(gain.value - 1) < NO_CHANGE:
        return change(gain.value)
    return f"{change(gain.value)} ({_DOUBTS.get(gain.verdict, 'noise')})"


def as_factor(gain: Gain | None, places: int = 2) -> str:
    """Writes it in full, as in `1.12× (0.98 to 1.28) within noise`."""
    if gain is None:
        return UNKNOWN
    if gain.verdict == "too few":
        return f"{gain.value:.{places}f}× (too few samples)"
    if gain.low == gain.high == 1:
        return "the same"
    text = f"{gain.value:.{places}f}× ({gain.low:.{places}f} to {gain.high:.{places}f})"
    if gain.verdict == "drift":
        return f"{text} may be drift"
    return f"{text} within noise" if gain.within_noise else text
