"""The timeline's lanes, and how much of the height each has earned."""

import math
from collections.abc import Sequence
from itertools import takewhile

from llmtop import units
from llmtop.findings.finding import Kind
from llmtop.model.requests.request import depth_of
from llmtop.snapshot import ServerView
from llmtop.ui.headline import warnings_of
from llmtop.ui.panels import prefill as prefill_words
from llmtop.ui.panels.timeline.columns import GpuColumns, ServerColumns, Values
from llmtop.ui.panels.timeline.window import Window
from llmtop.ui.parts import HOST_KINDS, host_matters, is_open
from llmtop_widgets.chart import ROOMY_LANE, Lane, round_top

# A lane whose values differ by less than this share of its scale is steady.
_STEADY_SPREAD = 0.12
# In °C. A card's temperature follows its load, and only a wide swing that ends up warm is news.
_STEADY_HEAT_SPREAD = 10
_WARM = 80
# The temperature's scale begins and ends on a multiple of this, and spans at least three of them.
_HEAT_STEP = 10
# From this weight on, a lane gets its second row before a lesser one gets its first.
_MAJOR_WEIGHT = 1.0
# The weight of a lane that shows what a warning is about. It is above any other lane's but the rate's.
_TROUBLE_WEIGHT = 1.5
# A lane of less weight than this may be shown only in the enlarged timeline.
_LESSER_WEIGHT = 0.5
# Prefill of less than this share of every column would not be seen, and of less than that is a level line.
_LEAST_PREFILL = 0.005
_SLIGHT_PREFILL = 0.2
# From this share of the window, prefill is much of where the time goes.
_HEAVY_PREFILL = 0.08
# CPU time is counted in ticks, so one busy thread may read as a little over a core.
_CORES_ROUNDING = 0.1


def _known(values: Values) -> list[float]:
    return [value for value in values if value is not None]


def _is_steady(known: Sequence[float], top: float) -> bool:
    return not known or max(known) - min(known) < _STEADY_SPREAD * top


def _for_trouble(lane: Lane, view: ServerView, *kinds: Kind) -> Lane:
    """Puts the lane first while there is a warning of these kinds. Trouble that holds steady is no less trouble."""
    if any(finding.verdict.kind in kinds for finding in warnings_of(view)):
        return lane._replace(weight=_TROUBLE_WEIGHT, steady=False)
    return lane


def _shown(values: Values, cursor: int | None) -> int:
    """The cursor's column, or else the latest that is known, if it is recent."""
    if cursor is not None:
        return cursor
    recent = range(len(values) - 1, int(len(values) * 0.9) - 2, -1)
    return next((x for x in recent if x >= 0 and values[x] is not None), len(values) - 1)


def _during(view: ServerView, window: Window, kind: Kind, *, notes: bool = False) -> list[bool]:
    """The columns in whose middle a warning of this kind was open or, with `notes`, a mere note."""
    found = (f for f in view.findings if f.worst.kind == kind and (f.worst.severity == "info") == notes)
    spans = [span for finding in found for span in finding.spans]
    if not spans or view.clock.axis == "requests":
        return []
    during = [False] * window.columns
    for start, end in spans:
        low = max(0, math.ceil((start - window.start) / window.step - 0.5))
        high = min(window.columns, math.floor(((end or window.end) - window.start) / window.step + 0.5))
        if high > low:
            during[low:high] = [True] * (high - low)
    return during


def _rate_reading(view: ServerView, rates: Values, cursor: int | None) -> str:
    """Returns the rate at the cursor or, with none, the Decode panel's, so that one moment never has two figures."""
    if cursor is not None:
        return units.rate(rates[cursor])
    if view.rate_now is not None:
        return units.rate(view.rate_now)
    if view.basis == "whole log" and view.rates:
        return units.rate(view.rates.per_stream or view.rates.total)
    return "idle" if view.running == 0 else units.UNKNOWN


def _rate(view: ServerView, window: Window, rates: Values, cursor: int | None) -> Lane:
    top = round_top(max(_known(rates), default=0.0))
    slowed = _during(view, window, "step_rate_drop")
    scale = f"{top:g}" if top < 10 else units.count(top)
    return Lane("tok/s", _rate_reading(view, rates, cursor), rates, top, scale, "rate", 1.6, alarms=slowed)


def repeated_role(view: ServerView) -> str:
    return "warn" if is_open(view, "prompt_reprocessing") else "power"


def _prefill(view: ServerView, columns: ServerColumns, cursor: int | None) -> Lane | None:
    """The share of the time that went on prompts or, where several were read at once, how many."""
    prefill = columns.prefill
    if max(prefill) < _LEAST_PREFILL:
        return None
    # A column is filled by one prompt, give or take the rounding of the log's stamps.
    top = max(1, math.ceil(max(prefill) - 0.25))
    seen = sum(share > 0 or rate is not None for share, rate in zip(prefill, columns.rates, strict=True))
    mean = sum(prefill) / seen
    # The time bar has the share of the whole launch, and a second one for the span in view would only confuse.
    reading = ""
    if cursor is not None:
        reading = units.percent(prefill[cursor]) if top == 1 else units.fixed(prefill[cursor], 1)
    elif view.prefill and (view.prefill.elapsed_s or 0.0) >= prefill_words.NOTABLE_S:
        reading = prefill_words.elapsed(view.prefill)
    lane = Lane(
        "prefill" if top == 1 else "prefills",
        reading,
        prefill,
        top,
        "100%" if top == 1 else str(top),
        "draft",
        0.9 if mean >= _HEAVY_PREFILL or any(columns.repeated) else 0.3,
        bars=True,
        steady=max(prefill) < _SLIGHT_PREFILL,
        hatched=columns.repeated,
        hatch_role=repeated_role(view),
    )
    return _for_trouble(lane, view, "prompt_reprocessing", "decode_stalls", "long_prompt")


def _latest_depth(view: ServerView) -> float | None:
    """Returns the running requests' mean depth, or else the last one's. A column would blend it with earlier ones."""
    running = takewhile(lambda request: request.status == "running", reversed(view.requests))
    if depths := list(filter(None, map(depth_of, running))):
        return sum(depths) / len(depths)
    if view.running and view.basis != "whole log":
        return None
    return next(filter(None, map(depth_of, reversed(view.requests))), None)


def _context(view: ServerView, depths: Values, cursor: int | None) -> Lane | None:
    if not (known := _known(depths)):
        return None
    latest = _latest_depth(view)
    top = round_top(max(*known, latest or 0.0))
    reading = units.count(latest if cursor is None else depths[cursor])
    lane = Lane("context", reading, depths, top, units.count(top), "heat", 0.4, steady=_is_steady(known, top))
    return _for_trouble(lane, view, "context_overflow", "context_filling")


def _acceptance(view: ServerView, window: Window, columns: ServerColumns, cursor: int | None) -> Lane | None:
    shares = columns.acceptance
    known = _known(shares)
    if not (known or view.totals.draft_generated or view.estimated_acceptance):
        return None
    at = _shown(shares, cursor)
    reading = units.percent(shares[at], columns.exact_acceptance[at] is None)
    if cursor is None and view.basis != "last request" and view.rates and view.rates.acceptance is not None:
        reading = units.percent(view.rates.acceptance, view.rates.estimated)
    dropped = _during(view, window, "acceptance_drop")
    dipped = _during(view, window, "acceptance_drop", notes=True)
    steady = _is_steady(known, 1.0)
    lane = Lane("accepted", reading, shares, 1.0, "100%", "draft", 0.8, alarms=dropped, noted=dipped, steady=steady)
    return _for_trouble(lane, view, "acceptance_drop", "speculation_ineffective")


def _queue(view: ServerView, window: Window, queue: Values, cursor: int | None) -> Lane | None:
    if not any(queue):
        return None
    known = _known(queue)
    top = math.ceil(max(known) - 1e-6) or 1
    reading = units.count(view.queued if cursor is None and view.queued is not None else queue[_shown(queue, cursor)])
    waiting = _during(view, window, "queueing")
    # A queue that stands still is no less of a queue.
    weight = 0.5 if _is_steady(known, top) else 0.7
    lane = Lane("queued", reading, queue, top, units.count(top), "heat", weight, alarms=waiting)
    return _for_trouble(lane, view, "queueing")


def server_lanes(view: ServerView, window: Window, columns: ServerColumns, cursor: int | None) -> list[Lane]:
    lanes = (
        _rate(view, window, columns.rates, cursor),
        _prefill(view, columns, cursor),
        _context(view, columns.depth, cursor),
        _acceptance(view, window, columns, cursor),
        _queue(view, window, columns.queue, cursor),
    )
    return [lane for lane in lanes if lane]


def lost_lane(shares: Values, shown: float | None) -> Lane:
    return Lane("lost", units.percent(shown, estimated=bool(shown)), shares, 1.0, "100%", "heat")


def cores_lane(cores: Values, shown: float | None) -> Lane:
    top = max(1, math.ceil(max(_known(cores), default=0.0) - _CORES_ROUNDING))
    return Lane("cores", units.fixed(shown, 1), cores, top, str(top), "power")


def host_lanes(view: ServerView, window: Window, cursor: int | None) -> list[Lane]:
    """Returns one lane at most: the time that the host took, if it was at fault, or else the cores at work."""
    host = view.host
    if host is None or view.clock.axis == "requests":
        return []
    until = (view.now or 0.0) + 1
    faults = [_during(view, window, kind) for kind in HOST_KINDS]
    if alarms := [any(column) for column in zip(*filter(any, faults), strict=True)]:
        lost = host.history.lost.columns(*window, until)
        share = host.lost_share if cursor is None else lost[cursor]
        return [_for_trouble(lost_lane(lost, share)._replace(weight=0.5, alarms=alarms), view, *HOST_KINDS)]
    # With no GPU, the cores only repeat when the server worked.
    cores = host.history.cores.columns(*window, until) if view.gpus and host_matters(view) else []
    if not (known := _known(cores)):
        return []
    lane = cores_lane(cores, host.reading and host.reading.cores if cursor is None else cores[cursor])
    return [lane._replace(weight=0.4, steady=_is_steady(known, lane.top))]


def _power(view: ServerView, columns: GpuColumns, cursor: int | None) -> Lane | None:
    if not (known := _known(columns.power)):
        return None
    default = sum(gpu.sample.default_limit_w or 0.0 for gpu in view.gpus)
    top = round_top(max(default, *known, *_known(columns.limit)))
    present = [gpu.sample.power_w for gpu in view.gpus]
    watts = columns.power[_shown(columns.power, cursor)]
    if cursor is None and None not in present:
        watts = sum(_known(present))
    lane = Lane("power", units.fixed(watts, unit=" W"), columns.power, top, units.count(top), "power", 0.5)
    lane = lane._replace(limits=columns.limit, alarms=columns.throttled, steady=_is_steady(known, top))
    return _for_trouble(lane, view, "power_capped", "hardware_slowdown", "low_clocks")


def _temperature(view: ServerView, window: Window, degrees: Values, cursor: int | None) -> Lane | None:
    if not (known := _known(degrees)):
        return None
    top = _HEAT_STEP * math.ceil(max(known) / _HEAT_STEP)
    bottom = min(top - 3 * _HEAT_STEP, _HEAT_STEP * (math.ceil(min(known) / _HEAT_STEP) - 1))
    shown = degrees[_shown(degrees, cursor)]
    if cursor is None:
        shown = max(_known([gpu.sample.temperature_c for gpu in view.gpus]), default=shown)
    hot = _during(view, window, "thermal_throttle")
    is_news = any(hot) or (max(known) >= _WARM and max(known) - min(known) >= _STEADY_HEAT_SPREAD)
    lane = Lane("temp", units.fixed(shown, unit=" °C"), degrees, top, str(top), "heat", 0.45)
    return _for_trouble(lane._replace(alarms=hot, steady=not is_news, bottom=bottom), view, "thermal_throttle")


def gpu_lanes(view: ServerView, window: Window, columns: GpuColumns, cursor: int | None) -> list[Lane]:
    lanes = _power(view, columns, cursor), _temperature(view, window, columns.temperature, cursor)
    return [lane for lane in lanes if lane]


def eventful(lanes: Sequence[Lane], rows: int) -> list[Lane]:
    """Leaves out the lesser lanes that would be a level line, and then those that would crowd the others."""
    kept = list(lanes)
    lesser = (lane for lane in lanes if lane.weight < _LESSER_WEIGHT)
    for lane in sorted(lesser, key=lambda lane: (not lane.steady, lane.weight)):
        if lane.steady or rows < ROOMY_LANE * len(kept):
            kept.remove(lane)
    return kept


def _is_major(lane: Lane) -> bool:
    return lane.weight >= _MAJOR_WEIGHT and not lane.steady


def most_telling(lanes: Sequence[Lane], rows: int) -> list[Lane]:
    """Returns the lanes that fit in `rows`, in their order. Steady ones are dropped first, then the lightest."""
    kept = list(lanes)
    for lane in sorted(lanes, key=lambda lane: (not lane.steady, lane.weight)):
        needed = len(kept) if _is_major(lane) else len(kept) + sum(map(_is_major, kept))
        if needed <= rows:
            break
        kept.remove(lane)
    return kept
