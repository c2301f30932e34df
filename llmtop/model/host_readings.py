"""What a reading of the host, or of the GPUs, says of the conditions that a launch worked under."""

from collections.abc import Sequence

from llmtop.model.gpu.card import Gpu
from llmtop.model.gpu.reading import is_held_by_heat
from llmtop.model.host.timeline import Activity
from llmtop.model.host.usage import WorkSums
from llmtop.model.server import Server
from llmtop.records import HostReading


def _activity_of(server: Server) -> Activity:
    return Activity(
        running=server.running,
        active_at=server.active_at,
        busy_s=server.busy_seconds if server.has_log and server.lists_requests else None,
        is_loading=server.phase in ("loading", "waking"),
    )


def _is_of_earlier_launch(server: Server, reading: HostReading) -> bool:
    """Whether the log has moved on to a new process before the process table has."""
    earlier = server.launches.numbered(server.launch.number - 1)
    if server.launch.process or server.lifecycle.loads_on_demand or earlier is None or earlier.process is None:
        return False
    return earlier.process.pids[:1] == reading.pids[:1]


def read_host(server: Server, reading: HostReading) -> None:
    if not server.is_live or not server.host.is_news(reading) or _is_of_earlier_launch(server, reading):
        return
    server.set_time(reading.time)
    usage = server.launch.host
    if usage.first_read_at is None:
        usage.first_read_at = reading.time
        usage.busy_before_s = server.launch.log_totals.busy_seconds
    usage.add_reading(reading, server.host.read(reading, _activity_of(server)), server.ledger.mark)


def read_gpus_at_work(server: Server, gpus: Sequence[Gpu], seconds: float) -> None:
    """Takes the last `seconds` of a server's cards, if it is at work. Ollama tells that only through its CPU use."""
    if not (server.running or (server.running is None and server.host.work_at(server.now))):
        return
    work = WorkSums(gpu_seconds=seconds)
    if any(is_held_by_heat(gpu.sample) for gpu in gpus):
        work.hot_s = seconds
    loads = [gpu.sample.load for gpu in gpus if gpu.sample.load is not None]
    if len(loads) == len(gpus):
        work.gpu_load_seconds = seconds
        # Cards that each hold some layers take turns.
        work.gpu_busy_s = seconds * min(1.0, sum(loads))
    server.launch.host.add_work(work, server.ledger.mark)
