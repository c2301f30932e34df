"""Which finding has the headline, and what the screen calls each kind."""

from collections.abc import Sequence

from llmtop.findings.finding import Finding, Kind
from llmtop.snapshot import ServerView

KIND_NAMES: dict[Kind, str] = {
    "gpu_lost": "GPU lost",
    "gpu_error": "GPU error",
    "server_error": "Server error",
    "server_down": "Server down",
    "hardware_slowdown": "Hardware slowdown",
    "thermal_throttle": "Too hot",
    "power_capped": "Power cap",
    "low_clocks": "Low clocks",
    "vram_pressure": "VRAM nearly full",
    "partial_offload": "Model on the CPU",
    "acceptance_drop": "Acceptance drop",
    "speculation_ineffective": "Speculation not paying",
    "step_rate_drop": "Slower steps",
    "slower_than_before": "Slower than before",
    "context_overflow": "Context overflow",
    "prompt_reprocessing": "Prompts read again",
    "kv_pressure": "KV cache full",
    "queueing": "Queueing",
    "pcie_degraded": "Slow PCIe link",
    "below_ceiling": "Far below the ceiling",
}


def is_saved(view: ServerView) -> bool:
    """A saved log's end is no "now", so what was open there is no more urgent than the rest."""
    log = view.sources.get("log")
    return log is not None and log.state == "saved" and "http" not in view.sources


def _of_whole_run(findings: Sequence[Finding]) -> list[Finding]:
    at_their_worst = (finding._replace(verdict=finding.worst) for finding in findings)
    return sorted(at_their_worst, key=lambda finding: finding.rank_in_run)


def ranked(view: ServerView) -> list[Finding]:
    """The headline's finding first."""
    return _of_whole_run(view.findings) if is_saved(view) else view.findings


def warnings_in(findings: Sequence[Finding], *, whole_run: bool) -> list[Finding]:
    """The warnings and worse that count now. The first has the headline."""
    counted = _of_whole_run(findings) if whole_run else [finding for finding in findings if finding.is_open]
    return [finding for finding in counted if finding.verdict.severity != "info"]


def warnings_of(view: ServerView) -> list[Finding]:
    return warnings_in(view.findings, whole_run=is_saved(view))
