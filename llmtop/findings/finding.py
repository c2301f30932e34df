"""What a rule concludes, and a conclusion's life over a run."""

from typing import Literal, NamedTuple, get_args

Severity = Literal["info", "warning", "critical"]
Kind = Literal[
    "gpu_lost",
    "server_error",
    "server_down",
    "hardware_slowdown",
    "thermal_throttle",
    "power_capped",
    "low_clocks",
    "vram_pressure",
    "partial_offload",
    "acceptance_drop",
    "speculation_ineffective",
    "step_rate_drop",
    "context_overflow",
    "prompt_reprocessing",
    "kv_pressure",
    "queueing",
    "pcie_degraded",
]

SEVERITIES: tuple[Severity, ...] = get_args(Severity)
# Causes stand before their symptoms. Among equal severities, the earlier kind is the headline.
KINDS: tuple[Kind, ...] = get_args(Kind)

Evidence = dict[str, float | int | str | None]


class Verdict(NamedTuple):
    """`since` is when the evidence began, if that is earlier than now."""

    kind: Kind
    severity: Severity
    message: str
    next_step: str
    evidence: Evidence
    since: float | None = None
    # What has happened since shows that the last verdict of this episode was too grave.
    revises: bool = False


class Finding(NamedTuple):
    """One kind on one subject. A repeat adds a span; the last has no end while the finding is open."""

    subject: str
    about_gpu: bool
    verdict: Verdict
    # The gravest verdict so far, which is the one to report.
    worst: Verdict
    spans: tuple[tuple[float, float | None], ...]
    times: int = 1

    @property
    def is_open(self) -> bool:
        return self.spans[-1][1] is None

    @property
    def shown(self) -> Verdict:
        return self.verdict if self.is_open else self.worst

    @property
    def rank(self) -> tuple[bool, int, int]:
        """Sorts the headline first."""
        return not self.is_open, -SEVERITIES.index(self.shown.severity), KINDS.index(self.shown.kind)
