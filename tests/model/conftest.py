import pytest

from llmtop.findings.tracked import TrackedFinding
from tests.support.headlines import check_wording


@pytest.fixture(autouse=True)
def verdicts(monkeypatch):
    """Every verdict that a test of the model provokes, each of which must be fit for the screen."""
    seen = {}
    support = TrackedFinding.support

    def checked(self, verdict, now, busy_s):
        if verdict.message not in seen:
            check_wording(verdict)
            seen[verdict.message] = verdict
        return support(self, verdict, now, busy_s)

    monkeypatch.setattr(TrackedFinding, "support", checked)
    return seen.values()
