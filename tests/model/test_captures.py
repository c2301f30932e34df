"""Real servers' logs and polls give what their clients were told."""

import pytest

from llmtop.reports.report import summarise
from tests.support.corpus import run_of_capture
from tests.support.logs import (
    CAPTURE_NAMES,
    PUBLIC_INDEX,
    capture_text,
    public_log,
    summary_of,
    truth,
)
from tests.support.tools import warnings_of

SPEED = {"acceptance_drop", "step_rate_drop", "speculation_ineffective"}
MODES = ["log", "log and routes"]


def summed(summary, keys):
    return {key: sum(server["totals"][key] or 0 for server in summary["servers"]) for key in keys}


def replayed(name, mode):
    if mode == "log":
        return summary_of(capture_text(name))
    return summarise(run_of_capture(name, with_log=True))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", CAPTURE_NAMES)
def test_totals(name, mode):
    expected = truth(name)["totals"]
    assert summed(replayed(name, mode), expected) == expected


@pytest.mark.parametrize("name", [name for name in CAPTURE_NAMES if not truth(name)["totals"]["cancelled"]])
def test_routes_alone_give_the_generated_tokens(name):
    servers = run_of_capture(name, with_log=False).session.servers
    assert sum(server.totals().generated_tokens or 0 for server in servers) == truth(name)["totals"]["generated_tokens"]


@pytest.mark.parametrize("name", CAPTURE_NAMES)
def test_each_requests_rate_and_cached_tokens(name):
    told = [request["timings"] for request in truth(name)["requests"] if "timings" in request]
    told = sorted((t for t in told if t["predicted_n"] > 1), key=lambda t: t["predicted_per_second"])
    rows = [row for server in replayed(name, "log")["servers"] for row in server["requests"] if row["decode_tps"]]
    assert sorted(row["decode_tps"] for row in rows) == pytest.approx(
        [t["predicted_per_second"] for t in told], abs=0.01
    )
    if all("cache_n" in timing for timing in told):
        slack = 3 * sum(row["prompt_tokens_cached_is_estimate"] for row in rows)
        cached = sum(row["prompt_tokens_cached"] or 0 for row in rows)
        assert cached == pytest.approx(sum(timing["cache_n"] for timing in told), abs=slack)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("name", "raised", "not_raised"),
    [
        ("b9222-mtp-drop", {"acceptance_drop"}, {"step_rate_drop"}),
        ("2026-12-mtp-drop", {"acceptance_drop"}, {"step_rate_drop"}),
        ("2026-12-mtp-slowed", {"step_rate_drop"}, {"acceptance_drop"}),
        ("b9222-reprocess", {"prompt_reprocessing"}, SPEED),
        ("2026-12-reprocess", {"prompt_reprocessing"}, SPEED),
        ("2026-12-ladder-32", {"context_overflow"}, SPEED),
        ("2026-12-mtp-steady", set(), SPEED),
    ],
)
def test_findings(name, mode, raised, not_raised):
    found = warnings_of(replayed(name, mode))
    assert raised <= found and not not_raised & found


@pytest.mark.parametrize(
    "entry", [e for e in PUBLIC_INDEX if "completed" in e["expected"]], ids=lambda entry: entry["file"]
)
def test_published_llama_logs(entry):
    summary, expected = summary_of(public_log(entry["file"]).read_bytes()), dict(entry["expected"])
    assert sum(s["cache"]["events"].get("reprocess", 0) for s in summary["servers"]) == expected.pop("full_reprocess")
    assert summed(summary, expected) == expected


def test_the_capped_3090s_log_is_healthy_on_its_own():
    summary = summary_of(public_log("rtx3090-mtp-230w.log").read_bytes())
    (request,) = [row for row in summary["servers"][0]["requests"] if row["task"] == 234]
    assert (round(request["steps_per_s"], 1), round(request["tokens_per_step"], 2)) == (14.8, 2.21)
    assert warnings_of(summary) == set()
