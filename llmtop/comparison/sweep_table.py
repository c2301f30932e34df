"""The runs of a comparison as one table: a row for each, with its rate and that rate's interval."""

from llmtop.comparison.verdicts import change, is_real
from llmtop.reports.data import Data
from llmtop.reports.document import Table
from llmtop.units import UNKNOWN, duration, fixed, percent, rate


def _with_margin(found: Data) -> str:
    text = rate(found["value"], found["is_estimate"])
    if found["low"] is None:
        return text
    # Half the interval, which reaches a little further above the rate than below it.
    return f"{text} ± {rate((found['high'] - found['low']) / 2)}"


def _gain(found: Data | None) -> str:
    if found is None:
        return UNKNOWN
    if is_real(found):
        return change(found["gain"])
    return f"{change(found['gain'])} ({'too few' if found['within_noise'] is None else 'noise'})"


def _place(comparison: Data, index: int) -> str:
    if index == comparison["best"]:
        return "best"
    return "tie" if index in comparison["tied"] else ""


def _row(comparison: Data, index: int) -> list[str]:
    run = comparison["runs"][index]
    own = {key: figure["values"][index] for key, figure in comparison["overall"].items()}
    in_all = comparison["ranked_by"] == "aggregate_tps"
    return [
        run["label"],
        run["setup"],
        fixed(run["samples"]),
        _with_margin(run["rate"]),
        _gain(comparison["overall"][comparison["ranked_by"]]["gains"][index]) if index else "",
        rate(own["decode_tps"] if in_all else None, run["rate"]["is_estimate"]),
        duration(own["felt_ttft_s"] if in_all else None, run["wait_is_estimate"]),
        percent(own["acceptance"], places=1),
        fixed(own["joules_per_token"], 2, estimated=True),
        _place(comparison, index),
    ]


def sweep_table(comparison: Data) -> Table:
    unit = "tok/s in all" if comparison["ranked_by"] == "aggregate_tps" else "tok/s"
    header = ["", "setup", "n", f"{unit} ± 95%", "gain on A", "per stream", "felt TTFT", "acceptance", "J/token", ""]
    return Table("", header, [_row(comparison, index) for index in range(len(comparison["runs"]))], text_columns=2)
