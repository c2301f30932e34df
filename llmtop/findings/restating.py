"""Keeps a finding that quotes its launch's totals in step with them."""

from llmtop.findings.finding import Finding, Verdict


def with_totals(finding: Finding, verdict: Verdict, cost_s: float | None) -> Finding:
    """Returns the finding in the words of `verdict`, and no graver than that. Its cost is the launch's whole."""

    def restated(old: Verdict) -> Verdict:
        severity = old.severity if old.gravity < verdict.gravity else verdict.severity
        return verdict._replace(severity=severity, cost_s=cost_s if finding.times == 1 else old.cost_s)

    return finding._replace(verdict=restated(finding.verdict), worst=restated(finding.worst)).costing(cost_s)
