"""Whole runs that users published, against their totals and their labels. They are read from ../shared/field."""

import json
from collections.abc import Iterator
from pathlib import Path

import llmtop
from benchmarks.harness import Result
from tests.support.field import FIELD, faults_of, is_named_rightly, totals_of, warnings_in

_MAX_FALSE_ALARMS = 1
_MIN_RIGHT = 0.95


def _listed(names: list[str]) -> str:
    return f" ({', '.join(names)})" if names else ""


def field(folder: Path) -> Iterator[Result]:
    if not FIELD.is_dir():
        yield Result("Users' runs", "not measured: they are not beside this checkout", "", False)
        return
    runs = [(run, llmtop.report(FIELD / run["file"])) for run in json.loads((FIELD / "index.json").read_text())]

    inexact = [run["file"] for run, report in runs if totals_of(report, run["totals"]) != run["totals"]]
    figure = f"{len(runs) - len(inexact)} of {len(runs)}{_listed(inexact)}"
    yield Result("Users' runs with exact totals", figure, "all", not inexact)

    healthy = [(run, report) for run, report in runs if "healthy" in run["labels"]]
    warned = [f"{run['file']}: {' '.join(kinds)}" for run, report in healthy if (kinds := warnings_in(report))]
    figure = f"{len(warned)} of {len(healthy)}{_listed(warned)}"
    yield Result(
        "Healthy ones with a warning", figure, f"at most {_MAX_FALSE_ALARMS}", len(warned) <= _MAX_FALSE_ALARMS
    )

    faults = [(label, run, report) for run, report in runs for label in faults_of(run)]
    wrong = [f"{run['file']}: {label}" for label, run, report in faults if not is_named_rightly(label, run, report)]
    right = len(faults) - len(wrong)
    figure = f"{right} of {len(faults)}{_listed(wrong)}"
    yield Result(
        "Labelled faults named rightly", figure, f"at least {_MIN_RIGHT:.0%}", right >= _MIN_RIGHT * len(faults)
    )
