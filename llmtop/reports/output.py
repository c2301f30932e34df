"""Writes a run's report in the format asked for."""

import csv
import json
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import TextIO

from llmtop.figures.json_form import is_record, members, to_json
from llmtop.figures.requests import RequestFigures
from llmtop.reports.document import Block, write_markdown, write_text
from llmtop.reports.report import Report
from llmtop.reports.tables import llama_bench
from llmtop.reports.tables.sections import report_blocks
from llmtop_compat import keep_old_names

_FORMULA_STARTS = ("=", "+", "-", "@")
_ROWS_AT_ONCE = 100
_ONLY_IN_JSON = (
    "conversation",
    "turn",
    "diverged_at",
    "reread_tokens",
    "reread_s",
    "reread_cause",
    "reread_cause_is_stated",
    "reread_other_cause",
)


def _json_pieces(value: object) -> Iterator[str]:
    """Yields what `json.dumps` gives, in pieces: the whole text of a long report would be most of its memory."""
    if is_record(value):
        value = members(value)
    if isinstance(value, dict) and value.keys() & {"servers", "launches"}:
        opening = "{"
        for key, item in value.items():
            yield f"{opening}{json.dumps(key)}: "
            yield from _json_pieces(item)
            opening = ", "
        yield "}"
    elif isinstance(value, list) and value:
        yield "["
        yield from _json_items(value)
        yield "]"
    else:
        yield json.dumps(to_json(value))


def _json_items(items: list[object]) -> Iterator[str]:
    is_long = len(items) > _ROWS_AT_ONCE
    for start in range(0, len(items), _ROWS_AT_ONCE if is_long else 1):
        if start:
            yield ", "
        if is_long:
            yield json.dumps(to_json(items[start : start + _ROWS_AT_ONCE]))[1:-1]
        else:
            yield from _json_pieces(items[start])


def write_json(data: object, out: TextIO) -> None:
    # Indenting takes the slow path through the encoder, and only a person needs it.
    if out.isatty():
        out.write(json.dumps(to_json(data), indent=2))
    else:
        out.writelines(_json_pieces(data))
    out.write("\n")


def write_blocks(blocks: Iterable[Block], format_name: str, out: TextIO) -> None:
    (write_markdown if format_name == "markdown" else write_text)(blocks, out)


def _csv_cell(value: object) -> object:
    """Returns a value as a cell. Text that starts like a formula gets a leading quote, so no spreadsheet runs it."""
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return "'" + value
    return round(value, 6) if isinstance(value, float) else value


def write_csv(rows: Iterable[Iterable[object]], out: TextIO) -> None:
    csv.writer(out, lineterminator="\n").writerows(map(_csv_cell, row) for row in rows)


def _request_rows(report: Report) -> Iterator[Iterable[object]]:
    columns = [name for name in RequestFigures._fields if name not in _ONLY_IN_JSON]
    cells_of = attrgetter(*columns)
    yield "server", *columns
    for server in report.servers:
        for request in server.requests:
            yield server.name, *cells_of(request)


def write(report: Report, format_name: str, out: TextIO) -> None:
    if format_name == "json":
        write_json(report, out)
    elif format_name == "csv":
        write_csv(llama_bench.csv_rows(report.bench) if report.bench else _request_rows(report), out)
    elif report.bench:
        write_blocks(llama_bench.report_blocks(report, report.bench), format_name, out)
    else:
        write_blocks(report_blocks(report, public=format_name == "markdown"), format_name, out)


keep_old_names(__name__)
