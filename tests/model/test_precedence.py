"""Which finding has the headline, and comes first in a report."""

from dataclasses import replace

import pytest

from llmtop.findings.finding import Finding, Verdict
from llmtop.findings.precedence import gravest_first, open_first
from llmtop.reports.report import summarise
from llmtop.ui.headline import ranked, warnings_of
from tests.model.test_faults import LOADING, refusal
from tests.model.test_finding_launches import CRASH, launch
from tests.support.logs import log_of, run_of
from tests.support.panels import view_in
from tests.support.tools import report

FAILED_LOAD = f"{LOADING}\nsrv load_model: failed to load model\nsrv operator(): cleaning up before exit...\n"


def firsts(log):
    """The kind that leads the report, and the one with the headline."""
    run = run_of(log)
    return summarise(run)["findings"][0]["kind"], warnings_of(view_in(run))[0].worst.kind


def test_a_refusal_outranks_a_slowdown_with_no_cause():
    slowing = log_of(*({"seconds": one} for one in [3.0] * 8 + [9.0] * 6))
    assert firsts(slowing) == ("step_rate_drop",) * 2
    log = slowing + refusal(99) + "\n"
    assert firsts(log) == ("context_overflow",) * 2
    live = replace(view_in(run_of(log)), sources={})
    assert [one.worst.kind for one in warnings_of(live)] == ["context_overflow", "step_rate_drop"]
    assert ranked(live) == warnings_of(live)


def finding(kind, severity="warning", cost_s=None, **evidence):
    verdict = Verdict(kind, severity, "", "", evidence)
    return Finding("s", False, verdict, verdict, ((0.0, None),), cost_s=cost_s)


@pytest.mark.parametrize("order", [open_first, gravest_first])
@pytest.mark.parametrize(
    ("slowdown", "other", "is_overtaken"),
    [
        (finding("step_rate_drop", cost_s=9), finding("server_error"), True),
        (finding("slower_than_before", cost_s=9), finding("kv_pressure", failed=1), True),
        (finding("step_rate_drop", cost_s=9, cause="low_clocks"), finding("context_overflow"), False),
        (finding("step_rate_drop", cost_s=9), finding("context_overflow", "info"), False),
        (finding("step_rate_drop", cost_s=9), finding("kv_pressure", failed=0), False),
        (finding("step_rate_drop", cost_s=9), finding("queueing"), False),
    ],
)
def test_only_lost_requests_overtake_and_only_a_slowdown_with_no_cause(order, slowdown, other, is_overtaken):
    assert order([slowdown, other])[0] is (other if is_overtaken else slowdown)


@pytest.mark.parametrize(
    "log",
    [
        FAILED_LOAD + launch(refusal(1)),
        FAILED_LOAD + launch(refusal(1)) + launch(),
        launch(refusal(1)) + FAILED_LOAD + launch(),
    ],
    ids=["same launch", "earlier launch", "later launch"],
)
def test_a_failed_load_that_the_server_got_past_is_not_first(log):
    assert firsts(log) == ("context_overflow",) * 2


@pytest.mark.parametrize("log", [launch(refusal(1)) + FAILED_LOAD, launch(refusal(1), CRASH) + launch()])
def test_a_load_that_still_fails_or_a_crash_leads_the_report(log):
    assert firsts(log)[0] == "server_error"


def test_a_failed_load_is_dated_where_the_log_has_times(tmp_path):
    lines = (FAILED_LOAD + launch(refusal(1))).splitlines()
    log = "".join(f"2026-03-01T10:00:{at:02}.000000000Z {line}\n" for at, line in enumerate(lines))
    (tmp_path / "s.log").write_text(log)
    *_, failed = report(tmp_path / "s.log")["findings"]
    assert (failed["severity"], failed["launch"], failed["started_at"][:19]) == ("critical", 0, "2026-03-01T10:00:01")
