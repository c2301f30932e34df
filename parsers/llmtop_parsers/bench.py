"""Finds the results of llama-bench and llama-batched-bench in text, a line at a time, whatever lies around them."""

import csv
import json
import re
from collections.abc import Sequence
from typing import Any

from llmtop_parsers.bench_fields import batched_rows, build_name, full_row, is_test, markdown_row
from llmtop_parsers.bench_row import BenchRow

# A row or, as text, the build that a Markdown table names after its rows.
Found = BenchRow | str

_SIGNS = ("avg_ts", "AVG_TS", "Avg_ts", "Avg_Ts", "speed_tg", "S_TG t/s", "±")
_MARKDOWN_SIGN = re.compile(r"t/s(?<=[\s|*]t/s)[^\S\n]*(?:\*\*)?[^\S\n]*(?:\||\r|\t|$)", re.MULTILINE)
_MAX_LINE_CHARS = 1 << 20
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\u200b\ufeff]")
_SPACES = re.compile(r"[^\S\t]+")
_QUOTE = re.compile(r"^[> ]+")
_BUILD = re.compile(r"\bbuild: (\w{4,40}) \((\d{1,9})\)")
_BATCHED_SETTING = re.compile(r"\b(\w{1,40}) = (-?\d{1,12})\b")
_BATCHED_COLUMNS = {"PP": "pp", "TG": "tg", "B": "pl", "S_PP t/s": "speed_pp", "S_TG t/s": "speed_tg", "S t/s": "speed"}
_INSERT = re.compile(r"INSERT INTO \w+ \(([\w, ]+)\) VALUES \((.*)\);")
_MEMBER = re.compile(r'"(\w+)" ?: ?(.*?) ?,?')
_SAMPLE = re.compile(r"[\d.e+-]+,?")
_DECODER = json.JSONDecoder()


def may_hold_results(text: str) -> bool:
    """Whether the text has any sign of results. It is a quick test, to spare a long log the parser."""
    return any(sign in text for sign in _SIGNS) or _MARKDOWN_SIGN.search(text) is not None


def _cells(line: str) -> list[str]:
    """Splits a table's line into cells. One that was copied from a web page has tabs for bars."""
    cells = line.split("\t") if line.count("\t") > line.count("|") else re.split(r"(?<!\\)\|", line)
    return [cell.strip(" \t*`").replace("\\|", "|") for cell in cells]


def _from_json(members: dict[str, Any]) -> list[BenchRow]:
    fields = {key: str(value) for key, value in members.items() if isinstance(value, str | int | float)}
    if "speed_tg" in fields:
        return batched_rows(fields)
    if "avg_ts" not in members:
        return []
    samples = members.get("samples_ts")
    return [full_row(fields, len(samples) if isinstance(samples, list) and samples else None)]


class BenchParser:
    def __init__(self) -> None:
        # Lines that look like results and cannot be read: the number of each, and why.
        self.problems: list[tuple[int, str]] = []
        self.saw_header = False
        self._line_number = 0
        self._header: list[str] = []
        self._csv_header: list[str] = []
        self._delimiter = ","
        self._batched_settings: dict[str, str] = {}
        # The JSON object that is being read, and the list in it that is still open.
        self._members: dict[str, Any] = {}
        self._samples: list[str] | None = None

    def feed(self, line: str) -> Sequence[Found]:
        self._line_number += 1
        clean = _QUOTE.sub("", _SPACES.sub(" ", _COLOUR.sub("", line[:_MAX_LINE_CHARS]))).rstrip(" ")
        try:
            return self._read(clean)
        except json.JSONDecodeError:
            self.problems.append((self._line_number, "its JSON is cut off or damaged"))
        except (ValueError, csv.Error, RecursionError) as error:
            self.problems.append((self._line_number, str(error)))
        return []

    def finish(self) -> None:
        if "build_commit" in self._members:
            self.problems.append((self._line_number, "its JSON is cut off"))

    def _read(self, line: str) -> Sequence[Found]:
        if "INSERT INTO" in line and "avg_ts" in line:
            return self._read_insert(line)
        if "{" in line and ('"build_commit"' in line or '"n_kv_max"' in line):
            return self._read_objects(line)
        if (rows := self._read_indented_json(line.strip())) is not None:
            return rows
        if "n_kv_max = " in line:
            self._batched_settings = dict(_BATCHED_SETTING.findall(line))
            return []
        if found := _BUILD.search(line):
            return [build_name(found[1], found[2])]
        return self._read_csv(line) or self._read_markdown(line)

    def _read_insert(self, line: str) -> list[BenchRow]:
        found = _INSERT.search(line, line.index("INSERT INTO"))
        if not found:
            raise ValueError("its SQL is cut off or damaged")
        # llama-bench quotes every value, and escapes nothing.
        values = found[2].strip("'").split("', '")
        return [full_row(_named(found[1].replace(" ", "").split(","), values))]

    def _read_objects(self, line: str) -> list[BenchRow]:
        rows = []
        end = 0
        while (start := line.find("{", end)) >= 0:
            members, end = _DECODER.raw_decode(line, start)
            rows += _from_json(members)
        return rows

    def _read_indented_json(self, line: str) -> list[BenchRow] | None:
        """Reads a line of indented JSON, or returns None if it is something else.

        It goes member by member, because lines from stderr may lie between them.
        """
        if found := _MEMBER.fullmatch(line):
            key, value = found.groups()
            if value == "[":
                self._samples = self._members[key] = []
            else:
                self._samples = None
                self._members[key] = _json_value(value)
            return []
        if self._samples is not None and _SAMPLE.fullmatch(line):
            self._samples.append(line)
            return []
        if self._members and line.startswith("}"):
            members = self._members
            self._members = {}
            self._samples = None
            return _from_json(members)
        return None

    def _read_csv(self, line: str) -> list[BenchRow]:
        if found := re.search(r'([,;\t]) ?"?avg_ts\b', line, re.IGNORECASE):
            self._delimiter = found[1]
            self._csv_header = self._csv_cells(line.lower())
            self.saw_header = True
            return []
        if not self._csv_header or line.count(self._delimiter) < len(self._csv_header) // 2:
            return []
        cells = self._csv_cells(line)
        if not any(cell[:1].isdecimal() for cell in cells):
            return []
        fields = _named(self._csv_header, cells)
        # In a spreadsheet, people add a row of totals, and columns after the last.
        if fields.get("model_type") == "":
            return []
        if self._csv_header[0] == "build_commit" and "stddev_ts" in fields:
            fields = {name: fields[name] for name in self._csv_header[: self._csv_header.index("stddev_ts") + 1]}
        return [full_row(fields)]

    def _csv_cells(self, line: str) -> list[str]:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=self._delimiter, skipinitialspace=True))]

    def _read_markdown(self, line: str) -> list[BenchRow]:
        cells = _cells(line)
        if ("test" in cells and "t/s" in cells) or set(cells) >= _BATCHED_COLUMNS.keys():
            self._header = cells
            self._csv_header = []
            self.saw_header = True
            return []
        if "S_TG t/s" in self._header:
            return self._read_batched(cells)
        place = next((index for index, cell in enumerate(cells) if is_test(cell)), None)
        if place is None or len(cells) < 3:
            return []
        if not self._header:
            raise ValueError("the table's header line is missing")
        return [markdown_row(self._by_column(cells, place))]

    def _by_column(self, cells: list[str], place: int) -> dict[str, str]:
        """Matches a row's cells to columns, counting from the test's cell, since text may precede the row.

        Columns that people add after the row are left out.
        """
        header = self._header[: self._header.index("test")]
        names = header[1:] if header[:1] == [""] else header
        values = cells[1:place] if len(names) < len(header) else cells[:place]
        if "ot" in names and len(values) > len(names):
            # A tensor pattern's own bars are not escaped.
            start = names.index("ot")
            end = start + len(values) - len(names) + 1
            values[start:end] = ["|".join(values[start:end])]
        fields = _named(names, values)
        rate_place = place + self._header.index("t/s") - len(header)
        rate = cells[rate_place] if 0 <= rate_place < len(cells) else ""
        if len(cells) - place < len(self._header) - len(header):
            raise ValueError("the row is cut off")
        return fields | {"test": cells[place], "t/s": rate}

    def _read_batched(self, cells: list[str]) -> list[BenchRow]:
        if len([cell for cell in cells if cell.isdecimal()]) < 3:
            return []
        fields = _named(self._header, cells)
        return batched_rows(self._batched_settings | {key: fields[name] for name, key in _BATCHED_COLUMNS.items()})


def _json_value(text: str) -> Any:
    """Returns a JSON value, or else its text.

    Other JSON may lie around the results, so a value that cannot be read is an error only if a row needs it.
    """
    try:
        return json.loads(text)
    except ValueError:
        return text


def _named(names: Sequence[str], values: Sequence[str]) -> dict[str, str]:
    if len(names) != len(values):
        more = "more" if len(values) > len(names) else "fewer"
        raise ValueError(f"the row has {more} cells than its header")
    return dict(zip(names, values, strict=True))
