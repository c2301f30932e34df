"""The lines of vLLM and SGLang, which sum up a stretch of time, and those that give Ollama away."""

import re
from collections.abc import Callable

from llmtop_parsers import events as ev
from llmtop_parsers.rules import Rule, fields, numbers
from llmtop_parsers.text import model_name

_UNREADABLE = ev.Unreadable("timing")
_POSITIONS = re.compile(r"Per-position acceptance rate: ([\d.,\s]+)")


def _share(percent: float | None) -> float | None:
    return None if percent is None else percent / 100


def _vllm_summary(rank: str, text: str) -> ev.Event:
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


def _vllm_drafts(text: str) -> ev.Event:
    said, positions = fields(text), _POSITIONS.search(text)
    if not {"Accepted", "Drafted"} <= said.keys() or said["Accepted"] > said["Drafted"]:
        return _UNREADABLE
    by_position = numbers(positions[1] if positions else None)
    return ev.DraftCounts(int(said["Accepted"]), int(said["Drafted"]), said.get("Mean acceptance length"), by_position)


def _fullest_pool(said: dict[str, float]) -> float | None:
    return max((value for key, value in said.items() if key.endswith(" usage")), default=None)


def _sglang_decode(rank: str, text: str) -> ev.Event:
    said = fields(text)
    if not {"gen throughput (token/s)", "#running-req"} <= said.keys():
        return _UNREADABLE
    return ev.IntervalStats(
        "sglang",
        int(rank),
        said["gen throughput (token/s)"],
        said["#running-req"],
        queued=said.get("#queue-req"),
        kv_usage=_fullest_pool(said),
        context_tokens=said.get("#token", said.get("#full token")),
        tokens_per_step=said.get("accept len"),
        stated_acceptance=said.get("accept rate"),
    )


def _sglang_prefill(rank: str, text: str) -> ev.Event:
    said = fields(text)
    if not {"#new-token", "#cached-token"} <= said.keys():
        return _UNREADABLE
    tokens = int(said["#new-token"]), int(said["#cached-token"])
    running, joining = said.get("#running-req", 0), said.get("#new-seq", 1)
    return ev.PrefillBatch("sglang", int(rank), *tokens, running, joining, said.get("#queue-req"), _fullest_pool(said))


def _alone(build: Callable[[str, str], ev.Event]) -> Callable[[str], ev.Event]:
    return lambda text: build("0", text)


def _says(event: ev.Event) -> Callable[[], ev.Event]:
    return lambda: event


_BATCH = r" batch(?: \[\d{1,12}\])?[.,]<fields>"
_DECODE_SAMPLE = "Decode batch, #running-req: 2, #token: 812, token usage: 0.03, accept len: 2.50, accept rate: 0.50, cuda graph: True, gen throughput (token/s): 90.12, #queue-req: 0"
_PREFILL_SAMPLE = (
    "Prefill batch. #new-seq: 1, #new-token: 400, #cached-token: 12, token usage: 0.01, #running-req: 1, #queue-req: 0"
)
_VLLM_SAMPLE = "Avg prompt throughput: 40.0 tokens/s, Avg generation throughput: 90.5 tokens/s, Running: 2 reqs, Waiting: 0 reqs, GPU KV cache usage: 3.1%, Prefix cache hit rate: 12.0%"
_OUT_OF_MEMORY = _says(ev.Fault("out of memory"))

# fmt: off
SUMMARY_RULES = (
    Rule(r"Engine<n>: (?=Avg)<fields>", _vllm_summary, f"Engine 000: {_VLLM_SAMPLE}"),
    Rule(r"Avg (?=prompt throughput)<fields>", lambda text: _vllm_summary("0", f"Avg {text}"), _VLLM_SAMPLE),
    Rule(r"SpecDecoding metrics:<fields>", _vllm_drafts,
         "SpecDecoding metrics: Mean acceptance length: 2.25, Accepted throughput: 50.00 tokens/s, Drafted throughput: 80.00 tokens/s, Accepted: 500 tokens, Drafted: 800 tokens, Per-position acceptance rate: 0.750, 0.500, Avg Draft acceptance rate: 62.5%"),
    Rule(r"vLLM API server version ([\w.+-]{1,40})", lambda build: ev.Facts("vllm", build=build), "vLLM API server version 0.15.1"),
    Rule(r"Initializing a V\d LLM engine \(v([\w.+-]{1,40})\) with config: model='([^']{1,1000})'",
         lambda build, model: ev.Facts("vllm", model_name(model), build),
         "Initializing a V1 LLM engine (v0.15.1) with config: model='Qwen/Qwen3-8B', speculative_config=None"),
    Rule(r"EngineCore encountered a fatal error", _says(ev.Fault("engine crashed")), "EngineCore encountered a fatal error."),

    Rule("Decode" + _BATCH, _alone(_sglang_decode), _DECODE_SAMPLE),
    Rule("Prefill" + _BATCH, _alone(_sglang_prefill), _PREFILL_SAMPLE),
    Rule("rank<n> Decode" + _BATCH, _sglang_decode, f"rank 1 {_DECODE_SAMPLE}"),
    Rule("rank<n> Prefill" + _BATCH, _sglang_prefill, f"rank 1 {_PREFILL_SAMPLE}"),
    Rule(r"server_args=ServerArgs\(model_path='([^']{1,1000})'", lambda model: ev.Facts("sglang", model_name(model)),
         "server_args=ServerArgs(model_path='Qwen/Qwen3-8B', tokenizer_path='Qwen/Qwen3-8B')"),
    Rule(r"The server is fired up", _says(ev.Facts("sglang")), "The server is fired up and ready to roll!"),
    Rule(r"KV cache pool is full\. Retract requests\. #retracted_reqs:<n>", lambda count: ev.Preempted(int(count)),
         "KV cache pool is full. Retract requests. #retracted_reqs: 2, #new_token_ratio: 0.0980 -> 0.2010"),
    Rule(r"Decode out of memory happened\. #retracted_reqs:<n>", lambda count: ev.Preempted(int(count)),
         "Decode out of memory happened. #retracted_reqs: 1, #new_token_ratio: 0.0980 -> 0.2010"),
    Rule(r"Scheduler hit an exception", _says(ev.Fault("engine crashed")), "Scheduler hit an exception: Traceback"),

    Rule(r"torch\.(?:cuda\.)?OutOfMemoryError", _OUT_OF_MEMORY, "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."),
    *(Rule(f"{device} out of memory", _OUT_OF_MEMORY, f"{device} out of memory.") for device in ("CUDA", "HIP", "NPU", "XPU")),

    Rule(r"time=\S{1,40} level=\w{1,8} source=(?:routes|server|sched|llama_server)\.go", _says(ev.Facts("ollama")),
         'time=2026-12-01T10:00:00.000Z level=INFO source=routes.go:1810 msg="Listening on 127.0.0.1:11434"'),
)
# fmt: on
