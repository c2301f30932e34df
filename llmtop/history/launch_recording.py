"""@last and @ID: one launch of the history, as a recording."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path

from llmtop.errors import UserError
from llmtop.history.cutting import Cut, LaunchAssignment
from llmtop.history.entry import Entry
from llmtop.history.folder import run_of, unbroken_rows
from llmtop.history.parts import JoinedParts, PartHeader
from llmtop.history.store import Store
from llmtop.recording import is_recording
from llmtop.records import LogEntries, Record


def _gone(entry: Entry, why: str) -> UserError:
    return UserError(f"@{entry.id}: its recording {why}; llmtop history still has its summary")


class LaunchRecording(JoinedParts):
    def __init__(self, entry: Entry, parts: Sequence[Path], *, is_being_written: bool) -> None:
        super().__init__(parts)
        self.entry = entry
        self._is_being_written = is_being_written
        self._is_last_launch = True

    @property
    def notices(self) -> list[str]:
        notices = []
        if self.header.launches.get(self.entry.server) == self.entry.number:
            notices.append("The start of this launch is no longer kept, so figures cover only the rest.")
        if self._is_being_written and self._is_last_launch:
            notices.append("This launch is still being watched, so figures cover it only so far.")
        return notices + super().notices

    @cached_property
    def _launch_cut(self) -> Cut:
        assignment = LaunchAssignment(self.entry.server)
        whole = super().records()
        for record in islice(whole, self.header.preamble):
            assignment.take(record)
        number = self.entry.number - self.number_offsets(assignment.session).get(self.entry.server, 0)
        for record in whole:
            assignment.take(record)
        if number not in assignment.launches:
            raise _gone(self.entry, "was cut short before this launch")
        self._is_last_launch = number == max(assignment.launches)
        return Cut(assignment, assignment.launches[number])

    def prepare(self) -> None:
        _ = self._launch_cut

    def records(self, progress: Callable[[int], None] = lambda _: None) -> Iterator[Record]:
        yield from self._launch_cut.records(super().records(progress))
        self.cut = self.cut and self._is_last_launch and not self._is_being_written


def _parts_of(entry: Entry, row: Sequence[Path]) -> Sequence[Path]:
    """Returns a launch's parts: from the last that starts before it, to the last that starts before its end."""
    numbers = [PartHeader.of(path).launches.get(entry.server, -1) for path in row]
    first = max((index for index, number in enumerate(numbers) if number < entry.number), default=0)
    return [path for path, number in zip(row[first:], numbers[first:], strict=True) if number <= entry.number]


def _length(recording: LaunchRecording) -> int:
    try:
        return sum(len(one.entries) if isinstance(one, LogEntries) else 1 for one in recording.records())
    except UserError:  # The launch is not in it.
        return 0


def resolve(name: str, store: Store | None = None) -> LaunchRecording:
    """Returns the recording of the launch that `name`, @last or @ID, stands for."""
    store = store or Store()
    store.recover()
    entry = store.find(name)
    run = run_of(entry.recording)
    rows = unbroken_rows(store.folder.parts(run))
    last = next((index for index, row in enumerate(rows) if any(path.name == entry.recording for path in row)), -1)
    pieces = list(filter(None, (_parts_of(entry, row) for row in rows[: last + 1])))
    if not pieces:
        raise _gone(entry, "has been pruned")
    is_open = run in store.folder.unindexed_runs()
    readable = [
        LaunchRecording(entry, parts, is_being_written=is_open and parts[-1] == rows[-1][-1])
        for parts in pieces
        if is_recording(parts[0])
    ]
    if not readable:
        raise _gone(entry, "cannot be read")
    # There are several only if a full disk has left a gap in the run.
    return readable[0] if len(readable) == 1 else max(readable, key=_length)
