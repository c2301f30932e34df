"""A comparison as tables."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from llmtop.comparison.draft_length import draft_advice
from llmtop.comparison.sweep_table import sweep_table
from llmtop.figures.dates import Start, shown_start
from llmtop.reports.data import Data
from llmtop.reports.document import Block, Heading, Sentence, Table
from llmtop.reports.tables.sections import Format, depth_label
from llmtop.units import UNKNOWN, duration, fixed, percent, rate

# A sweep of more has too many columns for the tables that give each run two.
_MAX_DETAILED = 4
_OVERALL: dict[str, tuple[str, Format]] = {
    "decode_tps": ("decode, tok/s", rate),
    "steps_per_s": ("steps/s", rate),
    "tokens_per_step": ("tokens/step", partial(fixed, places=2)),
    "acceptance": ("acceptance", partial(percent, places=1)),
    "aggregate_tps": ("aggregate, tok/s", rate),
    "cache_hit_rate": ("cache hit rate", partial(percent, places=1)),
    "prefill_tokens": ("prefill, tokens/request", fixed),
    "prefill_tps": ("prefill, tok/s", rate),
    "mean_ttft_s": ("mean TTFT", duration),
    "joules_per_token": ("J/token", partial(fixed, places=2, estimated=True)),
}


def _gain(found: Data | None) -> str:
    if found is None:
        return UNKNOWN
    if found["within_noise"] is None:
        return f"{found['gain']:.2f}× (no interval)"
    if found["low"] == found["high"] == 1:
        return "the same"
    interval = f"{found['gain']:.2f}× ({found['low']:.2f} to {found['high']:.2f})"
    return f"{interval} within noise" if found["within_noise"] else interval


def _row(name: str, figure: Data, show: Format) -> list[str]:
    gains = [_gain(found) for found in figure["gains"]]
    for index, comparable in enumerate(figure.get("comparable", ())):
        if not comparable:
            gains[index] = "unlike sizes"
    return [name, *map(show, figure["values"]), *gains[1:]]


def _rows(figures: Data, names: Mapping[str, tuple[str, Format]]) -> list[list[str]]:
    return [_row(name, figures[key], show) for key, (name, show) in names.items() if key in figures]


def _time_rows(comparison: Data) -> list[list[str]]:
    time = comparison.get("time_per_request")
    if time is None:
        return []
    # Which tokens were read again is inferred, and so is the time that they took.
    prefill = partial(duration, estimated=any(time["prefill_repeated_s"]["values"]))
    names: dict[str, tuple[str, Format]] = {"decode_s": ("decoding", duration)}
    if None in time["prefill_new_s"]["values"]:
        names["prefill_s"] = ("reading prompts", duration)
    else:
        names["prefill_new_s"] = ("reading new prompt", prefill)
        names["prefill_repeated_s"] = ("reading prompt again", prefill)
    wait = partial(duration, estimated=any(run["wait_is_estimate"] for run in comparison["runs"]))
    names["queued_s"] = ("queued, besides", wait)
    return _rows(time, names)


def _runs_table(runs: Sequence[Data], *, public: bool) -> Table:
    listed = [
        [
            run["label"],
            "" if public else run["name"],
            run["model"] or UNKNOWN,
            shown_start(Start(run["started_at"], run["time_of_day"])),
            ", ".join(f["kind"] for f in run["findings"] if f["severity"] != "info"),
            fixed(run["samples"]),
        ]
        for run in runs
    ]
    return Table("Runs", ["", "file", "model", "started", "findings", "n"], listed, 5)


def _details(comparison: Data, labels: Sequence[str]) -> Iterator[Block]:
    columns = [*labels, *(f"{label} / A (95% interval)" for label in labels[1:])]
    yield Table("Overall", ["", *columns], _rows(comparison["overall"], _OVERALL))
    yield Table("Where the time of a request went", ["", *columns], _time_rows(comparison))
    if len(depths := comparison["by_depth"]) > 1:
        rows = [_row(depth_label(row["depth"]), row["decode_tps"], rate) for row in depths]
        yield Table("Decode by context depth, tok/s", ["depth", *columns], rows)
    levels = comparison["by_concurrency"]
    if len(levels) > 1 and any(any(row["decode_tps"]["gains"] + row["aggregate_tps"]["gains"]) for row in levels):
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


def _sweep_findings(comparison: Data) -> Iterator[Block]:
    kinds = dict.fromkeys(f["kind"] for f in comparison["runs"][0]["findings"] if f["severity"] != "info")
    if kinds:
        yield Sentence(f"Findings during the sweep: {', '.join(kinds)}. llmtop report explains them.", "note")


def comparison_blocks(comparison: Data, *, public: bool = False) -> Iterator[Block]:
    """A `public` comparison names no host and no file."""
    runs = comparison["runs"]
    labels = [run["label"] for run in runs]
    is_sweep = comparison.get("is_sweep", False)
    is_detailed = not is_sweep or len(runs) <= _MAX_DETAILED
    yield Heading("Sweep" if is_sweep else "Comparison")
    if is_sweep or (len(runs) > 2 and "conclusion" in comparison):
        yield sweep_table(comparison)
        yield Sentence(comparison["conclusion"])
    if comparison.get("next_draft"):
        yield Sentence(draft_advice(comparison["next_draft"]))
    if is_detailed:
        yield from map(Sentence, comparison["verdicts"])
    yield from (Sentence(warning, "warning") for warning in comparison["warnings"])
    if is_sweep:
        yield from _sweep_findings(comparison)
    else:
        yield _runs_table(runs, public=public)
    yield Table("The same in all", (), list(comparison.get("rig", {}).items()))
    if is_detailed:
        differences = [[key, *values] for key, values in comparison["rig_differences"].items()]
        yield Table("What differs between the rigs", ["", *labels], differences, len(labels) + 1)
        yield from _details(comparison, labels)
