"""Samples this machine's GPUs, off the event loop."""

import asyncio
import sys
from collections.abc import Callable, Sequence
from functools import partial

from llmtop.records import GpuReading
from llmtop.sources.hub import Hub, next_tick, off_loop
from llmtop_parsers.gpu_sample import GpuSample

_INTERVAL_S = 1.0
_RETRY_S = 30.0
_HUNG_S = 4.0
NO_GPU = "no GPU driver was found on this machine"
# These may well have a GPU, with a driver that we cannot read.
_NO_GPU_ON = {
    "win32": "no NVIDIA driver was found; on Windows, llmtop cannot read AMD or Intel GPUs",
    "darwin": "ioreg lists no Apple silicon GPU; on macOS, llmtop reads no other",
}


class LocalGpus:
    def __init__(self, hub: Hub, server_pids: Callable[[], Sequence[int]] = tuple) -> None:
        # A report on a saved log should not wait for the vendors' libraries to load.
        from llmtop.sources.gpus.driver import LibraryDriver
        from llmtop.sources.gpus.drm import Drm
        from llmtop.sources.gpus.registry import DRIVERS

        self._hub = hub
        self._server_pids = server_pids
        self._libraries = [driver.load() for driver in DRIVERS if isinstance(driver, LibraryDriver)]
        self._drm = Drm()

    def _read_all(self, pids: Sequence[int]) -> tuple[tuple[GpuSample, ...], str]:
        readouts = [library.read() for library in self._libraries]
        gpus = tuple(gpu for readout in readouts for gpu in readout.gpus)
        problem = next((readout.problem for readout in readouts if readout.problem), "")
        return gpus + self._drm.read(len(gpus), pids), problem

    async def read(self) -> bool:
        """Emits one reading, and returns whether there are GPUs. A hung driver is waited for, not asked again."""
        reading = off_loop(partial(self._read_all, self._server_pids()))
        if not (await asyncio.wait([reading], timeout=_HUNG_S))[0]:
            self._hub.status("", "gpu", "slow", "the GPU driver is not answering; see sudo dmesg")
        gpus, problem = await reading
        if gpus:
            self._hub.status("", "gpu", "ok")
            self._hub.emit(GpuReading(self._hub.now(), "", gpus))
        else:
            self._hub.status(
                "", "gpu", "down" if problem else "absent", problem or _NO_GPU_ON.get(sys.platform, NO_GPU)
            )
        return bool(gpus)

    async def watch(self) -> None:
        while True:
            await next_tick(_INTERVAL_S if await self.read() else _RETRY_S)
