"""The list of stored launches, in each format. Its data is the JSON of `llmtop history`, oldest first."""

import csv
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TextIO

from llmtop.reports.data import Data
from llmtop.reports.document import Sentence, Table, write_markdown
from llmtop.reports.output import csv_cell, write_json
from llmtop.reports.tables.launches import as_flags, counted
from llmtop.units import UNKNOWN, percent, rate

_HEADER = ("id", "started", "model", "build", "requests", "tok/s", "prefill", "accept")
_TEXT_COLUMNS = 4
_MODEL_COLUMN = _HEADER.index("model")
_BUILD_COLUMN = _HEADER.index("build")
_COMMIT = re.compile(r"-[0-9a-f]{7,}$")
_GAP = "  "
_MIN_MODEL_WIDTH = 10
# With less room than this beside the figures, the settings go on a line of their own.
_MIN_SETTINGS_WIDTH = 36
_PIPE_WIDTH = 200
_TO_THE_MINUTE = len("2026-12-26 08:05")
_PRUNED = "*"
_CSV_TOTALS = ("completed", "generated_tokens", "is_lower_bound")
_CSV_OVERALL = (
    "decode_tps",
    "aggregate_tps",
    "steps_per_s",
    "tokens_per_step",
    "acceptance",
    "prefill_tps",
    "joules_per_token",
    "is_estimate",
)

Flags = dict[str, str]


def _shared_settings(launches: Sequence[Data]) -> dict[str | None, Flags]:
    """For each model with several launches, the flags that all of them had."""
    by_model: dict[str | None, list[Flags]] = defaultdict(list)
    for launch in launches:
        by_model[launch["model"]].append(launch["settings"])
    return {
        model: {flag: value for flag, value in first.items() if all(other.get(flag) == value for other in others)}
        for model, (first, *others) in by_model.items()
        if others
    }


def _own_settings(launch: Data, shared: dict[str | None, Flags]) -> str:
    common = shared.get(launch["model"], {})
    return as_flags({flag: value for flag, value in launch["settings"].items() if flag not in common})


def _started(launch: Data) -> str:
    """Where the start is unknown, the time at which it was first seen stands in as an estimate."""
    if launch["started_at"]:
        return str(launch["started_at"][:_TO_THE_MINUTE].replace("T", " "))
    return "~" + launch["listed_at"][:_TO_THE_MINUTE].replace("T", " ") if launch["listed_at"] else UNKNOWN


def _cells(launch: Data) -> list[str]:
    overall = launch["overall"]
    return [
        f"@{launch['id']}{'' if launch['has_recording'] else _PRUNED}",
        _started(launch),
        launch["model"] or UNKNOWN,
        launch["build"] or UNKNOWN,
        counted(launch["totals"], "completed"),
        rate(overall["decode_tps"], overall["is_estimate"]),
        rate(overall["prefill_tps"]),
        percent(overall["acceptance"]),
    ]


def _notes(launches: Sequence[Data], shared: dict[str | None, Flags]) -> Iterator[str]:
    for model, flags in shared.items():
        if flags:
            yield f"Every launch of {model or 'an unknown model'} above also had: {as_flags(flags)}"
    if not all(launch["has_recording"] for launch in launches):
        yield f"{_PRUNED} Its recording is gone, so it cannot be replayed. Only these figures are left."


def _advice(launches: Sequence[Data], has_more: bool) -> Iterator[str]:
    if has_more:
        yield (
            f"These are the newest {len(launches)}. "
            "--since and --model narrow the list, and every other --format has them all."
        )
    if names := [f"@{launch['id']}" for launch in launches if launch["has_recording"]][-2:]:
        advice = f"Replay one with llmtop {names[-1]}, or read its report with llmtop report {names[-1]}."
        if len(names) > 1:
            advice += f" To compare: llmtop compare {' '.join(names)}"
        yield advice


def _write_markdown(launches: Sequence[Data], out: TextIO) -> None:
    shared = _shared_settings(launches)
    header = [*_HEADER[:_TEXT_COLUMNS], "settings", *_HEADER[_TEXT_COLUMNS:]]
    rows = [_cells(launch) for launch in launches]
    for row, launch in zip(rows, launches, strict=True):
        row.insert(_TEXT_COLUMNS, _own_settings(launch, shared))
    notes = [Sentence(note) for note in _notes(launches, shared)]
    write_markdown([Table("", header, rows, _TEXT_COLUMNS + 1), *notes], out)


def _widths(rows: Sequence[Sequence[str]]) -> dict[int, int]:
    """By column. One in which nothing is known is left out."""
    from rich.cells import cell_len

    kept = [x for x in range(len(_HEADER)) if x <= _MODEL_COLUMN or any(row[x] != UNKNOWN for row in rows[1:])]
    return {x: max(cell_len(row[x]) for row in rows) for x in kept}


def _excess(widths: dict[int, int], width: int) -> int:
    return sum(widths.values()) + len(_GAP) * (len(widths) - 1) - width


def _aligned(rows: list[list[str]], width: int) -> list[str]:
    """Where there is no room, the build's commit gives way, then the acceptance, and then the model's name."""
    from rich.cells import cell_len

    if _excess(_widths(rows), width) > 0:
        rows = [[*row[:_BUILD_COLUMN], _COMMIT.sub("", row[_BUILD_COLUMN]), *row[_BUILD_COLUMN + 1 :]] for row in rows]
    widths = _widths(rows)
    if _excess(widths, width) > 0:
        widths.pop(_HEADER.index("accept"), None)
    if (excess := _excess(widths, width)) > 0:
        widths[_MODEL_COLUMN] = max(_MIN_MODEL_WIDTH, widths[_MODEL_COLUMN] - excess)

    def padded(text: str, x: int) -> str:
        text = _shortened(text, widths[x])
        padding = " " * (widths[x] - cell_len(text))
        return text + padding if x < _TEXT_COLUMNS else padding + text

    return [_GAP.join(padded(row[x], x) for x in widths) for row in rows]


def _shortened(name: str, width: int) -> str:
    """The middle goes, because a model's name ends with its quantisation."""
    from rich.cells import cell_len, set_cell_size

    if cell_len(name) <= width:
        return name
    end = set_cell_size(name[::-1], width // 2)[::-1]
    return f"{set_cell_size(name, width - width // 2 - 1)}…{end}"


def _write_text(launches: Sequence[Data], has_more: bool, out: TextIO) -> None:
    # Loaded here, because the other formats have no use for it.
    from rich.console import Console
    from rich.text import Text

    width = shutil.get_terminal_size().columns if out.isatty() else _PIPE_WIDTH
    console = Console(file=out, width=width)
    shared = _shared_settings(launches)
    settings = [_own_settings(launch, shared) for launch in launches]
    header, *rows = _aligned([list(_HEADER), *map(_cells, launches)], width)
    beside = width - len(header) - len(_GAP) >= min(_MIN_SETTINGS_WIDTH, max(map(len, [*settings, "settings"])))
    indent = " " * (len(header) + len(_GAP) if beside else header.index("started"))

    def wrapped(text: str, room: int) -> list[str]:
        return [line.plain.rstrip() for line in Text(text).wrap(console, max(1, room))] if text else []

    lines = [Text(f"{header}{_GAP}settings" if beside and any(settings) else header, "dim")]
    for row, flags in zip(rows, settings, strict=True):
        parts = wrapped(flags, width - len(indent))
        lines.append(Text.assemble(row, (_GAP + parts.pop(0), "dim")) if beside and parts else Text(row))
        lines += [Text(indent + part, "dim") for part in parts]
    notes = [*_notes(launches, shared), *_advice(launches, has_more)]
    lines += [Text(), *(Text(line, "dim") for note in notes for line in wrapped(note, width))]
    console.print(Text("\n").join(lines), soft_wrap=True)


def _write_csv(launches: Sequence[Data], out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    plain = ("id", "started_at", "model", "build", "has_recording")
    writer.writerow([*plain, "settings", *_CSV_TOTALS, *_CSV_OVERALL])
    for launch in launches:
        cells = [launch[key] for key in plain]
        cells.append(as_flags(launch["settings"]))
        cells += [launch["totals"].get(key) for key in _CSV_TOTALS]
        cells += [launch["overall"].get(key) for key in _CSV_OVERALL]
        writer.writerow(map(csv_cell, cells))


def write_history(data: Data, has_more: bool, format_name: str, out: TextIO) -> None:
    """`has_more` says that `data` holds only the newest of the launches that were asked for."""
    launches = data["launches"]
    if format_name == "json":
        write_json(data, out)
    elif format_name == "csv":
        _write_csv(launches, out)
    elif launches and format_name == "markdown":
        _write_markdown(launches, out)
    elif launches:
        _write_text(launches, has_more, out)
