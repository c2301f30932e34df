"""All that llmtop knows of one engine. Each file or folder of `engines/` fills in one `Engine`."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

from llmtop_parsers.controls import Controls
from llmtop_parsers.events import EngineName
from llmtop_parsers.flags import API_KEY, HOST, PORT, FlagTable
from llmtop_parsers.routes import Route
from llmtop_parsers.rules import Rewrite, Rule

# For engines written in Python: the names of their processes, and the start of their command lines.
PYTHON_PROCESS = r"[Pp]ython.*|pt_main_thread"
PYTHON_COMMAND = r"(?:\S*[Pp]ython\S* (?:-[uOBE]+ )*)?"

Change = Literal["more context", "less context", "fewer streams", "more on the GPU", "less on the GPU"]


class Advice(NamedTuple):
    """The next steps that name an engine's flags. The defaults suit llama.cpp, and a server not yet known."""

    more_cache: str = "Raise the context (-c), or run fewer requests at once."
    more_streams: str = "Raise --parallel, and -c in step so that each slot keeps its context. Or send fewer at once."
    less_memory: str = "Lower -c or -ngl, or free the memory that other programs hold."
    offload: str = (
        "Make room on the GPU with a smaller -c or quantisation. --fit also leaves 1 GiB free on each card, "
        "unless --fit-target is lower."
    )
    draft_length: str = "--spec-draft-n-max"
    # Where the flag for that depends on what is not known.
    draft_length_note: str = "An older build calls it --draft-max, and an n-gram drafter has a flag of its own."
    # What `more_cache`, `less_memory` and `offload` ask for, so that no two findings' steps disagree.
    more_cache_changes: tuple[Change, ...] = ("more context",)
    less_memory_changes: tuple[Change, ...] = ("less context", "less on the GPU")
    offload_changes: tuple[Change, ...] = ("more on the GPU", "less context")
    # The setting that limits a request's context, and whether the slots divide it between them.
    context: str = "-c"
    slots_split_context: bool = True
    # The setting for the number of threads, and the one that keeps the weights in memory, if there is one.
    threads: str = "--threads"
    lock_memory: str | None = "--mlock (--load-mode mmap+mlock in newer builds)"
    # These ask for no setting that another step could want the other way.
    free_memory: str = "Use a smaller quantisation, or free the memory that other programs hold."
    no_gpu: str = "Check the driver, and that llama-server --list-devices shows the card. If not, use a GPU build."
    experts: str = "A smaller -c or quantisation keeps more on the GPU, and so does a lower --fit-target."
    no_backend: str = "Use a build for that card (CUDA, ROCm or Vulkan): llama-server --list-devices must show it."
    use_card: str = "Name the card with --device, as llama-server --list-devices calls it."
    cache_types: str = "Use a cache type that every build has a kernel for: -ctk q8_0 -ctv q8_0, or f16 for both."
    gpu_lost: str = "Restart the server, and look for a GPU reset in the kernel's log. If it timed out, lower -ub."
    failed_fit: str = "Leave -ngl out, so that --fit places the layers. With -lv 4 the log shows where they went."
    faster_prefill: str = (
        "Send shorter prompts or fewer at once, and keep their start the same so that the cache serves it."
    )
    # The switch that turns CUDA graphs off. The one for the prefix cache, and the step that turns that on.
    eager_flag: str | None = None
    prefix_cache_flag: str | None = None
    cache_prefixes: str = ""
    # The step for one prompt that is larger than the whole KV cache.
    larger_cache: str = "Raise the context (-c), or send shorter prompts."


class Gaps(NamedTuple):
    """The figures that an engine does not give, each with the reason. They are shown as unknown, and never as 0."""

    running: str | None = None
    tokens: str | None = None
    drafts: str | None = None
    failed: str | None = None
    cancelled: str | None = None


class Benchmarking(NamedTuple):
    """What `llmtop bench` adds to the servers that it starts, and to its requests."""

    # What turns the metrics on. A variable gets through a wrapper script, and no flag does.
    metrics_variable: str | None = None
    metrics_flag: str | None = None
    port_variable: str | None = None
    # Members of a request that make each reply as long as was asked, and have each prompt read whole.
    request_options: Mapping[str, bool] = MappingProxyType({})


class Engine(NamedTuple):
    # No other path of a server is ever requested.
    routes: tuple[Route, ...]
    # Its `owned_by` in /v1/models, and the start of its metrics' names.
    owner: str | None
    metric_prefix: str | None
    # Whether its log tells of single requests.
    per_request: bool = True
    name: EngineName = ""
    # A pattern for the whole name of its process. None: it is not looked for among the processes.
    process_name: str | None = None
    # A pattern for the start of its command line, where the process's name alone does not settle it.
    command: str | None = None
    default_ports: tuple[int, ...] = ()
    # The flags and variables that say how to reach it. Their values are never shown or stored.
    options: FlagTable = FlagTable(HOST, PORT, API_KEY)
    # The table of a launch's settings.
    settings: FlagTable = FlagTable()
    # What its log states of settings that nobody chose. A report does not list those.
    logged_defaults: Mapping[str, str] = MappingProxyType({})
    # Whether it reads llama.cpp's config.ini files.
    reads_config: bool = False
    log_rules: tuple[Rule, ...] = ()
    log_rewrites: tuple[Rewrite, ...] = ()
    # The settings that a fix may change, and what to say where none can be given.
    controls: Controls = MappingProxyType({})
    advice: Advice = Advice()
    logs_to_stdout: bool = False
    # It also listens for its own workers, and those sockets must never be spoken to.
    has_private_sockets: bool = False
    # False: its output leaves out the requests, so discovery does not follow it.
    own_log_is_useful: bool = True
    # Its log holds llama-server's request lines, which so do not mean that the engine is llama.cpp.
    has_llama_cpp_lines: bool = False
    # It unloads an idle model, and loads it again for the next request.
    loads_on_demand: bool = False
    # Its log prints every flag that it was given, so one that is missing there was left out.
    logs_given_flags: bool = False
    # A pattern for the name of a program with many subcommands, and those of them that start this server.
    multi_tool_name: str | None = None
    server_subcommands: tuple[str, ...] = ()
    gaps: Gaps = Gaps()
    # It may run a llama-server inside, whose lines then fill its gaps.
    runs_llama_server: bool = False
    benchmarking: Benchmarking = Benchmarking()
