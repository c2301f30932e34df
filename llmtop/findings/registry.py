"""Every kind of finding, and every figure that one gives as evidence.

To add a kind, write its rule, name it in `Kind`, give it a row in `_row`, and list any new figure in `Evidence`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypedDict, get_args

from llmtop.findings.context import GpuContext, ServerContext
from llmtop.findings.cost import CostPart, CostThreshold
from llmtop.findings.finding import Finding, Verdict
from llmtop.findings.fixes.improved import improved, while_it_holds
from llmtop.findings.gpu.clocks import low_clocks, pcie_degraded
from llmtop.findings.gpu.errors import gpu_error, gpu_lost
from llmtop.findings.gpu.memory import vram_pressure
from llmtop.findings.gpu.power import power_capped, with_measured_cost
from llmtop.findings.gpu.throttling import hardware_slowdown, thermal_throttle
from llmtop.findings.host.contention import cpu_contention
from llmtop.findings.host.paging import paging
from llmtop.findings.server.attention import attention_on_cpu
from llmtop.findings.server.capacity import context_overflow, kv_pressure
from llmtop.findings.server.costly_settings import costly_setting, prefix_cache_misses
from llmtop.findings.server.failures import server_down, server_error, with_what_followed
from llmtop.findings.server.filling import context_filling, unless_overtaken
from llmtop.findings.server.hang import server_hung
from llmtop.findings.server.incidents import with_all_refusals, with_unaccounted_work
from llmtop.findings.server.long_prompt import long_prompt, with_all_long_prompts
from llmtop.findings.server.offload import partial_offload
from llmtop.findings.server.reloads import model_reloads, unless_rare
from llmtop.findings.server.reprocessing import prompt_reprocessing, with_final_totals
from llmtop.findings.server.stalls import decode_stalls, slow_cache_saves, with_all_saves, with_all_stalls
from llmtop.findings.server.waiting import queueing
from llmtop.findings.speed.acceptance import acceptance_drop
from llmtop.findings.speed.ceiling import below_ceiling, ceiling_evidence
from llmtop.findings.speed.slower import slower_than_before, unless_the_host_explains
from llmtop.findings.speed.speculation import speculation_ineffective, with_final_positions
from llmtop.findings.speed.step_rate import step_rate_drop
from llmtop.model.launches.launch import Launch

# Causes stand before their symptoms. Rules run in this order, and among equal severities the earlier has the headline.
Kind = Literal[
    "gpu_lost",
    "gpu_error",
    "server_error",
    "server_down",
    "server_hung",
    "hardware_slowdown",
    "thermal_throttle",
    "power_capped",
    "low_clocks",
    "vram_pressure",
    "paging",
    "cpu_contention",
    "partial_offload",
    "attention_on_cpu",
    "acceptance_drop",
    "speculation_ineffective",
    "step_rate_drop",
    "slower_than_before",
    "context_overflow",
    "context_filling",
    "model_reloads",
    "prompt_reprocessing",
    "kv_pressure",
    "slow_cache_saves",
    "decode_stalls",
    "queueing",
    "costly_setting",
    "prefix_cache_misses",
    "long_prompt",
    "pcie_degraded",
    "below_ceiling",
    "improved",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
# A sweep stops its servers and changes their speed on purpose, and its ranking says what came of that.
CAUSED_BY_SWEEPS: frozenset[Kind] = frozenset({"server_down", "slower_than_before", "step_rate_drop", "improved"})
# The load of `llmtop bench` keeps the cache from serving it, and holds no conversation.
CAUSED_BY_UNCACHED_LOAD: frozenset[Kind] = frozenset({"prompt_reprocessing", "prefix_cache_misses", "context_filling"})


class Evidence(TypedDict, total=False):
    """The figures behind a verdict, under their JSON keys. Kinds share them, so that a key has one meaning."""

    # Speed and drafts
    acceptance: float | None
    changed: str | None
    drafts: int
    earlier_days: int
    steps: int
    acceptance_per_token: float
    accepted: float
    ceiling_share: float | None
    ceiling_steps_per_s: float | None
    decode_tps: float
    drafted: float
    drafted_by_statistics: float
    drafted_tps: float
    earlier: str
    earlier_decode_tps: float
    earlier_prefill_tps: float
    from_depth: int
    positions: int
    prefill_tps: float
    requests_without_drafts: int
    slot: int
    steps_per_s: float | None
    streams: int
    supported: str
    tokens_per_step: float | None
    undrafted_tps: float
    useful_positions: int
    usual_acceptance: float | None
    usual_acceptance_per_token: float
    usual_steps_per_s: float | None
    usual_tokens_per_step: float | None

    # GPUs
    all_xids: str
    clock_mhz: float | None
    default_limit_w: float | None
    limit_w: float | None
    max_clock_mhz: float | None
    max_limit_w: float | None
    memory_used_bytes: int
    power_w: float | None
    rate_kept: float
    share: float
    temperature_c: float | None
    best_link: str
    link: str
    max_memory_clock_mhz: float | None
    memory_clock_mhz: float | None
    memory_free_bytes: int
    memory_total_bytes: int
    rate_kept_high: float | None
    rate_kept_low: float | None
    share_at_limit: float
    spill: str
    spilled_bytes: int | None
    xid: int

    # The host
    allowed_cores: int | None
    disk_read_bytes_per_s: float | None
    lost_share: float
    workers: int
    bound_by: str | None
    busiest: str | None
    host_seen: bool
    lacking_bytes: int | None
    major_faults_per_s: float
    quota_cores: float | None
    swapped_bytes: int | None

    # Errors, context, cache, queue and placement
    layers_asked: str | None
    mean_wait_s: float | None
    prompt_tokens: int | None
    queued_s: float
    seconds: float
    shifts: int
    slot_context: int | None
    slots: int | None
    tokens: int
    cache_save_s: float
    cause: str | None
    cause_is_stated: bool
    context_tokens: int
    during: str | None
    failed: int
    graph_splits: int | None
    growth_tokens: int
    hit_rate: float
    kv_usage: float | None
    longest_s: float
    no_progress_s: float
    on_gpu: int
    other_cause: str | None
    peak_queued: int
    preemptions: int
    process: str
    prompts_cut: int
    purges: int
    queued: float | None
    refused: int
    reloads: int
    replies_cut: int
    reply_tokens: int
    requests: int
    retries: int
    routes: str
    seconds_in_doubt: float
    seconds_lost: float
    share_of_busy: float
    share_of_decode: float
    stalled_s: float
    total: int
    turns_left: int
    unit: str
    unused_gpu: str
    usual_reply_tokens: int

    # Fixes: the kinds of finding that are gone, and the changes that were not enough
    mended: str
    tried: str


# A slower launch or a costly drafter lasts, so its cost need not pile up for long.
_USUAL = CostThreshold(of_launch=0.04, of_window=0.05, window_s=300.0)
# A drop is told only once text and load are ruled out, and its cost leaves out all that they might explain.
_DROP = CostThreshold(of_launch=0.02, of_window=0.02, window_s=300.0)
# The kernel's counters price these, so they need no baseline, and are told a little before the drop that they cause.
_HOST = CostThreshold(of_launch=0.02, of_window=0.015, window_s=300.0)
# One long prompt that is read again fills much of a few minutes, and is forgotten in an hour. Healthy agents
# lose up to 5% to new chats and summaries, and those with a fault 15% or more.
_REREADS = CostThreshold(of_launch=0.08, of_window=0.25, window_s=600.0)
# A server that loads on demand is bound to reload now and then. Past a tenth of the clients' time it is felt.
_RELOADS = CostThreshold(of_launch=0.1, of_window=0.25, window_s=600.0)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Row:
    # What the screen calls it.
    title: str
    # Its rule runs only while its subject is at work, or has just been.
    needs_work: bool = True
    # It tells of a low step rate. On a GPU, that makes its warning a cause of the server's.
    is_on_speed: bool = False
    # From where its losses make it a warning.
    threshold: CostThreshold = _USUAL
    # A note that has the headline while no warning does.
    is_news: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class ServerRow(_Row):
    rule: Callable[[ServerContext], Verdict | None]
    cost_part: CostPart = "busy"
    # Its rule runs only once the host has been read, which spares a long saved log the calls.
    needs_host: bool = False
    # It outlasts its evidence by a few seconds, so that it does not flap.
    is_held: bool = True
    # It is about the server as a whole: a new launch neither ends it nor begins another.
    spans_launches: bool = False
    # For a kind that quotes its launch's totals: brings a finding up to date with them, or withdraws it.
    restate: Callable[[Finding, ServerContext, Launch], Finding | None] | None = None
    # Figures that it adds to the evidence of the kinds that are on speed.
    speed_evidence: Callable[[ServerContext], Evidence] | None = None

    def can_run(self, *, has_work: bool, has_host: bool) -> bool:
        return (has_work or not self.needs_work) and (has_host or not self.needs_host)


@dataclass(frozen=True, slots=True, kw_only=True)
class GpuRow(_Row):
    rule: Callable[[GpuContext], Verdict | None]
    # Adds to a finding what the run has shown since its verdicts.
    restate: Callable[[Finding, GpuContext], Finding] | None = None


def _host_row(title: str, rule: Callable[[ServerContext], Verdict | None], *, needs_host: bool) -> ServerRow:
    # The host's readings show work by themselves, also where no other source does until a request ends.
    return ServerRow(
        title=title,
        rule=rule,
        needs_work=False,
        is_on_speed=True,
        threshold=_HOST,
        cost_part="clock",
        needs_host=needs_host,
    )


def _row(kind: Kind) -> ServerRow | GpuRow:  # noqa: C901
    """The table. It is a `match`, and no dict, so that mypy reports a kind with no row as a missing return."""
    match kind:
        case "gpu_lost":
            return GpuRow(title="GPU lost", rule=gpu_lost, needs_work=False)
        case "gpu_error":
            return GpuRow(title="GPU error", rule=gpu_error, needs_work=False)
        case "server_error":
            return ServerRow(title="Server error", rule=server_error, needs_work=False, restate=with_what_followed)
        case "server_down":
            return ServerRow(title="Server down", rule=server_down, needs_work=False, is_held=False)
        case "server_hung":
            return ServerRow(title="Server hung", rule=server_hung, needs_work=False, is_held=False)
        case "hardware_slowdown":
            return GpuRow(title="Hardware slowdown", rule=hardware_slowdown, is_on_speed=True)
        case "thermal_throttle":
            return GpuRow(title="Too hot", rule=thermal_throttle, is_on_speed=True)
        case "power_capped":
            return GpuRow(
                title="Power cap",
                rule=power_capped,
                needs_work=False,
                is_on_speed=True,
                restate=with_measured_cost,
            )
        case "low_clocks":
            return GpuRow(title="Low clocks", rule=low_clocks, is_on_speed=True)
        case "vram_pressure":
            return GpuRow(title="VRAM nearly full", rule=vram_pressure, is_on_speed=True)
        case "paging":
            return _host_row("Paging", paging, needs_host=True)
        case "cpu_contention":
            return _host_row("CPU contention", cpu_contention, needs_host=False)
        case "partial_offload":
            return ServerRow(title="Model on the CPU", rule=partial_offload, needs_work=False, is_on_speed=True)
        case "attention_on_cpu":
            return ServerRow(title="Slow attention", rule=attention_on_cpu, needs_work=False, is_on_speed=True)
        case "acceptance_drop":
            return ServerRow(title="Acceptance drop", rule=acceptance_drop, threshold=_DROP, cost_part="decode")
        case "speculation_ineffective":
            return ServerRow(
                title="Speculation not paying",
                rule=speculation_ineffective,
                cost_part="decode",
                restate=with_final_positions,
            )
        case "step_rate_drop":
            return ServerRow(
                title="Slower steps",
                rule=step_rate_drop,
                is_on_speed=True,
                threshold=_DROP,
                cost_part="decode",
            )
        case "slower_than_before":
            return ServerRow(
                title="Slower than before",
                rule=slower_than_before,
                is_on_speed=True,
                restate=unless_the_host_explains,
            )
        case "context_overflow":
            return ServerRow(
                title="Context overflow", rule=context_overflow, needs_work=False, restate=with_all_refusals
            )
        case "context_filling":
            return ServerRow(
                title="Context nearly full",
                rule=context_filling,
                needs_work=False,
                is_held=False,
                is_news=True,
                restate=unless_overtaken,
            )
        case "model_reloads":
            return ServerRow(
                title="Model reloads",
                rule=model_reloads,
                needs_work=False,
                threshold=_RELOADS,
                spans_launches=True,
                restate=unless_rare,
            )
        case "prompt_reprocessing":
            return ServerRow(
                title="Prompts read again",
                rule=prompt_reprocessing,
                threshold=_REREADS,
                restate=with_final_totals,
            )
        case "kv_pressure":
            return ServerRow(title="KV cache full", rule=kv_pressure, needs_work=False, restate=with_unaccounted_work)
        case "slow_cache_saves":
            return ServerRow(
                title="Slow cache saves",
                rule=slow_cache_saves,
                threshold=_REREADS,
                cost_part="clock",
                restate=with_all_saves,
            )
        case "decode_stalls":
            return ServerRow(title="Replies stalled", rule=decode_stalls, cost_part="decode", restate=with_all_stalls)
        case "long_prompt":
            return ServerRow(title="Long prompt", rule=long_prompt, needs_work=False, restate=with_all_long_prompts)
        case "queueing":
            return ServerRow(title="Queueing", rule=queueing, needs_work=False, cost_part="queued")
        case "costly_setting":
            return ServerRow(title="Costly setting", rule=costly_setting, needs_work=False)
        case "prefix_cache_misses":
            return ServerRow(title="Prefix cache misses", rule=prefix_cache_misses)
        case "pcie_degraded":
            return GpuRow(title="Slow PCIe link", rule=pcie_degraded)
        case "below_ceiling":
            return ServerRow(title="Far below the ceiling", rule=below_ceiling, speed_evidence=ceiling_evidence)
        case "improved":
            return ServerRow(title="Improved", rule=improved, needs_work=False, is_news=True, restate=while_it_holds)


ROWS = {kind: _row(kind) for kind in KINDS}
SERVER_ROWS = {kind: row for kind, row in ROWS.items() if isinstance(row, ServerRow)}
GPU_ROWS = {kind: row for kind, row in ROWS.items() if isinstance(row, GpuRow)}
SPANNING_KINDS = frozenset(kind for kind, row in SERVER_ROWS.items() if row.spans_launches)
