"""The most steps a second that the memory's bandwidth allows. It is a bound, and no run reaches it."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from llmtop.figures.bandwidth import Bandwidth, bandwidth_of
from llmtop.figures.json_form import json_keys
from llmtop.figures.placement import has_weights_on_cpu
from llmtop.model.launches.launch import Launch
from llmtop.model.requests.request import Request
from llmtop_parsers.gpu_sample import GpuSample


class StreamDepth(NamedTuple):
    """The load on a stream's steps: its depth, and the streams that ran. `steps` is its weight in a mean."""

    depth: float
    streams: float = 1.0
    steps: float = 1.0


@json_keys(properties=["steps_per_s", "share"])
class Ceiling(NamedTuple):
    """The bound on steps/s, its terms, and what a run reached. A bound that the run exceeds is unknown."""

    weights_read_bytes: int | None
    # Of all streams. Where it is unknown it is left out, which only raises the ceiling.
    kv_read_bytes: int | None
    depth: float | None
    streams: float | None
    bandwidth: Bandwidth | None
    # The CPU's memory then sets the pace, and its bandwidth is unknown.
    is_on_cpu: bool
    cpu_weights_bytes: int | None
    reached_steps_per_s: float | None

    @property
    def bytes_per_step(self) -> int | None:
        return self.weights_read_bytes + (self.kv_read_bytes or 0) if self.weights_read_bytes else None

    @property
    def is_exceeded(self) -> bool:
        """Whether the run beat the bound, which shows that a size or the bandwidth does not hold for it."""
        bound = self._bound()
        return bool(bound and self.reached_steps_per_s and self.reached_steps_per_s > bound)

    @property
    def steps_per_s(self) -> float | None:
        return None if self.is_exceeded else self._bound()

    def _bound(self) -> float | None:
        size = self.bytes_per_step
        return self.bandwidth.bytes_per_s / size if self.bandwidth and size and not self.is_on_cpu else None

    @property
    def share(self) -> float | None:
        most = self.steps_per_s
        return self.reached_steps_per_s / most if most and self.reached_steps_per_s else None


def loads_of(requests: Iterable[Request]) -> list[StreamDepth]:
    """Returns the loads of completed requests. On average, a step sees the prompt and half of the reply."""
    return [
        StreamDepth(
            (request.prompt_tokens or 0) + (request.generated or 0) / 2, max(1.0, request.mean_streams or 1.0), steps
        )
        for request in requests
        if request.pace and (steps := request.pace.steps)
    ]


def _allocated_cache_bytes(launch: Launch) -> float:
    """Returns the size of the cache's buffers, or infinity where the log does not list them."""
    return sum(uses.get("kv", 0) for uses in launch.loaded.memory().values()) or math.inf


def ceiling_of(
    launch: Launch, gpus: Sequence[GpuSample], loads: Sequence[StreamDepth], steps_per_s: float | None
) -> Ceiling | None:
    """Returns a launch's ceiling under `loads`, or None if its sizes are unknown.

    `steps_per_s` is what a stream reached. Streams share the weights, and each reads its own cache.
    """
    shape = launch.shape
    if shape is None:
        return None
    steps = sum(load.steps for load in loads)
    depth = None
    streams = None
    kv_read = None
    if steps:
        depth = sum(load.depth * load.steps for load in loads) / steps
        streams = sum(load.streams * load.steps for load in loads) / steps
    if steps and shape.caches is not None:
        kv_read = round(sum((shape.kv_bytes_at(one.depth) or 0) * one.streams * one.steps for one in loads) / steps)
        if kv_read > _allocated_cache_bytes(launch):
            # The depth overstates what is held: the context was shifted, or the other streams were shallower.
            kv_read = None
    is_on_cpu = has_weights_on_cpu(launch, shape)
    return Ceiling(
        weights_read_bytes=shape.weights_read_per_step,
        kv_read_bytes=kv_read,
        depth=depth,
        streams=streams,
        bandwidth=bandwidth_of(launch.loaded, gpus),
        is_on_cpu=is_on_cpu,
        cpu_weights_bytes=(shape.cpu_weights_bytes or None) if is_on_cpu else None,
        reached_steps_per_s=steps_per_s,
    )
