"""The report on llama-bench's results, as tables."""

from collections.abc import Iterable, Iterator, Sequence

from llmtop.figures import llama_bench
from llmtop.figures.llama_bench import BenchFigures, BenchTest
from llmtop.reports.document import Block, Heading, Sentence, Table
from llmtop.reports.report import Report
from llmtop.reports.tables.findings import finding_blocks
from llmtop.reports.tables.hardware import gpus_table
from llmtop.units import UNKNOWN, duration, fixed, percent
from llmtop_parsers.bench_row import Tool

_REPEATS_NOTES: dict[Tool, str] = {
    "llama-bench": (
        f"Intervals assume {llama_bench.ASSUMED_REPEATS} repeats, llama-bench's default; only its JSON says how many."
    ),
    "llama-benchy": f"Intervals assume {llama_bench.BENCHY_REPEATS} runs, llama-benchy's default.",
}
_CSV_COLUMNS = (
    *("tool", "test", "tokens_per_s", "stdev", "repeats", "low", "high", "best"),
    *("mean_power_w", "temperature_c", "throttled"),
)
_BENCHY_CSV_COLUMNS = ("tokens_per_s_per_request", "ttft_s")


def repeats_notes(tools: Iterable[Tool | None]) -> list[Sentence]:
    used = set(tools)
    return [Sentence(note, "note") for tool, note in _REPEATS_NOTES.items() if tool in used]


def _rig(rows: Sequence[BenchTest], varying: Sequence[str]) -> Table:
    found = {name: llama_bench.values_of(rows, name) for name in llama_bench.setting_names(rows) if name not in varying}
    changed = [name for name, values in found.items() if values != [llama_bench.default(rows[0], name)]]
    return Table("Rig", (), [[name, ", ".join(found[name])] for name in changed])


def _result(row: BenchTest, varying: Sequence[str]) -> list[str]:
    return [
        row.test,
        *(llama_bench.setting(row, name) or UNKNOWN for name in varying),
        fixed(row.tokens_per_s, 2),
        UNKNOWN if row.low is None else f"{row.low:,.2f} to {row.high:,.2f}",
        fixed(row.repeats),
        fixed(row.tokens_per_s_per_request, 2),
        duration(row.ttft_s),
        fixed(row.mean_power_w, estimated=True),
        fixed(row.temperature_c, estimated=True),
        percent(row.throttled, estimated=True),
        "best" if row.best else "",
    ]


def report_blocks(report: Report, bench: BenchFigures) -> Iterator[Block]:
    rows = bench.rows
    varying = bench.varying
    yield from (Sentence(notice, "warning") for notice in report.notices)
    yield Heading(" and ".join(dict.fromkeys(row.tool for row in rows)))
    if bench.gpu_verdict:
        yield Sentence(bench.gpu_verdict, "warning" if bench.spoiled else "plain")
    yield _rig(rows, varying)
    header = ["test", *varying, "tok/s", "95% interval", "repeats", "per request", "TTFT"]
    header += ["draw, W", "°C", "throttled", ""]
    yield Table("Results", header, [_result(row, varying) for row in rows], 1 + len(varying))
    yield from repeats_notes(row.tool for row in rows if llama_bench.assumes_repeats([row]))
    if any(row.tokens_per_s_per_request for row in rows):
        yield Sentence("(cN) is the number of requests at once, and tok/s is of them all together.", "note")
    if any(row.tool == "llama-batched-bench" for row in rows):
        yield Sentence("× N is the number of sequences, and the rate is of them all together.", "note")
    if findings := [finding for finding in report.findings if finding.subject.startswith("GPU ")]:
        yield Heading("Findings")
        yield from finding_blocks(findings, {})
    yield gpus_table(report.gpus)


def csv_rows(bench: BenchFigures) -> Iterator[list[object]]:
    rows = bench.rows
    names = llama_bench.setting_names(rows)
    columns = [*_CSV_COLUMNS, *(_BENCHY_CSV_COLUMNS if any(row.tool == "llama-benchy" for row in rows) else ())]
    yield [*columns, *names]
    for row in rows:
        yield [
            *(getattr(row, key) for key in columns),
            *(_as_cell(llama_bench.setting(row, name)) for name in names),
        ]


def _as_cell(value: str | None) -> object:
    """Returns a setting for the CSV. -1 becomes a number, since as text it would be quoted like a formula."""
    return -1 if value == "-1" else value
