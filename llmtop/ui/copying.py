"""What `y` copies: the server's command with a finding's fix and any missing flags, or else the finding's next step."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from llmtop.restart.start import Start, of_model
from llmtop.restart.text import restart_text
from llmtop.snapshot import ServerView
from llmtop.ui.headline import behind_outage, flags_worth_a_restart, launch_of, ranked, warnings_of, warnings_with_fixes
from llmtop.ui.listings.findings import key_of
from llmtop_parsers.engines import LLAMA_CPP
from llmtop_parsers.fix import Fix, merged


class Copy(NamedTuple):
    text: str
    # What the screen says of it.
    told: str


def copy_of(view: ServerView, key: Hashable | None = None, start: Start | None = None) -> Copy | None:
    """Of the finding with that key, or else of the first. `start` is that of the last process seen at its source."""
    start = start or Start()
    missing = flags_worth_a_restart(view)
    if missing and key is None and not _has_more_to_do(view):
        # A router hands these flags on to its models.
        return _restart(start if view.router == LLAMA_CPP else _start_of(view, start), missing.fix)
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
    if launch != view.launch:
        return _restart(Start(), fix)
    return _restart(_start_of(view, start), merged([fix, missing.fix]) if missing and not view.router else fix)


def _has_more_to_do(view: ServerView) -> bool:
    """Whether a warning has a step of its own. A user stops the server before starting it anew, so that is none."""
    is_open = any(one.verdict.kind != "server_down" for one in warnings_of(view))
    return is_open or bool(warnings_with_fixes(view, view.launch))


def _restart(start: Start, fix: Fix) -> Copy:
    restart = restart_text(start, fix)
    return Copy(restart.text, " ".join([f"Copied {restart.summary}.", "Nothing was restarted.", *restart.warnings]))


def _start_of(view: ServerView, start: Start) -> Start:
    if view.router:
        return of_model(replace(start, engine=view.router), view.name, view.engine)
    if start.pid is not None and start.pid == view.pid:
        return start
    # The launch is of a process that was never seen, as when it failed at once. Its command may have been another.
    return Start(view.engine, starter=start.starter)
