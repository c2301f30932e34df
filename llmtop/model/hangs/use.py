"""What the processes and GPUs of a server at a standstill are doing."""

from collections.abc import Sequence

from llmtop.model.gpu.card import MAX_GAP_S, Gpu
from llmtop.model.gpu.reading import LOW_DRAW, is_busy
from llmtop.model.hangs.standstill import Use
from llmtop.model.server import Server
from llmtop.records import HostReading
from llmtop_parsers.gpu_sample import GpuSample

# Answering our polls takes less of a core than this. Where a wait for a CPU or the disk cannot be seen, any use may
# be that of a server that is held back.
_RESTING_CORES = 0.05
_RESTING_CORES_UNSEEN_WAITS = 0.01
_RESTING_LOAD = 0.05
# With less of the time that it wants on a CPU, it is the host that stands still.
_LEAST_SHARE = 0.2


def running_share(reading: HostReading | None) -> float:
    """Returns the share of the time that its threads got, of that in which they wanted a CPU."""
    if reading is None:
        return 1.0
    waited_s = sum(thread.waited_s for thread in reading.active_threads or ()) or reading.throttled_s or 0.0
    return reading.cpu_s / (reading.cpu_s + waited_s) if waited_s > _RESTING_CORES * reading.seconds else 1.0


def may_use_gpu(server: Server, gpus: Sequence[Gpu], *, sees_no_gpu: bool) -> bool:
    """`sees_no_gpu` is also true of a card whose driver we cannot read, so the server's own word counts too."""
    return bool(gpus) or not sees_no_gpu or server.launch.loaded.tells_of_gpu


def _is_resting(gpu: GpuSample) -> bool:
    return not is_busy(gpu) if gpu.load is None else gpu.load < _RESTING_LOAD


def _is_computing(gpu: GpuSample) -> bool:
    return bool(gpu.power_w and gpu.limit_w and gpu.power_w >= LOW_DRAW * gpu.limit_w)


def use_of(server: Server, reading: HostReading | None, gpus: Sequence[Gpu], *, has_gpu: bool) -> Use:
    if reading and reading.stopped_pids:
        return "stopped"
    samples = [gpu.sample for gpu in gpus if (server.now or 0.0) - gpu.time <= MAX_GAP_S]
    if reading and (reading.major_faults or reading.disk_read_bytes or running_share(reading) < _LEAST_SHARE):
        return "held"
    if any(map(_is_computing, samples)):
        return "computing"
    if reading is None or reading.cores is None:
        return "unseen"
    least_cores = _RESTING_CORES if reading.knows_waits else _RESTING_CORES_UNSEEN_WAITS
    if reading.cores >= least_cores or running_share(reading) < 1:
        return "busy"
    # With Vulkan, Metal or --rpc, the CPU sleeps all through a batch.
    gpus_rest = all(map(_is_resting, samples)) if samples else not has_gpu
    return "resting" if gpus_rest and "--rpc" not in server.launch.settings else "waiting"
