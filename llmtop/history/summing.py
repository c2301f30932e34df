"""Works out a launch's summary from its recordings, where no one watch saw all of it."""

from llmtop.errors import UserError
from llmtop.findings.settings import Settings
from llmtop.history.entry import Entry
from llmtop.history.launch_recording import LaunchRecording, Shelf
from llmtop.history.sightings import Sighter
from llmtop.history.store import Store
from llmtop.history.summaries import as_lower_bound, work_in
from llmtop.model.server import Retention
from llmtop.run import Run

# What may be read in passing: at exit, beside a watch, or of a launch that is still watched and so will change again.
_QUICK_BYTES = 300_000


def sum_up_due(store: Store, *, thorough: bool) -> None:
    """Replaces the provisional summaries. Without `thorough`, it does only what is quick."""
    shelf = Shelf(store.folder)
    quick_bytes = _QUICK_BYTES
    for entry, revision in store.provisional():
        try:
            recording = LaunchRecording(entry, store.watches(entry), shelf)
            if not thorough or recording.is_being_written:
                if recording.size > quick_bytes:
                    continue
                quick_bytes -= 0 if thorough else recording.size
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
