"""The report and the comparison of llama-bench's results, as tables."""

from collections.abc import Iterator, Sequence

from llmtop.figures.json_form import from_json
from llmtop.reports.document import Block, Heading, Sentence, Table
from llmtop.reports.figures import Data
from llmtop.reports.findings import ReportedFinding
from llmtop.reports.llama_bench import rows as bench_rows
from llmtop.reports.tables.findings import finding_blocks
from llmtop.reports.tables.gpus import gpus_table
from llmtop.units import UNKNOWN, fixed, percent
from llmtop_parsers.bench_fields import DEFAULTS

_ASSUMED = Sentence(
    f"Intervals assume {bench_rows.ASSUMED_REPEATS} repeats, llama-bench's default; only its JSON says how many.",
    "note",
)
_DRIFT = Sentence(
    "Intervals cover the repeats within a run, not drift between runs. For that, put three runs in each file.",
    "note",
)
_CSV_COLUMNS = (
    *("tool", "test", "tokens_per_s", "stdev", "repeats", "low", "high", "best"),
    *("mean_power_w", "temperature_c", "throttled"),
)


def _rig(rows: Sequence[Data], varying: Sequence[str]) -> Table:
    found = {name: bench_rows.values_of(rows, name) for name in bench_rows.setting_names(rows) if name not in varying}
    shown = [[name, ", ".join(values)] for name, values in found.items() if values != [DEFAULTS.get(name)]]
    return Table("Rig", (), shown)


def _result(row: Data, varying: Sequence[str]) -> list[str]:
    return [
        row["test"],
        *(bench_rows.setting(row, name) or UNKNOWN for name in varying),
        fixed(row["tokens_per_s"], 2),
        UNKNOWN if row["low"] is None else f"{row['low']:,.2f} to {row['high']:,.2f}",
        fixed(row["repeats"]),
        fixed(row["mean_power_w"], estimated=True),
        fixed(row["temperature_c"], estimated=True),
        percent(row["throttled"], estimated=True),
        "best" if row["best"] else "",
    ]


def report_blocks(summary: Data) -> Iterator[Block]:
    bench = summary["bench"]
    rows = bench["rows"]
    varying = bench["varying"]
    yield from (Sentence(notice, "warning") for notice in summary["notices"])
    yield Heading(" and ".join(dict.fromkeys(row["tool"] for row in rows)))
    if bench["gpu_verdict"]:
        yield Sentence(bench["gpu_verdict"], "warning" if bench["spoiled"] else "plain")
    yield _rig(rows, varying)
    header = ["test", *varying, "tok/s", "95% interval", "repeats", "draw, W", "°C", "throttled", ""]
    yield Table("Results", header, [_result(row, varying) for row in rows], 1 + len(varying))
    if bench_rows.assumes_repeats(rows):
        yield _ASSUMED
    if any(row["tool"] == "llama-batched-bench" for row in rows):
        yield Sentence("× N is the number of sequences, and the rate is of them all together.", "note")
    if findings := [finding for finding in summary["findings"] if finding["subject"].startswith("GPU ")]:
        yield Heading("Findings")
        yield from finding_blocks([from_json(ReportedFinding, one) for one in findings], {})
    yield gpus_table(summary["gpus"])


def csv_rows(summary: Data) -> Iterator[list[object]]:
    rows = summary["bench"]["rows"]
    names = bench_rows.setting_names(rows)
    yield [*_CSV_COLUMNS, *names]
    for row in rows:
        yield [*(row[key] for key in _CSV_COLUMNS), *(_as_cell(bench_rows.setting(row, name)) for name in names)]


def _as_cell(value: str | None) -> object:
    """As text, -1 would be quoted like a formula."""
    return -1 if value == "-1" else value


def _gain(found: Data | None) -> str:
    if found is None:
        return UNKNOWN
    if found["within_noise"] is None:
        return f"{found['gain']:.3f}×"
    unsure = " ?" if found["within_noise"] else ""
    return f"{found['gain']:.3f}× ({found['low']:.3f} to {found['high']:.3f}){unsure}"


def comparison_blocks(comparison: Data, *, public: bool) -> Iterator[Block]:
    """A `public` comparison names no file."""
    bench = comparison["bench"]
    runs = comparison["runs"]
    labels = [run["label"] for run in runs]
    yield Heading("Comparison")
    yield from map(Sentence, comparison["verdicts"])
    if comparison["best"] is not None:
        yield Sentence(f"{labels[comparison['best']]} is the best.")
    yield from (Sentence(warning, "warning") for warning in comparison["warnings"])
    keys = ("model", "backend", "build", "gpu")
    listed = [[run["label"], "" if public else run["name"], *(run[key] or UNKNOWN for key in keys)] for run in runs]
    yield Table("Runs", ["", "file", *keys], listed, 2 + len(keys))
    differences = [[name, *values] for name, values in comparison["rig_differences"].items()]
    yield Table("What differs", ["", *labels], differences, len(labels) + 1)
    rows = [
        [row["test"], row["label"], *(fixed(value, 2) for value in row["values"]), *map(_gain, row["gains"][1:])]
        for row in bench["rows"]
    ]
    gains = [found for row in bench["rows"] for found in row["gains"] if found]
    interval = " (95% interval)" if any(found["low"] for found in gains) else ""
    header = ["test", "settings", *labels, *(f"{label} / A{interval}" for label in labels[1:])]
    yield Table("Results, tok/s", header, rows, 2)
    if any(found["within_noise"] for found in gains):
        yield Sentence("? The interval includes 1, so this cannot be told from noise. More repeats narrow it.", "note")
    if interval and not bench["covers_drift"]:
        yield _DRIFT
    if bench["repeats_assumed"]:
        yield _ASSUMED
    unmatched = [[row["run"], row["test"], row["label"], fixed(row["tokens_per_s"], 2)] for row in bench["unmatched"]]
    yield Table("Rows with no match", ["run", "test", "settings", "tok/s"], unmatched, 3)
