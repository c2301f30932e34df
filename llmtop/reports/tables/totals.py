"""A report's table of totals and pooled rates."""

from collections.abc import Iterator
from functools import partial

from llmtop.figures import catalogue
from llmtop.figures.catalogue import counted, generated_text
from llmtop.figures.launch import LaunchFigures
from llmtop.figures.server import ServerFigures
from llmtop.model.requests.totals import Totals
from llmtop.reports.document import Table
from llmtop.units import duration, fixed, plural, rate
from llmtop_parsers.engine import Gaps
from llmtop_parsers.engines import ENGINES

_PERIODS = {"watched": "while watched", "since start": "since the server started"}
# Samples whose tokens/step is further than this from the totals' do not stand for the run.
_STEP_TOLERANCE = 0.1


def _gaps(figures: LaunchFigures) -> Gaps:
    return ENGINES[figures.engine].gaps if figures.engine else Gaps()


def _unknown_ends(totals: Totals, gaps: Gaps) -> str:
    reasons = {catalogue.FAILED: gaps.failed, catalogue.CANCELLED: gaps.cancelled}
    unknown = {end.label: reason for end, reason in reasons.items() if reason and end.read(totals) is None}
    if not unknown or totals.completed is None:
        return ""
    return f"; {' and '.join(unknown)} unknown ({'; '.join(dict.fromkeys(unknown.values()))})"


def _count_rows(figures: LaunchFigures) -> dict[str, str]:
    """The totals that add up over any launches, like or unlike."""
    totals = figures.totals
    count = partial(counted, totals)
    # An access line comes at the start of a streamed reply, so it cannot show that the reply was completed.
    by_access = totals.source == "log" and figures.engine is not None and not ENGINES[figures.engine].per_request
    labels = {catalogue.COMPLETED: "answered"} if by_access else {}
    known = (end for end in catalogue.OUTCOMES if end.read(totals) is not None)
    ends = [f"{count(end.read(totals))} {labels.get(end, end.label)}" for end in known]
    if totals.unmeasured:
        ends.append(f"{totals.unmeasured:,} ended with no timings")
    if figures.running:
        ends.append(f"{figures.running:,} {'running at the last count' if by_access else 'not yet ended'}")
    gaps = _gaps(figures)
    rows = {
        "Requests": ", ".join(ends) + _unknown_ends(totals, gaps),
        "Generated tokens": generated_text(totals),
    }
    if gaps.tokens and totals.generated_tokens is None:
        rows["Generated tokens"] = f"unknown ({gaps.tokens})"
    if totals.prompt_tokens_processed is not None:
        cached = count(totals.prompt_tokens_cached, estimated=totals.prompt_tokens_cached_is_estimate)
        rows["Prompt tokens"] = f"{count(totals.prompt_tokens_processed)} processed, {cached} cached"
        if totals.unmeasured:
            rows["Prompt tokens"] += ", in the completed requests"
    elif totals.prompt_tokens_estimate is not None:
        rows["Prompt tokens"] = count(totals.prompt_tokens_estimate, estimated=True)
    elif totals.unmeasured:
        rows["Prompt tokens"] = "unknown (the log has no timings of an embedding, or of a request that was cut off)"
    return rows


def _draft_rows(figures: LaunchFigures) -> dict[str, str]:
    totals = figures.totals
    share = catalogue.ACCEPTANCE.text
    rows = {}
    if totals.draft_generated and totals.draft_accepted is not None:
        counts = f"{counted(totals, totals.draft_accepted)} of {counted(totals, totals.draft_generated)}"
        made_up = ", made up by the server" if figures.rig.has_synthetic_acceptance else ""
        rows["Drafts accepted"] = f"{counts} ({share(totals.acceptance)}){made_up}"
    by_position = enumerate(figures.acceptance_by_position, 1)
    return rows | {"By position": "  ".join(f"{position}: {share(value)}" for position, value in by_position)}


def _per_stream_rows(figures: LaunchFigures) -> dict[str, str]:
    overall = figures.overall
    if not overall.decode_tps:
        return {}
    speed = f"{catalogue.DECODE.text_of(overall)} tok/s"
    if not (overall.tokens_per_step and figures.rig.speculative):
        return {"Per stream": speed}
    # Only steady intervals give a rate per stream, and most of the drafts may lie outside them.
    of_all = None if overall.requests else figures.tokens_per_step_in_totals
    if of_all and abs(overall.tokens_per_step / of_all - 1) > _STEP_TOLERANCE:
        return {
            "Per stream": f"{speed}, where the load was steady",
            "Tokens a step": catalogue.TOKENS_PER_STEP.text(of_all, estimated=True),
        }
    factors = f"{catalogue.STEPS.text_of(overall)} steps/s × {catalogue.TOKENS_PER_STEP.text_of(overall)} tokens/step"
    return {"Per stream": f"{speed} = {factors}"}


def _rate_rows(figures: LaunchFigures) -> dict[str, str]:
    totals = figures.totals
    overall = figures.overall
    rows = _per_stream_rows(figures)
    if overall.busy_s and totals.generated_tokens is None:
        rows["Aggregate"] = f"{fixed(overall.requests_per_s, 2)} requests/s, over {duration(overall.busy_s)} busy"
    elif overall.busy_s:
        rows["Aggregate"] = (
            f"output {rate(overall.aggregate_tps)} tok/s, prompts {rate(overall.aggregate_prefill_tps)} tok/s, "
            f"{fixed(overall.requests_per_s, 2)} requests/s, over {duration(overall.busy_s)} busy"
        )
    elif overall.aggregate_tps:
        rows["Aggregate"] = f"{rate(overall.aggregate_tps)} tok/s while busy"
    return rows


def _cache_rows(figures: LaunchFigures) -> dict[str, str]:
    totals = figures.totals
    cache = figures.cache
    rows = {"Cache hit rate": catalogue.CACHE_HIT_RATE.text(cache.hit_rate, totals.prompt_tokens_cached_is_estimate)}
    if totals.preemptions:
        rows = {"Preemptions": counted(totals, totals.preemptions)} | rows
    if cache.missed_tokens:
        lost = duration(cache.seconds_lost, estimated=True)
        rows["Lost to misses"] = f"{lost}, on ~{cache.missed_tokens:,} tokens"
    return rows


def _efficiency_rows(figures: LaunchFigures) -> dict[str, str]:
    overall = figures.overall
    rows = {}
    if overall.joules_per_token:
        rows["Energy"] = f"{catalogue.ENERGY.text(overall.joules_per_token)} J/token"
    if overall.bandwidth_share and not figures.ceiling.share:
        rows["Memory bandwidth"] = f"~{overall.bandwidth_share:.0%} of the card's peak"
    return rows


def _totals_title(title: str, totals: Totals) -> str:
    if totals.source != "metrics":
        return title
    return f"{title} {_PERIODS.get(totals.period or '', '')}".rstrip() + ", from its counters"


def _narrower_scope(figures: LaunchFigures, warmup: int) -> str:
    """Returns the words for which requests the rates cover, if those are fewer than the totals'."""
    requests = figures.overall.requests
    if warmup:
        return f"after {plural(warmup, 'warm-up')}"
    is_cut = figures.totals.source == "log" and 0 < requests < (figures.totals.completed or 0)
    return f"of the last {plural(requests, 'request')}" if is_cut else ""


def totals_tables(figures: LaunchFigures, warmup: int) -> Iterator[Table]:
    """Yields the totals and the rates of like launches. They share a table only if they cover the same requests."""
    title = _totals_title("Totals", figures.totals)
    counts = _count_rows(figures) | _draft_rows(figures)
    if not (scope := _narrower_scope(figures, warmup)):
        rows = counts | _rate_rows(figures) | _cache_rows(figures) | _efficiency_rows(figures)
        yield Table(title, (), list(rows.items()))
        return
    yield Table(title, (), list((counts | _cache_rows(figures)).items()))
    rows = (
        {"Acceptance": catalogue.ACCEPTANCE.text_of(figures.overall)} | _rate_rows(figures) | _efficiency_rows(figures)
    )
    yield Table(f"Rates {scope}", (), list(rows.items()))


def counts_table(server: ServerFigures) -> Table:
    """Returns the totals of unlike launches, whose rates must not be pooled."""
    return Table(_totals_title("Totals of all launches", server.totals), (), list(_count_rows(server).items()))
