"""A comparison of llama-bench's results, as tables."""

from collections.abc import Iterator

from llmtop.comparison.llama_bench import BenchComparison
from llmtop.comparison.verdicts import as_factor
from llmtop.reports.document import Block, Heading, Sentence, Table
from llmtop.reports.tables.llama_bench import repeats_notes
from llmtop.units import UNKNOWN, fixed

_DRIFT = Sentence(
    "Intervals cover the repeats within a run, not drift between runs. For that, put three runs in each file.",
    "note",
)


def comparison_blocks(comparison: BenchComparison, *, public: bool) -> Iterator[Block]:
    """Yields the whole comparison. A `public` one names no file."""
    bench = comparison.bench
    runs = comparison.runs
    labels = [run.title for run in runs]
    yield Heading("Comparison")
    yield from map(Sentence, comparison.verdicts)
    if comparison.best is not None:
        yield Sentence(f"{labels[comparison.best]} is the best.")
    yield from (Sentence(warning, "warning") for warning in comparison.warnings)
    listed = [
        [
            run.title,
            "" if public or run.given_name else run.name,
            *(text or UNKNOWN for text in (run.model, run.backend, run.build, run.gpu)),
        ]
        for run in runs
    ]
    yield Table("Runs", ["", "file", "model", "backend", "build", "gpu"], listed, 6)
    differences = [[name, *values] for name, values in comparison.rig_differences.items()]
    yield Table("What differs", ["", *labels], differences, len(labels) + 1)
    rows = [
        [
            row.test,
            row.label,
            *(fixed(value, 2) for value in row.values),
            *(as_factor(gain, 3) for gain in row.gains[1:]),
        ]
        for row in bench.rows
    ]
    gains = [found for row in bench.rows for found in row.gains if found]
    interval = " (95% interval)" if any(found.low for found in gains) else ""
    header = ["test", "settings", *labels, *(f"{label} / {labels[0]}{interval}" for label in labels[1:])]
    yield Table("Results, tok/s", header, rows, 2)
    if any(found.within_noise for found in gains):
        yield Sentence("An interval that includes 1 cannot be told from noise. More repeats narrow it.", "note")
    if interval and not bench.covers_drift:
        yield _DRIFT
    if bench.repeats_assumed:
        yield from repeats_notes(run.tool for run in runs)
    titles = {run.label: run.title for run in runs}
    unmatched = [[titles[row.run], row.test, row.label, fixed(row.tokens_per_s, 2)] for row in bench.unmatched]
    yield Table("Rows with no match", ["run", "test", "settings", "tok/s"], unmatched, 3)
