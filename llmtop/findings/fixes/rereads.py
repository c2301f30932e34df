"""What to do about each cause of a prompt that is read again."""

from typing import NamedTuple

from llmtop.findings.finding import Change, RemedyName, Verdict, Wish
from llmtop.findings.server.one_slot import ONE_SLOT_ONLY, has_one_slot_only
from llmtop.model.cache.turn import CLIENT_CAUSES, Cause
from llmtop.model.launches.launch import Launch
from llmtop.model.server import Server
from llmtop_parsers.engines import runs_llama_server_itself
from llmtop_parsers.events import EngineName

# A request can turn caching off too.
CAUSED_BY_CLIENTS: tuple[Cause, ...] = (*CLIENT_CAUSES, "cache_off")
# A client has stopped after this many turns that only appended, and this many times the usual number between misses.
_LEAST_TURNS = 4
_TIMES_USUAL_GAP = 3
# With more conversations than this, most have ended, and need no slot.
_MOST_CONVERSATIONS = 4


class Cure(NamedTuple):
    """`step` holds for any launch. `remedies` make it exact, and `other_step` is what the client can do instead."""

    step: str
    remedies: tuple[RemedyName, ...] = ()
    other_step: str | None = None
    changes: tuple[Change, ...] = ()


_TRIM_SELDOM = "Have the client trim seldom and by a lot, such as half its history at once"
_ELSEWHERE = "Send side requests and other chats to another server."
_CACHE_RAM = "Give the prompt cache more memory (--cache-ram, in MiB)."
_ASK_FOR_CACHE = 'Have the client leave out "cache_prompt": false.'
_ONLY_APPEND = "Have the client only append, and send each reply back unchanged, with its reasoning."

_ANY_ENGINE: dict[Cause, Cure] = {
    # The end of the system prompt will not do, since the history comes after it.
    # Claude Code puts a changing header first.
    "prompt_changed": Cure(
        "Move what changes (a clock, an id) out of the prompt's start and into the last message, and keep the tools "
        "in one order. If the client is Claude Code, start it with CLAUDE_CODE_ATTRIBUTION_HEADER=0."
    ),
    "history_trimmed": Cure(f"{_TRIM_SELDOM}, so that the turns in between only append."),
    "slot_taken": Cure(_ELSEWHERE),
    "evicted": Cure(_ELSEWHERE),
    "cache_full": Cure(
        "Give the KV cache more room, or run fewer requests at once.",
        ("larger cache",),
        "Run fewer requests at once.",
        ("more context",),
    ),
    "cache_off": Cure(_ASK_FOR_CACHE),
    "no_checkpoint": Cure(_ONLY_APPEND),
}
_LLAMA_CPP = _ANY_ENGINE | {
    "slot_taken": Cure(
        f"{_CACHE_RAM} If the chats begin alike, add --slot-prompt-similarity 0.",
        ("cache lookups", "more prompt cache", "more slots"),
        _ELSEWHERE,
        ("more prompt cache",),
    ),
    "evicted": Cure(_CACHE_RAM, ("more prompt cache", "more slots"), _ELSEWHERE, ("more prompt cache",)),
    "cache_off": Cure(
        'Drop --no-cache-prompt, and have the client leave out "cache_prompt": false.',
        ("prompt reuse",),
        _ASK_FOR_CACHE,
    ),
    "no_checkpoint": Cure(_ONLY_APPEND, ("whole window", "closer checkpoints"), _ONLY_APPEND),
}
_OLLAMA = _ANY_ENGINE | {
    "history_trimmed": Cure(
        f"Raise num_ctx, since Ollama drops the oldest messages that do not fit. {_TRIM_SELDOM}.",
        ("more context",),
        f"{_TRIM_SELDOM}.",
        ("more context",),
    ),
    "slot_taken": Cure(
        "Give each conversation a slot (OLLAMA_NUM_PARALLEL).", ("more slots",), _ELSEWHERE, ("more streams",)
    ),
}


def cure_for(cause: Cause, engine: EngineName | None) -> Cure:
    if runs_llama_server_itself(engine):
        return _LLAMA_CPP[cause]
    return (_OLLAMA if engine == "ollama" else _ANY_ENGINE)[cause]


def with_cure(verdict: Verdict, cause: Cause, server: Server, launch: Launch) -> Verdict:
    cure = cure_for(cause, server.engine)
    if cause == "slot_taken" and has_one_slot_only(launch):
        cure = Cure(f"{_ELSEWHERE} {ONE_SLOT_ONLY}")
    slots = max(min(launch.conversations.count, _MOST_CONVERSATIONS), (launch.loaded.facts.slots or 1) + 1)
    last_miss = launch.conversations.last_miss
    # A prompt that is like the one in a slot goes there, however many others are free.
    took_by_likeness = runs_llama_server_itself(server.engine) and last_miss is not None and last_miss.similarity
    remedies = (remedy for remedy in cure.remedies if remedy != "more slots" or not took_by_likeness)
    wishes = tuple(Wish(remedy, slots if remedy == "more slots" else None) for remedy in remedies)
    # Where the server has nothing left to change, it is the client's turn.
    step = cure.other_step if cure.other_step and "prompt reuse" in cure.remedies else cure.step
    return verdict._replace(next_step=step, changes=cure.changes, other_step=cure.other_step, wishes=wishes)


def client_has_stopped(launch: Launch) -> bool:
    """Whether a client that had its prompts read again has since only appended, for longer than it used to."""
    conversations = launch.conversations
    turns = conversations.appends_since_miss
    last_miss = conversations.last_miss
    if turns < _LEAST_TURNS or last_miss is None or last_miss.miss_cause not in CAUSED_BY_CLIENTS:
        return False
    misses = launch.log_totals.missed_requests
    return misses > 1 and turns >= _TIMES_USUAL_GAP * (conversations.later_turns - turns) / misses
