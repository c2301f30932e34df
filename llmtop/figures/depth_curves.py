"""The decode rate by the prompt's size, for each setup, under its ceiling."""

from collections.abc import Sequence
from typing import NamedTuple

from llmtop.figures.ceiling import StreamDepth, ceiling_of
from llmtop.figures.measuring import MeasuredServer
from llmtop.figures.pool import Pool, by_depth, joined
from llmtop.figures.server import ServerFigures

_CEILING_POINTS = 40
_LEAST_RANGE = 1.5
_Points = list[tuple[float, float]]


class DepthCurve(NamedTuple):
    """One setup at one concurrency. Each point is a prompt's size and a rate."""

    setup: int
    streams: int
    requests: _Points
    bands: _Points
    ceiling: _Points
    exceeds_ceiling: bool


def _ceiling(measured: MeasuredServer, launch: int, pool: Pool, sizes: Sequence[float]) -> _Points:
    """Returns the ceiling over those sizes. It bounds steps/s, and the measured tokens/step turn that into a rate."""
    gpus = [gpu.sample for gpu in measured.gpus]
    per_step = pool.per_step.value if pool.per_step else 1.0
    streams = pool.median(lambda request: request.mean_streams) or 1.0
    growth = (max(sizes) / min(sizes)) ** (1 / _CEILING_POINTS)
    points = []
    for index in range(-1, _CEILING_POINTS + 2):
        size = min(sizes) * max(growth, 1.005) ** index
        found = ceiling_of(measured.launches[launch], gpus, [StreamDepth(size, streams)], None)
        if found and found.steps_per_s:
            points.append((size, found.steps_per_s * per_step))
    return points


def depth_curves(measured: MeasuredServer, server: ServerFigures) -> list[DepthCurve]:
    """Returns the requests of the report's table by depth. Prompts of one size, with no ceiling, show nothing."""
    found = []
    for index, setup in enumerate(server.setups):
        streams, bands = by_depth(measured.pool(setup.launches))
        pool = joined(list(bands.values()))
        requests: _Points = [
            (request.prompt_tokens, request.decode_tps)
            for request in pool.requests
            if request.prompt_tokens and request.pace and request.decode_tps
        ]
        if requests and streams:
            rows = [
                (row.median_prompt_tokens, row.decode_tps)
                for row in setup.by_depth
                if row.median_prompt_tokens and row.decode_tps
            ]
            sizes = [size for size, _ in requests]
            ceiling = _ceiling(measured, setup.launches[-1], pool, sizes) if setup.ceiling.steps_per_s else []
            found.append(DepthCurve(index, streams, requests, rows, ceiling, setup.ceiling.is_exceeded))
    sizes = [size for curve in found for size, _ in curve.requests]
    has_range = bool(sizes) and max(sizes) >= _LEAST_RANGE * min(sizes)
    return found if has_range or any(curve.ceiling for curve in found) else []
