"""Whole runs that users published, against their totals and their labels. They lie beside the checkout."""

import gzip
from collections.abc import Iterator
from pathlib import Path

import llmtop
from benchmarks.harness import Result
from llmtop.figures.ceiling import ceiling_of, loads_of
from llmtop.figures.json_form import Data
from tests.support.field import FIELD, faults_of, is_named_rightly, published_runs, totals_of, warnings_in
from tests.support.logs import run_of

_MAX_FALSE_ALARMS = 0.01
_MIN_RIGHT = 0.95


def _listed(names: list[str]) -> str:
    return f" ({', '.join(names)})" if names else ""


def _request_shares(path: Path) -> Iterator[float]:
    """Each at its own depth. The first token comes from the prompt's pass, and so is no step of the decode."""
    for server in run_of(gzip.decompress(path.read_bytes())).session.servers:
        launches = {launch.number: launch for launch in server.launches}
        for request in server.requests:
            if request.launch in launches and request.steps and request.decode_seconds:
                reached = (request.steps - 1) / request.decode_seconds
                ceiling = ceiling_of(launches[request.launch], [], loads_of([request]), reached)
                if ceiling and ceiling.share:
                    yield ceiling.share


def _within_ceiling(name: str, shares: list[tuple[str, float]], noun: str) -> Result:
    if not shares:
        return Result(name, "none has a ceiling", "none", False)
    above = [file for file, share in shares if share > 1]
    values = [share for _, share in shares]
    figure = f"{len(above)} of {len(shares):,} {noun}, which reach {min(values):.0%} to {max(values):.0%}"
    return Result(name, figure + _listed(sorted(set(above))), "none", not above)


def _ceilings(reports: dict[Path, Data]) -> Iterator[Result]:
    highest = {}
    for path, report in reports.items():
        shares = [launch["ceiling"]["share"] for server in report["servers"] for launch in server["launches"]]
        if any(shares):
            highest[path] = max(filter(None, shares))
    by_run = [(path.name, share) for path, share in highest.items()]
    yield _within_ceiling("Users' runs above their ceiling", by_run, "that have one")
    by_request = [(path.name, share) for path in highest for share in _request_shares(path)]
    yield _within_ceiling("Their requests above it", by_request, "requests")


def field(folder: Path) -> Iterator[Result]:
    if not FIELD.is_dir():
        yield Result("Users' runs", "not measured: they are not beside this checkout", "", False)
        return
    runs = [(run, llmtop.report(run["path"])) for run in published_runs()]

    counted = [(run, report) for run, report in runs if run.get("totals")]
    inexact = [run["file"] for run, report in counted if totals_of(report, run["totals"]) != run["totals"]]
    figure = f"{len(counted) - len(inexact)} of {len(counted)}{_listed(inexact)}"
    yield Result("Users' runs with exact totals", figure, "all", not inexact)

    healthy = [(run, report) for run, report in runs if "healthy" in run["labels"]]
    warned = [f"{run['file']}: {' '.join(kinds)}" for run, report in healthy if (kinds := warnings_in(report))]
    figure = f"{len(warned)} of {len(healthy)}{_listed(warned)}"
    is_quiet = len(warned) <= _MAX_FALSE_ALARMS * len(healthy)
    yield Result("Healthy ones with a warning", figure, f"at most {_MAX_FALSE_ALARMS:.0%}", is_quiet)

    faults = [(label, run, report) for run, report in runs for label in faults_of(run)]
    wrong = [f"{run['file']}: {label}" for label, run, report in faults if not is_named_rightly(label, run, report)]
    right = len(faults) - len(wrong)
    figure = f"{right} of {len(faults)}{_listed(wrong)}"
    yield Result(
        "Labelled faults named rightly", figure, f"at least {_MIN_RIGHT:.0%}", right >= _MIN_RIGHT * len(faults)
    )
    yield from _ceilings({run["path"]: report for run, report in runs})
