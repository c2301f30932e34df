"""The lines of vLLM, which sum up a stretch of time."""

# ruff: noqa: E501  (sample lines stay whole, as the server prints them)

import re

from llmtop_parsers import events as ev
from llmtop_parsers.engines.vllm.flags import SETTINGS
from llmtop_parsers.remarks import settings_line
from llmtop_parsers.rules import Rewrite, Rule, fields, numbers, says
from llmtop_parsers.text import model_name

_UNREADABLE = ev.Unreadable("timing")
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


_SAMPLE = "Avg prompt throughput: 40.0 tokens/s, Avg generation throughput: 90.5 tokens/s, Running: 2 reqs, Waiting: 0 reqs, GPU KV cache usage: 3.1%, Prefix cache hit rate: 12.0%"
_OUT_OF_MEMORY = says(ev.Fault("out of memory"))

# fmt: off
RULES = (
    Rule(r"Engine<n>: (?=Avg)<fields>", _summary, f"Engine 000: {_SAMPLE}"),
    Rule(r"Avg (?=prompt throughput)<fields>", lambda text: _summary("0", f"Avg {text}"), _SAMPLE),
    Rule(r"SpecDecoding metrics:<fields>", _drafts,
         "SpecDecoding metrics: Mean acceptance length: 2.25, Accepted throughput: 50.00 tokens/s, Drafted throughput: 80.00 tokens/s, Accepted: 500 tokens, Drafted: 800 tokens, Per-position acceptance rate: 0.750, 0.500, Avg Draft acceptance rate: 62.5%"),
    Rule(r"vLLM API server version ([\w.+-]{1,40})", lambda build: ev.Facts("vllm", build=build, starting=True), "vLLM API server version 0.15.1"),
    Rule(r"Initializing a V\d LLM engine \(v([\w.+-]{1,40})\) with config: model='([^']{1,1000})'",
         lambda build, model: ev.Facts("vllm", model_name(model), build),
         "Initializing a V1 LLM engine (v0.15.1) with config: model='Qwen/Qwen3-8B', speculative_config=None"),
    Rule(r"EngineCore encountered a fatal error", says(ev.Fault("engine crashed")), "EngineCore encountered a fatal error."),
    # These are PyTorch's, so SGLang prints them too.
    Rule(r"torch\.(?:cuda\.)?OutOfMemoryError", _OUT_OF_MEMORY, "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."),
    *(Rule(f"{device} out of memory", _OUT_OF_MEMORY, f"{device} out of memory.") for device in ("CUDA", "HIP", "NPU", "XPU")),
)
REWRITES = (
    Rewrite(r"non-default args: (.*)", lambda args: [settings_line(SETTINGS.read_printed(args), starting=True)],
            "non-default args: {'model': '/models/smol', 'max_num_seqs': 4, 'speculative_config': {'method': 'ngram'}}"),
)
# fmt: on
