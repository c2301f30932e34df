"""Samples this machine's GPUs, off the event loop."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from llmtop.records import GpuReading
from llmtop.sources.hub import Hub, next_tick, off_loop
from llmtop_parsers.gpu_sample import GpuSample

_INTERVAL_S = 1.0
_RETRY_S = 30.0
_HUNG_S = 4.0
NO_GPU = "no GPU driver was found on this machine"


class LocalGpus:
    def __init__(self, hub: Hub, server_pids: Callable[[], Sequence[int]] = tuple) -> None:
        from llmtop.sources.gpus.drm import Drm
        from llmtop.sources.gpus.nvidia import Nvml

        self._hub, self._server_pids, self._nvml, self._drm = hub, server_pids, Nvml(), Drm()

    def _read_all(self, pids: Sequence[int]) -> tuple[tuple[GpuSample, ...], str]:
        nvidia, problem = self._nvml.read()
        return nvidia + self._drm.read(len(nvidia), pids), problem

    async def read(self) -> bool:
        """Only one call is ever under way, however long the driver takes."""
        reading = off_loop(partial(self._read_all, self._server_pids()))
        if not (await asyncio.wait([reading], timeout=_HUNG_S))[0]:
            self._hub.status("", "gpu", "slow", "the GPU driver is not answering; see sudo dmesg")
        gpus, problem = await reading
        if gpus:
            self._hub.status("", "gpu", "ok")
            self._hub.emit(GpuReading(self._hub.now(), "", gpus))
        else:
            self._hub.status("", "gpu", "down" if problem else "absent", problem or NO_GPU)
        return bool(gpus)

    async def watch(self) -> None:
        while True:
            await next_tick(_INTERVAL_S if await self.read() else _RETRY_S)
