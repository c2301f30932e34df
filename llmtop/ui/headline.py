"""Which finding has the headline, and which launch each is of."""

from collections.abc import Sequence

from llmtop.findings.finding import Finding
from llmtop.findings.precedence import gravest_first, is_past_failed_load, open_first
from llmtop.findings.registry import SPANNING_KINDS
from llmtop.missing_flags import MissingFlags
from llmtop.snapshot import ServerView
from llmtop.ui.launches import place_of


def is_saved(view: ServerView) -> bool:
    """A saved log's end is no "now", so what was open there is no more urgent than the rest."""
    log = view.sources.get("log")
    return log is not None and log.state == "saved" and "http" not in view.sources


def _is_of_earlier_launch(finding: Finding, shown: int | None) -> bool:
    if finding.about_gpu or shown is None or finding.worst.kind in SPANNING_KINDS:
        return False
    return finding.launch is None or finding.launch < shown


def launch_words(finding: Finding, view: ServerView) -> str:
    """Names a finding's launch, unless that is the one on the screen."""
    if finding.about_gpu or finding.launch == view.launch or finding.worst.kind in SPANNING_KINDS:
        return ""
    if finding.launches > 1:
        return f"{finding.launches:,} earlier launches"
    place = None if finding.launch is None else place_of(view, finding.launch)
    return f"launch {place}" if place else "an earlier launch"


def _of_whole_run(findings: Sequence[Finding], shown: int | None) -> list[Finding]:
    """Returns each at its worst. Warnings come first, and of those the shown launch's."""
    at_worst = (finding._replace(verdict=finding.worst) for finding in findings)
    return gravest_first(at_worst, lambda finding: _is_of_earlier_launch(finding, shown))


def ranked(view: ServerView) -> list[Finding]:
    """The headline's finding first."""
    return _of_whole_run(view.findings, view.launch) if is_saved(view) else open_first(view.findings)


def warnings_in(findings: Sequence[Finding], *, whole_run: bool, shown: int | None = None) -> list[Finding]:
    """The warnings and worse that count now. The first has the headline. `shown` is the launch on the screen."""
    counted = _of_whole_run(findings, shown) if whole_run else open_first(one for one in findings if one.is_open)
    return [finding for finding in counted if finding.verdict.severity != "info"]


def launch_of(finding: Finding, view: ServerView) -> int | None:
    """Returns the launch whose settings a finding's fix would change."""
    if finding.about_gpu or finding.worst.kind in SPANNING_KINDS:
        return view.launch
    # A failed load is listed under the try that worked, which had other settings.
    return None if is_past_failed_load(finding) else finding.launch


def warnings_with_fixes(view: ServerView, launch: int | None) -> list[Finding]:
    """Returns a launch's warnings that have a fix, open or cleared."""
    warnings = (one for one in ranked(view) if one.worst.severity != "info" and one.shown.fix)
    return [] if launch is None else [one for one in warnings if launch_of(one, view) == launch]


def behind_outage(finding: Finding, view: ServerView) -> Finding:
    """Returns the finding or, for a stop or a crash with no fix of its own, its launch's first that has one.

    A user stops the server before starting it anew, and that takes the headline from the finding that was the reason.
    """
    verdict = finding.shown
    is_outage = verdict.kind == "server_down" or (verdict.kind, verdict.severity) == ("server_error", "critical")
    if verdict.fix or not is_outage:
        return finding
    return next(iter(warnings_with_fixes(view, launch_of(finding, view))), finding)


def flags_worth_a_restart(view: ServerView) -> MissingFlags | None:
    missing = view.missing_flags
    return missing if missing and missing.figures else None


def offers_fix(view: ServerView) -> bool:
    """Whether the launch that is shown lacks flags, or the first finding leads to a fix for it."""
    first = [behind_outage(finding, view) for finding in ranked(view)[:1]]
    has_fix = any(finding.shown.fix and launch_of(finding, view) == view.launch for finding in first)
    return has_fix or flags_worth_a_restart(view) is not None


def warnings_of(view: ServerView) -> list[Finding]:
    return warnings_in(view.findings, whole_run=is_saved(view), shown=view.launch)
