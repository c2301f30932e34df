"""A server that was started with no flags for llmtop: what /slots alone tells, and the one step to the rest."""

import pytest

from llmtop.missing_flags import missing_flags
from llmtop.records import Placement, Reply, Status
from llmtop.reports.report import summarise
from llmtop.restart.start import Start
from llmtop.ui.copying import copy_of
from llmtop.ui.panels.decode import decode
from llmtop.ui.state import Room, ViewState
from llmtop_parsers.fix import Fix
from tests.screen.test_copying import finding, view_with
from tests.support.logs import capture_records, capture_text, new_run, summary_of
from tests.support.panels import text_of, view_in

START = Start("llama.cpp", 7, ("server", "-v"), is_whole=True)


def run_without_metrics(name, *, pids=(7,), with_log=False):
    run = new_run()
    run.apply(Placement(0, "log", "", True, pids))
    run.apply(Status(0, "log", "", "metrics", "disabled", "start llama-server with --metrics"))
    for record in capture_records(name, with_log=with_log):
        if not (isinstance(record, Reply) and record.path == "/metrics"):
            run.apply(record)
    return run


@pytest.mark.parametrize("name", ["2026-12-mtp-steady", "2026-12-ladder-32", "b8646-draft-mixed", "b9222-mtp-drop"])
def test_slots_alone_give_a_rate_and_a_least_count_both_marked(name):
    run = run_without_metrics(name)
    (polled,) = summarise(run)["servers"]
    (logged,) = summary_of(capture_text(name))["servers"]
    totals = polled["totals"]
    assert (totals["source"], totals["generated_tokens"], totals["is_lower_bound"]) == ("slots", None, True)
    assert 0.6 < totals["generated_tokens_estimate"] / logged["totals"]["generated_tokens"] <= 1
    assert polled["overall"]["is_estimate"] and polled["overall"]["acceptance"] is None
    assert polled["overall"]["decode_tps"] == pytest.approx(logged["overall"]["decode_tps"], rel=0.1)
    view = view_in(run)
    assert view.totals.generated_tokens_estimate == totals["generated_tokens_estimate"]
    assert "~" in text_of(decode(view, Room(40, 3), ViewState()), 40).partition("tok/s")[0]
    assert view.last_finished.estimated and view.last_finished.per_stream in [one.live_tps for one in view.requests]


def test_beside_a_log_the_polls_add_no_estimate():
    (server,) = summarise(run_without_metrics("b9222-mtp-drop", with_log=True))["servers"]
    assert server["totals"]["generated_tokens_estimate"] is None and not server["overall"]["is_estimate"]


@pytest.mark.parametrize(
    ("name", "options", "sentence"),
    [
        ("b9222-mtp-drop", {}, "acceptance, restart it with --metrics --log-file llama-log.log --verbosity 4."),
        ("b8646-draft-mixed", {}, "with --metrics --log-file llama-log.log --log-prefix --log-timestamps."),
        ("b9222-mtp-drop", {"pids": ()}, "restart it with --metrics, and give llmtop its log."),
        ("b9222-mtp-drop", {"with_log": True}, "live acceptance and the queue, restart it with --metrics"),
    ],
)
def test_all_that_is_missing_is_asked_for_in_one_notice(name, options, sentence):
    (server,) = summarise(run_without_metrics(name, **options))["servers"]
    (notice,) = server["notices"]
    assert sentence in notice


def test_y_copies_the_missing_flags_alone_or_with_a_warnings_fix():
    missing = missing_flags(run_without_metrics("b9222-mtp-drop").session.servers[0])._replace(
        fix=Fix({"--metrics": None})
    )

    def copied(*findings):
        return copy_of(view_with(*findings, missing_flags=missing), None, START).text

    assert copied() == "server -v --metrics"
    assert copied(finding("costly_setting", "--note", severity="info")) == "server -v --metrics"
    assert copied(finding("server_down", None, severity="critical")) == "server -v --metrics"
    assert copied(finding("queueing", "--more")) == "server -v --more --metrics"
    assert "--metrics" not in copied(finding("step_rate_drop", None))
