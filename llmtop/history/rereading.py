"""Finds the launches in a stored run that the index lacks."""

from collections.abc import Sequence
from itertools import dropwhile, islice
from pathlib import Path

from llmtop.findings.settings import Settings
from llmtop.history.entry import Sighting, is_watched
from llmtop.history.parts import JoinedParts
from llmtop.history.sightings import Sighter
from llmtop.model.server import Retention
from llmtop.recording import is_recording
from llmtop.run import Run


def sightings_in(parts: Sequence[Path]) -> list[Sighting]:
    # A full disk may leave a part with no header.
    readable = list(dropwhile(lambda path: not is_recording(path), parts))
    if not readable:
        return []
    recording = JoinedParts(readable)
    run = Run(Settings(), Retention(for_screen=False))
    records = recording.records()
    for record in islice(records, recording.header.preamble):
        run.apply(record)
    if run.session.sweep:
        # These are a benchmark's later parts, which say too little of it alone.
        return []
    offsets = recording.number_offsets(run.session)
    for record in records:
        run.apply(record)
    run.finish()
    sighter = Sighter(run)
    sightings = sighter.sight(sighter.changed(lambda server, _: is_watched(server)), readable[-1].name)
    placed = []
    for sighting in sightings:
        key = sighting.entry.server
        number = sighting.entry.number + offsets.get(key, 0)
        is_partial = recording.header.launches.get(key) == number
        placed.append(sighting._replace(entry=sighting.entry._replace(number=number), is_partial=is_partial))
    return placed
