"""A run that is far below its ceiling. The ceiling is a bound and no promise, so this is never more than a note."""

from collections.abc import Collection, Sequence
from itertools import islice

from llmtop import units
from llmtop.figures.ceiling import Ceiling, ceiling_of, loads_of
from llmtop.findings.finding import Evidence, Kind, Verdict
from llmtop.model.gpu.card import Gpu
from llmtop.model.launches.launch import Launch
from llmtop.model.requests.request import Request
from llmtop.model.server import Server

# The slowest healthy dense runs that users published reach half as much again.
_FAR_BELOW = 0.15
# Experts are read in small pieces, and a step that drafts and verifies does several passes.
_EXPERTS_ALLOWANCE = 1.5
_DRAFTS_ALLOWANCE = 2.0
# Launching kernels and sampling take time whatever the model's size, which tells on a fast card.
_STEP_OVERHEAD_S = 0.01
# The steps of a smaller model are all overhead.
_LEAST_STEP_BYTES = 512 << 20
_LEAST_STEPS = 100
_RECENT_REQUESTS = 8
# The findings on speed. Beside one of these, the ceiling is evidence.
_ON_SPEED: tuple[Kind, ...] = (
    "hardware_slowdown",
    "thermal_throttle",
    "power_capped",
    "low_clocks",
    "vram_pressure",
    "partial_offload",
    "step_rate_drop",
    "slower_than_before",
)
_CHECKS = (
    "Check in order: that every layer and the KV cache are on the GPU; that VRAM does not spill into system memory; "
    "the card's clocks, power limit and heat; other work on the GPU or the CPU; that flash attention is on; "
    "a newer build, or another backend."
)


def _recent_alone(server: Server) -> list[Request]:
    """Beside other streams, a step also waits for their prompts and their sums, and so says little."""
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
    point = f"Decode reaches only ~{ceiling.share:.0%} of what the memory's bandwidth allows"
    rates = f"{units.rate(ceiling.reached_steps_per_s)} of {units.rate(ceiling.steps_per_s, estimated=True)} steps/s"
    evidence = _evidence(ceiling) | {"steps_per_s": ceiling.reached_steps_per_s}
    return Verdict("below_ceiling", "info", f"{point}: {rates}.", _CHECKS, evidence, headline=f"{point}.")


class CeilingWatch:
    """Holds one server's recent requests against its ceiling. That is worked out only when it can have changed."""

    def __init__(self) -> None:
        self._seen: tuple[int, int, int] | None = None
        self._ceiling: Ceiling | None = None
        self._note: Verdict | None = None

    def update(self, server: Server, gpus: Collection[Gpu]) -> None:
        launch = server.launch
        seen = launch.number, launch.log_totals.completed, len(gpus)
        if seen == self._seen:
            return
        self._seen = seen
        ceiling = _recent_ceiling(server, gpus)
        self._ceiling = ceiling
        self._note = _note(ceiling) if ceiling and _is_far_below(ceiling, launch) else None

    def with_evidence(self, verdicts: list[Verdict]) -> list[Verdict]:
        if self._ceiling is None:
            return verdicts
        evidence = _evidence(self._ceiling)
        return [one._replace(evidence=one.evidence | evidence) if one.kind in _ON_SPEED else one for one in verdicts]

    def note(self, others: Sequence[Verdict]) -> Verdict | None:
        """None beside a warning that already tells of the speed."""
        if self._note is None or any(one.kind in _ON_SPEED and one.severity != "info" for one in others):
            return None
        return self._note
