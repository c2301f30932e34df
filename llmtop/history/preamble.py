"""What a recording that starts in mid-run must say first, so that it opens alone."""

from collections import defaultdict, deque

from llmtop import records as rec
from llmtop_parsers import events as ev
from llmtop_parsers.stream import Entry

# Several loads' worth, at the most verbose level.
_MAX_ENTRIES = 500


def subject_of(record: rec.Record) -> tuple[str, ...] | None:
    """Returns what a record of state is about, or None for other records. It replaces the last with that subject."""
    if isinstance(record, rec.Reply):
        return "reply", record.group, record.child, record.path
    if isinstance(record, rec.Status):
        return "status", record.group, record.child, record.source
    if isinstance(record, rec.Placement):
        return "placement", record.group, record.child
    if isinstance(record, rec.LogAxis):
        return "axis", record.group
    if isinstance(record, rec.Sweep):
        return ("sweep",)
    return ("mark",) if isinstance(record, rec.Mark) else None


class Preamble:
    def __init__(self) -> None:
        self._latest: dict[tuple[str, ...], rec.Record] = {}
        # A log names its engine only once, so that entry is never dropped.
        self._engine_entries: dict[tuple[str, str, str], Entry] = {}
        self._entries: dict[tuple[str, str, str], deque[Entry]] = defaultdict(lambda: deque(maxlen=_MAX_ENTRIES))

    def take(self, record: rec.Record) -> None:
        if isinstance(record, rec.LogEntries):
            for entry in record.entries:
                if type(entry.event) in ev.ABOUT_THE_SERVER:
                    self._take_entry(record.group, entry)
        elif subject := subject_of(record):
            # Their order matters: a server may have gone down since its last reply.
            self._latest.pop(subject, None)
            self._latest[subject] = record

    def _take_entry(self, group: str, entry: Entry) -> None:
        key = group, entry.service, entry.child
        if isinstance(entry.event, ev.Facts) and entry.event.engine and key not in self._engine_entries:
            self._engine_entries[key] = entry
        else:
            self._entries[key].append(entry)

    def is_repeat(self, record: rec.Record) -> bool:
        """Whether it says only that an idle server is still idle."""
        if isinstance(record, rec.Reply):
            last = self._latest.get(subject_of(record) or ())
            return isinstance(last, rec.Reply) and (last.body, last.boot) == (record.body, record.boot)
        if isinstance(record, rec.LogEntries):
            return all(isinstance(entry.event, ev.Idle | ev.IntervalStats) for entry in record.entries)
        return isinstance(record, rec.Periodic)

    def records(self, time: float) -> list[rec.Record]:
        state = [record._replace(time=time) for record in self._latest.values()]
        axes = [record for record in state if isinstance(record, rec.LogAxis)]
        logs = [rec.LogEntries(time, key[0], (entry,)) for key, entry in self._engine_entries.items()]
        logs += [rec.LogEntries(time, key[0], tuple(entries)) for key, entries in self._entries.items()]
        return [*axes, *logs, *(record for record in state if record not in axes), rec.Begin(time)]
