"""The list of stored launches, oldest first, in each format."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TextIO

from rich.cells import cell_len, set_cell_size

from llmtop.figures import catalogue
from llmtop.figures.catalogue import counted
from llmtop.figures.launch import Overall
from llmtop.model.launches.setup import as_flags
from llmtop.model.requests.totals import Totals
from llmtop.reports.document import (
    GAP,
    Sentence,
    StyledLine,
    Table,
    row_lines,
    terminal_width,
    wrapped,
    write_lines,
    write_markdown,
)
from llmtop.reports.output import write_csv, write_json
from llmtop.reports.report import SCHEMA
from llmtop.units import UNKNOWN

_RATES = {"tok/s": catalogue.DECODE, "prefill": catalogue.PREFILL, "accepted": catalogue.ACCEPTANCE}
TEXT_COLUMNS = ("id", "started", "model")
CHANGES = "what changed"
_LESSER_FIGURES = ("requests", "prefill", "accepted")
# Other columns give way until the changes have this share of the width.
_CHANGES_SHARE = 0.4
_MIN_MODEL_WIDTH = 22
_TO_THE_MINUTE = len("2026-12-26 08:05")
_PRUNED = "*"
_DISTURBED = "!"
PRUNED_NOTE = f"{_PRUNED} Its recording is gone, so it cannot be replayed"
DISTURBED_NOTE = f"{_DISTURBED} Other programs, paging or heat slowed it"
_CSV_RATES = (
    catalogue.DECODE,
    catalogue.AGGREGATE,
    catalogue.STEPS,
    catalogue.TOKENS_PER_STEP,
    catalogue.ACCEPTANCE,
    catalogue.PREFILL,
    catalogue.ENERGY,
)

Flags = dict[str, str]


@dataclass(frozen=True, kw_only=True)
class StoredLaunch:
    """One launch of the history. Each field is a key of the JSON."""

    id: int
    model: str | None
    started_at: str | None
    settings: Mapping[str, str]
    totals: Totals
    overall: Overall
    engine: str | None
    build: str | None
    gpus: Sequence[str]
    # Its start or, where that is unknown, when it was first seen.
    listed_at: str | None
    has_recording: bool
    # Other programs, paging or heat held it back.
    is_disturbed: bool = False
    # What came of it, if it is a whole sweep: a run of `llmtop bench`, or a script's.
    bench: str | None = None

    @property
    def name(self) -> str:
        return f"@{self.id}{'' if self.has_recording else _PRUNED}{_DISTURBED if self.is_disturbed else ''}"

    def flags_beyond(self, shared: Flags) -> str:
        """Returns its settings as flags, without those that it shares with others."""
        return as_flags({flag: value for flag, value in self.settings.items() if flag not in shared})


class Row(NamedTuple):
    launch: StoredLaunch
    # What the user changed since the launch of its model before it, or what came of a sweep.
    change: str
    # What followed from that change or, for a model's first launch, its flags.
    detail: str

    @property
    def words(self) -> tuple[str, str]:
        """Its change, and the dimmer words that go on from it."""
        return self.change, f"; {self.detail}" if self.change and self.detail else self.detail


def _started(launch: StoredLaunch) -> str:
    """Returns its start or, as an estimate, the time at which it was first seen."""
    if launch.started_at:
        return launch.started_at[:_TO_THE_MINUTE].replace("T", " ")
    return "~" + launch.listed_at[:_TO_THE_MINUTE].replace("T", " ") if launch.listed_at else UNKNOWN


def columns_of(launches: Sequence[StoredLaunch]) -> dict[str, list[str]]:
    """Returns each column's cells by its title, but for the figures of which nothing is known."""
    figures = {"requests": [counted(one.totals, one.totals.completed) for one in launches]}
    figures |= {title: [rate.text_of(one.overall, short=True) for one in launches] for title, rate in _RATES.items()}
    return {
        "id": [one.name for one in launches],
        "started": [_started(one) for one in launches],
        "model": [one.model or UNKNOWN for one in launches],
        **{title: cells for title, cells in figures.items() if set(cells) != {UNKNOWN}},
    }


def fitted(columns: Mapping[str, Sequence[str]], rows: Sequence[Row], width: int) -> dict[str, int]:
    """Returns the widths of the columns that leave room for the rows' changes, by their titles.

    A model that all rows share gives way first, and the caller names it elsewhere. Then the lesser figures do, and
    last the middle of the models' names.
    """
    widths = {title: max(map(cell_len, [title, *cells])) for title, cells in columns.items()}
    longest = max(cell_len(row.change or row.detail) for row in rows)
    room = width - min(max(longest, len(CHANGES)), round(width * _CHANGES_SHARE))

    def excess() -> int:
        return sum(widths.values()) + len(GAP) * len(widths) - room

    shared = ["model"] if len(set(columns["model"])) == 1 else []
    for title in (*shared, *_LESSER_FIGURES):
        if excess() > 0:
            widths.pop(title, None)
    if excess() > 0 and widths.get("model", 0) > _MIN_MODEL_WIDTH:
        widths["model"] = max(_MIN_MODEL_WIDTH, widths["model"] - excess())
    return widths


def shortened(name: str, width: int) -> str:
    """Cuts a name in the middle, because a model's name ends with its quantisation."""
    if cell_len(name) <= width:
        return name
    end = set_cell_size(name[::-1], width // 2)[::-1]
    return f"{set_cell_size(name, width - width // 2 - 1)}…{end}"


def _notes(launches: Sequence[StoredLaunch]) -> Iterator[str]:
    if not all(launch.has_recording for launch in launches):
        yield f"{PRUNED_NOTE}."
    if any(launch.is_disturbed for launch in launches):
        yield f"{DISTURBED_NOTE}, so later launches are not compared with it."


def _advice(launches: Sequence[StoredLaunch], has_more: bool) -> Iterator[str]:
    if has_more:
        yield f"These are the newest {len(launches)}. --since and --model narrow the list; --format csv has them all."
    kept = [launch for launch in launches if launch.has_recording]
    if sweeps := [launch for launch in kept if launch.bench]:
        yield f"A sweep has its winner's rates here. For its table: llmtop compare @{sweeps[-1].id}"
    if names := [f"@{launch.id}" for launch in kept if not (launch.bench or launch.is_disturbed)][-2:]:
        advice = f"Replay one with llmtop {names[-1]}, or read its report with llmtop report {names[-1]}."
        if len(names) > 1:
            advice += f" To compare: llmtop compare {' '.join(names)}"
        yield advice


def _write_markdown(rows: Sequence[Row], out: TextIO) -> None:
    launches = [row.launch for row in rows]
    columns = list(columns_of(launches).items())
    builds = "build", [launch.build or UNKNOWN for launch in launches]
    changes = CHANGES, [row.change or row.detail for row in rows]
    texts = [*columns[: len(TEXT_COLUMNS)], builds, changes]
    columns = [*texts, *columns[len(TEXT_COLUMNS) :]]
    cells = [[column[y] for _, column in columns] for y in range(len(rows))]
    table = Table("", [title for title, _ in columns], cells, len(texts))
    write_markdown([table, *map(Sentence, _notes(launches))], out)


def _change_lines(row: Row, width: int) -> list[StyledLine]:
    """A change is wrapped. What followed from it is given only where it fits beside it."""
    change, detail = row.words
    if cell_len(change + detail) <= width:
        return [[(change, ""), (detail, "dim")]]
    return [[(part, "" if change else "dim")] for part in wrapped(change or detail, width)]


def _write_text(rows: Sequence[Row], has_more: bool, out: TextIO) -> None:
    width = terminal_width(out)
    launches = [row.launch for row in rows]
    columns = columns_of(launches)
    widths = fitted(columns, rows, width)

    def aligned(cells: Iterable[str]) -> str:
        cut = list(map(shortened, cells, widths.values()))
        return GAP.join(next(row_lines(cut, list(widths.values()), len(widths.keys() & TEXT_COLUMNS))))

    header = aligned(widths) + GAP
    heading = [] if "model" in widths else wrapped(columns["model"][0], width)
    lines: list[StyledLine] = [*([(line, "bold")] for line in heading), [(header + CHANGES, "dim")]]
    for y, row in enumerate(rows):
        figures = aligned(columns[title][y] for title in widths)
        first, *rest = _change_lines(row, max(width - len(header), len(CHANGES)))
        lines.append([(figures + GAP, ""), *first] if any(row.words) else [(figures, "")])
        lines += [[(" " * len(header), ""), *line] for line in rest]
    notes = [*_notes(launches), *_advice(launches, has_more)]
    write_lines([*lines, [], *([(line, "dim")] for note in notes for line in wrapped(note, width))], out)


def _csv_rows(launches: Sequence[StoredLaunch]) -> Iterator[Iterable[object]]:
    counts = catalogue.COMPLETED, catalogue.GENERATED
    yield (
        *("id", "started_at", "model", "build", "has_recording", "settings"),
        *(figure.key for figure in counts),
        "is_lower_bound",
        *(figure.key for figure in _CSV_RATES),
        "is_estimate",
        "is_disturbed",
        "bench",
    )
    for launch in launches:
        yield (
            *(
                launch.id,
                launch.started_at,
                launch.model,
                launch.build,
                launch.has_recording,
                as_flags(launch.settings),
            ),
            *(figure.read(launch.totals) for figure in counts),
            launch.totals.is_lower_bound,
            *(figure.read(launch.overall) for figure in _CSV_RATES),
            launch.overall.is_estimate,
            launch.is_disturbed,
            launch.bench,
        )


def write_history(rows: Sequence[Row], has_more: bool, format_name: str, out: TextIO) -> None:
    """Writes the list. `has_more` says that it holds only the newest of the launches that were asked for."""
    launches = [row.launch for row in rows]
    if format_name == "json":
        write_json({"schema": SCHEMA, "launches": launches}, out)
    elif format_name == "csv":
        write_csv(_csv_rows(launches), out)
    elif rows and format_name == "markdown":
        _write_markdown(rows, out)
    elif rows:
        _write_text(rows, has_more, out)
