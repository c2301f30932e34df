"""A report's table of what was counted."""

from functools import partial

from llmtop.figures import catalogue
from llmtop.figures.catalogue import counted, generated_text
from llmtop.figures.launch import LaunchFigures
from llmtop.figures.server import ServerFigures
from llmtop.model.requests.totals import Totals
from llmtop.reports.document import Table
from llmtop_parsers.engine import Gaps
from llmtop_parsers.engines import ENGINES

_PERIODS = {"watched": " while watched", "since start": " since the server started"}


def gaps_of(figures: LaunchFigures) -> Gaps:
    return ENGINES[figures.engine].gaps if figures.engine else Gaps()


def _unknown_ends(totals: Totals, gaps: Gaps) -> str:
    reasons = {catalogue.FAILED: gaps.failed, catalogue.CANCELLED: gaps.cancelled}
    unknown = {end.label: reason for end, reason in reasons.items() if reason and end.read(totals) is None}
    if not unknown or totals.completed is None:
        return ""
    return f"; {' and '.join(unknown)} unknown ({'; '.join(dict.fromkeys(unknown.values()))})"


def _requests(figures: LaunchFigures) -> str:
    totals = figures.totals
    # An access line comes at the start of a streamed reply, so it cannot show that the reply was completed.
    by_access = totals.source == "log" and figures.engine is not None and not ENGINES[figures.engine].per_request
    ends = []
    if totals.completed is not None:
        ends.append(f"{counted(totals, totals.completed)} {'answered' if by_access else catalogue.COMPLETED.label}")
    for end in (catalogue.FAILED, catalogue.CANCELLED):
        if count := end.read(totals):
            ends.append(f"{counted(totals, count)} {end.label}")
    if totals.unmeasured:
        ends.append(f"{totals.unmeasured:,} ended with no timings")
    if figures.running:
        ends.append(f"{figures.running:,} {'running at the last count' if by_access else 'not yet ended'}")
    return ", ".join(ends) + _unknown_ends(totals, gaps_of(figures))


def _prompt_tokens(totals: Totals) -> str:
    count = partial(counted, totals)
    if totals.prompt_tokens_processed is not None:
        text = f"{count(totals.prompt_tokens_processed)} processed"
        if totals.prompt_tokens_cached is not None:
            text += f", {count(totals.prompt_tokens_cached, estimated=totals.prompt_tokens_cached_is_estimate)} cached"
        return f"{text}, in the completed requests" if totals.unmeasured else text
    if totals.prompt_tokens_estimate is not None:
        return count(totals.prompt_tokens_estimate, estimated=True)
    if totals.unmeasured:
        return "unknown (the log has no timings of an embedding, or of a request that was cut off)"
    return ""


def _count_rows(figures: LaunchFigures) -> dict[str, str]:
    """The totals that add up over any launches, like or unlike."""
    totals = figures.totals
    return {
        "Requests": _requests(figures),
        "Generated tokens": generated_text(totals),
        "Prompt tokens": _prompt_tokens(totals),
    }


def _title(title: str, totals: Totals) -> str:
    return title + _PERIODS.get(totals.period or "", "") if totals.source == "metrics" else title


def totals_table(figures: LaunchFigures) -> Table:
    """Returns the totals of like launches. They cover every request, which the rates may not."""
    totals = figures.totals
    share = catalogue.ACCEPTANCE.text
    rows = _count_rows(figures)
    if hit_rate := figures.cache.hit_rate:
        rows["Cache hit rate"] = catalogue.CACHE_HIT_RATE.text(hit_rate, totals.prompt_tokens_cached_is_estimate)
    if totals.preemptions:
        rows["Preemptions"] = counted(totals, totals.preemptions)
    if totals.draft_generated and totals.draft_accepted is not None:
        counts = f"{counted(totals, totals.draft_accepted)} of {counted(totals, totals.draft_generated)}"
        rows["Drafts accepted"] = f"{counts} ({share(totals.acceptance)})"
    by_position = enumerate(figures.acceptance_by_position, 1)
    rows["By draft position"] = "  ".join(f"{position}: {share(value)}" for position, value in by_position)
    return Table(_title("Totals", totals), (), list(rows.items()))


def counts_table(server: ServerFigures) -> Table:
    """Returns the totals of unlike launches, whose rates must not be pooled."""
    return Table(_title("Totals of all launches", server.totals), (), list(_count_rows(server).items()))
