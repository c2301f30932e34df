"""What each label or verdict of a user's run asks of its report. Both are model-labelled."""

import json
import re

from tests.support.tools import REPOSITORY

# Other people published these runs, so they are not ours to ship.
FIELD = REPOSITORY.parent / "shared/field"
# Runs of other authors and engines. Each has a verdict in words, where those above have labels.
MORE_FIELD = REPOSITORY.parent / "shared/field-more"
# The words of a verdict for a fault, and the kinds of warning that name it.
_NAMED_BY = {
    r"\d+/\d+ layers": {"partial_offload"},
    "prompts truncated|refused as too long": {"context_overflow"},
    r"(?:ended in|failed with) \d{3}": {"server_error"},
    r"refused with \d{3}": {"server_error", "context_overflow"},
    "requests wait": {"queueing"},
    "read again": {"prompt_reprocessing"},
    "accepts 0": {"speculation_ineffective"},
    "decode sags": {"step_rate_drop"},
}
# The share of the labelled re-reading that must be counted as lost.
_COUNTED = 0.6


def published_runs():
    """Returns the runs of both sets, each with its `path` and `labels`. A verdict's faults become its labels."""
    runs = [run | {"path": FIELD / run["file"]} for run in json.loads((FIELD / "index.json").read_text())]
    for run in json.loads((MORE_FIELD / "index.json").read_text()):
        health, _, words = run["verdict"].partition(": ")
        labels = ["healthy"] if health == "healthy" else []
        if health == "faulty":
            labels = [pattern for pattern in _NAMED_BY if re.search(pattern, words)]
            assert labels, words
        runs.append(run | {"path": MORE_FIELD / run["file"], "labels": labels})
    return runs


def totals_of(report, keys):
    return {key: sum(server["totals"][key] or 0 for server in report["servers"]) for key in keys}


def warnings_in(report):
    return [finding["kind"] for finding in report["findings"] if finding["severity"] != "info"]


def faults_of(run):
    return [label for label in run["labels"] if label != "healthy"]


def is_named_rightly(label, run, report):
    if label in _NAMED_BY:
        return not _NAMED_BY[label].isdisjoint(warnings_in(report))
    has_critical = any(finding["severity"] == "critical" for finding in report["findings"])
    lost = sum(server["cache"]["seconds_lost"] or 0 for server in report["servers"])
    return {
        "rereads": "prompt_reprocessing" in warnings_in(report) and lost >= _COUNTED * run["reread_s"],
        "reply_cut": "context_overflow" in warnings_in(report),
        "refused_prompt": "context_overflow" in warnings_in(report),
        "device_lost": has_critical,
        "survived_oom": not has_critical,
    }[label]
