"""A comparison's figures, put into sentences."""

import math
from collections.abc import Iterator

from llmtop.comparison.gains import LEVEL
from llmtop.comparison.sides import Side
from llmtop.reports.data import Data, gpus_used
from llmtop.reports.tables.sections import rig_rows
from llmtop.units import UNKNOWN, duration, percent, plural, rate

# A factor that explains this share of a difference is said to explain all of it.
_ALL_OF_IT = 0.9
# This share is enough where the other factor's change is within noise.
_MOST_OF_IT = 0.7
_CAPPED_SHARE = 0.5
# A change under this would be printed as 0.0%.
_NO_CHANGE = 0.0005
_CACHE_SHIFT = 0.1
# A wait from polls has no interval, so only a large change in it is called one.
_WAIT_SHIFT = 1.25


def _size(value: float) -> str:
    return percent(abs(value - 1), places=1 if abs(value - 1) < 0.01 else 0)


def change(value: float) -> str:
    return ("+" if value >= 1 else "−") + _size(value)


def with_interval(found: Data) -> str:
    if found["low"] is None:
        return f"{change(found['gain'])}; too few independent samples for an interval"
    return f"{change(found['gain'])}; 95% interval {change(found['low'])} to {change(found['high'])}"


def is_same(found: Data) -> bool:
    return bool(abs(found["gain"] - 1) < _NO_CHANGE)


def is_level(found: Data) -> bool:
    return bool(found["within_noise"] and found["low"] >= 1 / LEVEL and found["high"] <= LEVEL)


def is_real(found: Data | None) -> bool:
    return found is not None and found["within_noise"] is False and not is_same(found)


def is_open(found: Data | None) -> bool:
    """Neither shown to differ, nor shown to be level."""
    return found is not None and not is_real(found) and not is_level(found) and found["within_noise"] is not False


def _faster(found: Data) -> str:
    return f"{_size(found['gain'])} {'faster' if found['gain'] > 1 else 'slower'}"


def settling(more: Data | None) -> str:
    if more is None:
        return ""
    if more["requests"] is None:
        return f" About {duration(more['seconds'])} more of load on each would settle it."
    return f" About {plural(more['requests'], 'more request')} to each would settle it."


def _split_of(gains: Data) -> str:
    """Says which of the rate's two factors the difference lies in."""
    steps = gains["steps_per_s"]
    per_step = gains["tokens_per_step"]
    if steps is None or per_step is None or not (steps["gain"] and per_step["gain"] and gains["decode_tps"]["gain"]):
        return ""
    for name, part, rest in (("steps/s", steps, per_step), ("tokens/step", per_step, steps)):
        share = math.log(part["gain"]) / math.log(gains["decode_tps"]["gain"])
        only_real_change = rest["within_noise"] and part["within_noise"] is False
        if abs(1 - share) <= 1 - _ALL_OF_IT or (only_real_change and abs(1 - share) < 1 - _MOST_OF_IT):
            return f", all of it in {name}"
    return f": steps/s {change(steps['gain'])}, tokens/step {change(per_step['gain'])}"


def _power_limit(side: Side) -> str:
    return rig_rows(side.server, side.summary["gpus"])["Power limit"]


def _was_capped(side: Side) -> bool:
    gpus = gpus_used(side.server, side.summary["gpus"])
    return any(gpu["throttled_s"].get("capped", 0) > _CAPPED_SHARE * (gpu["busy_s"] or 0) for gpu in gpus)


def drafting_last(first: Side, other: Side) -> tuple[Side, Side]:
    return (first, other) if other.drafts else (other, first)


def _cause(first: Side, other: Side) -> str:
    known_limits = {_power_limit(first), _power_limit(other)} - {"", UNKNOWN}
    if len(known_limits) == 2 and (_was_capped(first) or _was_capped(other)):
        held = other if _was_capped(other) else first
        free = first if held is other else other
        return f" {held.label} was held at {_power_limit(held)}, {free.label} at {_power_limit(free)}."
    if first.drafts != other.drafts:
        off, on = drafting_last(first, other)
        return f" Speculation was on in {on.label}, and off in {off.label}."
    return ""


def _one_stream(first: Side, other: Side, gains: Data, more: Data | None) -> str:
    found = gains["decode_tps"]
    if found is None:
        return f"{other.label} cannot be compared with {first.label}."
    if is_real(found):
        return f"{other.label} is {_faster(found)}{_split_of(gains)}.{_cause(first, other)}"
    if is_open(found):
        return f"Cannot tell whether {other.label} differs from {first.label} ({with_interval(found)}).{settling(more)}"
    return f"{other.label} decodes as fast as {first.label}, within noise ({with_interval(found)})."


def _rate_sentence(lead: str, label: str, values: Data, key: str, found: Data | None) -> str:
    if found is None:
        return f"{lead}, the rate is not known of both."
    one, two = values[key]
    rates = f"{rate(two)} against {rate(one)} tok/s"
    if is_real(found):
        return f"{lead}, {label} is {_faster(found)}: {rates}."
    if is_open(found):
        return f"{lead}, cannot tell whether {label} differs: {rates} ({with_interval(found)})."
    return f"{lead}, {label} is level: {rates} ({with_interval(found)})."


def _wait_sentence(first: Side, other: Side, values: Data) -> str:
    one, two = values["felt_ttft_s"]
    if one is None or two is None:
        return "The clients' wait is unknown: it needs whole launches, recorded with the server's metrics."
    estimated = any(side.server["time"]["queue_source"] != "histogram" for side in (first, other))
    waits = f"{duration(two, estimated)} against {duration(one, estimated)} for the first token"
    if one > _WAIT_SHIFT * two:
        return f"Clients wait less: {waits}."
    if two > _WAIT_SHIFT * one:
        return f"Clients wait longer: {waits}."
    return f"Clients wait about as long: {waits}."


def _under_load(first: Side, other: Side, values: Data, gains: Data, more: Data | None) -> Iterator[str]:
    in_all = gains["aggregate_tps"]
    yield _rate_sentence("In all", other.label, values, "aggregate_tps", in_all)
    yield _rate_sentence("Per stream", other.label, values, "decode_tps", gains["decode_tps"])
    yield _wait_sentence(first, other, values)
    if is_real(in_all or gains["decode_tps"]):
        yield _cause(first, other).strip()
    yield settling(more).strip()


def cache_shift(hit_rates: tuple[float | None, float | None], found: Data | None) -> float:
    """The change in the hit rate, or 0 where it is small or may be noise."""
    one, two = hit_rates
    if one is None or two is None or abs(two - one) < _CACHE_SHIFT or (found and found["within_noise"]):
        return 0.0
    return two - one


def _cache_sentence(other: Side, values: Data, gains: Data) -> str:
    shift = cache_shift(values["cache_hit_rate"], gains["cache_hit_rate"])
    if not shift:
        return ""
    before, after = map(percent, values["cache_hit_rate"])
    text = f"In {other.label} the cache hit rate {'rose' if shift > 0 else 'fell'} from {before} to {after}"
    if None in values["mean_ttft_s"]:
        return f"{text}."
    before, after = map(duration, values["mean_ttft_s"])
    return f"{text}, and the mean TTFT went from {before} to {after}."


def pair_of(overall: Data, index: int) -> tuple[Data, Data]:
    """Each figure's values for the first side and this one, and this one's gains."""
    values = {key: (found["values"][0], found["values"][index]) for key, found in overall.items()}
    return values, {key: found["gains"][index] for key, found in overall.items()}


def verdict(first: Side, other: Side, values: Data, gains: Data, more: Data | None, *, loaded: bool) -> str:
    if all(one == two for one, two in values.values()):
        return f"{other.label} is the same as {first.label} in every figure."
    if loaded:
        sentences = list(_under_load(first, other, values, gains, more))
    else:
        sentences = [_one_stream(first, other, gains, more)]
    return " ".join(filter(None, [*sentences, _cache_sentence(other, values, gains)]))
