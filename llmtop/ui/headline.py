"""Which finding has the headline, and which launch each is of."""

from collections.abc import Sequence

from llmtop.findings.finding import Finding
from llmtop.findings.precedence import gravest_first, open_first
from llmtop.findings.registry import SPANNING_KINDS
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


def warnings_of(view: ServerView) -> list[Finding]:
    return warnings_in(view.findings, whole_run=is_saved(view), shown=view.launch)
