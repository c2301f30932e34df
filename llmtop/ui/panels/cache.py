"""The Cache panel: how much of the prompts is reused, and how full the caches are."""

from functools import partial

from llmtop import units
from llmtop.figures.catalogue import CACHE_HIT_RATE
from llmtop.snapshot import ServerView
from llmtop.ui.parts import explanation, fix_for, is_open, title, total
from llmtop.ui.state import Room, ViewState
from llmtop_widgets.lines import Bar, Gap, Line, Part, first_that_fits
from llmtop_widgets.panel import Frame


def _metered(label: str, share: float, role: str, figure: str) -> Line:
    return [(label.ljust(10), "dim"), Bar((Part(share, role),)), (figure.rjust(5), "text")]


def _limit_bytes(view: ServerView) -> int | None:
    return (view.cache_state and view.cache_state.limit_bytes) or view.facts.cache_limit_bytes


def _meters(view: ServerView) -> list[Line]:
    lines = []
    if view.cache_hit_rate is not None:
        share = CACHE_HIT_RATE.short_text(view.cache_hit_rate, view.totals.prompt_tokens_cached_is_estimate)
        lines.append(_metered("reused", view.cache_hit_rate, "power", share))
    if view.kv_usage is not None:
        role = "warn" if is_open(view, "kv_pressure") else "heat"
        lines.append(_metered("KV cache", view.kv_usage, role, units.percent(view.kv_usage)))
    if view.cache_state and (limit_bytes := _limit_bytes(view)):
        used = view.cache_state.size_bytes / limit_bytes
        lines.append(_metered("RAM cache", used, "heat", units.percent(used)))
    return lines


def _summary(view: ServerView, room: Room) -> list[Line]:
    lines = _meters(view)
    if view.totals.preemptions:
        ink = "warn" if is_open(view, "kv_pressure") else "text"
        lines.append([(total(view, f"{view.totals.preemptions:,}"), ink), (" preempted", "dim")])
    if view.missed_requests:
        lost = f" {units.duration(view.missed_seconds, estimated=True)} lost"
        ink = "warn" if is_open(view, "prompt_reprocessing") else "text"
        noun = " prompt" if view.missed_requests == 1 else " prompts"
        wordings: list[Line] = [
            [(f"{view.missed_requests:,}", ink), (words, "dim"), Gap(), (lost, ink)]
            for words in (f"{noun} read again", " read again")
        ]
        lines.append(first_that_fits(room.width, *wordings))
    if evicted := view.cache_actions.get("evict"):
        lines.append([(f"{evicted:,}", "text"), (" evicted from RAM", "dim")])
    return lines


def _why_empty(view: ServerView) -> str:
    if view.per_request and (fix := fix_for(view, "log")):
        return f"To see how much of each prompt is reused, {fix}."
    return "How much of the prompts is reused is not known" + ("." if view.totals.completed else " yet.")


def _footer(view: ServerView, width: int) -> Line:
    stored = view.cache_state
    limit_bytes = _limit_bytes(view)
    if stored is None:
        return []
    size = units.size(stored.size_bytes) + (f" of {units.size(limit_bytes)}" if limit_bytes else "")
    return first_that_fits(width, [(f"{units.plural(stored.prompts, 'prompt')} in RAM, {size}", "dim")], [])


def cache(view: ServerView, room: Room, state: ViewState) -> Frame:
    if state.page == "cache":
        from llmtop.ui.panels.enlarged.cache import enlarged_cache

        lines = enlarged_cache(view, room, partial(_summary, view))
        return Frame(lines, title("cache", "Cache"), (), _footer(view, room.width - 2))
    return Frame(_summary(view, room) or explanation(_why_empty(view), room), title("cache", "Cache"))
