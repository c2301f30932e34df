"""A comparison of runs, as typed figures. The JSON is this, field for key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from llmtop.figures.catalogue import AGGREGATE, DECODE, SampleFigure
from llmtop.figures.json_form import json_keys
from llmtop.figures.stats import Gain
from llmtop.findings.reported import ReportedFinding
from llmtop.model.host.usage import Disturbance
from llmtop.reports.report import SCHEMA


@json_keys(optional=["comparable"])
class Compared(NamedTuple):
    """One figure in each run, and each run's gain over the first."""

    values: Sequence[float | None]
    gains: Sequence[Gain | None]
    # For a figure that compares only under like work: whether each run's was like the first's.
    comparable: Sequence[bool] | None = None


class MoreWork(NamedTuple):
    """About how much more would settle a question. An engine that lists no requests is measured in seconds of load."""

    requests: int | None
    seconds: int | None


class RankedRate(NamedTuple):
    value: float | None
    low: float | None
    high: float | None
    is_estimate: bool


@dataclass(frozen=True, kw_only=True)
class ComparedRun:
    label: str
    name: str
    # What sets it apart from the others.
    setup: str
    mark: str | None
    model: str | None
    settings: Mapping[str, str]
    started_at: str | None
    time_of_day: str | None
    launches: Sequence[int]
    samples: int
    batches: int
    rate: RankedRate
    wait_is_estimate: bool
    findings: Sequence[ReportedFinding]
    # The keys of the rates that `--fail-below` holds against the first run's.
    gated_by: Sequence[str]
    more_to_settle: MoreWork | None
    disturbance: Disturbance | None = None


class NextDraft(NamedTuple):
    length: int | None
    decode_tps_estimate: float | None
    acceptance_by_position: Sequence[float]
    acceptance_is_estimate: bool
    position_cost_s: float


class ComparedAtDepth(NamedTuple):
    depth: int
    decode_tps: Compared


class ComparedAtConcurrency(NamedTuple):
    streams: int
    decode_tps: Compared
    aggregate_tps: Compared


class SpeculationGain(NamedTuple):
    """The decode rate of the run that drafts over that of the one that does not, at one depth."""

    on: str
    off: str
    depth: int
    gain: float
    low: float | None
    high: float | None
    within_noise: bool | None
    below_one: bool

    @property
    def with_interval(self) -> Gain:
        return Gain(self.gain, self.low, self.high)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    schema: int = SCHEMA
    is_sweep: bool
    runs: Sequence[ComparedRun]
    ranked_by: str
    best: int | None
    tied: Sequence[int]
    conclusion: str
    next_draft: NextDraft | None
    verdicts: Sequence[str]
    warnings: Sequence[str]
    rig: Mapping[str, str]
    rig_differences: Mapping[str, Sequence[str]]
    # Both by the key of a figure in the catalogue.
    overall: Mapping[str, Compared]
    time_per_request: Mapping[str, Compared]
    by_depth: Sequence[ComparedAtDepth]
    by_concurrency: Sequence[ComparedAtConcurrency]
    speculation_by_depth: Sequence[SpeculationGain]
    # Indices into `runs`: those that the host or heat disturbed. With any, there is no `best`.
    spoiled: Sequence[int] = ()

    def is_judged(self, index: int) -> bool:
        """Whether a run is held against the first. It is not if either is spoiled."""
        return 0 not in self.spoiled and index not in self.spoiled

    @property
    def ranking_figure(self) -> SampleFigure:
        return AGGREGATE if self.ranked_by == AGGREGATE.key else DECODE
