"""The next steps that depend on the engine, because they name its flags."""

from typing import NamedTuple

from llmtop_parsers.events import EngineName


class Advice(NamedTuple):
    more_cache: str = "Raise the context (-c), or run fewer requests at once."
    more_streams: str = "Raise --parallel, or send fewer requests at once."
    less_memory: str = "Lower -c or -ngl, or free the memory that other programs hold."
    offload: str = "Offload it all (-ngl 999). If that does not fit, use a smaller context or quantisation."
    draft_length: str = "--spec-draft-n-max"


_ADVICE: dict[EngineName | None, Advice] = {
    "vllm": Advice(
        more_cache="Raise --gpu-memory-utilization, or lower --max-num-seqs.",
        more_streams="Raise --max-num-seqs if the KV cache has room, or send fewer requests at once.",
        less_memory="Lower --gpu-memory-utilization or --max-model-len.",
        draft_length="num_speculative_tokens",
    ),
    "sglang": Advice(
        more_cache="Raise --mem-fraction-static, or lower --max-running-requests.",
        more_streams="Raise --max-running-requests if the KV cache has room, or send fewer requests at once.",
        less_memory="Lower --mem-fraction-static or --chunked-prefill-size.",
        draft_length="--speculative-num-steps",
    ),
    "ollama": Advice(
        more_cache="Raise OLLAMA_CONTEXT_LENGTH, or run fewer requests at once.",
        less_memory="Lower OLLAMA_CONTEXT_LENGTH, or free the memory that other programs hold.",
        offload="Lower OLLAMA_CONTEXT_LENGTH, or use a smaller quantisation, until ollama ps shows 100% GPU.",
    ),
}


def advice_for(engine: EngineName | None) -> Advice:
    return _ADVICE.get(engine, Advice())
