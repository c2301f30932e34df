"""What a server or a GPU told us, in terms that belong to no one engine. `None` means not said.

Events are named tuples: as frozen as a dataclass, and three times quicker to build.
"""

from typing import Literal, NamedTuple

Phase = Literal["loading", "ready", "sleeping", "waking", "stopping", "restarted"]
CacheAction = Literal["reprocess", "checkpoint", "restore", "erase", "evict", "shift", "truncate", "kv_full", "purge"]
Throttle = Literal["power", "thermal", "hardware", "hardware_thermal", "power_brake", "clock_setting"]


class Facts(NamedTuple):
    """What a server says about itself."""

    engine: str | None = None
    model: str | None = None
    build: str | None = None
    slots: int | None = None
    slot_context: int | None = None
    shared_context: bool | None = None
    speculative: bool | None = None
    drafter: str | None = None
    draft_length: int | None = None
    weights_bytes: int | None = None
    experts: int | None = None
    cache_limit_bytes: int | None = None


class Offload(NamedTuple):
    on_gpu: int
    total: int
    unit: Literal["layers", "bytes"] = "layers"


class Buffer(NamedTuple):
    device: str
    use: Literal["weights", "kv", "compute", "output"]
    size_bytes: int


class Lifecycle(NamedTuple):
    phase: Phase
    model: str | None = None


class Fault(NamedTuple):
    cause: Literal["out of memory", "failed assertion", "GPU error", "model failed to load"]
    detail: str = ""


class ChildStarted(NamedTuple):
    """A router began to load a model."""

    name: str
    port: int


class ChildStopped(NamedTuple):
    name: str
    status: int


class Idle(NamedTuple):
    """No request is running."""


class SlotChosen(NamedTuple):
    slot: int
    similarity: float | None
    never_used: bool = False


# In the events of one request, a task of -1 stands for the slot's latest, and a slot of -1 for unknown.


class Started(NamedTuple):
    slot: int
    task: int


class PromptSize(NamedTuple):
    slot: int
    task: int
    tokens: int
    slot_context: int
    truncated: bool = False


class PromptShared(NamedTuple):
    """The prompt begins with this many tokens that the slot holds, whether or not they can be reused."""

    slot: int
    task: int
    tokens: int


class PromptPosition(NamedTuple):
    """A prefill batch starts here. A request's first position is its count of reused tokens."""

    slot: int
    task: int
    tokens: int


class PrefillProgress(NamedTuple):
    slot: int
    task: int
    progress: float
    tokens: int | None = None
    rate: float | None = None


class DecodeProgress(NamedTuple):
    slot: int
    task: int
    tokens: int
    mean_rate: float


class TimingHeader(NamedTuple):
    slot: int
    task: int


class PromptTiming(NamedTuple):
    slot: int
    task: int
    seconds: float
    tokens: int


class DecodeTiming(NamedTuple):
    slot: int
    task: int
    seconds: float
    tokens: int
    rate: float | None


class Acceptance(NamedTuple):
    slot: int
    task: int
    accepted: int
    drafted: int
    by_position: tuple[float, ...] = ()


class PositionRates(NamedTuple):
    slot: int
    task: int
    by_position: tuple[float, ...]


class Released(NamedTuple):
    slot: int
    task: int
    tokens: int
    truncated: bool


class Failed(NamedTuple):
    task: int
    reason: str
    overflow: bool = False
    prompt_tokens: int | None = None
    slot_context: int | None = None


class Cancelled(NamedTuple):
    task: int


class CacheEvent(NamedTuple):
    slot: int
    task: int
    action: CacheAction


class CacheState(NamedTuple):
    prompts: int
    size_bytes: int
    limit_bytes: int


class DrafterTotals(NamedTuple):
    """One drafter's counts since the server started."""

    name: str
    drafts: int
    drafts_accepted: int
    drafted: int
    accepted: int
    by_position: tuple[float, ...] = ()


class Unreadable(NamedTuple):
    """A line that we had to pass over, and that may have held a figure."""

    why: Literal["timing", "too long", "backwards"]


class SlotState(NamedTuple):
    slot: int
    task: int | None
    busy: bool
    decoding: bool
    generated: int | None
    context: int | None = None
    processed: int | None = None
    cached: int | None = None


class Slots(NamedTuple):
    slots: tuple[SlotState, ...]
    # Early builds verify a draft in a pass that their step counter leaves out.
    steps_cover_drafts: bool = True


class Counters(NamedTuple):
    """One reading of a server's cumulative counters and its gauges."""

    generated: float | None = None
    decode_seconds: float | None = None
    prompt_processed: float | None = None
    prompt_seconds: float | None = None
    prompt_cached: float | None = None
    passes: float | None = None
    deepest: float | None = None
    drafts: float | None = None
    drafted: float | None = None
    accepted: float | None = None
    accepted_by_position: tuple[float, ...] = ()
    running: float | None = None
    queued: float | None = None
    kv_usage: float | None = None


class Child(NamedTuple):
    name: str
    state: str
    port: int | None
    sleeps: bool
    draft_length: int | None


class Children(NamedTuple):
    """The models behind a router."""

    models: tuple[Child, ...]


class Properties(NamedTuple):
    router: bool
    # None: this build cannot sleep.
    sleeping: bool | None


class GpuSample(NamedTuple):
    key: str
    index: int  # type: ignore[assignment]
    name: str | None = None
    vendor: str = "NVIDIA"
    driver: str | None = None
    lost: bool = False
    power_w: float | None = None
    limit_w: float | None = None
    default_limit_w: float | None = None
    energy_j: float | None = None
    temperature_c: float | None = None
    slowdown_c: float | None = None
    memory_used: int | None = None
    memory_total: int | None = None
    unified: bool = False
    processes: tuple[tuple[int, int | None], ...] = ()
    load: float | None = None
    clock_mhz: int | None = None
    max_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    peak_bytes_per_s: float | None = None
    throttles: tuple[Throttle, ...] | None = None
    pcie_gen: int | None = None
    pcie_max_gen: int | None = None
    pcie_width: int | None = None
    pcie_max_width: int | None = None
    fan: float | None = None


RequestEvent = (
    Started
    | PromptSize
    | PromptShared
    | PromptPosition
    | PrefillProgress
    | DecodeProgress
    | TimingHeader
    | PromptTiming
    | DecodeTiming
    | Acceptance
    | PositionRates
    | Released
    | CacheEvent
)
Event = (
    RequestEvent
    | Facts
    | Offload
    | Buffer
    | Lifecycle
    | Fault
    | ChildStarted
    | ChildStopped
    | Idle
    | SlotChosen
    | Failed
    | Cancelled
    | CacheState
    | DrafterTotals
    | Unreadable
    | Slots
    | Counters
    | Children
    | Properties
)
