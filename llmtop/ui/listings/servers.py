"""Every server, a row each."""

from llmtop import units
from llmtop.findings.registry import ROWS
from llmtop.snapshot import ServerView, Snapshot
from llmtop.ui.headline import warnings_of
from llmtop.ui.parts import SIGNS, title
from llmtop.ui.state import ViewState
from llmtop_widgets.lines import Span
from llmtop_widgets.listing import Listing
from llmtop_widgets.table import Cell, Column, draw_table

_COLUMNS = (
    Column("server", 15, text=True),
    Column("engine", 9, drop=3, text=True),
    Column("model", 14, drop=1, text=True, grows=True),
    Column("tok/s", 6),
    Column("accept", 6, drop=2),
    Column("running", 7),
    Column("queued", 6, drop=4),
    Column("state", 20, text=True, grows=True),
)


def _condition(view: ServerView) -> Span:
    if warnings := warnings_of(view):
        verdict = warnings[0].verdict
        sign, role = SIGNS[verdict.severity]
        return f"{sign} {ROWS[verdict.kind].title}", role
    http = view.sources.get("http")
    if http and http.state == "absent":
        return "unloaded", "dim"
    if http and http.state != "ok":
        return http.state, "dim" if http.state == "asleep" else "warn"
    if "log" in view.sources and view.sources["log"].state == "disabled":
        return "! shared log", "warn"
    return ("stopped", "dim") if view.phase == "stopping" else ("✓", "good")


def _row(view: ServerView) -> list[Cell]:
    rates = view.rates
    live = view.basis != "last request"
    rate = (rates.total or rates.per_stream) if rates else None
    idle = not live and view.running == 0
    acceptance = units.percent(rates.acceptance, rates.estimated) if rates else units.UNKNOWN
    return [
        (view.name, "text"),
        (view.engine or units.UNKNOWN, "dim"),
        (view.facts.model or units.UNKNOWN, "text"),
        ("idle" if idle else units.rate(rate), "rate" if live else "dim"),
        (acceptance, "draft" if live else "dim"),
        (units.count(view.running), "text"),
        (units.count(view.queued), "text"),
        _condition(view),
    ]


def servers(snapshot: Snapshot, width: int, state: ViewState) -> Listing:
    header, *lines = draw_table(_COLUMNS, list(map(_row, snapshot.servers)), width)
    return Listing(lines, title("", units.plural(len(lines), "server")), header=[header], keys=range(len(lines)))
