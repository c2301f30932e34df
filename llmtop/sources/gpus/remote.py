"""Another machine's GPUs, from its `llmtop export` or its dcgm-exporter."""

import contextlib
import math

from llmtop.records import GpuReading
from llmtop.sources.http.client import Client
from llmtop.sources.hub import Hub, next_tick
from llmtop.sources.spec import Endpoint
from llmtop_parsers.gpu_metrics import parse_gpus
from llmtop_parsers.gpu_sample import GpuSample

_MAX_LISTED_GPUS = 64
_TIMEOUT_S = 10.0
_INTERVAL_S = 1.0
_NO_GPUS = "it lists no GPU; --gpu-url takes the address of llmtop export or dcgm-exporter"


class RefreshTimer:
    """Learns how often dcgm-exporter collects, which it does not say, from the shortest time between changes."""

    def __init__(self) -> None:
        self._last: tuple[GpuSample, ...] = ()
        self._changed_at = -math.inf
        self._shortest_s = math.inf

    def timed(self, gpus: tuple[GpuSample, ...], now: float) -> tuple[GpuSample, ...]:
        if self._last and gpus != self._last:
            self._shortest_s = min(self._shortest_s, now - self._changed_at)
            self._changed_at = now
        self._last = gpus
        seen_s = max(_INTERVAL_S, round(self._shortest_s, 0))
        return tuple(gpu._replace(refresh_s=min(gpu.refresh_s, seen_s)) if gpu.refresh_s else gpu for gpu in gpus)


class RemoteGpus:
    def __init__(self, hub: Hub, endpoint: Endpoint) -> None:
        self._hub = hub
        self._rig = endpoint.label
        self._client = Client(endpoint, _TIMEOUT_S)
        self._refresh = RefreshTimer()

    async def _read(self) -> None:
        hub = self._hub
        rig = self._rig
        answer = await self._client.get("/metrics", {}, lambda: hub.status(rig, "gpu", "slow", "--gpu-url is slow"))
        gpus: tuple[GpuSample, ...] = ()
        with contextlib.suppress(ValueError):
            gpus = parse_gpus(answer.body, _MAX_LISTED_GPUS)
        if gpus:
            hub.status(rig, "gpu", "ok")
            hub.emit(GpuReading(hub.now(), rig, self._refresh.timed(gpus, hub.now())))
        else:
            hub.status(rig, "gpu", "down", _NO_GPUS if answer.state == "ok" else "--gpu-url does not answer; check it")

    async def read_once(self) -> None:
        with contextlib.closing(self._client):
            await self._read()

    async def watch(self) -> None:
        with contextlib.closing(self._client):
            while True:
                await self._read()
                await next_tick(_INTERVAL_S)
