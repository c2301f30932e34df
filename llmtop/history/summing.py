"""Works out a launch's summary from its recordings, where no one watch saw all of it."""

import math
from collections.abc import Callable, Sequence

from llmtop.errors import UserError
from llmtop.findings.settings import Settings
from llmtop.history.entry import Entry
from llmtop.history.holdings import LOG_IS_OVER
from llmtop.history.launch_recording import LaunchRecording, Shelf
from llmtop.history.sightings import Sighter
from llmtop.history.store import Store
from llmtop.history.summaries import as_lower_bound, work_in
from llmtop.model.server import Retention
from llmtop.run import Run

# What may be read at exit, or beside a watch. A megabyte takes some seconds.
_QUICK_BYTES = 50_000
# What a listing may read of a launch that is still watched, and so will soon change again.
_OPEN_BYTES = 300_000
_SLOW_BYTES = 1_000_000
# Many launches may lie in the same recordings, which are then worth holding in memory.
_SHARED_BYTES = 8_000_000


def sum_up_due(
    store: Store, due: Sequence[tuple[Entry, int]], *, thorough: bool, on_slow: Callable[[Entry], None]
) -> None:
    """Replaces the provisional summaries, which are `due`. Without `thorough`, it does only what is quick."""
    shelf = None
    left_bytes = math.inf if thorough else _QUICK_BYTES
    for entry, revision in due:
        if entry.bench:
            # It has one watch, and is no launch that could be cut out of that.
            store.settle(entry, revision)
            continue
        if shelf is None or (shelf.is_full and thorough):
            shelf = Shelf(store.folder, _SHARED_BYTES) if len(due) > 1 else Shelf(store.folder)
        watches = store.watches(entry)
        try:
            recording = LaunchRecording(entry, watches, shelf)
            is_open = recording.is_being_written and all(one.holdings.log_end != LOG_IS_OVER for one in watches)
            if recording.size > left_bytes or (is_open and recording.size > _OPEN_BYTES):
                continue
            left_bytes -= recording.size
            if recording.size > _SLOW_BYTES:
                on_slow(entry)
            summary = _summary_of(recording)
        except UserError:  # Its recordings are gone or unreadable, so what is known of it stands.
            summary = entry
        store.settle(summary, revision)


def _summary_of(recording: LaunchRecording) -> Entry:
    known = recording.entry
    run = Run(Settings(), Retention(for_screen=False))
    for record in recording.records():
        run.apply(record)
    run.finish()
    sighter = Sighter(run)
    sightings = sighter.sight(sighter.changed(lambda _, launch: launch.has_work), known.recording)
    if not sightings:
        return known
    sighting = max(sightings, key=lambda one: work_in(one.entry.totals))
    found = sighting.entry._replace(
        id=known.id, server=known.server, number=known.number, ended_at=sighting.entry.ended_at or known.ended_at
    )
    has_lost_work = not recording.is_whole or (recording.cut and found.totals["period"] == known.totals.get("period"))
    if has_lost_work and work_in(found.totals) < work_in(known.totals):
        return known
    return found if recording.is_whole or sighting.holdings.is_whole else as_lower_bound(found)
