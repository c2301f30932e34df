"""The order of a report's sections and tables."""

from collections.abc import Iterator, Sequence

from llmtop import units
from llmtop.figures.dates import Start, shown_start
from llmtop.figures.json_form import from_json
from llmtop.reports.data import Data
from llmtop.reports.document import Block, Heading, Sentence, Table
from llmtop.reports.findings import ReportedFinding
from llmtop.reports.period_data import period_words
from llmtop.reports.tables import launches as launch_table
from llmtop.reports.tables import time_account as time_table
from llmtop.reports.tables.ceiling import ceiling_tables
from llmtop.reports.tables.findings import finding_blocks as finding_blocks
from llmtop.reports.tables.gpus import gpus_table
from llmtop.reports.tables.rereads import conversation_blocks
from llmtop.reports.tables.rig import launch_labels
from llmtop.reports.tables.rig import rig_rows as rig_rows
from llmtop.reports.tables.statistics import Format as Format
from llmtop.reports.tables.statistics import breakdown_tables, statistics_table
from llmtop.reports.tables.statistics import depth_label as depth_label
from llmtop.reports.tables.totals import counts_table, totals_table
from llmtop.units import duration, fixed

_MAX_SECTIONS = 12


def _ttft_note(time: Data) -> str:
    if time["queued_s"] is None:
        return "TTFT is the prompt's processing time. The wait in the queue is unknown: it needs /metrics, watched."
    return "TTFT in these tables is the prompt's processing time. The time account has the wait in the queue."


def _figure_blocks(figures: Data, gpus: Sequence[Data], warmup: int) -> Iterator[Block]:
    """The tables of one launch, or of like launches together."""
    rig = rig_rows(figures, gpus)
    rig["Settings"] = launch_table.as_flags(figures["settings"])
    rig["Started"] = shown_start(Start(figures["started_at"], figures["time_of_day"]))
    yield Table("Rig", (), list(rig.items()))
    yield totals_table(figures)
    yield from ceiling_tables(figures)
    yield statistics_table(figures, warmup)
    if figures["overall"]["median_ttft_s"] is not None:
        yield Sentence(_ttft_note(figures["time"]), "note")
    latency = [
        [units.LATENCY_NAMES[name], fixed(found["n"]), duration(found["mean"])]
        + [duration(found[part], estimated=True) for part in ("p50", "p95", "p99")]
        for name, found in figures["latency_s"].items()
    ]
    yield Table("Latency, from the server's histograms", ["", "n", "mean", "median", "p95", "p99"], latency)
    yield from breakdown_tables(figures)
    memory = [
        [row["device"], *(units.size(row[f"{use}_bytes"]) for use in ("weights", "kv", "compute"))]
        for row in figures["memory"]
    ]
    yield Table("Where memory goes", ["device", "weights", "KV cache", "compute"], memory)


def _errors(server: Data) -> Table:
    return Table("Errors", ["cause", "requests"], [[cause, fixed(count)] for cause, count in server["errors"].items()])


def _launch_blocks(server: Data, gpus: Sequence[Data]) -> Iterator[Block]:
    """A row for each launch, then the tables of each setup. No rate here covers unlike launches."""
    labels = launch_labels(server, gpus)
    yield from launch_table.blocks(server, labels)
    setups = server["setups"]
    if len(setups) == 1 and not server["launches_left_out"]:
        yield from _figure_blocks(setups[0], gpus, server["warmup"])
        yield _errors(server)
        return
    yield counts_table(server)
    yield _errors(server)
    if len(setups) > _MAX_SECTIONS:
        yield Sentence(f"Tables follow for the last {_MAX_SECTIONS} setups; --format json has them all.", "note")
    for setup in setups[-_MAX_SECTIONS:]:
        noun = "Launch" if len(setup["launches"]) == 1 else "Launches"
        numbers = launch_table.numbers(server, setup["launches"])
        yield Heading(" · ".join(filter(None, [f"{noun} {numbers}", labels[setup["launches"][-1]]])))
        yield from _figure_blocks(setup, gpus, server["warmup"])


def _server_title(server: Data, name: str | None) -> str:
    models = {launch["model"] for launch in server["launches"]} - {None}
    model = f"{len(models):,} models" if len(models) > 1 else server["model"]
    return " · ".join(dict.fromkeys(filter(None, [model, name]))) or server["engine"]


def _time_blocks(server: Data, gpus: Sequence[Data]) -> Iterator[Block]:
    setups = server["setups"]
    if len(setups) <= 1:
        yield from time_table.blocks(server["time"])
        return
    labels = launch_labels(server, gpus)
    rows = [
        (launch_table.numbers(server, setup["launches"]), labels[setup["launches"][-1]], setup["time"])
        for setup in setups[-_MAX_SECTIONS:]
    ]
    yield from time_table.blocks_by_setup(rows, server["time"])


def _detail_blocks(server: Data, gpus: Sequence[Data]) -> Iterator[Block]:
    yield from conversation_blocks(server)
    if len(server["launches"]) > 1:
        yield from _launch_blocks(server, gpus)
    else:
        yield from _figure_blocks(server, gpus, server["warmup"])
        yield _errors(server)


def report_blocks(summary: Data, *, public: bool) -> Iterator[Block]:
    """A `public` report names no host and no file."""
    servers = summary["servers"]
    names = {server["name"]: f"server {n}" if public else server["name"] for n, server in enumerate(servers, 1)}
    if period := period_words(summary):
        yield Sentence(period)
    yield from (Sentence(notice, "warning") for notice in summary["notices"])
    named = len(servers) > 1 or not public
    titles = [_server_title(server, names[server["name"]] if named else None) for server in servers]
    for server, title in zip(servers, titles, strict=True):
        yield Heading(title)
        yield from (Sentence(notice, "warning") for notice in server["notices"])
        yield from _time_blocks(server, summary["gpus"])
    yield Heading("Findings")
    yield from finding_blocks([from_json(ReportedFinding, one) for one in summary["findings"]], names)
    if not summary["findings"]:
        yield Sentence("None.")
    for server, title in zip(servers, titles, strict=True):
        yield Heading(f"Details of {title}" if len(servers) > 1 else "Details")
        yield from _detail_blocks(server, summary["gpus"])
    yield gpus_table(summary["gpus"])
