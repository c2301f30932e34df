"""What `y` copies of a finding: the server's command with its fix, or else its own command or next step."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from llmtop.restart.start import Start, of_model
from llmtop.restart.text import restart_text
from llmtop.snapshot import ServerView
from llmtop.ui.headline import behind_outage, launch_of, ranked, warnings_with_fixes
from llmtop.ui.listings.findings import key_of
from llmtop_parsers.fix import merged


class Copy(NamedTuple):
    text: str
    # What the screen says of it.
    told: str


def copy_of(view: ServerView, key: Hashable | None = None, start: Start | None = None) -> Copy | None:
    """Of the finding with that key, or else of the first. `start` is that of the last process seen at its source."""
    listed = [one for one in ranked(view) if one.worst.kind != "improved" or key_of(one) == key]
    if not listed:
        return None
    first = listed[0]
    if first.shown.severity == "info" and not first.shown.fix:
        # A warning that has cleared still has its fix to be applied.
        first = next(iter(warnings_with_fixes(view, view.launch)), first)
    finding = behind_outage(next((one for one in listed if key_of(one) == key), first), view)
    verdict = finding.shown
    if verdict.fix is None:
        text = verdict.command or verdict.next_step
        return Copy(text, f"Copied: {text}")
    launch = launch_of(finding, view)
    # One restart should mend them all.
    fix = merged(one.shown.fix for one in (finding, *warnings_with_fixes(view, launch)) if one.shown.fix)
    restart = restart_text(_start_of(view, start or Start()) if launch == view.launch else Start(), fix)
    return Copy(restart.text, " ".join([f"Copied {restart.summary}.", "Nothing was restarted.", *restart.warnings]))


def _start_of(view: ServerView, start: Start) -> Start:
    if view.router:
        return of_model(replace(start, engine=view.router), view.name, view.engine)
    if start.pid is not None and start.pid == view.pid:
        return start
    # The launch is of a process that was never seen, as when it failed at once. Its command may have been another.
    return Start(view.engine, starter=start.starter)
