"""A report's table of totals and pooled rates."""

from functools import partial

from llmtop.reports.data import Data
from llmtop.reports.document import Table
from llmtop.reports.tables import launches as launch_table
from llmtop.units import duration, fixed, percent, rate
from llmtop_parsers.engine import Gaps
from llmtop_parsers.engines import ENGINES

_PERIODS = {"watched": "while watched", "since start": "since the server started"}
# Samples whose tokens/step is further than this from the totals' do not stand for the run.
_STEP_TOLERANCE = 0.1


def _gaps(figures: Data) -> Gaps:
    return ENGINES[figures["engine"]].gaps if figures["engine"] else Gaps()


def _unknown_ends(totals: Data, gaps: Gaps) -> str:
    reasons = {"failed": gaps.failed, "cancelled": gaps.cancelled}
    unknown = {end: reason for end, reason in reasons.items() if reason and totals[end] is None}
    if not unknown or totals["completed"] is None:
        return ""
    return f"; {' and '.join(unknown)} unknown ({'; '.join(dict.fromkeys(unknown.values()))})"


def _count_rows(figures: Data) -> dict[str, str]:
    """The totals that add up over any launches, like or unlike."""
    totals = figures["totals"]
    count = partial(launch_table.counted, totals)
    ends = [f"{count(key)} {key}" for key in ("completed", "failed", "cancelled") if totals[key] is not None]
    if totals["unmeasured"]:
        ends.append(f"{totals['unmeasured']:,} ended with no timings")
    if figures["running"]:
        ends.append(f"{figures['running']:,} not yet ended")
    gaps = _gaps(figures)
    rows = {
        "Requests": ", ".join(ends) + _unknown_ends(totals, gaps),
        "Generated tokens": launch_table.generated(totals),
    }
    if gaps.tokens and totals["generated_tokens"] is None:
        rows["Generated tokens"] = f"unknown ({gaps.tokens})"
    if totals["prompt_tokens_processed"] is not None:
        cached = count("prompt_tokens_cached", estimated=totals["prompt_tokens_cached_is_estimate"])
        rows["Prompt tokens"] = f"{count('prompt_tokens_processed')} processed, {cached} cached"
        if totals["unmeasured"]:
            rows["Prompt tokens"] += ", in the completed requests"
    elif totals["unmeasured"]:
        rows["Prompt tokens"] = "unknown (the log has no timings of an embedding, or of a request that was cut off)"
    return rows


def _per_stream_rows(figures: Data) -> dict[str, str]:
    totals = figures["totals"]
    overall = figures["overall"]
    if not overall["decode_tps"]:
        return {}
    estimated = overall["is_estimate"]
    speed = f"{rate(overall['decode_tps'], estimated)} tok/s"
    if not (overall["steps_per_s"] and figures["rig"]["speculative"]):
        return {"Per stream": speed}
    tokens = totals["generated_tokens"] or totals["generated_tokens_estimate"] or 0
    accepted = totals["draft_accepted"] or 0
    if not overall["requests"] and tokens > accepted > 0:
        # Only steady stretches give a rate per stream, and most of the drafts may lie outside them.
        of_all = tokens / (tokens - accepted)
        if abs(overall["tokens_per_step"] / of_all - 1) > _STEP_TOLERANCE:
            return {
                "Per stream": f"{speed}, where the load was steady",
                "Tokens a step": fixed(of_all, 2, estimated=True),
            }
    per_step = fixed(overall["tokens_per_step"], 2, estimated=estimated)
    return {"Per stream": f"{speed} = {rate(overall['steps_per_s'], estimated)} steps/s × {per_step} tokens/step"}


def _rate_rows(figures: Data) -> dict[str, str]:
    totals = figures["totals"]
    overall = figures["overall"]
    count = partial(launch_table.counted, totals)
    rows = {}
    if totals["draft_generated"] and totals["draft_accepted"] is not None:
        share = totals["draft_accepted"] / totals["draft_generated"]
        rows["Drafts accepted"] = f"{count('draft_accepted')} of {count('draft_generated')} ({share:.1%})"
    shares = enumerate(figures["acceptance_by_position"], 1)
    rows["By position"] = "  ".join(f"{position}: {share:.1%}" for position, share in shares)
    rows |= _per_stream_rows(figures)
    if overall["busy_s"] and totals["generated_tokens"] is None:
        rows["Aggregate"] = f"{fixed(overall['requests_per_s'], 2)} requests/s, over {duration(overall['busy_s'])} busy"
    elif overall["busy_s"]:
        rows["Aggregate"] = (
            f"output {rate(overall['aggregate_tps'])} tok/s, prompts {rate(overall['aggregate_prefill_tps'])} tok/s, "
            f"{fixed(overall['requests_per_s'], 2)} requests/s, over {duration(overall['busy_s'])} busy"
        )
    elif overall["aggregate_tps"]:
        rows["Aggregate"] = f"{rate(overall['aggregate_tps'])} tok/s while busy"
    return rows


def _efficiency_rows(figures: Data) -> dict[str, str]:
    totals = figures["totals"]
    overall = figures["overall"]
    cache = figures["cache"]
    rows = {"Cache hit rate": percent(cache["hit_rate"], totals["prompt_tokens_cached_is_estimate"], 1)}
    if totals["preemptions"]:
        rows = {"Preemptions": launch_table.counted(totals, "preemptions")} | rows
    if cache["missed_tokens"]:
        lost = duration(cache["seconds_lost"], estimated=True)
        rows["Lost to misses"] = f"{lost}, on ~{cache['missed_tokens']:,} tokens"
    if overall["joules_per_token"]:
        rows["Energy"] = f"{fixed(overall['joules_per_token'], 2, estimated=True)} J/token"
    if overall["bandwidth_share"] and not figures["ceiling"]["share"]:
        rows["Memory bandwidth"] = f"~{overall['bandwidth_share']:.0%} of the card's peak"
    return rows


def _totals_title(title: str, totals: Data) -> str:
    if totals["source"] != "metrics":
        return title
    return f"{title} {_PERIODS.get(totals['period'], '')}".rstrip() + ", from its counters"


def totals_table(figures: Data) -> Table:
    """Of one launch, or of like launches together."""
    rows = _count_rows(figures) | _rate_rows(figures) | _efficiency_rows(figures)
    return Table(_totals_title("Totals", figures["totals"]), (), list(rows.items()))


def counts_table(server: Data) -> Table:
    """Of unlike launches, whose rates must not be pooled."""
    return Table(_totals_title("Totals of all launches", server["totals"]), (), list(_count_rows(server).items()))
