"""Writes a run's report in the format asked for."""

import csv
import json
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import TextIO

from llmtop.model.requests.request import Request
from llmtop.reports.data import Data, request_row
from llmtop.reports.document import Block, write_markdown, write_text
from llmtop.reports.llama_bench import tables as bench_tables
from llmtop.reports.tables.sections import report_blocks

_FORMULA_STARTS = ("=", "+", "-", "@")
_ROWS_AT_ONCE = 100


def _json_pieces(value: object) -> Iterator[str]:
    """What `json.dumps` gives, in pieces: the whole text of a long report would be most of its memory."""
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
        yield json.dumps(value)


def _json_items(items: list[object]) -> Iterator[str]:
    is_long = len(items) > _ROWS_AT_ONCE
    for start in range(0, len(items), _ROWS_AT_ONCE if is_long else 1):
        if start:
            yield ", "
        if is_long:
            yield json.dumps(items[start : start + _ROWS_AT_ONCE])[1:-1]
        else:
            yield from _json_pieces(items[start])


def write_json(data: Data, out: TextIO) -> None:
    # Indenting takes the slow path through the encoder, and only a person needs it.
    if out.isatty():
        out.write(json.dumps(data, indent=2))
    else:
        out.writelines(_json_pieces(data))
    out.write("\n")


def write_blocks(blocks: Iterable[Block], format_name: str, out: TextIO) -> None:
    (write_markdown if format_name == "markdown" else write_text)(blocks, out)


def csv_cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula, so such text gets a leading quote."""
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return "'" + value
    return round(value, 6) if isinstance(value, float) else value


def _write_csv(summary: Data, out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    columns = ["model", *request_row(Request(0, None, None, None)), "launch", "started_at", "time_of_day"]
    writer.writerow(["server", *columns])
    cells_of = itemgetter(*columns)
    for server in summary["servers"]:
        for request in server["requests"]:
            writer.writerow(map(csv_cell, [server["name"], *cells_of(request)]))


def write_report(summary: Data, format_name: str, out: TextIO) -> None:
    if format_name == "json":
        write_json(summary, out)
    elif "bench" in summary and format_name == "csv":
        csv.writer(out, lineterminator="\n").writerows(map(csv_cell, row) for row in bench_tables.csv_rows(summary))
    elif "bench" in summary:
        write_blocks(bench_tables.report_blocks(summary), format_name, out)
    elif format_name == "csv":
        _write_csv(summary, out)
    else:
        write_blocks(report_blocks(summary, public=format_name == "markdown"), format_name, out)
