"""What to do about each cause of a prompt that is read again."""

from typing import NamedTuple

from llmtop.findings.finding import Change
from llmtop.model.cache.turn import Cause
from llmtop_parsers.events import EngineName


class Fix(NamedTuple):
    step: str
    changes: tuple[Change, ...] = ()
    other_step: str | None = None


_TRIM_SELDOM = "Have the client trim seldom and by a lot, such as half its history at once"
_ELSEWHERE = "Send side requests and other chats to another server."
_CACHE_RAM = "Give the prompt cache more memory (--cache-ram, in MiB)"

_ANY_ENGINE: dict[Cause, Fix] = {
    "prompt_changed": Fix("Move what changes (a clock, an id, the order of tools) from the prompt's start to its end."),
    "history_trimmed": Fix(f"{_TRIM_SELDOM}, so that the turns in between only append."),
    "slot_taken": Fix(_ELSEWHERE),
    "evicted": Fix(_ELSEWHERE),
    "cache_off": Fix('Have the client leave out "cache_prompt": false.'),
    "no_checkpoint": Fix("Have the client only append, and send each reply back unchanged, with its reasoning."),
}
_LLAMA_CPP = _ANY_ENGINE | {
    "slot_taken": Fix(
        f"{_CACHE_RAM}, or give each conversation a slot (--parallel).", ("more streams",), f"{_CACHE_RAM}."
    ),
    "evicted": Fix(f"{_CACHE_RAM}."),
    "cache_off": Fix('Drop --no-cache-prompt, and have the client leave out "cache_prompt": false.'),
    "no_checkpoint": Fix(
        "Have the client only append, and send each reply back unchanged, with its reasoning. "
        "Or keep more to resume from: --swa-full on an SWA model, more --ctx-checkpoints on a hybrid one."
    ),
}
_OLLAMA = _ANY_ENGINE | {
    "history_trimmed": Fix(
        f"Raise num_ctx, since Ollama drops the oldest messages that do not fit. {_TRIM_SELDOM}.",
        ("more context",),
        f"{_TRIM_SELDOM}.",
    ),
    "slot_taken": Fix("Give each conversation a slot (OLLAMA_NUM_PARALLEL).", ("more streams",), _ELSEWHERE),
}
_BY_ENGINE = {None: _LLAMA_CPP, "llama.cpp": _LLAMA_CPP, "llama-swap": _LLAMA_CPP, "ollama": _OLLAMA}


def fix_for(cause: Cause, engine: EngineName | None) -> Fix:
    return _BY_ENGINE.get(engine, _ANY_ENGINE)[cause]
