"""Rules on settings of vLLM and SGLang that are known to cost much, and on a prefix cache that does not help.

All are notes: each setting has its uses, and a benchmark sends the same prompts as an agent that suffers.
"""

from typing import NamedTuple

from llmtop.findings.advice import advice_for
from llmtop.findings.context import ServerContext
from llmtop.findings.finding import Evidence, RemedyName, Verdict, Wish
from llmtop.findings.wording import Tense, Words, tensed
from llmtop.model.cache.prompt_flow import Growth, PromptFlow
from llmtop.model.launches.launch import Launch
from llmtop.units import duration, fixed, percent, rate
from llmtop_parsers.flags import OFF, ON

# Prompts of random sizes seldom rise this often in a row, and the jitter of equal ones never adds up to this much.
_LEAST_TURNS = 5
_LEAST_GROWTH = 1.15
# Agents that the cache serves hit 60% to 97%.
_LOW_HIT_RATE = 0.1
_LEAST_CROWDED_S = 60.0
# A GPU reads a prompt some 50 times as fast as it decodes a few streams. From here on, prefill takes most of its time.
_PREFILL_HEAVY = 50


class _Costly(NamedTuple):
    flag: str
    # Both have a {} for "is" or "was".
    message: str
    headline: str
    step: str
    remedy: RemedyName


def _flows(launch: Launch) -> tuple[PromptFlow, PromptFlow]:
    return launch.readers.interval_log.prompts, launch.readers.step_counters.prompts


def _caches_prompts(launch: Launch) -> bool | None:
    """What the server says counts first, since vLLM's default depends on the model."""
    if (stated := launch.loaded.facts.caches_prompts) is not None:
        return stated
    settings = launch.settings
    if settings.get("--enable-prefix-caching") == OFF or settings.get("--disable-radix-cache") == ON:
        return False
    return None


def _agents_growth(launch: Launch) -> Growth | None:
    growth = max(flow.longest_growth for flow in _flows(launch))
    return growth if growth.turns >= _LEAST_TURNS and growth.last >= _LEAST_GROWTH * growth.first else None


def _read_whole(growth: Growth) -> str:
    first, last, total = (fixed(round(size, -2), estimated=True) for size in (growth.first, growth.last, growth.tokens))
    grew = f"{growth.turns} prompts that grew from {first} to {last} tokens"
    return f"{grew}, as an agent's do, were each read whole, {total} tokens in all."


def _without_prefix_cache(context: ServerContext) -> _Costly | None:
    launch = context.server.launch
    advice = advice_for(context.server.engine)
    growth = _agents_growth(launch)
    if growth is None or _caches_prompts(launch) is not False or not advice.prefix_cache_flag:
        return None
    return _Costly(
        advice.prefix_cache_flag,
        f"Prefix caching {{}} off: {_read_whole(growth)}",
        "Prefix caching {} off, and a growing prompt was read whole each turn.",
        advice.cache_prefixes,
        "prompt reuse",
    )


def _without_graphs(context: ServerContext) -> _Costly | None:
    server = context.server
    launch = server.launch
    facts = launch.loaded.facts
    advice = advice_for(server.engine)
    if facts.is_on_cpu or not advice.eager_flag or facts.is_eager is False:
        return None
    log = launch.readers.interval_log
    is_given = launch.settings.get(advice.eager_flag) == ON
    if not (is_given or facts.is_eager or log.used_graphs is False):
        return None
    # A CPU has no graphs to lose, and a command line alone does not show where the model runs.
    may_be_on_gpu = (context.gpus or launch.log_saw_it_serve) and "cpu" not in (facts.build or "")
    if not may_be_on_gpu or not (launch.intervals.paces or log.totals.generated_tokens_estimate):
        return None
    lead = "Try it" if is_given else "Check its command, and try it"
    return _Costly(
        advice.eager_flag,
        "The model {} running without CUDA graphs. That can make decoding several times slower, most of all for a "
        "small or sparse model.",
        "The model {} running without CUDA graphs, which can be much slower.",
        f"{lead} without {advice.eager_flag}, unless memory is short or the model fails that way.",
        "CUDA graphs",
    )


def costly_setting(context: ServerContext) -> Verdict | None:
    if context.server.lists_requests:
        return None
    found = [one for one in (_without_prefix_cache(context), _without_graphs(context)) if one]
    if not found:
        return None

    def words(tense: Tense) -> Words:
        verb = tense("is", "was")
        return Words(" ".join(one.message.format(verb) for one in found), found[0].headline.format(verb))

    evidence: Evidence = {"cause": ", ".join(one.flag for one in found)}
    verdict = tensed("costly_setting", "info", words, " ".join(one.step for one in found), evidence)
    other_step = " ".join(one.step for one in found[1:]) or None
    return verdict._replace(wishes=(Wish(found[0].remedy),), other_step=other_step)


def prefix_cache_misses(context: ServerContext) -> Verdict | None:
    if context.server.lists_requests:
        return None
    launch = context.server.launch
    for flow in _flows(launch):
        if flow.crowded_s >= _LEAST_CROWDED_S and (verdict := _on_misses(launch, flow)):
            return verdict
    growth = _agents_growth(launch)
    return _on_missed_turns(launch, growth) if growth else None


def _on_missed_turns(launch: Launch, growth: Growth) -> Verdict | None:
    hit_rate = launch.cache_hit_rate
    if hit_rate is None or hit_rate >= _LOW_HIT_RATE or _caches_prompts(launch) is False:
        return None
    message = f"The prefix cache served {percent(hit_rate)} of the prompt tokens. {_read_whole(growth)}"
    step = "If they are one conversation, look for what changes near the start of its prompt, such as a clock."
    return Verdict("prefix_cache_misses", "info", message, step, {"hit_rate": hit_rate})


def _on_misses(launch: Launch, flow: PromptFlow) -> Verdict | None:
    processed = sum(one.processed for one in flow.crowded)
    generated = sum(one.generated for one in flow.crowded)
    if processed <= _PREFILL_HEAVY * generated or _caches_prompts(launch) is False:
        return None
    hit_rate = launch.readers.interval_log.cache_hit_rate
    if counted := [one.cached for one in flow.crowded if one.cached is not None]:
        hit_rate = sum(counted) / (sum(counted) + processed)
    if hit_rate is None or hit_rate >= _LOW_HIT_RATE:
        return None
    point = f"The prefix cache served {percent(hit_rate)} of the prompt tokens"
    message = (
        f"{point}. Over {duration(flow.crowded_s)}, prompts were read at {rate(processed / flow.crowded_s, True)} "
        f"tok/s, and all streams together got {rate(generated / flow.crowded_s, True)} tok/s."
    )
    step = (
        "If the prompts continue conversations, keep their start the same, and run no more of them at once than "
        "the KV cache holds. For unrelated prompts, none is needed."
    )
    evidence: Evidence = {"hit_rate": hit_rate}
    headline = f"{point}, and decoding lagged."
    return Verdict("prefix_cache_misses", "info", message, step, evidence, headline=headline)
