"""Saves the run so far in the current folder: a recording, and its report as Markdown."""

import itertools
import os
import time
from pathlib import Path

from llmtop.errors import UserError
from llmtop.history.keeper import Keeper
from llmtop.playback.live import LivePlayback
from llmtop.playback.protocol import Playback
from llmtop.playback.replay import ReplayPlayback
from llmtop.run import Run
from llmtop.sources.hub import off_loop
from llmtop_parsers.text import printable

_RECORDING = ".jsonl.gz"
_REPORT = ".md"


# Names that a save is about to use, so that a second press in the same second takes another.
_claimed: set[str] = set()


def _free_stem() -> str:
    base = time.strftime("llmtop-%Y%m%d-%H%M%S")
    stems = itertools.chain([base], (f"{base}-{number}" for number in itertools.count(2)))
    unclaimed = (stem for stem in stems if stem not in _claimed)
    stem = next(stem for stem in unclaimed if not any(os.path.lexists(stem + end) for end in (_RECORDING, _REPORT)))
    _claimed.add(stem)
    return stem


def _write_recording(history: Keeper, path: Path) -> None:
    file = path.open("xb")
    try:
        with file:
            history.save_to(file)
    except (OSError, UserError):
        path.unlink(missing_ok=True)
        raise


async def _write(run: Run, path: Path) -> None:
    # Loaded here, so that the screen does not wait for them as it starts.
    from llmtop.reports.output import write
    from llmtop.reports.report import report_of

    # The run changes on this thread, so it is read here.
    report = report_of(run)

    def save() -> None:
        with path.open("x", encoding="utf-8") as out:
            write(report, "markdown", out)

    await off_loop(save)


async def save_run(feed: Playback) -> str:
    """Returns one line for the user: where it went, or why it did not."""
    if isinstance(feed, ReplayPlayback):
        return "Not saved: this is a recording already. llmtop report gives its report."
    if not isinstance(feed, LivePlayback):
        return "Not saved: the demo is simulated."
    if (history := feed.history) is None:
        return "Not saved: the history is off, so nothing was kept. --record FILE saves a run."
    stem = _free_stem()
    try:
        await off_loop(lambda: _write_recording(history, Path(stem + _RECORDING)))
    except UserError as error:
        return f"Not saved: {printable(str(error))}"
    except OSError as error:
        return f"Not saved: cannot write ./{stem}{_RECORDING}: {error.strerror}"
    try:
        await _write(feed.monitor.run, Path(stem + _REPORT))
    except OSError as error:
        return f"Saved ./{stem}{_RECORDING}, but not its report: {error.strerror}"
    return f"Saved ./{stem}{_RECORDING} and ./{stem}{_REPORT}"
