"""Gives findings a fix of the test's choosing, so that what is done with a fix does not depend on its planning."""

from llmtop.findings.tracker import Tracker


def with_fix(finding, fix):
    return finding._replace(verdict=finding.verdict._replace(fix=fix), worst=finding.worst._replace(fix=fix))


def give_fixes(monkeypatch, **by_kind):
    findings = Tracker.findings

    def with_fixes(*arguments):
        return [with_fix(one, by_kind.get(one.worst.kind)) for one in findings(*arguments)]

    monkeypatch.setattr(Tracker, "findings", with_fixes)
