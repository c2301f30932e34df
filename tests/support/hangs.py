"""Plays the recordings of tests/support/hang_trials.py, as each set of sources would have seen them."""

from functools import cache
from typing import NamedTuple

from llmtop.recording import Recording
from llmtop.records import HostReading, LogAxis, LogEntries, Mark, Placement, Reply, Status, Tick
from tests.support.hang_trials import RECORDED
from tests.support.logs import new_run

ALL = "log routes host"
URL_ONLY = "routes"


def _source_of(record):
    if isinstance(record, Status):
        return {"log": "log", "gpu": "host"}.get(record.source, "routes")
    return {LogEntries: "log", LogAxis: "log", Reply: "routes", HostReading: "host", Placement: "host"}.get(
        type(record)
    )


@cache
def _records(trial):
    return tuple(Recording(RECORDED / f"{trial}.jsonl.gz").records())


def records_of(trial, sources=ALL):
    return [record for record in _records(trial) if _source_of(record) in (None, *sources.split())]


def span_of(trial):
    """When the trial's wait began, and when it ended."""
    return [record.time for record in _records(trial) if isinstance(record, Mark)]


def hang_in(run):
    return next((finding for finding in run.tracker.findings() if finding.worst.kind == "server_hung"), None)


class Played(NamedTuple):
    run: object
    # The time at which `server_hung` was first a warning, or worse.
    raised_at: float | None


def play(records, until=float("inf")):
    run = new_run()
    raised_at = None
    for record in records:
        if record.time > until:
            break
        run.apply(record)
        if isinstance(record, Tick) and raised_at is None and (found := hang_in(run)) and found.worst.gravity:
            raised_at = record.time
    return Played(run, raised_at)
