"""The list of stored launches, oldest first, in each format."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TextIO

from rich.cells import cell_len, set_cell_size

from llmtop.figures import catalogue
from llmtop.figures.catalogue import counted
from llmtop.figures.launch import Overall
from llmtop.model.launches.setup import as_flags, shared_settings
from llmtop.model.requests.totals import Totals
from llmtop.reports.document import (
    GAP,
    Sentence,
    Table,
    column_widths,
    row_lines,
    terminal_width,
    wrapped,
    write_lines,
    write_markdown,
)
from llmtop.reports.output import write_csv, write_json
from llmtop.reports.report import SCHEMA
from llmtop.units import UNKNOWN

_RATES = {"tok/s": catalogue.DECODE, "prefill": catalogue.PREFILL, "accept": catalogue.ACCEPTANCE}
_HEADER = ("id", "started", "model", "build", "requests", *_RATES)
_TEXT_COLUMNS = 4
_MODEL_COLUMN = _HEADER.index("model")
_BUILD_COLUMN = _HEADER.index("build")
_COMMIT = re.compile(r"-[0-9a-f]{7,}$")
_MIN_MODEL_WIDTH = 10
# With less room than this beside the figures, the settings go on a line of their own.
_MIN_SETTINGS_WIDTH = 36
_TO_THE_MINUTE = len("2026-12-26 08:05")
_PRUNED = "*"
_DISTURBED = "!"
DISTURBED_NOTE = f"{_DISTURBED} The host or heat slowed it"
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
    # What came of it, if it is a whole run of `llmtop bench`.
    bench: str | None = None

    @property
    def name(self) -> str:
        return f"@{self.id}{'' if self.has_recording else _PRUNED}{_DISTURBED if self.is_disturbed else ''}"

    def figure_cells(self) -> list[str]:
        """Returns its requests and its rates, as the command and the screen list them."""
        rates = (figure.text_of(self.overall, short=True) for figure in _RATES.values())
        return [counted(self.totals, self.totals.completed), *rates]

    def flags_beyond(self, shared: Flags) -> str:
        """Returns its settings as flags, without those that it shares with others."""
        return as_flags({flag: value for flag, value in self.settings.items() if flag not in shared})


def _shared_settings(launches: Sequence[StoredLaunch]) -> dict[str | None, Flags]:
    """Returns, for each model with several launches, the flags that all of them had."""
    by_model: dict[str | None, list[Mapping[str, str]]] = defaultdict(list)
    for launch in launches:
        if not launch.bench:
            by_model[launch.model].append(launch.settings)
    return {model: shared_settings(settings) for model, settings in by_model.items() if len(settings) > 1}


def _own_settings(launch: StoredLaunch, shared: dict[str | None, Flags]) -> str:
    return launch.bench or launch.flags_beyond(shared.get(launch.model, {}))


def _started(launch: StoredLaunch) -> str:
    """Returns its start or, as an estimate, the time at which it was first seen."""
    if launch.started_at:
        return launch.started_at[:_TO_THE_MINUTE].replace("T", " ")
    return "~" + launch.listed_at[:_TO_THE_MINUTE].replace("T", " ") if launch.listed_at else UNKNOWN


def _cells(launch: StoredLaunch) -> list[str]:
    return [
        launch.name,
        _started(launch),
        launch.model or UNKNOWN,
        launch.build or UNKNOWN,
        *launch.figure_cells(),
    ]


def _notes(launches: Sequence[StoredLaunch], shared: dict[str | None, Flags]) -> Iterator[str]:
    for model, flags in shared.items():
        if flags:
            yield f"Every launch of {model or 'an unknown model'} above also had: {as_flags(flags)}"
    if not all(launch.has_recording for launch in launches):
        yield f"{_PRUNED} Its recording is gone, so it cannot be replayed. Only these figures are left."
    if any(launch.is_disturbed for launch in launches):
        yield f"{DISTURBED_NOTE}, so no later launch is held against it. Its report says by how much."


def _advice(launches: Sequence[StoredLaunch], has_more: bool) -> Iterator[str]:
    if has_more:
        yield (
            f"These are the newest {len(launches)}. "
            "--since and --model narrow the list, and every other --format has them all."
        )
    kept = [launch for launch in launches if launch.has_recording]
    if benches := [launch for launch in kept if launch.bench]:
        yield f"A bench lists its winner's rates. For its table: llmtop compare @{benches[-1].id}"
    if names := [f"@{launch.id}" for launch in kept if not launch.bench][-2:]:
        advice = f"Replay one with llmtop {names[-1]}, or read its report with llmtop report {names[-1]}."
        if len(names) > 1:
            advice += f" To compare: llmtop compare {' '.join(names)}"
        yield advice


def _write_markdown(launches: Sequence[StoredLaunch], out: TextIO) -> None:
    shared = _shared_settings(launches)
    header = [*_HEADER[:_TEXT_COLUMNS], "settings", *_HEADER[_TEXT_COLUMNS:]]
    rows = [_cells(launch) for launch in launches]
    for row, launch in zip(rows, launches, strict=True):
        row.insert(_TEXT_COLUMNS, _own_settings(launch, shared))
    notes = [Sentence(note) for note in _notes(launches, shared)]
    write_markdown([Table("", header, rows, _TEXT_COLUMNS + 1), *notes], out)


def _widths(rows: Sequence[Sequence[str]]) -> dict[int, int]:
    """Returns each column's width by its index, without those in which nothing is known."""
    widths = enumerate(column_widths(rows))
    return {x: width for x, width in widths if x <= _MODEL_COLUMN or any(row[x] != UNKNOWN for row in rows[1:])}


def _excess(widths: dict[int, int], width: int) -> int:
    return sum(widths.values()) + len(GAP) * (len(widths) - 1) - width


def _aligned(rows: list[list[str]], width: int) -> list[str]:
    """Lays the rows out. For want of room the build's commit gives way, then the acceptance, then the model's name."""
    if _excess(_widths(rows), width) > 0:
        rows = [[*row[:_BUILD_COLUMN], _COMMIT.sub("", row[_BUILD_COLUMN]), *row[_BUILD_COLUMN + 1 :]] for row in rows]
    widths = _widths(rows)
    if _excess(widths, width) > 0:
        widths.pop(_HEADER.index("accept"), None)
    if (excess := _excess(widths, width)) > 0:
        widths[_MODEL_COLUMN] = max(_MIN_MODEL_WIDTH, widths[_MODEL_COLUMN] - excess)
    text_columns = sum(x < _TEXT_COLUMNS for x in widths)
    fitted = ([_shortened(row[x], widths[x]) for x in widths] for row in rows)
    return [GAP.join(cells) for row in fitted for cells in row_lines(row, list(widths.values()), text_columns)]


def _shortened(name: str, width: int) -> str:
    """Cuts a name in the middle, because a model's name ends with its quantisation."""
    if cell_len(name) <= width:
        return name
    end = set_cell_size(name[::-1], width // 2)[::-1]
    return f"{set_cell_size(name, width - width // 2 - 1)}…{end}"


def _write_text(launches: Sequence[StoredLaunch], has_more: bool, out: TextIO) -> None:
    width = terminal_width(out)
    shared = _shared_settings(launches)
    settings = [_own_settings(launch, shared) for launch in launches]
    header, *rows = _aligned([list(_HEADER), *map(_cells, launches)], width)
    beside = width - len(header) - len(GAP) >= min(_MIN_SETTINGS_WIDTH, max(map(len, [*settings, "settings"])))
    indent = " " * (len(header) + len(GAP) if beside else header.index("started"))
    lines = [[(f"{header}{GAP}settings" if beside and any(settings) else header, "dim")]]
    for row, flags in zip(rows, settings, strict=True):
        parts = wrapped(flags, width - len(indent)) if flags else []
        lines.append([(row, ""), (GAP + parts.pop(0), "dim")] if beside and parts else [(row, "")])
        lines += [[(indent + part, "dim")] for part in parts]
    notes = [*_notes(launches, shared), *_advice(launches, has_more)]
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


def write_history(launches: Sequence[StoredLaunch], has_more: bool, format_name: str, out: TextIO) -> None:
    """Writes the list. `has_more` says that it holds only the newest of the launches that were asked for."""
    if format_name == "json":
        write_json({"schema": SCHEMA, "launches": launches}, out)
    elif format_name == "csv":
        write_csv(_csv_rows(launches), out)
    elif launches and format_name == "markdown":
        _write_markdown(launches, out)
    elif launches:
        _write_text(launches, has_more, out)
