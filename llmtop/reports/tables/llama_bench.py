"""The report on llama-bench's results, as tables."""

from collections.abc import Iterator, Sequence

from llmtop.figures import llama_bench
from llmtop.figures.llama_bench import BenchFigures, BenchTest
from llmtop.reports.document import Block, Heading, Sentence, Table
from llmtop.reports.report import Report
from llmtop.reports.tables.findings import finding_blocks
from llmtop.reports.tables.hardware import gpus_table
from llmtop.units import UNKNOWN, fixed, percent
from llmtop_parsers.bench_fields import DEFAULTS

ASSUMED_REPEATS_NOTE = Sentence(
    f"Intervals assume {llama_bench.ASSUMED_REPEATS} repeats, llama-bench's default; only its JSON says how many.",
    "note",
)
_CSV_COLUMNS = (
    *("tool", "test", "tokens_per_s", "stdev", "repeats", "low", "high", "best"),
    *("mean_power_w", "temperature_c", "throttled"),
)


def _rig(rows: Sequence[BenchTest], varying: Sequence[str]) -> Table:
    found = {name: llama_bench.values_of(rows, name) for name in llama_bench.setting_names(rows) if name not in varying}
    shown = [[name, ", ".join(values)] for name, values in found.items() if values != [DEFAULTS.get(name)]]
    return Table("Rig", (), shown)


def _result(row: BenchTest, varying: Sequence[str]) -> list[str]:
    return [
        row.test,
        *(llama_bench.setting(row, name) or UNKNOWN for name in varying),
        fixed(row.tokens_per_s, 2),
        UNKNOWN if row.low is None else f"{row.low:,.2f} to {row.high:,.2f}",
        fixed(row.repeats),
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
    header = ["test", *varying, "tok/s", "95% interval", "repeats", "draw, W", "°C", "throttled", ""]
    yield Table("Results", header, [_result(row, varying) for row in rows], 1 + len(varying))
    if llama_bench.assumes_repeats(rows):
        yield ASSUMED_REPEATS_NOTE
    if any(row.tool == "llama-batched-bench" for row in rows):
        yield Sentence("× N is the number of sequences, and the rate is of them all together.", "note")
    if findings := [finding for finding in report.findings if finding.subject.startswith("GPU ")]:
        yield Heading("Findings")
        yield from finding_blocks(findings, {})
    yield gpus_table(report.gpus)


def csv_rows(bench: BenchFigures) -> Iterator[list[object]]:
    rows = bench.rows
    names = llama_bench.setting_names(rows)
    yield [*_CSV_COLUMNS, *names]
    for row in rows:
        yield [
            *(getattr(row, key) for key in _CSV_COLUMNS),
            *(_as_cell(llama_bench.setting(row, name)) for name in names),
        ]


def _as_cell(value: str | None) -> object:
    """Returns a setting for the CSV. -1 becomes a number, since as text it would be quoted like a formula."""
    return -1 if value == "-1" else value
