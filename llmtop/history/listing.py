"""An entry of the index, as the typed figures that `llmtop history` and the screen list."""

from llmtop.figures.dates import local_time
from llmtop.figures.json_form import from_json
from llmtop.figures.launch import Overall
from llmtop.history.entry import Entry
from llmtop.history.store import Store
from llmtop.model.requests.totals import Totals
from llmtop.reports.history import StoredLaunch


def stored_launch(store: Store, entry: Entry) -> StoredLaunch:
    return StoredLaunch(
        id=entry.id,
        model=entry.model,
        started_at=entry.started_at,
        settings=entry.settings,
        totals=from_json(Totals, entry.totals),
        overall=from_json(Overall, entry.overall),
        engine=entry.engine,
        build=entry.build,
        gpus=entry.gpus,
        listed_at=local_time(entry.time),
        has_recording=store.has_recording(entry),
        is_disturbed=bool(entry.summary.get("is_disturbed")),
        bench=entry.bench,
    )
