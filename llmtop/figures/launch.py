"""The figures of one launch, or of several together. Each field is a key of the JSON report.

Totals, the time account and the cache cover every request. Rates, spreads and breakdowns cover the samples that are
kept, after any warm-up.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from llmtop.figures.ceiling import Ceiling
from llmtop.figures.context_room import Fit
from llmtop.figures.host import HostFigures
from llmtop.figures.json_form import json_keys
from llmtop.figures.latency import Latency
from llmtop.figures.requests import Pooled
from llmtop.figures.stats import Spread
from llmtop.figures.time_account import TimeAccount
from llmtop.model.launches.setup import Setup
from llmtop.model.requests.totals import Totals
from llmtop.model.speed.decode_pace import counted_steps
from llmtop.model.speed.drafting import is_synthetic
from llmtop.records import Disturbance
from llmtop_parsers.events import CacheAction, EngineName, Facts, Offload


class Rig(NamedTuple):
    build: str | None
    slots: int | None
    slot_context: int | None
    speculative: bool | None
    drafter: str | None
    draft_length: int | None
    weights_bytes: int | None
    offload: Offload | None
    # The indices of its GPUs, and the address that they were read from if they are another machine's.
    gpus: Sequence[int]
    gpu_url: str | None

    @property
    def has_synthetic_acceptance(self) -> bool:
        return is_synthetic(self.drafter)


@json_keys(optional=["pools_unlike_launches"])
@dataclass(frozen=True, kw_only=True)
class Overall(Pooled):
    is_estimate: bool
    # The time in which any request ran, which the aggregate rates are over.
    busy_s: float | None
    aggregate_prefill_tps: float | None
    requests_per_s: float | None
    bandwidth_share: float | None
    mean_power_w: float | None
    joules_per_token: float | None
    # Only a whole server has it.
    pools_unlike_launches: bool | None = None


@dataclass(frozen=True, kw_only=True)
class AtDepth(Pooled):
    depth: int
    median_prompt_tokens: float | None
    streams: int | None
    # Of the shallowest band's decode rate.
    rate_kept: float | None


@dataclass(frozen=True, kw_only=True)
class AtConcurrency(Pooled):
    streams: int


@dataclass(frozen=True, kw_only=True)
class AtPowerLimit(Pooled):
    power_limit_w: int
    mean_power_w: float | None
    joules_per_token: float | None
    # Of the highest limit's step rate, at a like load.
    rate_kept: float | None


@dataclass(frozen=True, kw_only=True)
class UnderMark(Pooled):
    mark: str | None


@json_keys(optional=["events"])
class CacheUse(NamedTuple):
    hit_rate: float | None = None
    missed_tokens: int | None = None
    seconds_lost: float | None = None
    # Only a whole server has them.
    events: Mapping[CacheAction, int] | None = None


class DeviceMemory(NamedTuple):
    device: str
    weights_bytes: int | None
    kv_bytes: int | None
    compute_bytes: int | None


class ModelSizes(NamedTuple):
    weights_bytes: int | None
    bytes_per_step: int | None
    kv_bytes_per_token: int | None
    source: str | None


@dataclass(frozen=True, kw_only=True)
class LaunchFigures:
    """The figures of one launch, or of several together.

    Of several, the model, the settings and the rig are the last one's, and the start is the first's.
    """

    engine: EngineName | None
    model: str | None
    started_at: str | None
    time_of_day: str | None
    settings: Mapping[str, str]
    given_flags: Sequence[str] | None
    rig: Rig
    has_work: bool
    running: int
    totals: Totals
    time: TimeAccount
    # By the key of each figure in the catalogue that single samples have.
    statistics: Mapping[str, Spread | None]
    overall: Overall
    latency_s: Mapping[str, Latency]
    acceptance_by_position: Sequence[float]
    cache: CacheUse
    by_depth: Sequence[AtDepth]
    by_concurrency: Sequence[AtConcurrency]
    by_power_limit: Sequence[AtPowerLimit]
    by_mark: Sequence[UnderMark]
    memory: Sequence[DeviceMemory]
    model_file: ModelSizes
    ceiling: Ceiling
    fits: Fit | None
    all_flags_read: bool = True
    host: HostFigures | None = None
    disturbance: Disturbance | None = None

    @property
    def setup(self) -> Setup:
        rig = self.rig
        facts = Facts(
            engine=self.engine,
            model=self.model,
            build=rig.build,
            slots=rig.slots,
            slot_context=rig.slot_context,
            speculative=rig.speculative,
            drafter=rig.drafter,
            draft_length=rig.draft_length,
        )
        return Setup(facts, self.settings, self.given_flags, self.all_flags_read)

    @property
    def generated_tokens(self) -> int:
        """The tokens that it generated, counted or else estimated."""
        return self.totals.generated_tokens or self.totals.generated_tokens_estimate or 0

    @property
    def tokens_per_step_in_totals(self) -> float | None:
        """Estimates tokens/step over all the work, for when the samples cover only its steady part."""
        accepted = self.totals.draft_accepted or 0
        tokens = self.generated_tokens
        steps = counted_steps(tokens, accepted, None)
        return tokens / steps if accepted and steps else None


@dataclass(frozen=True, kw_only=True)
class SetupFigures(LaunchFigures):
    """Launches that are alike, together."""

    # Indices into the server's launches.
    launches: Sequence[int]
