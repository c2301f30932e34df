"""Small logs that were once read or judged wrongly. tests/data/cases/index.json has the right answers."""

import io
import json
import re

import pytest

import llmtop
from llmtop.reports.output import write_report
from tests.support.pages import assert_fits_a_page
from tests.support.tools import REPOSITORY, picked

CASES = REPOSITORY / "tests/data/cases"


@pytest.mark.parametrize("case", json.loads((CASES / "index.json").read_text()), ids=lambda case: case["file"])
def test_case(case):
    report = llmtop.report(CASES / case["file"])
    text = io.StringIO()
    write_report(report, "text", text)
    words = " ".join(text.getvalue().split())
    findings = report["findings"]
    found = {name for one in findings for name in (one["kind"], f"{one['kind']}:{one['severity']}")}

    assert_fits_a_page(text.getvalue())
    assert picked(report["servers"][0]["totals"], case.get("totals", {})) == case.get("totals", {})
    assert set(case.get("find", ())) <= found
    assert found.isdisjoint(case.get("never", ()))
    if "says" in case:
        assert re.search(case["says"], words)
    if "never_says" in case:
        assert not re.search(case["never_says"], words)
    if "finding_says" in case:
        assert re.search(case["finding_says"], " ".join(f"{one['message']} {one['next_step']}" for one in findings))
    if "tokens_per_step_at_most" in case:
        server = report["servers"][0]
        rows = [server["overall"], *server["requests"]]
        assert max(row["tokens_per_step"] for row in rows) <= case["tokens_per_step_at_most"]
    if "tokens_by_server" in case:
        assert sorted(server["totals"]["generated_tokens"] for server in report["servers"]) == case["tokens_by_server"]
    if "cost_s_at_least" in case:
        assert max(finding["cost_s"] or 0 for finding in findings) >= case["cost_s_at_least"]
