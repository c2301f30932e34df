"""@last and @ID: one launch of the history, with all its watches, as a recording."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from llmtop.errors import UserError
from llmtop.history.cutting import Cut, Stretch
from llmtop.history.entry import Entry, Watch
from llmtop.history.folder import Folder, run_of, unbroken_rows
from llmtop.history.parts import JoinedParts, PartHeader
from llmtop.history.store import Store
from llmtop.history.union import Union
from llmtop.recording import Recording, is_recording
from llmtop.records import Record

# Recordings of up to this size together are held in memory, since a union reads each several times.
_HELD_BYTES = 1_000_000


def _gone(entry: Entry, why: str) -> UserError:
    return UserError(f"@{entry.id}: its recording {why}; llmtop history still has its summary")


def _parts_of(watch: Watch, row: Sequence[Path]) -> Sequence[Path]:
    """Returns a launch's parts: from the last that starts before it, to the last that starts before its end."""
    numbers = [PartHeader.of(path).launches.get(watch.server, -1) for path in row]
    first = max((index for index, number in enumerate(numbers) if number < watch.number), default=0)
    return [path for path, number in zip(row[first:], numbers[first:], strict=True) if number <= watch.number]


class Shelf:
    """Opens the stretches of the runs. Launches that lie in the same one share its reading."""

    def __init__(self, folder: Folder, room_bytes: int = _HELD_BYTES) -> None:
        self.is_full = False
        self._parts = folder.parts_by_run()
        self._open_runs = set(folder.unindexed_runs())
        self._held: dict[tuple[object, ...], Stretch] = {}
        self._room_bytes = room_bytes

    def rows_of(self, watch: Watch) -> list[Sequence[Path]]:
        """Returns the parts that hold a watch. There are several rows only if a full disk has left a gap in its run."""
        rows = unbroken_rows(self._parts.get(run_of(watch.recording), []))
        last = next((index for index, row in enumerate(rows) if any(path.name == watch.recording for path in row)), -1)
        return list(filter(None, (_parts_of(watch, row) for row in rows[: last + 1])))

    def stretch(self, watch: Watch, parts: Sequence[Path], *, is_read_often: bool) -> Stretch:
        key = (watch.server, *parts)
        if key in self._held:
            return self._held[key]
        run = run_of(watch.recording)
        stretch = Stretch(
            parts, watch.server, is_being_written=run in self._open_runs and parts[-1] == self._parts[run][-1]
        )
        if is_read_often and stretch.size <= self._room_bytes:
            stretch.is_held = True
            self._held[key] = stretch
            self._room_bytes -= stretch.size
        elif is_read_often:
            self.is_full = True
        return stretch


class LaunchRecording(Recording):
    def __init__(self, entry: Entry, watches: Sequence[Watch], shelf: Shelf) -> None:
        found = [(watch, shelf.rows_of(watch)) for watch in watches]
        pieces = [(watch, parts) for watch, rows in found for parts in rows]
        if not pieces:
            raise _gone(entry, "has been pruned")
        readable = [(watch, parts) for watch, parts in pieces if is_recording(parts[0])]
        if not readable:
            raise _gone(entry, "cannot be read")
        super().__init__(readable[0][1][0])
        self.entry = entry
        self._pieces = [(one, shelf.stretch(one, parts, is_read_often=len(readable) > 1)) for one, parts in readable]
        self._lost_watches = len(watches) - len({watch.identity for watch, _ in readable})
        # Known once it is prepared.
        self._cuts: list[Cut] = []

    @property
    def size(self) -> int:
        return sum(stretch.size for _, stretch in self._pieces)

    @property
    def is_whole(self) -> bool:
        """Whether all that its watches wrote is still there."""
        return not self._lost_watches and not any(stretch.starts_within(one.number) for one, stretch in self._pieces)

    @property
    def is_being_written(self) -> bool:
        if self._cuts:
            return any(cut.is_last and cut.stretch.is_being_written for cut in self._cuts)
        return any(stretch.is_being_written for _, stretch in self._pieces)

    @property
    def notices(self) -> list[str]:
        notices = []
        if not self.is_whole:
            lost = "The start" if len(self._pieces) + self._lost_watches == 1 else "A part"
            notices.append(f"{lost} of this launch is no longer kept, so figures cover only the rest.")
        if self.is_being_written:
            notices.append("This launch is still being watched, so figures cover it only so far.")
        return notices + super().notices

    @cached_property
    def _source(self) -> Cut | Union:
        self._cuts = [cut for watch, stretch in self._pieces if (cut := stretch.cut_out(watch.number))]
        if not self._cuts:
            raise _gone(self.entry, "was cut short before this launch")
        return self._cuts[0] if len(self._cuts) == 1 else Union(self._cuts)

    def prepare(self) -> None:
        _ = self._source

    def records(self, progress: Callable[[int], None] = lambda _: None) -> Iterator[Record]:
        yield from self._source.records(progress)
        self.cut = any(one.stretch.cut and one.is_last and not one.stretch.is_being_written for one in self._cuts)
        self.damaged_lines = sum(one.stretch.damaged_lines for one in self._cuts)
        self.unread_entries = sum(one.stretch.unread_entries for one in self._cuts)


def _whole_run(entry: Entry, folder: Folder) -> Recording:
    parts = next(iter(unbroken_rows(folder.parts(run_of(entry.recording)))), [])
    if not parts or not is_recording(parts[0]) or PartHeader.of(parts[0]).preamble:
        raise _gone(entry, "has been pruned")
    return JoinedParts(parts)


def resolve(name: str, store: Store | None = None) -> Recording:
    """Returns the recording of the launch or the benchmark that `name`, @last or @ID, stands for."""
    store = store or Store()
    store.recover(thorough=False)
    entry = store.find(name)
    if entry.bench:
        return _whole_run(entry, store.folder)
    return LaunchRecording(entry, store.watches(entry), Shelf(store.folder))
