"""The remedies that leave the KV cache's size alone."""

import math

from llmtop.findings.finding import Wish
from llmtop.findings.fixes.configuration import Configuration
from llmtop.findings.fixes.plan import CACHE_TYPES, DROP, Answer, Hint, Plan, Proposal, Refusal
from llmtop.model.cache.reread_causes import skipped_the_cache
from llmtop.model.memory.model_shape import CACHE_TYPE_BYTES
from llmtop.units import size
from llmtop_parsers.controls import Purpose
from llmtop_parsers.flags import OFF, ON, whole_number

_MIB = 1 << 20
# The prompt cache may have this share of the RAM that is free.
_PROMPT_CACHE_SHARE = 0.5
_LEAST_PROMPT_CACHE_MIB = 256
# A slot keeps this many checkpoints by default, and they should reach across the whole prompt.
_CHECKPOINTS = 32
_SPACING_STEP = 128
# A checkpoint is made only between two batches. In batches under these, prompts are read more slowly.
_LEAST_GPU_BATCH = 512
_LEAST_CPU_BATCH = 128
_DEFAULT_BATCH = 2048
_DEFAULT_SPACING = 8192
# An eighth of the default batch. On a CPU it cut a stream's longest pause from 0.9–1.6 s to 0.2–0.5 s, though not
# the sum of its pauses. At 64, the prefill took about ten times as long.
_SMALL_BATCH = 256
# ngram-simple makes no draft that is shorter than the 12 tokens that it looks up.
_LEAST_NGRAM_DRAFT = 16
_DRAFT_LIMITS: dict[str, tuple[Purpose, Purpose | None]] = {
    "ngram-mod": ("ngram-mod length", "least ngram-mod length"),
    "ngram-simple": ("ngram-simple length", None),
    "ngram-map-k": ("ngram-map-k length", None),
    "ngram-map-k4v": ("ngram-map-k4v length", None),
}
DRAFT_LENGTHS: tuple[Purpose, ...] = ("draft length", *(most for most, _ in _DRAFT_LIMITS.values()))


def more_prompt_cache(plan: Plan, wish: Wish) -> Answer:
    control = plan.now.control("prompt cache")
    limit = plan.now.value("prompt cache")
    if control is None or limit == "-1":
        return None
    now_mib = whole_number(limit)
    if now_mib is None:
        return Hint("Give the prompt cache more memory, with --cache-ram.")
    default_mib = int(control.default or 0)
    wanted_mib = max(default_mib, 2 * now_mib)
    condition = ""
    if (spare_bytes := plan.room.spare_ram_bytes) is not None:
        spare_mib = _PROMPT_CACHE_SHARE * spare_bytes / _MIB
        wanted_mib = min(wanted_mib, int((now_mib + spare_mib) // _LEAST_PROMPT_CACHE_MIB) * _LEAST_PROMPT_CACHE_MIB)
    elif wanted_mib > default_mib:
        condition = "there is RAM for it"
    if wanted_mib < max(_LEAST_PROMPT_CACHE_MIB, 1.25 * now_mib):
        return Refusal("There is too little free RAM for a larger prompt cache.")
    effect = f"a conversation that loses its slot is then kept, in up to {size(wanted_mib * _MIB)} of RAM."
    return Proposal({"prompt cache": str(wanted_mib), **_lookups(plan)}, effect, condition=condition)


def _lookups(plan: Plan) -> dict[Purpose, str | None]:
    """Returns the change for chats that share so long a start that one overwrites another's slot, unsaved."""
    last_miss = plan.launch.conversations.last_miss
    is_needed = last_miss is not None and skipped_the_cache(last_miss) and plan.now.control("slot similarity")
    return {"slot similarity": "0"} if is_needed else {}


def cache_lookups(plan: Plan, wish: Wish) -> Answer:
    changes = _lookups(plan)
    if not changes or plan.now.value("prompt cache") == "0":
        return None
    effect = "chats that begin alike then stop overwriting each other. Each turn is copied to the prompt cache."
    return Proposal(changes, effect)


def no_prompt_cache(plan: Plan, wish: Wish) -> Answer:
    # A server that saves has the flag, whatever else is known of its build.
    if not plan.now.is_llama_cpp or plan.now.value("prompt cache") == "0":
        return None
    effect = "nothing is then saved. Slots still reuse what they hold, but a chat that loses its slot is read again."
    return Proposal({"prompt cache": "0"}, effect)


def prompt_reuse(plan: Plan, wish: Wish) -> Answer:
    now = plan.now
    effect = "only the new part of a prompt is then read."
    if now.stated("no prompt reuse") == ON:
        return Proposal({"no prompt reuse": DROP}, effect) if now.is_given("no prompt reuse") else None
    control = now.control("prompt reuse")
    if now.is_llama_cpp and not now.knows_command:
        return Hint("If the server has --no-cache-prompt, leave that out.")
    if control is None or now.value("prompt reuse") == ON:
        return None
    return Proposal({"prompt reuse": ON}, effect)


def _has_window(plan: Plan) -> bool:
    shape = plan.launch.shape
    return any(cache.window for cache in (shape and shape.caches) or ())


def whole_window(plan: Plan, wish: Wish) -> Answer:
    """Has an SWA model keep every token, so that it can resume anywhere."""
    shape = plan.launch.shape
    if not _has_window(plan) or not plan.now.control("whole window") or plan.now.value("whole window") == ON:
        return None
    token_bytes = sum(cache.bytes_per_token() for cache in (shape and shape.caches) or () if not cache.grows)
    more_bytes = token_bytes * plan.layout.whole if plan.layout else None
    spare_bytes = plan.room.spare_bytes
    effect = "the model can then resume anywhere in a prompt."
    if not more_bytes or spare_bytes is None or plan.layout != plan.present_layout:
        return Proposal({"whole window": ON}, effect, condition="there is memory for a much larger KV cache")
    if more_bytes > spare_bytes:
        return Refusal(f"--swa-full would need up to ~{size(more_bytes)} more, which is not free.")
    return Proposal({"whole window": ON}, f"{effect} It takes up to ~{size(more_bytes)} more memory.")


def closer_checkpoints(plan: Plan, wish: Wish) -> Answer:
    """A hybrid model resumes from the last checkpoint before a change, so more of them alone do not help."""
    now = plan.now
    if not now.is_llama_cpp or not plan.launch.peak_tokens:
        return None
    least = _LEAST_CPU_BATCH if plan.room.is_in_ram else _LEAST_GPU_BATCH
    spacing = max(least, math.ceil(plan.launch.peak_tokens / _CHECKPOINTS / _SPACING_STEP) * _SPACING_STEP)
    if now.surely_lacks("checkpoint spacing"):
        return Hint("Try a newer build, which can keep checkpoints closer together.")
    if now.control("checkpoint spacing") is None:
        flags = " or ".join(control.name for control in now.engine.controls["checkpoint spacing"])
        return Hint(f"If this build has {flags}, set that and --batch-size to {spacing}.")
    changes: dict[Purpose, str | None] = {}
    if (kept := now.number("checkpoints")) is not None and kept < _CHECKPOINTS:
        changes["checkpoints"] = str(_CHECKPOINTS)
    if spacing < (now.number("checkpoint spacing") or _DEFAULT_SPACING):
        changes["checkpoint spacing"] = str(spacing)
    effect = f"the model can then resume about every {spacing:,} tokens. Each checkpoint takes some RAM."
    if now.control("checkpoint spacing") == now.engine.controls["checkpoint spacing"][0]:
        # These builds end a batch at each user's message, and make a checkpoint nowhere else.
        effect = "the model can then resume at more of the user's messages. Each checkpoint takes some RAM."
    elif spacing < (now.number("batch") or _DEFAULT_BATCH):
        changes["batch"] = str(min(spacing, whole_number(plan.changes.get("batch")) or spacing))
        effect += " Smaller batches may read new prompts more slowly."
    return Proposal(changes, effect) if changes else None


def smaller_batches(plan: Plan, wish: Wish) -> Answer:
    if not plan.now.control("batch") or (plan.now.number("batch") or _DEFAULT_BATCH) <= _SMALL_BATCH:
        return None
    batch = min(_SMALL_BATCH, whole_number(plan.changes.get("batch")) or _SMALL_BATCH)
    effect = "a reply gets a step for each batch of a prompt, so its pauses shorten. Prompts may be read more slowly."
    return Proposal({"batch": str(batch)}, effect)


def fewer_threads(plan: Plan, wish: Wish) -> Answer:
    """Without a number of cores to go by, it leaves the threads to the server, which counts the physical ones."""
    now = plan.now
    if not now.control("threads"):
        return None
    cores = wish.need
    reading = plan.launch.host.latest
    most = cores or now.facts.cpus or (reading and reading.machine.cores) or 0
    threads = now.number("threads")
    changes: dict[Purpose, str | None] = {}
    if (threads is None and cores) or (threads or 0) > most:
        changes["threads"] = str(cores) if cores else DROP
    # Left out, it follows the other.
    for_batches = now.number("batch threads") or 0
    if for_batches > most and (now.is_given("batch threads") or for_batches != threads):
        changes["batch threads"] = str(cores) if cores else DROP
    effect = "no thread then waits for another's core."
    return Proposal(changes, effect) if changes else None


def _drafters(now: Configuration) -> list[str]:
    named = now.facts.drafter or now.stated("drafter") or ""
    return named.replace("_", "-").replace(",", "+").split("+")


def shorter_drafts(plan: Plan, wish: Wish) -> Answer:
    now = plan.now
    changes: dict[Purpose, str | None] = {}
    length = wish.need or 1
    for drafter in _drafters(now):
        is_ngram = drafter.startswith("ngram")
        if is_ngram and drafter not in _DRAFT_LIMITS:
            continue
        most, least = _DRAFT_LIMITS.get(drafter, ("draft length", "least draft length"))
        wanted = max(length, _LEAST_NGRAM_DRAFT) if is_ngram else length
        control = now.control(most)
        if control is None:
            advice = now.engine.advice
            return Hint(f"Try drafts of {wanted}, with {advice.draft_length}. {advice.draft_length_note}".rstrip())
        if wanted < (whole_number(now.stated(most) or control.default) or math.inf):
            changes[most] = str(wanted)
            floor = least and now.control(least)
            if least and floor and wanted < (whole_number(now.stated(least) or floor.default) or 0):
                # A draft that is shorter than the least is thrown away.
                changes[least] = str(wanted // 2)
    effect = "a step then verifies fewer tokens that are thrown away."
    if not now.knows_command and len(changes) == 1:
        effect += " If the command sets a least length, lower that too."
    return Proposal(changes, effect) if changes else None


def no_drafts(plan: Plan, wish: Wish) -> Answer:
    purposes: tuple[Purpose, ...] = ("drafter", "draft model")
    given = [purpose for purpose in purposes if plan.now.is_given(purpose)]
    has_other_source = not plan.now.setup.settings.keys().isdisjoint(("--spec-draft-hf", "--spec-default"))
    if not given or has_other_source:
        return None
    return Proposal(dict.fromkeys(given, DROP), "that turns speculation off, so that the two runs can be compared.")


def fitted_layers(plan: Plan, wish: Wish) -> Answer:
    """For layers that the user placed. Where --fit did, it has measured that no more fit."""
    now = plan.now
    layers = now.stated("gpu layers")
    if not now.is_llama_cpp:
        return None
    if now.surely_lacks("automatic placement") or now.value("automatic placement") == OFF:
        return Hint("Raise -ngl, as far as the free VRAM allows.")
    if whole_number(layers) is None and now.knows_command:
        return None
    if whole_number(layers) is None or not now.control("automatic placement"):
        by_fit = "If not, make room with a smaller -c or a lower --fit-target."
        return Hint(f"If the command has -ngl, leave that out, so that --fit places the layers. {by_fit}")
    return Proposal({"gpu layers": DROP}, "--fit then puts as much on the GPU as fits.")


def common_cache_types(plan: Plan, wish: Wish) -> Answer:
    """Picks the wider of q8_0 and q4_0 that the memory is known to hold."""
    now_bytes = [CACHE_TYPE_BYTES.get(plan.now.value(half) or "") for half in CACHE_TYPES]
    if None in now_bytes or not all(map(plan.now.can_set, CACHE_TYPES)):
        return None
    growth = 2 * CACHE_TYPE_BYTES["q8_0"] / sum(filter(None, now_bytes)) - 1
    shape = plan.launch.shape
    cache_bytes = shape and plan.layout and (shape.kv_bytes_per_token() or 0) * plan.layout.whole
    effect = "every build has a GPU kernel for that."
    name = "q8_0"
    condition = ""
    if growth > 0 and (not cache_bytes or plan.room.spare_bytes is None):
        condition = "there is memory for a larger KV cache"
    elif growth > 0 and growth * (cache_bytes or 0) > (plan.room.spare_bytes or 0):
        name = "q4_0"
        effect += " It is less exact, but q8_0 would not fit."
    changes: dict[Purpose, str | None] = {half: name for half in CACHE_TYPES if plan.now.value(half) != name}
    return Proposal(changes, effect, condition=condition) if changes else None


def locked_memory(plan: Plan, wish: Wish) -> Answer:
    control = plan.now.control("locked memory")
    value = plan.now.value("locked memory") or ""
    if value == ON or "mlock" in value:
        return Refusal("The model is to be locked in memory already: check that ulimit -l allows that.")
    if control is None:
        return None
    return Proposal({"locked memory": control.on or ON}, "the model seems to fit, and then stays in memory.")


def cuda_graphs(plan: Plan, wish: Wish) -> Answer:
    if not plan.now.is_given("no CUDA graphs"):
        return None
    effect = "steps are then replayed from CUDA graphs."
    return Proposal({"no CUDA graphs": DROP}, f"{effect} Those take some VRAM, and a few models fail with them.")


def staying_loaded(plan: Plan, wish: Wish) -> Answer:
    effect = "the model then stays loaded, and keeps its memory while idle."
    if plan.now.is_given("sleep"):
        return Proposal({"sleep": DROP}, effect)
    if plan.now.control("keep alive"):
        return Proposal({"keep alive": "-1"}, f"{effect} A request's keep_alive overrides that.")
    return None
