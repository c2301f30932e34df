"""A comparison of runs, as typed figures. The JSON is this, field for key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from llmtop.figures.catalogue import AGGREGATE, DECODE, SampleFigure
from llmtop.figures.json_form import json_keys
from llmtop.figures.stats import Gain
from llmtop.findings.reported import ReportedFinding
from llmtop.records import Disturbance, Ending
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


@json_keys(optional=["parameters", "cells", "failure", "rounds", "dropped"])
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
    # As in a `Side`.
    given_name: str = ""
    completed: int | None = None
    failed: int | None = None
    # Only a benchmark's runs have these. `failure` says why one could not do the whole load.
    parameters: Mapping[str, str] | None = None
    cells: Sequence["Cell"] | None = None
    failure: str | None = None
    # The rounds that count, and whether it was measured no further since it had clearly lost.
    rounds: int | None = None
    dropped: bool | None = None

    @property
    def title(self) -> str:
        return self.given_name or self.label

    @property
    def row_name(self) -> str:
        """Its setup, after its letter if the sentences go by that."""
        if self.given_name or self.cells:
            return self.setup
        return f"{self.label}: {self.setup}" if self.setup else self.label

    @property
    def failed_share(self) -> float:
        return self.failed / (self.failed + (self.completed or 0)) if self.failed else 0.0


class Cell(NamedTuple):
    """One setup's figures at one point of a benchmark's grid. The streams and the depth are as they were asked for."""

    streams: int
    depth: int
    decode_tps: float | None
    aggregate_tps: float | None
    prefill_tps: float | None
    ttft_s: float | None
    # The mean, as the server counted them.
    prompt_tokens: float | None
    acceptance: float | None
    # Where the server tells no times of its own, the prefill rate is the prompt's size over the client's wait.
    prefill_is_estimate: bool
    # In the rate that ranks the runs, over the first run that has one here.
    gain: Gain | None
    failure: str | None


class NextDraft(NamedTuple):
    length: int | None
    decode_tps_estimate: float | None
    acceptance_by_position: Sequence[float]
    acceptance_is_estimate: bool
    # None where the step times lie on no line. Nothing is forecast then.
    position_cost_s: float | None
    # Each length that was tried, with the time of its step.
    step_s: Sequence[tuple[int, float]] = ()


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


@json_keys(optional=["settled", "rounds", "ending", "command"])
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
    # Whether those that tie are shown to be within 5%, and not just too close to tell.
    is_level: bool = False
    workload: str | None = None
    # Only a benchmark has these.
    settled: bool | None = None
    rounds: int | None = None
    ending: Ending | None = None
    command: str | None = None

    def is_judged(self, index: int) -> bool:
        """Whether a run is held against the first. It is not if either is spoiled."""
        return 0 not in self.spoiled and index not in self.spoiled

    @property
    def ranking_figure(self) -> SampleFigure:
        return AGGREGATE if self.ranked_by == AGGREGATE.key else DECODE
