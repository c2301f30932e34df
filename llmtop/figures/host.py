"""The host of one launch, or of several together. Each field is a key of the JSON report."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from llmtop.figures.placement import has_weights_on_cpu, leaves_the_cpu_idle
from llmtop.model.host.delays import DelayCause
from llmtop.model.host.usage import ProgramUse, WorkSums, summed
from llmtop.model.launches.launch import Launch
from llmtop.records import Disturbance, MachineState, Program

Processor = Literal["cpu", "gpu"]

# Less work than this says too little of which processor sets the pace.
_LEAST_WORK_S = 2.0
# In a step the CPU and the GPU take turns, so the one that is busy for over half of it bounds the rate.
_GPU_BOUND_LOAD = 0.5
# Driving a GPU takes one thread. More than this beside a card that mostly waits is the model's own work.
_SEVERAL_CORES = 1.5
_LISTED_PROGRAMS = 3


@dataclass(frozen=True, kw_only=True)
class HostFigures:
    """Sums and means cover the `work_s` of the clock in which the server was seen to work. The rest was read last."""

    work_s: float
    cpu_cores: float | None
    cpu_wait_s: float | None
    major_faults: int | None
    disk_read_bytes: int | None
    # Estimated shares of `work_s`.
    lost_shares: Mapping[DelayCause, float] | None
    # Only where some of the work is on the CPU.
    bound_by: Processor | None
    threads: int | None
    allowed_cores: int | None
    quota_cores: float | None
    memory_bytes: int
    peak_memory_bytes: int
    swapped_bytes: int | None
    memory_limit_bytes: int | None
    machine: MachineState
    # Each with its mean use while it was seen to be busy. Those on the server's cores come first.
    busiest_programs: Sequence[Program]


def gpu_load(work: WorkSums) -> float | None:
    return work.gpu_busy_s / work.gpu_load_seconds if work.gpu_load_seconds >= _LEAST_WORK_S else None


def bound_at(load: float) -> Processor:
    return "gpu" if load >= _GPU_BOUND_LOAD else "cpu"


def has_several_cores_at_work(work: WorkSums) -> bool:
    return work.cpu_s >= _SEVERAL_CORES * work.seconds > 0


def _bound_by(launch: Launch, work: WorkSums, *, uses_no_gpu: bool) -> Processor | None:
    is_known_on_cpu = has_weights_on_cpu(launch, launch.shape)
    if (load := gpu_load(work)) is not None:
        # vLLM and SGLang keep several processes busy in any case.
        has_workers = bool(launch.log_totals.requests) and has_several_cores_at_work(work)
        return bound_at(load) if is_known_on_cpu or (has_workers and bound_at(load) == "cpu") else None
    if work.seconds < _LEAST_WORK_S or not uses_no_gpu or launch.loaded.lists_devices:
        return None
    # On Windows and macOS, which tell no threads' times, there may be a GPU that we cannot read.
    is_on_linux = launch.host.latest is not None and launch.host.latest.knows_waits
    return "cpu" if is_on_linux and not leaves_the_cpu_idle(work) else None


def _busiest(launches: Sequence[Launch]) -> list[Program]:
    uses: dict[tuple[str, bool], list[ProgramUse]] = defaultdict(list)
    for launch in launches:
        for key, use in launch.host.programs.items():
            uses[key].append(use)
    ranked = []
    for (name, shares_cores), parts in uses.items():
        cpu_s = sum(part.cpu_s for part in parts)
        ranked.append((shares_cores, cpu_s, Program(name, cpu_s / sum(part.seconds for part in parts), shares_cores)))
    return [program for *_, program in sorted(ranked, reverse=True)[:_LISTED_PROGRAMS]]


def disturbance_of(launches: Sequence[Launch]) -> Disturbance | None:
    if len(launches) == 1:
        return launches[0].host.work.disturbance
    return summed(launch.host.work for launch in launches).disturbance


def host_figures(launches: Sequence[Launch], *, uses_no_gpu: bool) -> HostFigures | None:
    """Returns None if the host of none of them was read."""
    read = [launch for launch in launches if launch.host.latest]
    if not read or (latest := read[-1].host.latest) is None:
        return None
    work = summed(launch.host.work for launch in read)
    return HostFigures(
        work_s=work.seconds,
        cpu_cores=work.cpu_s / work.seconds if work.seconds else None,
        cpu_wait_s=work.waited_s if latest.knows_waits else None,
        major_faults=None if latest.major_faults is None else work.major_faults,
        disk_read_bytes=None if latest.disk_read_bytes is None else work.disk_read_bytes,
        lost_shares={cause: work.lost_share(cause) for cause in get_args(DelayCause)} if latest.knows_waits else None,
        bound_by=_bound_by(read[-1], work, uses_no_gpu=uses_no_gpu),
        threads=latest.threads,
        allowed_cores=latest.allowed_cores,
        quota_cores=latest.quota_cores,
        memory_bytes=latest.memory_bytes,
        peak_memory_bytes=max(launch.host.peak_memory_bytes for launch in read),
        swapped_bytes=latest.swapped_bytes,
        memory_limit_bytes=latest.memory_limit_bytes,
        machine=latest.machine,
        busiest_programs=_busiest(read),
    )
