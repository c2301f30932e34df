"""A run that is far below its ceiling. The ceiling is a bound and no promise, so this is never more than a note."""

from collections.abc import Collection
from itertools import islice

from llmtop import units
from llmtop.figures.ceiling import Ceiling, ceiling_of, loads_of
from llmtop.findings.context import ServerContext
from llmtop.findings.finding import Evidence, Verdict
from llmtop.findings.wording import Tense, Words, tensed
from llmtop.model.gpu.card import Gpu
from llmtop.model.launches.launch import Launch
from llmtop.model.requests.request import Request
from llmtop.model.server import Server

# Healthy dense runs that users published reach 22% to 66% of their ceiling, and mixtures of experts 7% to 51%.
_FAR_BELOW = 0.15
# Experts are read in small pieces, and a step that drafts and verifies does several passes.
_EXPERTS_ALLOWANCE = 1.5
_DRAFTS_ALLOWANCE = 2.0
# Launching kernels and sampling take time whatever the model's size, which tells on a fast card.
_STEP_OVERHEAD_S = 0.01
# The steps of a smaller model are all overhead.
_LEAST_STEP_BYTES = 512 << 20
# It is judged on this many steps or more, in those of the last few requests that ran alone.
_LEAST_STEPS = 100
_RECENT_REQUESTS = 8
_CHECKS = (
    "Check in order: that every layer and the KV cache are on the GPU; that VRAM does not spill into system memory; "
    "the card's clocks, power limit and heat; other work on the GPU or the CPU; that flash attention is on; "
    "a newer build, or another backend."
)


def _recent_alone(server: Server) -> list[Request]:
    """Returns the latest requests that ran alone. Beside others, a step also waits for their prompts and their sums."""
    recent = islice(reversed(server.requests), _RECENT_REQUESTS)
    return [one for one in recent if one.launch == server.launch.number and one.peak_streams == 1 and one.steps]


def _recent_ceiling(server: Server, gpus: Collection[Gpu]) -> Ceiling | None:
    requests = _recent_alone(server)
    paces = [request.pace for request in requests if request.pace]
    steps = sum(pace.steps or 0 for pace in paces)
    if steps < _LEAST_STEPS:
        return None
    reached = steps / sum(pace.stream_seconds for pace in paces)
    ceiling = ceiling_of(server.launch, [gpu.sample for gpu in gpus], loads_of(requests), reached)
    return ceiling if ceiling and ceiling.share else None


def _is_far_below(ceiling: Ceiling, launch: Launch) -> bool:
    size = ceiling.bytes_per_step or 0
    if size < _LEAST_STEP_BYTES or not ceiling.steps_per_s or not ceiling.reached_steps_per_s:
        return False
    slowest_s = 1 / (_FAR_BELOW * ceiling.steps_per_s) + _STEP_OVERHEAD_S
    shape = launch.shape
    reads_a_part = shape and (ceiling.weights_read_bytes or 0) < (shape.weights_bytes or 0) / 2
    if launch.loaded.facts.experts or reads_a_part:
        if shape and shape.source == "log":
            # A log gives only a loose lower bound on the active experts' bytes, so the share reads too low.
            return False
        slowest_s *= _EXPERTS_ALLOWANCE
    if launch.log_totals.drafted:
        slowest_s *= _DRAFTS_ALLOWANCE
    return 1 / ceiling.reached_steps_per_s > slowest_s


def _evidence(ceiling: Ceiling) -> Evidence:
    return {"ceiling_steps_per_s": ceiling.steps_per_s, "ceiling_share": ceiling.share}


def _note(ceiling: Ceiling) -> Verdict:
    rates = f"{units.rate(ceiling.reached_steps_per_s)} of {units.rate(ceiling.steps_per_s, estimated=True)} steps/s"

    def words(tense: Tense) -> Words:
        share = f"only ~{ceiling.share:.0%} of what the memory's bandwidth"
        point = f"Decode {tense('reaches', 'reached')} {share} {tense('allows', 'allowed')}"
        return Words(f"{point}: {rates}.", f"{point}.")

    evidence = _evidence(ceiling)
    evidence["steps_per_s"] = ceiling.reached_steps_per_s
    return tensed("below_ceiling", "info", words, _CHECKS, evidence)._replace(reading=(-(ceiling.share or 0.0),))


class _RecentCeiling:
    """One server's recent requests against its ceiling. That is worked out only when it can have changed."""

    def __init__(self) -> None:
        self.ceiling: Ceiling | None = None
        self.note: Verdict | None = None
        self._seen: tuple[int, int, int] | None = None

    def update(self, server: Server, gpus: Collection[Gpu]) -> None:
        launch = server.launch
        seen = launch.number, launch.log_totals.completed, len(gpus)
        if seen == self._seen:
            return
        self._seen = seen
        ceiling = _recent_ceiling(server, gpus)
        self.ceiling = ceiling
        self.note = _note(ceiling) if ceiling and _is_far_below(ceiling, launch) else None


def _recent(context: ServerContext) -> _RecentCeiling | None:
    """Returns the server's recent requests against its ceiling, or None if no GPU is in sight."""
    if not (context.gpus or context.server.launch.loaded.lists_devices):
        return None
    recent = context.state(_RecentCeiling)
    recent.update(context.server, context.gpus)
    return recent


def below_ceiling(context: ServerContext) -> Verdict | None:
    """Notes a step rate that is far below the ceiling, unless a warning already tells of the speed."""
    recent = _recent(context)
    return recent.note if recent and not context.speed_warnings else None


def ceiling_evidence(context: ServerContext) -> Evidence:
    recent = _recent(context)
    return _evidence(recent.ceiling) if recent and recent.ceiling else {}
