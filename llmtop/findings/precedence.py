"""The exceptions to a finding's own rank, for the headline and for the head of a report."""

from collections.abc import Callable, Hashable, Iterable
from itertools import groupby

from llmtop.findings.finding import Finding, Verdict

_LOAD_FAULTS = ("model failed to load", "out of memory")


def is_past_failed_load(finding: Finding) -> bool:
    """Whether a load failed, and the server has worked since. Until it does, a critical finding stays open."""
    worst = finding.worst
    if finding.is_open or (worst.kind, worst.severity) != ("server_error", "critical"):
        return False
    return worst.evidence.get("cause") in _LOAD_FAULTS and not worst.evidence.get("requests") and not finding.cost_s


def _loses_requests(verdict: Verdict) -> bool:
    return verdict.kind in ("server_error", "context_overflow") or bool(verdict.evidence.get("failed"))


def _is_unexplained_slowdown(verdict: Verdict) -> bool:
    """A setting that changed at the same time is only a suspect, and so is the text that a drafter fails on."""
    is_slowdown = verdict.kind in ("step_rate_drop", "slower_than_before", "acceptance_drop")
    return is_slowdown and not verdict.evidence.get("cause")


def lost_requests_first(ranked: Iterable[Finding], tier: Callable[[Finding], Hashable]) -> list[Finding]:
    """Within each tier, moves refused and failed requests ahead of any slowdown that has no known cause.

    No sort key can say this, since other findings keep their places against both.
    """
    ordered: list[Finding] = []
    for _, group in groupby(ranked, tier):
        equals = list(group)
        first = next((at for at, one in enumerate(equals) if _is_unexplained_slowdown(one.shown)), len(equals))
        ordered += [*equals[:first], *sorted(equals[first:], key=lambda one: not _loses_requests(one.shown))]
    return ordered


def open_first(ranked: Iterable[Finding]) -> list[Finding]:
    """Orders a live server's findings, which come in the order of their `rank`."""
    return lost_requests_first(ranked, lambda finding: (finding.is_open, finding.shown.gravity))


def gravest_first(
    findings: Iterable[Finding], is_earlier: Callable[[Finding], bool] = lambda finding: False
) -> list[Finding]:
    """Orders a whole run's findings. A failed load that the server got past comes after the other warnings."""

    def tier(finding: Finding) -> tuple[bool, bool, bool, int]:
        worst = finding.worst
        return worst.severity == "info", is_past_failed_load(finding), is_earlier(finding), -worst.gravity

    return lost_requests_first(sorted(findings, key=lambda finding: (tier(finding), finding.rank_in_run)), tier)
