"""What to do about each cause of a prompt that is read again."""

from typing import NamedTuple

from llmtop.findings.finding import Change, Verdict
from llmtop.findings.server.one_slot import ONE_SLOT_ONLY, has_one_slot_only
from llmtop.model.cache.turn import Cause
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Server
from llmtop_parsers.engine import Advice
from llmtop_parsers.events import EngineName


class Cure(NamedTuple):
    step: str
    changes: tuple[Change, ...] = ()
    other_step: str | None = None


_TRIM_SELDOM = "Have the client trim seldom and by a lot, such as half its history at once"
_ELSEWHERE = "Send side requests and other chats to another server."
_CACHE_RAM = "Give the prompt cache more memory (--cache-ram, in MiB)"

_ANY_ENGINE: dict[Cause, Cure] = {
    "prompt_changed": Cure(
        "Move what changes (a clock, an id, the order of tools) from the prompt's start to its end. "
        "If the client is Claude Code, start it with CLAUDE_CODE_ATTRIBUTION_HEADER=0."
    ),
    "history_trimmed": Cure(f"{_TRIM_SELDOM}, so that the turns in between only append."),
    "slot_taken": Cure(_ELSEWHERE),
    "evicted": Cure(_ELSEWHERE),
    "cache_full": Cure("Give the KV cache more room, or run fewer requests at once.", ("more context",), _ELSEWHERE),
    "cache_off": Cure('Have the client leave out "cache_prompt": false.'),
    "no_checkpoint": Cure("Have the client only append, and send each reply back unchanged, with its reasoning."),
}
_LLAMA_CPP = _ANY_ENGINE | {
    "slot_taken": Cure(
        f"{_CACHE_RAM}, or give each conversation a slot (--parallel).",
        ("more streams", "more prompt cache"),
        _ELSEWHERE,
    ),
    "evicted": Cure(f"{_CACHE_RAM}.", ("more prompt cache",), _ELSEWHERE),
    "cache_full": Cure(Advice().more_cache, ("more context",), _ELSEWHERE),
    "cache_off": Cure('Drop --no-cache-prompt, and have the client leave out "cache_prompt": false.'),
    "no_checkpoint": Cure(
        "Have the client only append, and send each reply back unchanged, with its reasoning. "
        "Or keep more to resume from: --swa-full on an SWA model, more --ctx-checkpoints on a hybrid one."
    ),
}
_OLLAMA = _ANY_ENGINE | {
    "history_trimmed": Cure(
        f"Raise num_ctx, since Ollama drops the oldest messages that do not fit. {_TRIM_SELDOM}.",
        ("more context",),
        f"{_TRIM_SELDOM}.",
    ),
    "slot_taken": Cure("Give each conversation a slot (OLLAMA_NUM_PARALLEL).", ("more streams",), _ELSEWHERE),
}
_BY_ENGINE = {None: _LLAMA_CPP, "llama.cpp": _LLAMA_CPP, "llama-swap": _LLAMA_CPP, "ollama": _OLLAMA}


def cure_for(cause: Cause, engine: EngineName | None) -> Cure:
    return _BY_ENGINE.get(engine, _ANY_ENGINE)[cause]


def with_cure(verdict: Verdict, cause: Cause, server: Server, launch: Launch) -> Verdict:
    cure = cure_for(cause, server.engine)
    if cause == "slot_taken" and has_one_slot_only(launch):
        cure = Cure(f"{_ELSEWHERE} {ONE_SLOT_ONLY}")
    return verdict._replace(next_step=cure.step, changes=cure.changes, other_step=cure.other_step)
