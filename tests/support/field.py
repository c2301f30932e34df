"""What each label of a user's run asks of its report. The labels are model-labelled."""

from tests.support.tools import REPOSITORY

# Other people published these runs, so they are not ours to ship.
FIELD = REPOSITORY.parent / "shared/field"
# The share of the labelled re-reading that must be counted as lost.
_COUNTED = 0.6


def totals_of(report, keys):
    return {key: sum(server["totals"][key] or 0 for server in report["servers"]) for key in keys}


def warnings_in(report):
    return [finding["kind"] for finding in report["findings"] if finding["severity"] != "info"]


def faults_of(run):
    return [label for label in run["labels"] if label != "healthy"]


def is_named_rightly(label, run, report):
    has_critical = any(finding["severity"] == "critical" for finding in report["findings"])
    lost = sum(server["cache"]["seconds_lost"] or 0 for server in report["servers"])
    return {
        "rereads": "prompt_reprocessing" in warnings_in(report) and lost >= _COUNTED * run["reread_s"],
        "reply_cut": "context_overflow" in warnings_in(report),
        "refused_prompt": "context_overflow" in warnings_in(report),
        "device_lost": has_critical,
        "survived_oom": not has_critical,
    }[label]
