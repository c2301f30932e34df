"""Runs the rules on one GPU. All but those on errors judge only sustained work."""

from collections.abc import Iterator

from llmtop.findings.finding import Verdict
from llmtop.findings.gpu.clocks import low_clocks, pcie_degraded
from llmtop.findings.gpu.errors import gpu_error, gpu_lost
from llmtop.findings.gpu.memory import vram_pressure
from llmtop.findings.gpu.power import power_capped
from llmtop.findings.gpu.throttling import hardware_slowdown, thermal_throttle
from llmtop.findings.gpu.window import Window as Window
from llmtop.findings.gpu.window import window_of
from llmtop.findings.settings import Settings
from llmtop.model.gpu.card import MAX_GAP_S, Gpu

_AT_WORK = (hardware_slowdown, thermal_throttle, power_capped, low_clocks, vram_pressure, pcie_degraded)


def judge_gpu(gpu: Gpu, now: float, settings: Settings) -> Iterator[Verdict]:
    is_fresh = now - gpu.time <= MAX_GAP_S
    if is_fresh and (error := gpu_error(gpu)):
        yield error
    if gpu.sample.lost:
        yield gpu_lost(gpu)
    elif is_fresh and (window := window_of(gpu)):
        yield from filter(None, (rule(gpu, window, settings) for rule in _AT_WORK))
