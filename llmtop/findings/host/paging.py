"""The weights or the cache are read back from the disk, or from swap, while the server works."""

from llmtop import units
from llmtop.figures.placement import has_weights_on_cpu
from llmtop.findings.advice import advice_for
from llmtop.findings.context import ServerContext
from llmtop.findings.finding import Evidence, Verdict, Wish
from llmtop.findings.host.window import costly_stretch, latest_work, priced, share_words
from llmtop.findings.wording import Tense, Words
from llmtop.model.server import Server
from llmtop.records import HostReading

# With less than this share of its memory in swap, that is not what it reads back.
_SWAPPED_SHARE = 0.05


def _needed_bytes(context: ServerContext) -> int:
    """Returns the least memory that it needs: the most that it has held, or its weights on the CPU."""
    launch = context.server.launch
    shape = launch.shape
    weights = 0
    if shape and has_weights_on_cpu(launch, shape):
        weights = shape.cpu_weights_bytes or 0
    if shape and not context.gpus and not launch.loaded.lists_devices:
        weights = shape.weights_bytes or 0
    return max(context.server.host.most_held_bytes, weights)


def _room_bytes(reading: HostReading) -> int | None:
    """Returns the most memory that it could have. Linux counts mapped files as available, though they are in use."""
    available = reading.machine.available_bytes
    if available is None:
        return reading.memory_limit_bytes
    room = available + reading.memory_bytes - (reading.mapped_bytes or 0)
    return min(room, reading.memory_limit_bytes or room)


def paging(context: ServerContext) -> Verdict | None:
    server = context.server
    window = latest_work(server)
    stretch = costly_stretch(window, "paging", context.settings.paging) if window else None
    if stretch is None:
        return None
    latest = stretch.latest
    needed = _needed_bytes(context)
    room = _room_bytes(latest)
    # It may need more than it has ever held, so this is a lower bound.
    lacking = needed - room if room is not None and needed > room else None
    is_limited = room is not None and room == latest.memory_limit_bytes
    is_from_swap = (latest.swapped_bytes or 0) > _SWAPPED_SHARE * needed
    read_rate = stretch.usual_rate(lambda work: work.reading.disk_read_bytes) or None
    evidence: Evidence = {
        "lost_share": stretch.share("paging"),
        "major_faults_per_s": stretch.usual_rate(lambda work: work.reading.major_faults),
        "disk_read_bytes_per_s": read_rate,
        "swapped_bytes": latest.swapped_bytes,
        "lacking_bytes": lacking,
    }
    share = share_words(context, stretch.share("paging"))

    def words(tense: Tense) -> Words:
        what = "its memory back from swap" if is_from_swap else "its weights from the disk"
        point = f"The server {tense('reads', 'read')} {what}"
        at = f", at {units.size(read_rate)}/s" if read_rate else ""
        message = f"{point} as it {tense('works', 'worked')}{at}, which {tense('takes', 'took')} {share} of its time."
        if is_from_swap:
            message += f" {units.size(latest.swapped_bytes)} of it {tense('is', 'was')} in swap."
        if lacking:
            limit = "its limit" if is_limited else "the machine"
            message += (
                f" At least ~{units.size(lacking)} {tense('is', 'was')} lacking: it {tense('needs', 'needed')} "
                f"~{units.size(needed)}, and {limit} {tense('leaves', 'left')} it {units.size(room)}."
            )
        return Words(message, f"{point}: {share} of its time.")

    step = _next_step(server, lacks_memory=bool(lacking), is_limited=is_limited)
    verdict = priced("paging", words, step, evidence, stretch, ["paging"])
    if lacking:
        return verdict
    return verdict._replace(wishes=(Wish("locked memory"),), other_step="Stop what pushes it out of memory.")


def _next_step(server: Server, *, lacks_memory: bool, is_limited: bool) -> str:
    if lacks_memory and is_limited:
        return "Raise the memory limit (--memory in Docker, MemoryMax in a unit), or use a smaller quantisation."
    advice = advice_for(server.engine)
    if lacks_memory or advice.lock_memory is None:
        return advice.free_memory
    return f"The model seems to fit, so keep it in memory with {advice.lock_memory}, or stop what pushes it out."
