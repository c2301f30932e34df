"""The rules under the signatures that they were released with. Each now takes a context."""

from collections.abc import Callable, Iterable, Iterator

from llmtop.findings.context import IDLE_S, GpuContext, ServerContext
from llmtop.findings.finding import Kind, Verdict
from llmtop.findings.gpu.window import Window as Window
from llmtop.findings.registry import GPU_ROWS, SERVER_ROWS
from llmtop.findings.settings import Settings
from llmtop.findings.tracker import gpu_verdicts
from llmtop.model.gpu.card import Gpu
from llmtop.model.server import Server

LINGER_S = IDLE_S


def _on_server(kind: Kind) -> Callable[[Server, Settings], Verdict | None]:
    def rule(server: Server, settings: Settings) -> Verdict | None:
        return SERVER_ROWS[kind].rule(ServerContext(settings=settings, server=server))

    return rule


def _on_gpu(kind: Kind) -> Callable[[Gpu, Window, Settings], Verdict | None]:
    def rule(gpu: Gpu, window: Window, settings: Settings) -> Verdict | None:
        return GPU_ROWS[kind].rule(GpuContext(settings=settings, gpu=gpu, now=gpu.time, window=window))

    return rule


acceptance_drop = _on_server("acceptance_drop")
context_overflow = _on_server("context_overflow")
kv_pressure = _on_server("kv_pressure")
partial_offload = _on_server("partial_offload")
prompt_reprocessing = _on_server("prompt_reprocessing")
queueing = _on_server("queueing")
server_down = _on_server("server_down")
server_error = _on_server("server_error")
speculation_ineffective = _on_server("speculation_ineffective")
hardware_slowdown = _on_gpu("hardware_slowdown")
low_clocks = _on_gpu("low_clocks")
pcie_degraded = _on_gpu("pcie_degraded")
power_capped = _on_gpu("power_capped")
thermal_throttle = _on_gpu("thermal_throttle")
vram_pressure = _on_gpu("vram_pressure")


def step_rate_drop(server: Server, settings: Settings, gpu_causes: Iterable[Verdict]) -> Verdict | None:
    context = ServerContext(settings=settings, server=server, gpu_causes=list(gpu_causes))
    return SERVER_ROWS["step_rate_drop"].rule(context)


def judge_gpu(gpu: Gpu, now: float, settings: Settings) -> Iterator[Verdict]:
    return iter(gpu_verdicts(GpuContext(settings=settings, gpu=gpu, now=now)))
