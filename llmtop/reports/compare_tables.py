"""A comparison as tables."""

from collections.abc import Iterator
from functools import partial

from llmtop.reports import clock
from llmtop.reports.data import Data
from llmtop.reports.document import Block, Heading, Sentence, Table
from llmtop.reports.tables import Format, depth_label
from llmtop.units import UNKNOWN, duration, fixed, percent, rate

_OVERALL: dict[str, tuple[str, Format]] = {
    "decode_tps": ("decode, tok/s", rate),
    "steps_per_s": ("steps/s", rate),
    "tokens_per_step": ("tokens/step", partial(fixed, places=2)),
    "acceptance": ("acceptance", partial(percent, places=1)),
    "aggregate_tps": ("aggregate, tok/s", rate),
    "prefill_tps": ("prefill, tok/s", rate),
    "mean_ttft_s": ("mean TTFT", duration),
}


def _gain(found: Data | None) -> str:
    if found is None:
        return UNKNOWN
    if found["within_noise"] is None:
        return f"{found['gain']:.2f}× (too few to judge)"
    if found["within_noise"]:
        return f"{found['gain']:.2f}× within noise"
    return f"{found['gain']:.2f}× ({found['low']:.2f} to {found['high']:.2f})"


def _row(name: str, figure: Data, show: Format) -> list[str]:
    return [name, *map(show, figure["values"]), *map(_gain, figure["gains"][1:])]


def comparison_blocks(comparison: Data) -> Iterator[Block]:
    runs = comparison["runs"]
    labels = [run["label"] for run in runs]
    columns = [*labels, *(f"{label} / A (95% interval)" for label in labels[1:])]
    yield Heading("Comparison")
    yield from map(Sentence, comparison["verdicts"])
    yield from (Sentence(warning, "warning") for warning in comparison["warnings"])
    listed = [
        [
            run["label"],
            run["name"],
            run["model"] or UNKNOWN,
            clock.shown(run),
            ", ".join(f["kind"] for f in run["findings"] if f["severity"] != "info"),
            fixed(run["samples"]),
        ]
        for run in runs
    ]
    yield Table("Runs", ["", "file", "model", "started", "findings", "n"], listed, 5)
    differences = [[key, *values] for key, values in comparison["rig_differences"].items()]
    yield Table("What differs between the rigs", ["", *labels], differences, len(labels) + 1)
    yield Table(
        "Overall",
        ["", *columns],
        [_row(name, comparison["overall"][key], show) for key, (name, show) in _OVERALL.items()],
    )
    if len(depths := comparison["by_depth"]) > 1:
        rows = [_row(depth_label(row["depth"]), row["decode_tps"], rate) for row in depths]
        yield Table("Decode by context depth, tok/s", ["depth", *columns], rows)
    if len(levels := comparison["by_concurrency"]) > 1:
        for key, what in (("aggregate_tps", "Aggregate"), ("decode_tps", "Per-stream")):
            yield Table(
                f"{what} rate by concurrency, tok/s",
                ["streams", *columns],
                [_row(str(row["streams"]), row[key], rate) for row in levels],
            )
    gains = [
        [depth_label(row["depth"]), f"{row['on']} / {row['off']}", _gain(row), "below 1" if row["below_one"] else ""]
        for row in comparison["speculation_by_depth"]
    ]
    yield Table("Gain from speculation", ["depth", "on / off", "gain", ""], gains, 4)
