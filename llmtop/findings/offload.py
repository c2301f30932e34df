"""The rule on weights that are left on the CPU."""

from llmtop.findings.advice import advice_for
from llmtop.findings.finding import Evidence, Verdict
from llmtop.findings.settings import Settings
from llmtop.model.server import Server


def partial_offload(server: Server, settings: Settings) -> Verdict | None:
    offload = server.launch.loaded.offload
    if offload is None or offload.on_gpu >= offload.total:
        return None
    evidence: Evidence = {"on_gpu": offload.on_gpu, "total": offload.total, "unit": offload.unit}
    step = advice_for(server.engine).offload
    if offload.on_gpu == 0:
        no_gpu = all(device.startswith(("CPU", "Host", "BLAS", "AMX")) for device in server.launch.loaded.memory())
        if no_gpu and offload.unit == "layers":
            return None
        return Verdict("partial_offload", "info", "The whole model is on the CPU.", step, evidence)
    part = f"{offload.on_gpu} of {offload.total} layers are"
    if offload.unit == "bytes":
        part = f"{offload.on_gpu / offload.total:.0%} of the model is"
    return Verdict("partial_offload", "warning", f"Only {part} on the GPU. The CPU runs the rest.", step, evidence)
