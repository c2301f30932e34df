"""Ollama's own lines on its runners and requests. Most are rewritten first, since they hold paths and addresses."""

import re
from datetime import UTC, datetime

from llmtop_parsers import events as ev
from llmtop_parsers.engines.llama_cpp import flags as llama_flags
from llmtop_parsers.engines.ollama.flags import SETTINGS
from llmtop_parsers.engines.ollama.lines import MESSAGE, SAMPLE, TIME
from llmtop_parsers.flags import whole_number
from llmtop_parsers.remarks import settings_line
from llmtop_parsers.rules import Rewrite, Rule, number, says
from llmtop_parsers.text import model_name

_LOAD_FLAGS = {"Parallel": "--parallel", "BatchSize": "--batch-size", "KvSize": "--ctx-size", "NumThreads": "--threads"}
# An error's own words may hold a path or a prompt, so one of these is kept in their place.
_CLIENT_LEFT = "the client gave up"
_RUNNER_LOST = "the runner stopped answering"
_NO_MEMORY = "too little memory for the model"
_NOT_LOADED = "the model failed to load"
# Ollama warns that it holds these to one slot only if it is set to more.
_ONE_SLOT_ARCHITECTURES = r"(?:mllama|qwen3vl(?:moe)?|qwen35(?:moe)?|qwen3next|lfm2(?:moe)?|nemotron_h(?:_moe)?)\b"
_ONE_SLOT = "Ollama holds this model to one slot"
_GO_UNITS = {"h": 3600.0, "m": 60.0, "s": 1.0, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
_GO_DURATION = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)(ms|µs|ns|h|m|s)")
_GENERATING = r"/(?:api/(?:chat|generate)|v1/(?:chat/completions|completions|responses|messages))"
_SOURCE = r"time=\S{1,40} level=\w{1,8} source=(?:routes|server|sched|llama_server)\.go"


def _server_config(variables: str) -> list[str]:
    values = SETTINGS.read_pairs(re.findall(r"\b(OLLAMA_\w+):([^\s\]]*)", variables))
    lines = [settings_line(values, starting=True)]
    if keep_alive := re.search(r"\bOLLAMA_KEEP_ALIVE:(\d\S{0,40}s)", variables):
        lines.append(f"Ollama keeps a model for {_go_seconds(keep_alive[1]):.0f} s")
    return lines


def _go_seconds(duration: str) -> float:
    return sum(float(amount) * _GO_UNITS[unit] for amount, unit in _GO_DURATION.findall(duration))


def _local_time(stamp: str) -> float | None:
    """Returns a stamp in seconds, without its zone: access lines give the same local time, and name none."""
    try:
        return datetime.fromisoformat(stamp.replace("/", "-")).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None


def _slots_line(slots: str | None, context: str | None) -> list[str]:
    """Returns the line on a runner's slots. They share `context` between them."""
    count = whole_number(slots)
    tokens = whole_number(context)
    return [f"Ollama has {count} slots of {tokens // count} tokens"] if count and tokens else []


def _runner(command: str) -> list[str]:
    """Rewrites a runner's command as its settings. One with no model and no settings is only looking for GPUs."""
    words = command.split()
    values = llama_flags.SETTINGS.read_arguments(words)
    is_for_a_model = "--model" in words or not llama_flags.SETTINGS.names.isdisjoint(values)
    if not is_for_a_model:
        return []
    blob = re.search(r"--model .*?sha256[-:]([0-9a-f]{12})", command)
    return [
        "Ollama starts a runner" + (f" for {blob[1]}" if blob else ""),
        settings_line(values, starting=True),
        *_slots_line(values.get("--parallel"), values.get("--ctx-size")),
    ]


def _load_request(fields: str) -> list[str]:
    """Rewrites what newer runners are asked for as the flags that older ones were started with."""
    pairs = re.findall(r"\b(Parallel|BatchSize|KvSize|NumThreads):(\d{1,9})\b", fields)
    values = {_LOAD_FLAGS[name]: value for name, value in pairs}
    return [settings_line(values, starting=False), *_slots_line(values.get("--parallel"), values.get("--ctx-size"))]


def _runner_ready(time: str, seconds: str) -> list[str]:
    return [f"Ollama loaded a model in {seconds} s at {time}"] if _local_time(time) is not None else []


def _lost_runner(error: str) -> list[str]:
    return ["Ollama fails a request: " + (_CLIENT_LEFT if "context canceled" in error else _RUNNER_LOST)]


def _failed_load(error: str) -> list[str]:
    if "context canceled" in error:
        return [f"Ollama fails a request: {_CLIENT_LEFT}"]
    is_memory = re.search("out of memory|requires more system memory|unable to allocate", error)
    return ["Ollama fails a request: " + (_NO_MEMORY if is_memory else _NOT_LOADED)]


def _cache_lookup(time: str, cached: str, left: str) -> list[str]:
    return [f"Ollama reused {cached} prompt tokens and reads {left} at {time}"]


def _drafts(time: str, drafted: str, accepted: str) -> list[str]:
    return [f"Ollama accepted {accepted} of {drafted} drafted tokens at {time}"]


def _prompt_cut(time: str, limit: str, tokens: str, kept: str | None) -> list[str]:
    """Rewrites the line on a cut prompt. The time keeps two alike from being taken for one line printed twice."""
    return [f"Ollama cut a prompt of {tokens} tokens to {kept or limit} at {time}"]


def _answered(time: str, status: str, duration: str) -> list[str]:
    return [f"Ollama answered {status} in {_go_seconds(duration):.3f} s at {time.replace(' - ', 'T')}"]


RULES = (
    Rule(_SOURCE, says(ev.Facts("ollama")), SAMPLE + 'routes.go:1810 msg="Listening on 127.0.0.1:11434"'),
    # These read what the rewrites below give.
    Rule(
        "Ollama cut a prompt of<n> tokens to<n> at " + TIME,
        lambda tokens, kept: ev.PromptCut(int(tokens), int(kept)),
        "Ollama cut a prompt of 13870 tokens to 4096 at 2026-12-01T10:00:00.000Z",
    ),
    Rule("Ollama dropped messages at " + TIME, ev.PromptCut, "Ollama dropped messages at 2026-12-01T10:00:00Z"),
    Rule(
        f"Ollama answered<n> in<f> s at ({TIME})",
        lambda status, seconds, time: ev.Answered(int(status), number(seconds), _local_time(time)),
        "Ollama answered 200 in 17.204 s at 2026/12/01T10:00:00",
    ),
    Rule(
        "Ollama starts a runner(?: for ([0-9a-f]{12}))?",
        ev.RunnerStarting,
        "Ollama starts a runner for 9453ba55889d",
    ),
    Rule(
        f"Ollama loaded a model in<f> s at ({TIME})",
        lambda seconds, time: ev.RunnerReady(number(seconds), _local_time(time) or 0.0),
        "Ollama loaded a model in 17.50 s at 2026-12-01T10:00:00.000Z",
    ),
    Rule(
        "Ollama has<n> slots of<n> tokens",
        lambda slots, tokens: ev.Facts(slots=int(slots), slot_context=int(tokens)),
        "Ollama has 2 slots of 4096 tokens",
    ),
    Rule(
        "Ollama keeps a model for<n> s",
        lambda seconds: ev.KeepAlive(float(seconds)),
        "Ollama keeps a model for 300 s",
    ),
    Rule(
        f"Ollama fails a request: ({_CLIENT_LEFT}|{_RUNNER_LOST}|{_NO_MEMORY}|{_NOT_LOADED})",
        ev.FailureReason,
        f"Ollama fails a request: {_CLIENT_LEFT}",
    ),
    Rule(_ONE_SLOT, ev.OneSlotOnly, _ONE_SLOT),
    Rule("arch = " + _ONE_SLOT_ARCHITECTURES, ev.OneSlotOnly, "arch                  = qwen35"),
    Rule("Ollama has<n> runners", lambda count: ev.RunnersLoaded(int(count)), "Ollama has 2 runners"),
    Rule("causal attn = 0$", says(ev.Facts(only_embeds=True)), "causal attn      = 0"),
    Rule(
        r"Ollama loads (\S{1,200}) with MLX",
        lambda name: ev.Facts(model=name, starting=True),
        "Ollama loads qwen3.5:35b-mlx with MLX",
    ),
    Rule(
        "Ollama reused<n> prompt tokens and reads<n> at " + TIME,
        lambda cached, left: ev.RunnerFigures(processed=int(left), cached=int(cached)),
        "Ollama reused 8000 prompt tokens and reads 1000 at 2026-12-01T10:00:00.000Z",
    ),
    Rule(
        "Ollama accepted<n> of<n> drafted tokens at " + TIME,
        lambda accepted, drafted: ev.RunnerFigures(accepted=int(accepted), drafted=int(drafted)),
        "Ollama accepted 200 of 300 drafted tokens at 2026-12-01T10:00:00.000Z",
    ),
    # Ollama names its files by their hashes, so a log has no better name for the model than this.
    Rule(
        r"general\.name = (?!n/a)(\w[\w\s.:+-]{0,99})$",
        ev.ModelTitle,
        "general.name     = SmolLM2 135M Instruct",
    ),
)
REWRITES = (
    Rewrite(
        f'time={TIME}{MESSAGE}"starting mlx runner subprocess" model=(\\S{{1,200}})',
        lambda name: [f"Ollama loads {model_name(name)} with MLX"],
        SAMPLE + 'client.go:391 msg="starting mlx runner subprocess" model=qwen3.5:35b-mlx port=50000',
    ),
    Rewrite(
        f"time=({TIME}){MESSAGE}" + r'"cache (?:hit|miss)" total=\d+ matched=\d+ cached=<n> left=<n>',
        _cache_lookup,
        SAMPLE + 'prefix_cache.go:125 msg="cache hit" total=9000 matched=8000 cached=8000 left=1000',
    ),
    Rewrite(
        f"time=({TIME}){MESSAGE}" + r'"speculative decode stats" iterations=\d+ drafted=<n> accepted=<n>',
        _drafts,
        SAMPLE + 'speculate_stats.go:62 msg="speculative decode stats" iterations=100 drafted=300 accepted=200',
    ),
    Rewrite(
        f"time=({TIME}){MESSAGE}" + r'"truncating input prompt" limit=<n> prompt=<n>(?: keep=-?\d+ new=<n>)?',
        _prompt_cut,
        SAMPLE + 'runner.go:187 msg="truncating input prompt" limit=4096 prompt=13870 keep=4 new=4096',
    ),
    Rewrite(
        f'time=({TIME}){MESSAGE}"truncating input messages which exceed context length"',
        lambda time: [f"Ollama dropped messages at {time}"],
        SAMPLE + 'prompt.go:77 msg="truncating input messages which exceed context length" truncated=2',
    ),
    Rewrite(
        f'time={TIME}{MESSAGE}"(offloaded \\d+/\\d+ layers to GPU)"',
        lambda words: [words],
        SAMPLE + 'ggml.go:502 msg="offloaded 20/37 layers to GPU"',
    ),
    Rewrite(
        f'time={TIME}{MESSAGE}"loaded runners" count=<n>',
        lambda count: [f"Ollama has {count} runners"],
        SAMPLE + 'sched.go:561 msg="loaded runners" count=2',
    ),
    Rewrite(
        r"\[GIN\] ([\d/]{10} - [\d:]{8}) \| (\d{3}) \| (\S{1,30}) \|[^|]{1,80}\| POST " + f'"{_GENERATING}["?]',
        _answered,
        '[GIN] 2026/12/01 - 10:00:19 | 200 | 1m7.204s |       127.0.0.1 | POST     "/api/chat"',
    ),
    Rewrite(
        f'time=({TIME}){MESSAGE}"llama(?: runner|-server) started in<f> seconds"',
        _runner_ready,
        SAMPLE + 'server.go:1432 msg="llama runner started in 17.50 seconds"',
    ),
    Rewrite(
        f"time={TIME}{MESSAGE}" + r'load request="\{Operation:commit ([^"]*)',
        _load_request,
        SAMPLE + 'runner.go:895 msg=load request="{Operation:commit LoraPath:[] Parallel:1 KvSize:2048}"',
    ),
    Rewrite(
        f'time={TIME}{MESSAGE}(?:"model architecture does not currently support parallel requests"'
        f'|"" architecture={_ONE_SLOT_ARCHITECTURES})',
        lambda: [_ONE_SLOT],
        SAMPLE + 'sched.go:509 msg="model architecture does not currently support parallel requests"',
    ),
    Rewrite(
        f'time={TIME}{MESSAGE}"post predict" error=(.*)',
        _lost_runner,
        SAMPLE + 'server.go:807 msg="post predict" error="Post: context canceled"',
    ),
    Rewrite(
        f'time={TIME}{MESSAGE}"(?:Load failed|error loading llama server)" .*?error=(.*)',
        _failed_load,
        SAMPLE + 'sched.go:567 msg="error loading llama server" error="llama runner process has terminated"',
    ),
    Rewrite(
        _SOURCE + r':\d+ msg="server config" env="map\[(.*)',
        _server_config,
        SAMPLE + 'routes.go:1802 msg="server config" env="map[OLLAMA_MODELS:/models OLLAMA_NUM_PARALLEL:1]"',
    ),
    Rewrite(
        _SOURCE + r':\d+ msg="starting [\w\s-]{1,40}" cmd="([^"]*)',
        _runner,
        SAMPLE + 'server.go:433 msg="starting llama server" cmd="ollama runner --model /models/a --ctx-size 8192"',
    ),
)
