"""The figures behind each column of the timeline."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from llmtop.model.requests.request import prefill_span
from llmtop.model.series import Series
from llmtop.snapshot import ServerView
from llmtop.ui.panels.timeline.busy_axis import busy_axis
from llmtop.ui.panels.timeline.window import Window

Values = list[float | None]


class ServerColumns(NamedTuple):
    rates: Values
    acceptance: Values
    # Where the server counted it. The rest of `acceptance` is estimated.
    exact_acceptance: Values
    # Seconds of prefill a second, summed over requests, and the part of that which read known tokens again.
    prefill: list[float]
    repeated: list[float]
    depth: Values
    queue: Values


class GpuColumns(NamedTuple):
    power: Values
    limit: Values
    temperature: Values
    throttled: list[bool]


def server_columns(view: ServerView, window: Window) -> ServerColumns:
    return _by_request(view, window) if view.clock.axis == "requests" else _by_time(view, window)


def _by_request(view: ServerView, window: Window) -> ServerColumns:
    axis = busy_axis(view.requests)
    step = window.step
    edges = [window.start + step * index for index in range(window.columns + 1)]
    acceptance = axis.acceptance.between(edges)
    return ServerColumns(
        rates=axis.rate.between(edges),
        acceptance=acceptance,
        exact_acceptance=acceptance,
        prefill=[width / step for width in axis.prefill.between(edges)],
        repeated=[width / step for width in axis.repeated.between(edges)],
        depth=axis.depth.between(edges),
        queue=[],
    )


def _by_time(view: ServerView, window: Window) -> ServerColumns:
    now = view.now or 0.0
    exact = view.acceptance.columns(*window, now + 1)
    estimates = view.estimated_acceptance.columns(*window, now + 1)
    prefill = view.workload.prefill.per_second(*window)
    _add_running_prefills(prefill, view, window)
    return ServerColumns(
        rates=view.tokens.columns(*window, min(now, view.known_until or now)),
        acceptance=[
            sure if sure is not None or guess is None else min(1.0, max(0.0, guess))
            for sure, guess in zip(exact, estimates, strict=True)
        ],
        exact_acceptance=exact,
        prefill=prefill,
        repeated=view.workload.repeated.per_second(*window),
        depth=view.workload.depth.columns(*window, now + 1),
        queue=view.workload.queue.columns(*window, now + 1),
    )


def _add_running_prefills(prefill: list[float], view: ServerView, window: Window) -> None:
    """Adds the running requests' prefill to the columns, since the series has a request only once it has ended."""
    step = window.step
    reading = {slot.request for slot in view.slots if slot.prefill}
    for request in reversed(view.requests):
        if request.status != "running":
            return
        span = prefill_span(request, view.now)
        if span is None and request in reading and request.started is not None and view.now is not None:
            # Its only sign is that the routes wait behind it.
            span = request.started, view.now
        if span:
            low = max(0.0, (span[0] - window.start) / step)
            high = min(window.columns, (span[1] - window.start) / step)
            for x in range(math.floor(low), math.ceil(high)):
                prefill[x] += min(high, x + 1) - max(low, x)


def _joined(each: Sequence[Values], join: Callable[[list[float]], float]) -> Values:
    if len(each) == 1:
        return each[0]
    columns = zip(*each, strict=True)
    return [join(known) if (known := [v for v in column if v is not None]) else None for column in columns]


def gpu_columns(view: ServerView, window: Window) -> GpuColumns | None:
    """Returns the columns of the server's cards together: the sum of their power, and the hottest."""
    if not view.gpus or view.clock.axis == "requests":
        return None

    def read(series: Series) -> Values:
        return series.columns(*window, (view.now or 0.0) + 1)

    cards = [gpu.history for gpu in view.gpus]
    restrained = _joined([read(card.restrained) for card in cards], max)
    return GpuColumns(
        power=_joined([read(card.power) for card in cards], sum),
        limit=_joined([read(card.limit) for card in cards], sum),
        temperature=_joined([read(card.temperature) for card in cards], max),
        throttled=[share is not None and share >= 0.5 for share in restrained],
    )
