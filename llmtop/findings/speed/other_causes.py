"""What the speed rules ask before they blame anything: what the host and the GPUs explain, and what was not seen."""

from typing import NamedTuple

from llmtop.figures.speed_profile import SpeedProfile
from llmtop.findings.context import ServerContext
from llmtop.findings.finding import Kind
from llmtop.model.host.usage import WorkSums
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Server
from llmtop.model.speed.load_rates import LoadRates
from llmtop.model.speed.prefill_rates import PrefillRates
from llmtop.units import listed

_GPU_TOOLS = {"NVIDIA": "nvidia-smi pmon", "AMD": "amd-smi process"}
# Readings speak for a launch if they cover this share of its work.
_COVERED_SHARE = 0.5
# The counters miss some of the cost, such as that of caches that another program has emptied.
_MARGIN = 1.25


class HostPart(NamedTuple):
    """The host's part in some time that the server worked."""

    # The share that it took, as its findings count it.
    share: float = 0.0
    # The most that it can have taken. Time that its next reading will cover counts as all taken.
    most_share: float = 0.0
    is_seen: bool = False


class Cause(NamedTuple):
    kind: Kind
    message: str
    next_step: str
    command: str | None = None


def _part(server: Server, work: WorkSums, unread_s: float, seconds: float, limited_before: float) -> HostPart:
    if seconds <= 0:
        return HostPart()
    limited = max(0.0, work.limited_share - limited_before) / (1 - limited_before) if limited_before < 1 else 0.0
    most_s = _MARGIN * work.most_disturbed_s + limited * work.seconds + unread_s
    latest = server.launch.host.latest
    is_seen = latest is not None and latest.knows_waits
    share = sum(work.lost_s.values()) / min(seconds, work.seconds) if work.seconds else 0.0
    return HostPart(min(1.0, share), min(1.0, most_s / seconds), is_seen)


def host_during(server: Server, start: float, end: float) -> HostPart:
    unread_s = min(end - start, server.host.unread_seconds(end, server.now))
    work = server.host.work_between(start, end)
    # The first and the last reading reach beyond this time, and all that they lost may lie within it.
    return _part(server, work, unread_s, min(work.seconds + unread_s, end - start), 0.0)


def most_while_disturbed(launch: Launch, compared: LoadRates | PrefillRates) -> float:
    """Returns the most that the host took while it took any, if that may be much of the work that is compared."""
    work = launch.host.work
    compared_s = sum(rates.seconds for rates in compared.bands.values())
    if not work.disturbed_work_s or (work.disturbance is None and work.disturbed_work_s < _COVERED_SHARE * compared_s):
        return 0.0
    return min(1.0, _MARGIN * work.most_disturbed_s / work.disturbed_work_s)


def host_in_launch(server: Server, compared: LoadRates | PrefillRates, limited_before: float) -> HostPart:
    """Returns its part in the launch's work, beyond the limits that an earlier launch had too."""
    launch = server.launch
    unread_s = server.host.unread_seconds(compared.latest_at, server.now)
    part = _part(server, launch.host.work, unread_s, launch.host.work.seconds + unread_s, limited_before)
    part = part._replace(most_share=max(part.most_share, most_while_disturbed(launch, compared)))
    was_there = launch.host.busy_before_s <= (1 - _COVERED_SHARE) * launch.log_totals.busy_seconds
    return part._replace(is_seen=part.is_seen and was_there)


def gpu_cause(context: ServerContext, before: SpeedProfile) -> Cause | None:
    """Returns what held the launch's GPUs back, now or for much of its work, and did not in the launch `before`."""
    launch = context.server.launch
    limit_w = launch.energy.usual_limit_w
    # A power cap that the earlier launch had too is no cause.
    is_same_cap = bool(limit_w and before.power_limit_w and limit_w >= before.power_limit_w)
    for verdict in context.gpu_causes:
        if verdict.kind != "power_capped" or not is_same_cap:
            return Cause(verdict.kind, verdict.in_the_past().message, verdict.next_step, verdict.command)
    disturbance = launch.host.work.disturbance
    if disturbance and disturbance.cause == "heat":
        message = f"Heat held a GPU back for {disturbance.share:.0%} of the work."
        return Cause("thermal_throttle", message, "Let it cool, and check the airflow and the fans.")
    return None


def _unseen_host(server: Server) -> str:
    if server.launch.host.latest and not server.launch.host.latest.knows_waits:
        return "waits for the CPU and the disk (only Linux tells those)"
    return "the host"


def no_cause(context: ServerContext, host: HostPart) -> str:
    """Says that no cause was seen, what that rules out, and what it does not."""
    ruled_out = []
    unseen = []
    if not host.is_seen:
        unseen.append(_unseen_host(context.server))
    elif not host.share:
        ruled_out += ["other programs on the CPU", "a lack of cores", "paging"]
    if context.gpus:
        ruled_out.append("the GPU's power limit, heat and clocks")
        unseen.append("other work on the GPU")
    elif not host.is_seen or context.server.launch.loaded.lists_devices:
        unseen.append("the GPU")
    sentences = ["No cause was seen."]
    if host.share:
        sentences = [f"The host took ~{host.share:.0%} of the time, and no cause was seen for the rest."]
    if ruled_out:
        sentences.append(f"Ruled out: {'; '.join(ruled_out)}.")
    if unseen:
        sentences.append(f"llmtop could not see {' or '.join(unseen)}.")
    return " ".join(sentences)


def where_to_look(context: ServerContext, host: HostPart) -> str:
    tools = sorted({_GPU_TOOLS[gpu.sample.vendor] for gpu in context.gpus if gpu.sample.vendor in _GPU_TOOLS})
    if not host.is_seen:
        return f"Look for other work on the machine: {listed(['top', *tools])}."
    if context.gpus:
        return f"Look for other work on the GPU{': ' if tools else ''}{listed(tools)}."
    return "Check the CPU's clock and heat, and whether other work uses up the memory's bandwidth."
