"""What a server told us, in terms that belong to no one engine. `None` means not said.

Events are named tuples: as frozen as a dataclass, and three times quicker to build.
"""

from typing import Literal, NamedTuple, get_args

from llmtop_compat import keep_old_names
from llmtop_parsers.builds import Builds

# A key of `engines.ENGINES`.
EngineName = str
Phase = Literal["loading", "ready", "sleeping", "waking", "stopping", "restarted"]
CacheAction = Literal["reprocess", "checkpoint", "restore", "erase", "evict", "shift", "truncate", "kv_full", "purge"]
# Pairs of a flag's long name and its value as text. None holds a key, a prompt or a folder.
LaunchSettings = tuple[tuple[str, str], ...]


class Device(NamedTuple):
    """A GPU that the server lists as it starts, before the model is on it. `label` is as in "CUDA0"."""

    label: str
    name: str
    free_mib: int | None = None
    total_mib: int | None = None
    # The model is to go on it. Other lines list every GPU that the server can see.
    is_used: bool = False


class GpuFound(NamedTuple):
    """A GPU that Ollama finds as it starts, for all the models that it will load. It may decline to use it."""

    name: str
    free_mib: int | None = None
    is_integrated: bool = False
    is_dropped: bool = False


class Figure(NamedTuple):
    """A number about the model that is being loaded, under llama.cpp's name for it."""

    name: str
    value: int


class KvCache(NamedTuple):
    """A KV cache's types and sizes. `cells` is the number of tokens that it holds, over all slots."""

    cells: int
    type_k: str
    key_bytes: int
    type_v: str
    value_bytes: int


class Facts(NamedTuple):
    """What a server says about itself."""

    engine: EngineName | None = None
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
    settings: LaunchSettings | None = None
    # The line that says this is printed only as a process starts, and never as it wakes from sleep.
    starting: bool | None = None
    # Speculation was asked for, and this model's context cannot do it.
    speculation_unsupported: bool | None = None
    has_gpu: bool | None = None
    # Why the GPU that it was built or told to use cannot be used.
    gpu_failure: str | None = None
    # What a log that lists no buffers still shows of where the weights are.
    has_cpu_layers: bool | None = None
    has_cpu_tensors: bool | None = None
    fit_failed: bool | None = None
    # A log has several of each of these. `LoadedModel` collects them.
    device: Device | None = None
    figure: Figure | None = None
    kv_cache: KvCache | None = None
    # Of the projector that lets the model see or hear.
    projector_device: str | None = None
    projector_bytes: int | None = None
    # The model cannot generate text.
    only_embeds: bool | None = None
    # The machine's logical CPUs, whatever the server may use of them.
    cpus: int | None = None
    # The GPU has no attention kernel for the KV cache's types, and converts the cache at each step.
    converts_cache: bool | None = None
    # What vLLM and SGLang made of their settings and defaults. An eager engine runs without CUDA graphs.
    is_on_cpu: bool | None = None
    is_eager: bool | None = None
    caches_prompts: bool | None = None
    # It accepts drafts at a set rate, whether or not they are right.
    synthetic_acceptance: bool | None = None
    # Ollama gives its architecture one slot, whatever it is set to.
    one_slot_only: bool | None = None
    # Tokens of context: what the model was trained for, what all slots have together, and a flag's limit on one slot.
    trained_context: int | None = None
    whole_context: int | None = None
    context_cap: int | None = None
    # llama.cpp's --fit made the context as large as the memory allows.
    context_was_fitted: bool | None = None
    # The builds of llama.cpp that can have said this.
    builds: Builds | None = None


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
    cause: Literal[
        "out of memory",
        "failed assertion",
        "GPU error",
        "model failed to load",
        "engine crashed",
        "GPU lost",
        "GPU command failed",
    ]
    detail: str = ""
    # The process ends after this line, though a server can survive others with the same cause.
    is_fatal: bool = False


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
    # 1 + accepted ÷ drafts, to two decimals. Older builds do not print it.
    mean_length: float | None = None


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


class PromptCut(NamedTuple):
    """The server shortened a prompt before it became a request."""

    tokens: int | None = None
    kept: int | None = None


class RunnerFigures(NamedTuple):
    """What a runner that numbers no requests says of the one in hand. The next `Answered` is taken to end it."""

    processed: int | None = None
    cached: int | None = None
    accepted: int | None = None
    drafted: int | None = None


class Answered(NamedTuple):
    """An access log's line on a request for text."""

    status: int
    seconds: float
    # Here and in a runner's events: the line's own local time, in seconds. It is not on the log's axis.
    stamp: float | None = None


class FailureReason(NamedTuple):
    """Why the request of the next `Answered` failed."""

    reason: str


class Responded(NamedTuple):
    """An access line that gives only a status. A streamed reply's comes at its start."""

    status: int


class Refusal(NamedTuple):
    """Why a request was turned away: it did not fit the context or the KV cache, or it named another model."""

    reason: Literal["context", "cache", "model"]
    context: int | None = None
    prompt_tokens: int | None = None
    # The room that it asked for its reply.
    reply_tokens: int = 0
    # The server stopped counting the prompt once it was too long.
    is_lower_bound: bool = False


class ModelTitle(NamedTuple):
    """The name in a model's own header."""

    name: str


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


class CacheUpdated(NamedTuple):
    """The prompt cache has saved a slot and looked for a better start, for the request that begins next."""

    seconds: float


class DrafterTotals(NamedTuple):
    """One drafter's counts since the server started."""

    name: str
    drafts: int
    drafts_accepted: int
    drafted: int
    accepted: int
    by_position: tuple[float, ...] = ()


class RunnerStarting(NamedTuple):
    """Ollama starts a process to load a model in."""

    # The start of the hash that names its file.
    model: str | None = None


class RunnerReady(NamedTuple):
    """Ollama's newest runner has loaded its model, in this many seconds."""

    seconds: float
    stamp: float


class KeepAlive(NamedTuple):
    """Ollama starts, and will unload a model that has been idle for this long."""

    seconds: float


class OneSlotOnly(NamedTuple):
    """The model that is about to load is of an architecture that Ollama holds to one slot."""


class BackendChange(NamedTuple):
    """llama-swap's own word that a backend is ready for its first request, or is unloaded for being idle."""

    change: Literal["ready", "expired"]


class RunnersLoaded(NamedTuple):
    """How many models Ollama has loaded, the last one included."""

    runners: int


class Unreadable(NamedTuple):
    """Lines that we passed over, or cannot take as they stand."""

    why: Literal["timing", "too long", "backwards", "repeated", "shared"]


class IntervalStats(NamedTuple):
    """What an engine that logs no single request says of the time since its last such line."""

    engine: EngineName
    rank: int
    tokens_per_s: float
    running: float
    queued: float | None = None
    kv_usage: float | None = None
    # Given by engines that log on a timer. They count a prompt's tokens only once its prefill has ended.
    prompt_tokens_per_s: float | None = None
    context_tokens: float | None = None
    cache_hit_rate: float | None = None
    preemptions: float = 0
    tokens_per_step: float | None = None
    stated_acceptance: float | None = None
    # Whether the last step ran as a CUDA graph.
    used_graph: bool | None = None


class DraftCounts(NamedTuple):
    """The drafts of the time that the last summary covers."""

    accepted: int
    drafted: int
    tokens_per_step: float | None
    by_position: tuple[float, ...]


class PrefillBatch(NamedTuple):
    engine: EngineName
    rank: int
    processed: int
    cached: int
    # The requests that ran before this batch, and those that it adds.
    running: float
    joining: float
    queued: float | None
    kv_usage: float | None


class Preempted(NamedTuple):
    requests: int


class Histogram(NamedTuple):
    """A Prometheus histogram. `counts` are cumulative, one for each upper bound. The last bound is infinite."""

    bounds: tuple[float, ...]
    counts: tuple[float, ...]
    total: float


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
    completed: float | None = None
    failed: float | None = None
    cancelled: float | None = None
    preemptions: float | None = None
    # Tokens that are counted at each step, where `generated` may wait for a request's end.
    streamed: float | None = None
    # The tokens and the steps that `decode_seconds` timed, where that is not all of `generated`.
    timed_tokens: float | None = None
    timed_steps: float | None = None
    first_token: Histogram | None = None
    # The time between a stream's tokens, or between its steps where `timed_steps` is given.
    between_tokens: Histogram | None = None
    tokens_per_s: float | None = None
    tokens_per_step: float | None = None
    stated_acceptance: float | None = None
    context_tokens: float | None = None
    # When the server's process started, in Unix seconds.
    process_started_at: float | None = None
    # The time that each request waited before it was scheduled.
    queue_wait: Histogram | None = None


class Resident(NamedTuple):
    name: str
    size_bytes: int | None
    gpu_bytes: int | None
    context: int | None


class Residents(NamedTuple):
    """The models that one server has loaded."""

    models: tuple[Resident, ...]


class Child(NamedTuple):
    name: str
    state: str
    port: int | None
    sleeps: bool
    draft_length: int | None
    engine: EngineName | None = None
    # The address at which it can be asked directly, on the router's own machine.
    loopback: str | None = None
    settings: LaunchSettings = ()


class Children(NamedTuple):
    """The models behind a router."""

    models: tuple[Child, ...]


class Properties(NamedTuple):
    router: bool
    # None: this build cannot sleep.
    sleeping: bool | None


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
    | GpuFound
    | Offload
    | Buffer
    | Lifecycle
    | Fault
    | ChildStarted
    | ChildStopped
    | Idle
    | SlotChosen
    | Failed
    | PromptCut
    | RunnerStarting
    | RunnerReady
    | KeepAlive
    | OneSlotOnly
    | BackendChange
    | FailureReason
    | RunnersLoaded
    | RunnerFigures
    | Answered
    | Responded
    | Refusal
    | ModelTitle
    | Cancelled
    | CacheState
    | CacheUpdated
    | DrafterTotals
    | Unreadable
    | IntervalStats
    | DraftCounts
    | PrefillBatch
    | Preempted
    | Residents
    | Slots
    | Counters
    | Children
    | Properties
)
# Sets of types, which are quicker to test against than a union.
OF_A_REQUEST = frozenset(get_args(RequestEvent))
ABOUT_THE_SERVER = frozenset((Facts, GpuFound, Offload, Buffer, Lifecycle, ChildStarted, ChildStopped, KeepAlive))


keep_old_names(__name__)
