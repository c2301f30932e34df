"""The host's figures in words, for the report and the screen alike."""

from collections.abc import Mapping

from llmtop import units
from llmtop.figures.host import HostFigures
from llmtop.model.host.delays import DelayCause
from llmtop.records import Disturbance, MachineState

CAUSE_NAMES: dict[DelayCause, str] = {
    "programs": "other programs",
    "threads": "switching threads",
    "quota": "its quota",
    "paging": "paging",
}
# Less would be rounded to 0%.
_LEAST_SHOWN_SHARE = 0.005


def _joined(*parts: object) -> str:
    return ", ".join(part for part in parts if part and isinstance(part, str))


def allowance(host: HostFigures) -> str:
    """Words how much CPU the server may use."""
    cores = units.cores(host.allowed_cores)
    if host.allowed_cores and host.machine.cores and host.allowed_cores < host.machine.cores:
        cores = f"{host.allowed_cores} of {units.cores(host.machine.cores)}"
    return _joined(cores, host.quota_cores and f"a quota of {units.cores(host.quota_cores)}")


def disturbance_words(disturbance: Disturbance) -> str:
    if disturbance.cause == "heat":
        return f"heat held a GPU back for {disturbance.share:.0%} of its time"
    return f"the host took ~{disturbance.share:.0%} of its time, through {CAUSE_NAMES[disturbance.cause]}"


def _losses(shares: Mapping[DelayCause, float]) -> str:
    lost = (f"~{share:.0%} to {CAUSE_NAMES[cause]}" for cause, share in shares.items() if share >= _LEAST_SHOWN_SHARE)
    return ", ".join(lost) or "none"


def machine_words(machine: MachineState) -> str:
    return _joined(
        machine.load is not None and f"load {machine.load:.1f} on {units.cores(machine.cores)}",
        machine.available_bytes is not None
        and f"{units.size(machine.available_bytes)} of {units.size(machine.memory_bytes)} available",
        machine.swap_used_bytes and f"{units.size(machine.swap_used_bytes)} in swap",
        machine.swap_in_bytes_per_s and f"{units.size(machine.swap_in_bytes_per_s)}/s read back from it",
    )


def memory_words(host: HostFigures) -> str:
    return _joined(
        units.size(host.peak_memory_bytes),
        host.swapped_bytes and f"{units.size(host.swapped_bytes)} more in swap",
        host.memory_limit_bytes and f"limited to {units.size(host.memory_limit_bytes)}",
    )


def trouble_rows(host: HostFigures, *, public: bool) -> dict[str, str]:
    """Returns the report's rows on a host that took time from the server. `public` ones name no other program."""
    if max((host.lost_shares or {}).values(), default=0.0) < _LEAST_SHOWN_SHARE:
        return {}
    return {
        "Time lost": _losses(host.lost_shares or {}),
        "Machine": machine_words(host.machine),
        "Also busy": "" if public else units.cores_by_name(host.busiest_programs),
    }
