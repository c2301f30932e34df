"""What a rule concludes, and a conclusion's life over a run."""

from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from llmtop_compat import keep_old_names
from llmtop_parsers.fix import Fix

if TYPE_CHECKING:
    from llmtop.findings.registry import Evidence as Evidence
    from llmtop.findings.registry import Kind as Kind
else:
    # The registry lists the kinds and the evidence's keys. It imports the rules, so only mypy reads it from here.
    Evidence = dict
    Kind = str

Severity = Literal["info", "warning", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)

# What a next step asks for, so that two steps do not pull one setting both ways.
Change = Literal[
    "more context",
    "less context",
    "more streams",
    "fewer streams",
    "more on the GPU",
    "less on the GPU",
    "longer drafts",
    "shorter drafts",
    "more prompt cache",
    "less prompt cache",
]


# The rows of `fixes/remedies.py`. The history keeps these names.
RemedyName = Literal[
    "more context",
    "less context",
    "larger cache",
    "more slots",
    "smaller cache",
    "common cache types",
    "more prompt cache",
    "no prompt cache",
    "cache lookups",
    "prompt reuse",
    "whole window",
    "closer checkpoints",
    "smaller batches",
    "fewer threads",
    "shorter drafts",
    "no drafts",
    "fitted layers",
    "locked memory",
    "CUDA graphs",
    "staying loaded",
]


class Wish(NamedTuple):
    """A remedy that a rule asks for. `fixes/` works out whether this launch can have it, and with which flags."""

    remedy: RemedyName
    # In the remedy's own unit, such as tokens or streams.
    need: int | None = None
    # The tokens by which a conversation grows in a turn.
    growth: int = 0


class Loss(NamedTuple):
    """Seconds that were lost between two points of an axis that only rises, such as time or a count of samples.

    What lies before the furthest `end` seen so far has been counted. So a running total is `Loss(0, total, total)`.
    """

    start: float
    end: float
    seconds: float


class Verdict(NamedTuple):
    """What a rule concludes now."""

    kind: Kind
    severity: Severity
    message: str
    next_step: str
    evidence: Evidence
    # When the evidence began, if that is earlier than now.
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
    # `message` and `headline` for when it has cleared, where they differ. `wording.tensed` fills them in.
    past_message: str = ""
    past_headline: str = ""
    # How bad it is, to compare with others of its kind: the larger, the worse. A finding keeps its worst.
    # It is empty where the figures are sums, of which the latest says most.
    reading: tuple[float, ...] = ()
    # The number of its launch, where that may not be the current one.
    launch: int | None = None
    # The number of the series of incidents that it tells of. Each series is one episode.
    series: int | None = None
    # Its losses are only the part of its cost that can be measured, so small ones do not make it a note.
    costs_more: bool = False
    # Its latest loss is felt, however small a share of the launch it is.
    matters_anyway: bool = False
    # The remedies to try, the best first. The step made from one replaces `next_step`, and ends with `other_step`.
    wishes: tuple[Wish, ...] = ()
    # The change to the launch that `next_step` names.
    fix: Fix | None = None

    @property
    def gravity(self) -> int:
        return SEVERITIES.index(self.severity)

    def in_the_past(self) -> "Verdict":
        return self._replace(message=self.past_message or self.message, headline=self.past_headline or self.headline)

    @property
    def short(self) -> str:
        """One sentence that fits 80 columns."""
        first, stop, _ = self.message.partition(". ")
        return self.headline or first + stop.rstrip()


class Finding(NamedTuple):
    """One kind on one launch or GPU. A repeat adds a span; the last has no end while the finding is open."""

    subject: str
    about_gpu: bool
    verdict: Verdict
    # The worst reading of its gravest and costliest episode, which is the one to report.
    worst: Verdict
    spans: tuple[tuple[float, float | None], ...]
    times: int = 1
    # Over all its episodes.
    cost_s: float | None = None
    # It is open, but another finding has much newer evidence.
    is_stale: bool = False
    # The number of its launch. None for a GPU's, where that launch is no longer kept, and where it covers several.
    launch: int | None = None
    # How many launches it covers. Only the oldest findings of a kind that many launches had are joined into one.
    launches: int = 1
    # Its kind's place in the registry.
    order: int = 0

    def costing(self, cost_s: float | None) -> "Finding":
        """Returns it with this cost in all, which no episode's can be above."""

        def bounded(verdict: Verdict) -> Verdict:
            if cost_s is None or verdict.cost_s is None:
                return verdict._replace(cost_s=None)
            return verdict._replace(cost_s=cost_s if self.times == 1 else min(cost_s, verdict.cost_s))

        return self._replace(verdict=bounded(self.verdict), worst=bounded(self.worst), cost_s=cost_s)

    @property
    def is_open(self) -> bool:
        return self.spans[-1][1] is None

    @property
    def shown(self) -> Verdict:
        return self.verdict if self.is_open else self.worst

    @property
    def rank(self) -> tuple[bool, int, bool, int]:
        """Sorts the headline first."""
        return not self.is_open, -self.shown.gravity, self.is_stale, self.order

    @property
    def rank_in_run(self) -> tuple[int, float, int, int]:
        """Sorts the gravest of a whole run first, open or not; of equals, the costliest, and then the latest."""
        return (
            -self.worst.gravity,
            -round(self.cost_s or 0.0, 1),
            self.order,
            1 if self.launch is None else -self.launch,
        )


keep_old_names(__name__)
