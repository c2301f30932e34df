"""What a rule concludes, and a conclusion's life over a run."""

from typing import Literal, NamedTuple, get_args

Severity = Literal["info", "warning", "critical"]
Kind = Literal[
    "gpu_lost",
    "gpu_error",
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
    "slower_than_before",
    "context_overflow",
    "prompt_reprocessing",
    "kv_pressure",
    "queueing",
    "pcie_degraded",
    "below_ceiling",
]

SEVERITIES: tuple[Severity, ...] = get_args(Severity)
# Causes stand before their symptoms. Among equal severities, the earlier kind is the headline.
KINDS: tuple[Kind, ...] = get_args(Kind)

Evidence = dict[str, float | int | str | None]


Change = Literal[
    "more context",
    "less context",
    "more streams",
    "fewer streams",
    "more on the GPU",
    "less on the GPU",
    "longer drafts",
    "shorter drafts",
]


class Loss(NamedTuple):
    """Seconds that were lost between two points of an axis that only rises, such as time or a count of samples.

    What lies before the furthest `end` seen so far has been counted. So a running total is `Loss(0, total, total)`.
    """

    start: float
    end: float
    seconds: float


class Verdict(NamedTuple):
    """`since` is when the evidence began, if that is earlier than now."""

    kind: Kind
    severity: Severity
    message: str
    next_step: str
    evidence: Evidence
    since: float | None = None
    # What has happened since shows that the earlier verdicts of the last episode were too grave.
    revises: bool = False
    # The seconds that this episode has cost.
    cost_s: float | None = None
    # With these, the tracker works out `cost_s`, and lowers the severity to "info" while that does not matter.
    losses: tuple[Loss, ...] = ()
    # When its evidence was last new, if that is earlier than now.
    latest_at: float | None = None
    # What `next_step` asks for, and a step that asks for none of it, in case another finding wants the opposite.
    changes: tuple[Change, ...] = ()
    other_step: str | None = None
    # The point of `message`, where its first sentence is too long for 80 columns or does not make it.
    headline: str = ""
    # The shell command that `next_step` names.
    command: str | None = None
    # Its present rates and acceptance come from polls, and not from finished requests.
    is_estimate: bool = False

    @property
    def short(self) -> str:
        """One sentence that fits 80 columns."""
        first, stop, _ = self.message.partition(". ")
        return self.headline or first + stop.rstrip()


class Finding(NamedTuple):
    """One kind on one subject. A repeat adds a span; the last has no end while the finding is open."""

    subject: str
    about_gpu: bool
    verdict: Verdict
    # The verdict on its gravest and costliest episode, which is the one to report.
    worst: Verdict
    spans: tuple[tuple[float, float | None], ...]
    times: int = 1
    # Over all its episodes.
    cost_s: float | None = None
    # It is open, but another finding has much newer evidence.
    is_stale: bool = False

    @property
    def is_open(self) -> bool:
        return self.spans[-1][1] is None

    @property
    def shown(self) -> Verdict:
        return self.verdict if self.is_open else self.worst

    @property
    def rank(self) -> tuple[bool, int, bool, int]:
        """Sorts the headline first."""
        return not self.is_open, -SEVERITIES.index(self.shown.severity), self.is_stale, KINDS.index(self.shown.kind)

    @property
    def rank_in_run(self) -> tuple[int, float, int]:
        """Sorts the gravest of a whole run first, open or not; of equals, the costliest."""
        return -SEVERITIES.index(self.worst.severity), -(self.cost_s or 0.0), KINDS.index(self.worst.kind)
