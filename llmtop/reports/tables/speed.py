"""The rates that open a report."""

from collections.abc import Sequence

from llmtop.figures import catalogue
from llmtop.figures.launch import LaunchFigures
from llmtop.reports.document import Table
from llmtop.reports.tables.totals import gaps_of
from llmtop.units import duration, fixed, plural, rate

# Samples whose tokens/step is further than this from the totals' do not stand for the run.
_STEP_TOLERANCE = 0.1


def _no_decode_rate(figures: LaunchFigures) -> str:
    """Says why the rate is unknown. It is empty where nothing was generated."""
    if figures.totals.generated_tokens is None and (why := gaps_of(figures).tokens):
        return f"unknown ({why})"
    return "unknown (too little steady decoding was seen)" if figures.generated_tokens else ""


def _decode_rows(figures: LaunchFigures) -> dict[str, str]:
    overall = figures.overall
    if not overall.decode_tps:
        return {"Decode": _no_decode_rate(figures)}
    speed = f"{catalogue.DECODE.text_of(overall)} tok/s"
    if _has_several_streams(figures):
        speed += " a stream"
    if not (overall.tokens_per_step and figures.rig.speculative):
        return {"Decode": speed}
    # Only steady intervals give a rate per stream, and most of the drafts may lie outside them.
    of_all = None if overall.requests else figures.tokens_per_step_in_totals
    if of_all and abs(overall.tokens_per_step / of_all - 1) > _STEP_TOLERANCE:
        return {
            "Decode": f"{speed}, where the load was steady",
            "Tokens a step": catalogue.TOKENS_PER_STEP.text(of_all, estimated=True),
        }
    factors = f"{catalogue.STEPS.text_of(overall)} steps/s × {catalogue.TOKENS_PER_STEP.text_of(overall)} tokens/step"
    return {"Decode": f"{speed} = {factors}"}


def _has_several_streams(figures: LaunchFigures) -> bool:
    return any(row.streams > 1 for row in figures.by_concurrency)


def _throughput(figures: LaunchFigures) -> str:
    """Words the rate of all streams together. Beside the rate of a single one, it would say nothing new."""
    overall = figures.overall
    if overall.decode_tps and not _has_several_streams(figures):
        return ""
    rates = []
    if overall.aggregate_tps:
        rates.append(f"{rate(overall.aggregate_tps)} tok/s")
    if overall.requests_per_s:
        rates.append(f"{fixed(overall.requests_per_s, 2)} requests/s")
    return f"{' and '.join(rates)} while busy" if rates else ""


def _drafts(figures: LaunchFigures, *, is_of_all: bool) -> str:
    acceptance = figures.totals.acceptance if is_of_all else figures.overall.acceptance
    if acceptance is None:
        return ""
    made_up = ", made up by the server" if figures.rig.has_synthetic_acceptance else ""
    return f"{catalogue.ACCEPTANCE.text(acceptance)} accepted{made_up}"


def _prefill(figures: LaunchFigures) -> str:
    overall = figures.overall
    words = []
    if overall.prefill_tps:
        words.append(f"{catalogue.PREFILL.text_of(overall)} tok/s")
    if overall.median_ttft_s is not None:
        words.append(f"the median prompt took {duration(overall.median_ttft_s)}")
    return "; ".join(words)


def _narrower_scope(figures: LaunchFigures, warmup: int) -> str:
    """Returns the words for which requests the rates cover, if those are fewer than the totals'."""
    requests = figures.overall.requests
    if warmup:
        return f", after {plural(warmup, 'warm-up')}"
    is_cut = figures.totals.source == "log" and 0 < requests < (figures.totals.completed or 0)
    return f", over the last {plural(requests, 'request')}" if is_cut else ""


def speed_table(figures: LaunchFigures, warmup: int, where: str = "") -> Table:
    """Returns the rates of like launches, all of which cover the same requests. `where` names the launches."""
    scope = _narrower_scope(figures, warmup)
    energy = figures.overall.joules_per_token
    rows = _decode_rows(figures) | {
        "In all": _throughput(figures),
        "Drafts": _drafts(figures, is_of_all=not scope),
        "Prefill": _prefill(figures),
        "Energy": f"{catalogue.ENERGY.text(energy)} J/token" if energy else "",
    }
    return Table(f"Speed{where}{scope}", (), list(rows.items()))


def servers_table(servers: Sequence[tuple[str, LaunchFigures]]) -> Table:
    """Returns a row for each server, given as its name and its latest launches that were alike."""
    rates = catalogue.DECODE, catalogue.ACCEPTANCE, catalogue.PREFILL
    rows = [
        [
            name,
            *(figure.text_of(figures.overall) for figure in rates),
            catalogue.BUSY.text(figures.time.busy_s, figures.time.is_estimate),
            catalogue.DECODING.share_text(figures.time),
        ]
        for name, figures in servers
    ]
    header = ["", *(figure.heading for figure in (*rates, catalogue.BUSY, catalogue.DECODING))]
    return Table("Servers, as last launched", header, rows)
