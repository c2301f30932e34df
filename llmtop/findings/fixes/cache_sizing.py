"""The remedies that resize the KV cache. Each keeps what the launch and the plan give, or says what it takes."""

import math

from llmtop.findings.finding import Wish
from llmtop.findings.fixes.plan import CACHE_TYPES, Answer, Hint, Layout, Plan, Proposal, Refusal
from llmtop.model.memory.model_shape import CACHE_TYPE_BYTES
from llmtop.units import count, size
from llmtop_parsers.controls import Purpose
from llmtop_parsers.flags import ON

# A context lasts if it holds twice what was needed, and this many more turns, up to this many times the need.
_LASTING_TURNS = 32
_MOST_TIMES_NEED = 8
# Where memory is short, a context that is this much more than the need is still worth a restart.
_LEAST_TIMES_NEED = 1.25
_ROUND_TOKENS = 4096
_FINE_TOKENS = 1024
# A few short requests say little of the next, so a context is never cut below this.
_LEAST_CUT_TOKENS = 8192
# Compute buffers grow with the context too, so a fix spends only this share of the free memory.
_SPENT_SHARE = 0.8
# A cache of this many tokens takes a few GiB at most, which a machine that runs the model on its CPU can spare.
_MODEST_TOKENS = 32_768
# Users' logs of hybrid models show states of about this size.
_SLOT_STATE_BYTES = 160 << 20
# To free less than this is not worth a restart.
_LEAST_FREED_BYTES = 64 << 20
# Past this many slots, one fix at most doubles them.
_MANY_SLOTS = 32
# llama.cpp allows no more. vLLM and SGLang allow this many by default, so they plan their memory for it.
_MOST_STREAMS = 256
# Ollama picks one of these contexts, by its version and the VRAM.
_OLLAMA_DEFAULTS = (2048, 4096, 32_768, 262_144)
_QUANTISED = "q8_0"
_IF_MEMORY = "there is memory for it"
_LOSS = "A q8_0 cache is a little less exact."


def _rounded_up(tokens: float, step: int = _FINE_TOKENS) -> int:
    return math.ceil(tokens / step) * step


def _quantising(plan: Plan) -> dict[Purpose, str | None]:
    """Returns the changes that make each half of the cache q8_0, if it is wider and can be."""
    least_bytes = CACHE_TYPE_BYTES[_QUANTISED]
    wider = (half for half in CACHE_TYPES if CACHE_TYPE_BYTES.get(plan.now.value(half) or "", 0) > least_bytes)
    return {half: _QUANTISED for half in wider if plan.now.can_set(half)}


def _token_bytes(plan: Plan, changes: dict[Purpose, str | None]) -> int | None:
    shape = plan.launch.shape
    planned = plan.changes | changes
    return shape.kv_bytes_per_token(planned.get("key cache type"), planned.get("value cache type")) if shape else None


def _slot_bytes(plan: Plan) -> int:
    """Returns what a slot takes beside its context. Hybrid and SWA models, which make checkpoints, keep a state."""
    header = plan.launch.process and plan.launch.process.header
    return _SLOT_STATE_BYTES if plan.launch.cache_actions["checkpoint"] or (header and header.window) else 0


def _most_tokens(plan: Plan, slots: int, changes: dict[Purpose, str | None] | None = None) -> int | None:
    """Returns the largest whole context that fits in the free memory, or None where that is unknown."""
    present = plan.present_layout
    shape = plan.launch.shape
    now_bytes = shape and shape.kv_bytes_per_token()
    then_bytes = _token_bytes(plan, changes or {})
    if present is None or plan.room.spare_bytes is None or not now_bytes or not then_bytes:
        return None
    spare_bytes = _SPENT_SHARE * plan.room.spare_bytes - (slots - present.slots) * _slot_bytes(plan)
    return int((present.whole * now_bytes + spare_bytes) / then_bytes)


def _fits(plan: Plan, layout: Layout) -> bool | None:
    if (most := _most_tokens(plan, layout.slots)) is not None:
        return layout.whole <= most
    is_no_larger = plan.present_layout is not None and layout.whole <= plan.present_layout.whole
    return True if is_no_larger or (plan.room.is_in_ram and layout.whole <= _MODEST_TOKENS) else None


def _changes_for(plan: Plan, layout: Layout) -> dict[Purpose, str | None]:
    """Returns the settings that turn the launch's own layout into this one."""
    present = plan.present_layout or layout
    now = plan.now
    changes: dict[Purpose, str | None] = {}
    if layout.slots != present.slots:
        changes["slots"] = str(layout.slots)
    if not now.is_llama_cpp:
        return changes | ({"request context": str(layout.context)} if layout.context != present.context else {})
    is_asked_for = now.is_given("shared context") and now.stated("shared context") == ON
    would_be_split = not is_asked_for and (not present.is_shared or "slots" in changes)
    if layout.is_shared and layout.slots > 1 and would_be_split:
        changes["shared context"] = ON
    if now.facts.context_cap and layout.context != present.context:
        changes["context cap"] = str(layout.context)
    # Left out, the whole context follows a cap and the slots. So it is named whenever that would move it.
    is_derived = bool(now.facts.context_cap) and not now.is_given("whole context")
    if layout.whole != present.whole or is_derived:
        changes["whole context"] = str(layout.whole)
    return changes


def _memory(plan: Plan) -> str:
    return "RAM" if plan.room.is_in_ram else "VRAM"


def _proposal(plan: Plan, layout: Layout, effect: str, more: dict[Purpose, str | None] | None = None) -> Answer:
    changes = _changes_for(plan, layout) | (more or {})
    if not changes or not all(map(plan.now.control, changes)):
        return None
    present = plan.present_layout or layout
    shape = plan.launch.shape
    token_bytes = shape and shape.kv_bytes_per_token()
    more_bytes = layout.whole * (_token_bytes(plan, changes) or 0) - present.whole * (token_bytes or 0)
    if layout.whole > present.whole and more_bytes > 0:
        effect += f" It takes ~{size(more_bytes)} more {_memory(plan)}."
    condition = _IF_MEMORY if not more and _fits(plan, layout) is None else ""
    return Proposal(changes, effect, layout, condition)


def _no_room(plan: Plan, what: str, slots: int) -> Refusal:
    most = count(max(0, _most_tokens(plan, slots) or 0), estimated=True)
    return Refusal(f"{what} would not fit: the {_memory(plan)} has room for only {most} tokens in all.")


def _lasting_context(wish: Wish, need: int) -> int:
    with_growth = min(need + _LASTING_TURNS * wish.growth, _MOST_TIMES_NEED * need)
    return _rounded_up(max(2 * need, with_growth), _ROUND_TOKENS)


def _with_context(layout: Layout, context: int) -> Layout:
    if not layout.is_shared:
        return layout._replace(context=context, whole=context * layout.slots)
    return layout._replace(context=context, whole=max(layout.whole, context))


def _shared(plan: Plan, layout: Layout) -> Layout | None:
    """Returns the layout with its slots sharing the context, if they do not and this build can."""
    if layout.is_shared or layout.slots == 1 or not plan.now.control("shared context"):
        return None
    return layout._replace(is_shared=True, context=min(layout.whole, plan.now.facts.trained_context or layout.whole))


def _gives(layout: Layout) -> str:
    return f"a request may then have {layout.context:,} tokens."


def more_context(plan: Plan, wish: Wish) -> Answer:
    facts = plan.now.facts
    need = max(wish.need or 0, facts.slot_context or 0)
    trained = facts.trained_context
    if trained and need >= trained:
        limit = f"the model was trained for {trained:,} tokens"
        if (facts.slot_context or trained) < trained:
            return Refusal(f"No context would hold the largest: {limit}. The others may fit in that many.")
        return Refusal(f"More context cannot help: {limit}.")
    if not need:
        return None
    lasting = min(_lasting_context(wish, need), trained or math.inf)
    layout = plan.layout
    has_control = plan.now.control("whole context") or plan.now.control("request context")
    if layout is None or not has_control:
        return _context_in_words(plan, int(lasting))
    if _is_set_by_client(plan):
        return Hint(f"Raise num_ctx to {lasting}, in the client or the Modelfile. It overrides the server's setting.")
    return _larger_context(plan, layout, need, max(int(lasting), layout.context))


def _context_in_words(plan: Plan, tokens: int) -> Hint:
    advice = plan.now.engine.advice
    sentence = f"If the model and the memory allow, give each request {tokens:,} tokens, with {advice.context}."
    if plan.now.is_llama_cpp and plan.now.facts.slots != 1:
        sentence += " Unless the slots share it (--kv-unified), it is split between them."
    return Hint(sentence)


def _is_set_by_client(plan: Plan) -> bool:
    """Whether the context differs from the server's own setting, which Ollama takes only as a default."""
    setting = plan.now.number("request context")
    facts = plan.now.facts
    if plan.now.is_llama_cpp or facts.slot_context == facts.trained_context:
        return False
    return facts.slot_context not in ((setting,) if setting else _OLLAMA_DEFAULTS)


def _larger_context(plan: Plan, layout: Layout, need: int, lasting: int) -> Answer:
    """Tries the ways to more context, from the one that gives up least."""
    wanted = _with_context(layout, lasting)
    if layout.is_shared and not plan.now.facts.context_cap:
        # Requests that run at once draw on the same context.
        together = min(lasting * max(1, plan.launch.peak_streams), plan.now.facts.trained_context or math.inf)
        roomy = _with_context(layout, max(lasting, int(together)))
        wanted = roomy if _fits(plan, roomy) else wanted
    fits = _fits(plan, wanted)
    least = min(lasting, _LEAST_TIMES_NEED * need)
    shared = _shared(plan, layout)
    if not fits and shared and shared.context >= least * max(1, plan.launch.peak_streams):
        return _proposal(plan, shared, f"{_gives(shared)} Requests that run at once must fit in that together.")
    if fits is not False:
        return _proposal(plan, wanted, _gives(wanted))
    return _most_that_fits(plan, shared if shared and plan.launch.peak_streams <= 1 else layout, least, lasting)


def _most_that_fits(plan: Plan, layout: Layout, least: float, lasting: int) -> Answer:
    for changes, cost in (({}, "That is all that fits."), (_quantising(plan), _LOSS)):
        most = _most_tokens(plan, layout.slots, changes) or 0
        each = most if layout.is_shared else most // layout.slots
        context = min(lasting, each // _FINE_TOKENS * _FINE_TOKENS)
        if context >= least:
            smaller = _with_context(layout, context)
            return _proposal(plan, smaller, f"{_gives(smaller)} {cost}", changes)
    return _no_room(plan, "A context with room to grow", layout.slots)


def _with_slots(plan: Plan, layout: Layout, slots: int) -> Layout:
    """Returns a layout in which no request has less context, and those that were seen fit side by side."""
    if not plan.now.control("shared context") or (layout.slots > 1 and not layout.is_shared):
        return layout._replace(slots=slots, whole=layout.context * slots)
    # Where their sizes are unknown, each slot keeps its share.
    each = min(layout.context, _LEAST_TIMES_NEED * plan.launch.peak_tokens) or layout.whole / layout.slots
    whole = layout.whole if slots * each <= layout.whole else _rounded_up(slots * each)
    return layout._replace(slots=slots, whole=whole, is_shared=True)


def more_slots(plan: Plan, wish: Wish) -> Answer:
    if not wish.need or not plan.now.control("slots"):
        return None
    if not plan.now.engine.per_request:
        return _more_streams(plan, wish.need)
    layout = plan.layout
    if layout is None or wish.need <= layout.slots or layout.slots >= _MOST_STREAMS:
        return None
    most = min(wish.need, max(_MANY_SLOTS, 2 * layout.slots), _MOST_STREAMS)
    for slots in range(most, layout.slots, -1):
        wanted = _with_slots(plan, layout, slots)
        if _fits(plan, wanted) is not False:
            effect = f"{slots} requests then run at once, each more slowly, with no less context."
            return _proposal(plan, wanted, effect)
    return _no_room(plan, "Another slot", layout.slots + 1)


def _more_streams(plan: Plan, streams: int) -> Answer:
    """For an engine whose cache has one size, however many requests run."""
    wanted = min(streams, _MOST_STREAMS)
    if wanted <= (plan.now.number("slots") or wanted):
        return None
    return Proposal({"slots": str(wanted)}, f"{wanted} requests then run at once, each more slowly.")


def larger_cache(plan: Plan, wish: Wish) -> Answer:
    """For requests that each fit, and together overflow a context that they share."""
    layout = plan.layout
    present = plan.present_layout
    if layout is None or present is None or not layout.is_shared:
        return None
    streams = max(2, plan.launch.peak_streams)
    seen = streams * min(present.context, _LEAST_TIMES_NEED * plan.launch.peak_tokens or present.context)
    whole = max(layout.whole, 2 * present.whole, _rounded_up(seen))
    if _fits(plan, layout._replace(whole=whole)) is False:
        whole = (_most_tokens(plan, layout.slots) or 0) // _FINE_TOKENS * _FINE_TOKENS
    if whole < max(layout.whole, _LEAST_TIMES_NEED * present.whole):
        return _no_room(plan, "A larger cache", layout.slots)
    return _proposal(plan, layout._replace(whole=whole), f"the requests that run at once then share {whole:,} tokens.")


def smaller_cache(plan: Plan, wish: Wish) -> Answer:
    changes = _quantising(plan)
    if not changes:
        return None
    now_bytes = _token_bytes(plan, dict.fromkeys(changes))
    then_bytes = _token_bytes(plan, changes)
    if not (plan.layout and now_bytes and then_bytes):
        return Proposal(changes, f"the KV cache then takes less memory. {_LOSS}")
    freed_bytes = plan.layout.whole * (now_bytes - then_bytes)
    return Proposal(changes, f"that frees ~{size(freed_bytes)}. {_LOSS}") if freed_bytes >= _LEAST_FREED_BYTES else None


def less_context(plan: Plan, wish: Wish) -> Answer:
    """Cuts the context to twice what the launch's requests have needed, if that at least halves it."""
    layout = plan.layout
    launch = plan.launch
    if layout is None or layout != plan.present_layout or not launch.peak_tokens or _is_set_by_client(plan):
        return None
    together = launch.peak_tokens * (max(1, launch.peak_streams) if layout.is_shared else 1)
    context = max(_LEAST_CUT_TOKENS, _rounded_up(2 * together, _ROUND_TOKENS))
    if 2 * context > layout.context or plan.now.facts.context_cap:
        return None
    smaller = layout._replace(context=context, whole=context if layout.is_shared else context * layout.slots)
    token_bytes = _token_bytes(plan, {})
    if token_bytes and (layout.whole - smaller.whole) * token_bytes < _LEAST_FREED_BYTES:
        return None
    effect = f"a request may then have only {context:,} tokens. The largest so far had {launch.peak_tokens:,}."
    return _proposal(plan, smaller, effect)
