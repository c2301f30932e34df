"""Prices one reading of the host: how long the server's work stood still, and for what."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from llmtop.records import HostReading, ThreadTime

DelayCause = Literal["programs", "threads", "quota", "paging"]

# A delay of less than this share of the work is the ordinary noise of a shared machine.
_LEAST_SHARE = 0.05
# A worker is active for this share of the most active thread's time, and runs for that share of the busiest's.
# The threads that serve HTTP may wait long, but they hardly run, and no step waits for them.
_WORKER_ACTIVE_SHARE = 0.25
_WORKER_RUN_SHARE = 0.05
# Workers crowd each other when this many more of them want a core, on average, than there are cores.
_CROWDING = 0.3
# Cores are scarce once the workers and other programs want this share of them, on average.
_SCARCE_SHARE = 0.75
# From runs with two threads: stalls add up until they fill this share of the time, and coincide once they fill it all.
# With more threads this is untested.
_APART_UP_TO = 2 / 3
# Those of spinning workers still lie apart for this share.
_APART_WHEN_SPINNING = 0.75
# The most that the kernel spends on a major fault, and on each byte that it reads in.
_KERNEL_S_A_FAULT = 50e-6
_KERNEL_S_A_BYTE = 2e-9
# What an SSD takes for a fault, and what the kernel reads ahead for one, for where these are unknown.
_BYTES_A_FAULT = 512 << 10
_DISK_S_A_FAULT = 1e-3


class Delays(NamedTuple):
    """Seconds of the clock within one reading. No second has two causes."""

    # In which some worker waited for a CPU, for whatever reason.
    waited_s: float
    lost_s: dict[DelayCause, float]
    # The most that other programs and paging can have taken.
    most_disturbed_s: float
    # It had more workers than cores.
    is_crowded: bool


def workers_in(reading: HostReading) -> list[ThreadTime]:
    """Returns the threads that did the work of the server's steps."""
    threads = reading.active_threads or ()
    least_active_s = _WORKER_ACTIVE_SHARE * max((thread.active_s for thread in threads), default=0.0)
    least_ran_s = _WORKER_RUN_SHARE * max((thread.ran_s for thread in threads), default=0.0)
    return [thread for thread in threads if thread.active_s >= least_active_s and thread.ran_s >= least_ran_s]


def _any_stalled(reading: HostReading, stalls: Sequence[float], work_s: float) -> tuple[float, float]:
    """Returns how long any worker was stalled, as an estimate and at most.

    Workers meet at a barrier many times a step, so one that is stalled stops them all. Their stalls may coincide or
    follow each other, and the truth lies between the longest and their sum. Short stalls seldom coincide. Long ones
    mostly do, unless the workers spin, and so use their turns up while they wait for each other.
    """
    least_s = min(work_s, max(stalls, default=0.0))
    most_s = min(work_s, sum(stalls))
    apart = min(1.0, (1 - most_s / work_s) / (1 - _APART_UP_TO))
    if not reading.threads_yield:
        apart = max(apart, _APART_WHEN_SPINNING)
    return least_s + apart * (most_s - least_s), most_s


def _paging(reading: HostReading, workers: Sequence[ThreadTime], work_s: float) -> tuple[float, float]:
    """A fault costs the time that its thread sleeps for the disk, and the kernel's time to read the pages in."""
    faults = reading.major_faults
    if not (faults and workers):
        return 0.0, 0.0
    # Another user's process does not tell what it has read.
    read_bytes = faults * _BYTES_A_FAULT if reading.disk_read_bytes is None else reading.disk_read_bytes
    kernel_s = min(reading.system_s, faults * _KERNEL_S_A_FAULT + read_bytes * _KERNEL_S_A_BYTE)
    # A thread also sleeps while it waits for a GPU, so the disks must have been reading for that long.
    disk_s = faults * _DISK_S_A_FAULT if reading.disk_read_s is None else reading.disk_read_s
    stalls = [min(disk_s, max(0.0, work_s - worker.active_s)) + kernel_s / len(workers) for worker in workers]
    estimate_s, most_s = _any_stalled(reading, stalls, work_s)
    return min(estimate_s, disk_s + kernel_s), min(most_s, disk_s + kernel_s)


def _throttled_s(reading: HostReading, workers: Sequence[ThreadTime]) -> float:
    """A quota stops all threads at once, and the kernel counts that time on each CPU that they were on."""
    cpus = min(len(workers), reading.allowed_cores or len(workers))
    return (reading.throttled_s or 0.0) / max(1, cpus)


def _rivals_s(reading: HostReading, workers: Sequence[ThreadTime]) -> float:
    """Returns the longest that other programs can have held the workers up: as long as they ran on its cores.

    While cores are to spare it is zero. Each waking of a thread counts as a short wait, and many threads add those up.
    """
    others_s = reading.others_cpu_s or 0.0
    wanted_cores = len(workers) + others_s / reading.seconds
    return others_s if wanted_cores >= _SCARCE_SHARE * (reading.allowed_cores or 0) else 0.0


def _is_crowded(reading: HostReading, workers: Sequence[ThreadTime], work_s: float) -> bool:
    """Whether the workers were more than their cores, and so waited for each other."""
    cores = reading.allowed_cores
    if not cores or len(workers) <= cores:
        return False
    wants_more = sum(worker.active_s for worker in workers) > (cores + _CROWDING) * work_s
    return wants_more and sum(worker.waited_s for worker in workers) > _CROWDING * work_s


def delays_of(reading: HostReading, work_s: float, *, is_first_read: bool) -> Delays:
    """Prices a reading in which the server worked for `work_s`. Faults of a file's `is_first_read` are no paging."""
    workers = workers_in(reading)
    paging_s, most_paging_s = (0.0, 0.0) if is_first_read else _paging(reading, workers, work_s)
    quota_s = _throttled_s(reading, workers)
    # Most kernels count the time that a quota holds a thread back as its wait. It is the same time for all of them.
    waits = [max(0.0, worker.waited_s - quota_s) for worker in workers]
    waited_s, most_waited_s = _any_stalled(reading, waits, work_s)
    others_s = _rivals_s(reading, workers)
    threads_s = 0.0
    is_crowded = _is_crowded(reading, workers, work_s)
    if is_crowded:
        # Their waits are then for each other, and lose nothing. What is lost is the kernel's time to switch them.
        cores = reading.allowed_cores or 1
        programs_s = others_s / cores * work_s / reading.seconds
        threads_s = reading.system_s / cores
        most_programs_s = others_s
    else:
        programs_s = min(waited_s, others_s)
        most_programs_s = min(most_waited_s, others_s)

    # The surest figures come first, and the others get what is left of the time.
    found: dict[DelayCause, float] = {"quota": quota_s, "paging": paging_s, "programs": programs_s}
    found["threads"] = threads_s
    lost_s: dict[DelayCause, float] = {}
    for cause, seconds in found.items():
        if (kept_s := min(seconds, work_s - sum(lost_s.values()))) >= _LEAST_SHARE * work_s:
            lost_s[cause] = kept_s
    return Delays(min(work_s, waited_s + quota_s), lost_s, min(work_s, most_programs_s + most_paging_s), is_crowded)
