"""The lines of SGLang, which tell of batches."""

# ruff: noqa: E501  (sample lines stay whole, as the server prints them)

from collections.abc import Callable

from llmtop_parsers import events as ev
from llmtop_parsers.engines.sglang.flags import SETTINGS
from llmtop_parsers.engines.vllm.log import runs_line
from llmtop_parsers.remarks import settings_line
from llmtop_parsers.rules import Rewrite, Rule, fields, says
from llmtop_parsers.settings import printed_fields
from llmtop_parsers.text import model_name

_UNREADABLE = ev.Unreadable("timing")


def _fullest_pool(said: dict[str, float]) -> float | None:
    return max((value for key, value in said.items() if key.endswith(" usage")), default=None)


def _decode(rank: str, text: str) -> ev.Event:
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
        used_graph="cuda graph: True" in text if "cuda graph: " in text else None,
    )


def _prefill(rank: str, text: str) -> ev.Event:
    said = fields(text)
    if not {"#new-token", "#cached-token"} <= said.keys():
        return _UNREADABLE
    return ev.PrefillBatch(
        "sglang",
        int(rank),
        processed=int(said["#new-token"]),
        cached=int(said["#cached-token"]),
        running=said.get("#running-req", 0),
        joining=said.get("#new-seq", 1),
        queued=said.get("#queue-req"),
        kv_usage=_fullest_pool(said),
    )


def _rank_zero(build: Callable[[str, str], ev.Event]) -> Callable[[str], ev.Event]:
    return lambda text: build("0", text)


def _server_args(model: str, args: str) -> list[str]:
    named = f"server_args=ServerArgs(model_path='{model_name(model)}'"
    said = dict(printed_fields(args + ")"))
    caching = {"True": "False", "False": "True"}.get(said.get("disable-radix-cache", ""))
    # With graphs left on, SGLang may still turn them off. Its decode lines tell.
    eager = "True" if "True" in (said.get("disable-cuda-graph"), said.get("disable-decode-cuda-graph")) else None
    settings = settings_line(SETTINGS.read_printed_with_defaults(args), starting=False)
    return [named, settings, runs_line(said.get("device"), eager, caching)]


_BATCH = r" batch(?: \[\d{1,12}\])?[.,]<fields>"
_DECODE_SAMPLE = "Decode batch, #running-req: 2, #token: 812, token usage: 0.03, accept len: 2.50, accept rate: 0.50, cuda graph: True, gen throughput (token/s): 90.12, #queue-req: 0"
_PREFILL_SAMPLE = (
    "Prefill batch. #new-seq: 1, #new-token: 400, #cached-token: 12, token usage: 0.01, #running-req: 1, #queue-req: 0"
)

# fmt: off
RULES = (
    Rule("Decode" + _BATCH, _rank_zero(_decode), _DECODE_SAMPLE),
    Rule("Prefill" + _BATCH, _rank_zero(_prefill), _PREFILL_SAMPLE),
    Rule("rank<n> Decode" + _BATCH, _decode, f"rank 1 {_DECODE_SAMPLE}"),
    Rule("rank<n> Prefill" + _BATCH, _prefill, f"rank 1 {_PREFILL_SAMPLE}"),
    Rule(r"server_args=ServerArgs\(model_path='([^']{1,1000})'", lambda model: ev.Facts("sglang", model_name(model), starting=True),
         "server_args=ServerArgs(model_path='Qwen/Qwen3-8B', tokenizer_path='Qwen/Qwen3-8B')"),
    Rule(r"max_total_num_tokens=[\w\s=,-]{1,200}?max_running_requests=<n>",
         lambda most: ev.Facts("sglang", settings=(("--max-running-requests", most),)),
         "max_total_num_tokens=4096, chunked_prefill_size=4096, max_prefill_tokens=16384, max_running_requests=4, context_len=2048"),
    Rule(r"The server is fired up", says(ev.Facts("sglang")), "The server is fired up and ready to roll!"),
    Rule(r"KV cache pool is full\. Retract requests\. #retracted_reqs:<n>", lambda count: ev.Preempted(int(count)),
         "KV cache pool is full. Retract requests. #retracted_reqs: 2, #new_token_ratio: 0.0980 -> 0.2010"),
    Rule(r"Decode out of memory happened\. #retracted_reqs:<n>", lambda count: ev.Preempted(int(count)),
         "Decode out of memory happened. #retracted_reqs: 1, #new_token_ratio: 0.0980 -> 0.2010"),
    Rule(r"The input \(<n> tokens\) is longer than the model's context length \(<n> tokens\)",
         lambda prompt, context: ev.Refusal("context", int(context), int(prompt)),
         "The input (61709 tokens) is longer than the model's context length (40960 tokens)."),
    Rule(r"Requested token count exceeds the model's maximum context length of<n> tokens\. You requested a total of \d+ tokens:<n> tokens from the input messages and<n> tokens",
         lambda context, prompt, reply: ev.Refusal("context", int(context), int(prompt), int(reply)),
         "Requested token count exceeds the model's maximum context length of 4096 tokens. You requested a total of 4320 tokens: 1320 tokens from the input messages and 3000 tokens for the completion."),
    # The scheduler's own limit. A prompt that reaches it has passed the check against the context.
    Rule(r"Input length \(<n> tokens\) exceeds the maximum allowed length", lambda prompt: ev.Refusal("cache", prompt_tokens=int(prompt)),
         "Input length (160062 tokens) exceeds the maximum allowed length (59862 tokens)."),
    Rule(r"Scheduler hit an exception", says(ev.Fault("engine crashed")), "Scheduler hit an exception: Traceback"),
    Rule(r"Subprocess (\w{1,40}) \(pid=\d+\) crashed with exit code (-?\d{1,5})",
         lambda name, code: ev.Fault("engine crashed", f"{name} exited with {code}"),
         "Subprocess scheduler_0 (pid=1638) crashed with exit code -9. Triggering SIGQUIT for cleanup..."),
)
REWRITES = (
    Rewrite(r"server_args=(?:ServerArgs\(model_path=|\{'model_path': )'([^']{1,1000})'(.*)", _server_args,
            "server_args={'model_path': '/models/smol', 'context_length': 2048, 'api_key': None}"),
)
# fmt: on
