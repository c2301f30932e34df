"""The lines of vLLM, which sum up a stretch of time."""

# ruff: noqa: E501  (sample lines stay whole, as the server prints them)

import re

from llmtop_parsers import events as ev
from llmtop_parsers import uvicorn
from llmtop_parsers.engines.vllm.flags import SETTINGS
from llmtop_parsers.remarks import settings_line
from llmtop_parsers.rules import Rewrite, Rule, fields, numbers, says
from llmtop_parsers.settings import printed_fields
from llmtop_parsers.text import model_name

_UNREADABLE = ev.Unreadable("timing")
_TRUTH = {"True": True, "False": False}
_POSITIONS = re.compile(r"Per-position acceptance rate: ([\d.,\s]+)")


def _share(percent: float | None) -> float | None:
    return None if percent is None else percent / 100


def _summary(rank: str, text: str) -> ev.Event:
    said = fields(text)
    if not {"Avg generation throughput", "Running"} <= said.keys():
        return _UNREADABLE
    return ev.IntervalStats(
        "vllm",
        int(rank),
        said["Avg generation throughput"],
        said["Running"],
        queued=said.get("Waiting", said.get("Pending")),
        # The key starts with the kind of device.
        kv_usage=_share(next((value for key, value in said.items() if key.endswith("KV cache usage")), None)),
        prompt_tokens_per_s=said.get("Avg prompt throughput", 0.0),
        cache_hit_rate=_share(said.get("Prefix cache hit rate")),
        preemptions=said.get("Preemptions", 0),
    )


def _drafts(text: str) -> ev.Event:
    said = fields(text)
    positions = _POSITIONS.search(text)
    if not {"Accepted", "Drafted"} <= said.keys() or said["Accepted"] > said["Drafted"]:
        return _UNREADABLE
    by_position = numbers(positions[1] if positions else None)
    return ev.DraftCounts(int(said["Accepted"]), int(said["Drafted"]), said.get("Mean acceptance length"), by_position)


def runs_line(device: str | None, eager: str | None, caching: str | None) -> str:
    """Returns our line on how an engine runs, from the words that Python printed."""
    on_cpu = None if device in (None, "auto") else str(device == "cpu")
    on_cpu, eager, caching = (word if word in _TRUTH else None for word in (on_cpu, eager, caching))
    return f"llmtop: runs with cpu={on_cpu} eager={eager} caching={caching}"


def _runs_with(on_cpu: str, eager: str, caching: str) -> ev.Event:
    return ev.Facts(is_on_cpu=_TRUTH.get(on_cpu), is_eager=_TRUTH.get(eager), caches_prompts=_TRUTH.get(caching))


def _config(head: str, model: str, rest: str) -> list[str]:
    said = dict(printed_fields(rest + ")"))
    runs = runs_line(said.get("device-config"), said.get("enforce-eager"), said.get("enable-prefix-caching"))
    return [f"{head}'{model_name(model)}'", runs]


def _too_long(
    context: str, prompt: str | None = None, reply: str | None = None, *, is_lower_bound: bool = False
) -> ev.Event:
    return ev.Refusal("context", int(context), int(prompt) if prompt else None, int(reply or 0), is_lower_bound)


_INITIALIZING = r"Initializing an? (?:V\d )?LLM engine \(v([\w.+-]{1,200})\) with config: model="
_LIMIT = r"This model's maximum context length is<n> tokens"
_LIMIT_SAMPLE = "This model's maximum context length is 8192 tokens"
_SAMPLE = "Avg prompt throughput: 40.0 tokens/s, Avg generation throughput: 90.5 tokens/s, Running: 2 reqs, Waiting: 0 reqs, GPU KV cache usage: 3.1%, Prefix cache hit rate: 12.0%"
_OUT_OF_MEMORY = says(ev.Fault("out of memory"))

# fmt: off
RULES = (
    Rule(r"Engine<n>: (?=Avg)<fields>", _summary, f"Engine 000: {_SAMPLE}"),
    Rule(r"Avg (?=prompt throughput)<fields>", lambda text: _summary("0", f"Avg {text}"), _SAMPLE),
    Rule(r"SpecDecoding metrics:<fields>", _drafts,
         "SpecDecoding metrics: Mean acceptance length: 2.25, Accepted throughput: 50.00 tokens/s, Drafted throughput: 80.00 tokens/s, Accepted: 500 tokens, Drafted: 800 tokens, Per-position acceptance rate: 0.750, 0.500, Avg Draft acceptance rate: 62.5%"),
    Rule(r"vLLM API server version ([\w.+-]{1,200})", lambda build: ev.Facts("vllm", build=build, starting=True), "vLLM API server version 0.15.1"),
    Rule(_INITIALIZING + r"'([^']{1,1000})'",
         lambda build, model: ev.Facts("vllm", model_name(model), build),
         "Initializing a V1 LLM engine (v0.15.1) with config: model='Qwen/Qwen3-8B', speculative_config=None"),
    Rule(r"runs with cpu=(True|False|None) eager=(True|False|None) caching=(True|False|None)", _runs_with, runs_line("cuda", "False", None).removeprefix("llmtop: ")),
    uvicorn.RULE,
    # The words for a prompt that is too long change every few versions. Recent ones stop counting at the limit.
    Rule(_LIMIT + r"\. However, you requested<n> output tokens and your prompt contains (at least )?<n> input tokens",
         lambda context, reply, least, prompt: _too_long(context, prompt, reply, is_lower_bound=bool(least)),
         f"{_LIMIT_SAMPLE}. However, you requested 512 output tokens and your prompt contains at least 7681 input tokens"),
    Rule(_LIMIT + r"\. However, you requested \d+ tokens \(<n> in the \w{1,10},<n> in the completion", _too_long,
         f"{_LIMIT_SAMPLE}. However, you requested 8203 tokens (7691 in the messages, 512 in the completion)."),
    Rule(_LIMIT + r"(?:\. However, (?:your request has|you requested)<n> (?:input )?tokens)?", _too_long,
         f"{_LIMIT_SAMPLE}. However, your request has 9000 input tokens."),
    Rule(r"'max_tokens' or 'max_completion_tokens' is too large:<n>\. " + _LIMIT + " and your request has<n> input",
         lambda reply, context, prompt: _too_long(context, prompt, reply),
         f"'max_tokens' or 'max_completion_tokens' is too large: 4096. {_LIMIT_SAMPLE} and your request has 6000 input tokens"),
    Rule(r"You passed<n> input tokens and requested<n> output tokens\. However, the model's context length is only<n>",
         lambda prompt, reply, context: _too_long(context, prompt, reply, is_lower_bound=True),
         "You passed 1193 input tokens and requested 7000 output tokens. However, the model's context length is only 8192 tokens"),
    Rule(r"The (?:decoder )?prompt \(length<n>\) is longer than the maximum model length of<n>",
         lambda prompt, context: _too_long(context, prompt),
         "The decoder prompt (length 9254) is longer than the maximum model length of 4096."),
    # It stops before the name, which is the client's text.
    Rule(r"Error with model (?:error=ErrorInfo\(|object='error' )message='The model", says(ev.Refusal("model")),
         "Error with model error=ErrorInfo(message='The model `gpt-4` does not exist.', type='NotFoundError')"),
    Rule(r"EngineCore encountered a fatal error", says(ev.Fault("engine crashed")), "EngineCore encountered a fatal error."),
    Rule(r"EngineCore failed to start", says(ev.Fault("model failed to load")), "EngineCore failed to start."),
    Rule(r"To serve at least one request with the model[s']{2,3} max seq len \(<n>\)",
         lambda tokens: ev.Fault("out of memory", f"the KV cache cannot hold {int(tokens):,} tokens", is_fatal=True),
         "To serve at least one request with the model's max seq len (131072), (16.00 GiB KV cache is needed"),
    # These are PyTorch's, so SGLang prints them too.
    Rule(r"torch\.(?:cuda\.)?OutOfMemoryError", _OUT_OF_MEMORY, "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."),
    *(Rule(f"{device} out of memory", _OUT_OF_MEMORY, f"{device} out of memory.") for device in ("CUDA", "HIP", "NPU", "XPU")),
)
REWRITES = (
    Rewrite(f"(?={_INITIALIZING})([^']+)'([^']{{1,1000}})'(.*)", lambda _, head, model, rest: _config(head, model, rest),
            "Initializing a V1 LLM engine (v0.15.1) with config: model='/models/smol', enforce_eager=True, device_config=cuda"),
    # Versions before 0.9 print every argument, given or not.
    Rewrite(r"args: Namespace\((.*)", lambda args: [settings_line(SETTINGS.read_printed_with_defaults(args), starting=True)],
            "args: Namespace(host=None, api_key=None, model='/models/smol', max_model_len=4096, disable_log_stats=False)"),
    Rewrite(r"non-default args: (.*)", lambda args: [settings_line(SETTINGS.read_printed(args), starting=True)],
            "non-default args: {'model': '/models/smol', 'max_num_seqs': 4, 'speculative_config': {'method': 'ngram'}}"),
)
# fmt: on
