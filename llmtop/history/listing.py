"""The index's entries, as the typed figures that `llmtop history` and the screen list."""

from collections.abc import Iterable

from llmtop.figures.dates import local_time
from llmtop.figures.json_form import from_json
from llmtop.figures.launch import Overall
from llmtop.history.entry import Entry
from llmtop.history.store import Store
from llmtop.model.launches.setup import DEFAULT, Setup, as_flags, differences, differing_flags
from llmtop.model.requests.totals import Totals
from llmtop.reports.history import Row, StoredLaunch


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


def _flag_change(flag: str, before: str | None, after: str | None, new: Setup) -> str:
    if after == DEFAULT:
        return f"without {flag}"
    return as_flags({flag: new.settings[flag]}) if before == DEFAULT else f"{flag} {before} → {after}"


def _changes(old: Setup, new: Setup) -> tuple[str, str]:
    """Returns what the user changed, and what followed from that. A flag that was left out comes after those given."""
    given = {*(old.given_flags or ()), *(new.given_flags or ())}
    flags = {flag: values for flag, values in differing_flags([old, new]).items() if flag in given}
    in_order = sorted(flags, key=lambda flag: flag not in (new.given_flags or ()))
    others = [change for change in differences(old, new) if change.split()[0] not in flags]
    own = [_flag_change(flag, flags[flag][0], flags[flag][1], new) for flag in in_order]
    own += [change for change in others if change.startswith("build ")]
    followed = [change for change in others if change not in own]
    # Where only a log was read, which of them the user chose is not known.
    return (", ".join(own), ", ".join(followed)) if own else (", ".join(followed), "")


def _row(launch: StoredLaunch, before: Setup | None, setup: Setup | None) -> Row:
    if launch.bench:
        return Row(launch, launch.bench, "")
    if before and setup:
        return Row(launch, *_changes(before, setup))
    return Row(launch, "", as_flags((setup and setup.given_settings) or launch.settings))


def listed_rows(store: Store, entries: Iterable[Entry]) -> list[Row]:
    """Sets each launch against the one of its model that is listed before it. Both are oldest first."""
    latest: dict[str, Setup] = {}
    rows = []
    for entry in entries:
        profile = entry.profile
        setup = profile.setup if profile else None
        rows.append(_row(stored_launch(store, entry), latest.get(entry.model or ""), setup))
        if entry.model and setup:
            latest[entry.model] = setup
    return rows
