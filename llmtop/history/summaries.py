"""What a launch's summary can be known to be, without reading its recordings."""

from collections.abc import Mapping
from typing import Any

from llmtop.figures.json_form import from_json, to_json
from llmtop.history.entry import Entry, Sighting
from llmtop.model.requests.totals import Totals, sum_of


def work_in(totals: Mapping[str, Any]) -> tuple[float, ...]:
    """Ranks totals by how much work they tell of."""
    counts = (totals.get("generated_tokens") or totals.get("generated_tokens_estimate"), totals.get("completed"))
    return tuple(count if isinstance(count, int | float) else 0 for count in counts)


def as_lower_bound(entry: Entry) -> Entry:
    return entry._replace(totals=entry.totals | {"is_lower_bound": True})


def _fuller(one: Entry, other: Entry) -> Entry:
    """Returns the summary with more work. A trimmed log does not say what was loaded, so the other may have to."""
    fuller, lesser = (one, other) if work_in(one.totals) >= work_in(other.totals) else (other, one)
    return fuller._replace(
        time=min(one.time, other.time),
        model=fuller.model or lesser.model,
        build=fuller.build or lesser.build,
        started_at=fuller.started_at or lesser.started_at,
        settings=lesser.settings | fuller.settings,
        gpus=fuller.gpus or lesser.gpus,
        summary=fuller.summary if fuller.model else lesser.summary,
        ended_at=max(filter(None, (one.ended_at, other.ended_at)), default=None),
    )


def merged(one: Entry, other: Entry) -> Entry:
    """Returns the least that two entries hold together, now that they are known to be of one launch."""
    newer = max(one, other, key=lambda entry: entry.recording)
    return as_lower_bound(_fuller(one, other)).pointing_to(newer)


def with_sighting(known: Entry, sighting: Sighting, totals_before: Mapping[str, Any] | None) -> Entry:
    """Returns the least that a launch has done, by its summary so far and one watch's view.

    `totals_before` are those of the work that came before this watch, where that is known.
    """
    seen = sighting.entry
    if sighting.holdings.is_whole and work_in(seen.totals) >= work_in(known.totals):
        return _fuller(seen, known).pointing_to(seen)
    if totals_before and sighting.holdings.counts_own_time:
        seen = seen._replace(totals=to_json(sum_of([from_json(Totals, totals_before), from_json(Totals, seen.totals)])))
    return as_lower_bound(_fuller(known, seen)).pointing_to(seen)
