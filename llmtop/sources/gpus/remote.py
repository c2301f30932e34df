"""Another machine's GPUs, from its `llmtop export` or its dcgm-exporter."""

import contextlib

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


class RemoteGpus:
    def __init__(self, hub: Hub, endpoint: Endpoint) -> None:
        self._hub = hub
        self._rig = endpoint.label
        self._client = Client(endpoint, _TIMEOUT_S)

    async def _read(self) -> None:
        hub = self._hub
        rig = self._rig
        answer = await self._client.get("/metrics", {}, lambda: hub.status(rig, "gpu", "slow", "--gpu-url is slow"))
        gpus: tuple[GpuSample, ...] = ()
        with contextlib.suppress(ValueError):
            gpus = parse_gpus(answer.body, _MAX_LISTED_GPUS)
        if gpus:
            hub.status(rig, "gpu", "ok")
            hub.emit(GpuReading(hub.now(), rig, gpus))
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
