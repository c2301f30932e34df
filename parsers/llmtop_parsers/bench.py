"""Finds the results of llama-bench and the tools like it in text, a line at a time, whatever lies around them."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from llmtop_parsers.bench_fields import (
    batched_rows,
    benchy_markdown_row,
    benchy_row,
    build_name,
    full_row,
    is_benchy_test,
    is_test,
    markdown_row,
    sweep_rows,
)
from llmtop_parsers.bench_row import BenchRow

# A row or, as text, the build that a Markdown table names after its rows.
Found = BenchRow | str

_SIGNS = (
    "avg_ts",
    "AVG_TS",
    "Avg_ts",
    "Avg_Ts",
    "speed_tg",
    "S_TG t/s",
    "±",
    "t/s (total)",
    "t_s_mean",
    "T_S_MEAN",
    "T_s_mean",
    "T_S_Mean",
)
_MARKDOWN_SIGN = re.compile(r"t/s(?<=[\s|*]t/s)[^\S\n]*(?:\*\*)?[^\S\n]*(?:\||\r|\t|$)", re.MULTILINE)
_MAX_LINE_CHARS = 1 << 20
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\u200b\ufeff]")
_SPACES = re.compile(r"[^\S\t]+")
_QUOTE = re.compile(r"^[> ]+")
_BUILD = re.compile(r"\bbuild: (\w{4,40}) \((\d{1,9})\)")
_BATCHED_SETTING = re.compile(r"\b(\w{1,40}) = (-?\d{1,12})\b")
_BATCHED_COLUMNS = {"PP": "pp", "TG": "tg", "B": "pl", "S_PP t/s": "speed_pp", "S_TG t/s": "speed_tg", "S t/s": "speed"}
_SWEEP_COLUMNS = {"PP": "pp", "TG": "tg", "N_KV": "n_kv", "S_PP t/s": "speed_pp", "S_TG t/s": "speed_tg"}
_BENCHY_COLUMNS = frozenset({"t/s (total)", "peak t/s", "ttfr (ms)", "est_ppt (ms)", "e2e_ttft (ms)"})
_INSERT = re.compile(r"INSERT INTO \w+ \(([\w, ]+)\) VALUES \((.*)\);")
_MEMBER = re.compile(r'"(\w+)" ?: ?(.*?) ?,?')
_SAMPLE = re.compile(r"[\d.e+-]+,?")
_LIST_OPENS = re.compile(r"\[ ?(?:\{|$)")
_LIST_CLOSES = re.compile(r"\} ?\]")
_BEFORE_OBJECT = re.compile(r'(?=\{ ?"(?:build_commit|n_kv_max)")')
_DECODER = json.JSONDecoder()
# The tools print a fixed count of decimals, so a last cell that has them all was not cut.
_WHOLE_RATE = re.compile(r"[\d.,]+ ?[^\d., ]{1,8} ?[\d.,]*[.,]\d\d")
_WHOLE_BATCHED_RATE = re.compile(r"\d+[.,]\d\d")
_WHOLE_CSV_RATE = re.compile(r"\d+[.,]\d{6}")
_CLOSING_BRACKET = "closing bracket"
_BUILD_LINE = "build line"
_CUT_OFF = "the row is cut off"
_MAY_BE_CUT_OFF = "the row has no line end, so its last cell may be cut off"


def may_hold_results(text: str) -> bool:
    """Whether the text has any sign of results. It is a quick test, to spare a long log the parser."""
    return any(sign in text for sign in _SIGNS) or _MARKDOWN_SIGN.search(text) is not None


def _cleaned(line: str) -> str:
    return _QUOTE.sub("", _SPACES.sub(" ", _COLOUR.sub("", line[:_MAX_LINE_CHARS]))).rstrip(" ")


def _cells(line: str) -> list[str]:
    """Splits a table's line into cells. One that was copied from a web page has tabs for bars."""
    cells = line.split("\t") if line.count("\t") > line.count("|") else re.split(r"(?<!\\)\|", line)
    return [cell.strip(" \t*`").replace("\\|", "|") for cell in cells]


def _objects_in(text: str) -> Iterator[dict[str, Any]]:
    end = 0
    while (start := text.find("{", end)) >= 0:
        members, end = _DECODER.raw_decode(text, start)
        yield members


def _from_json(members: dict[str, Any]) -> list[BenchRow]:
    fields = {key: str(value) for key, value in members.items() if isinstance(value, str | int | float)}
    if "speed_tg" in fields:
        return batched_rows(fields) if "pl" in fields else sweep_rows(fields)
    if "avg_ts" not in members:
        return []
    samples = members.get("samples_ts")
    return [full_row(fields, len(samples) if isinstance(samples, list) and samples else None)]


def _opening(line: str) -> str:
    """How a line begins, as far as all the rows of one table begin alike."""
    return "0" if line[:1].isdecimal() else line[:2]


class BenchParser:
    def __init__(self) -> None:
        # Lines that look like results and cannot be read: the number of each, and why.
        self.problems: list[tuple[int, str]] = []
        self.saw_header = False
        # What the tool prints after its last row, while that has not come.
        self.missing_end: str | None = None
        self._line_number = 0
        self._line_is_ended = True
        self._row_opening = ""
        self._header: list[str] = []
        self._csv_header: list[str] = []
        self._delimiter = ","
        self._batched_settings: dict[str, str] = {}
        # The JSON object that is being read, and the list in it that is still open.
        self._members: dict[str, Any] = {}
        self._samples: list[str] | None = None

    def feed(self, line: str) -> Sequence[Found]:
        self._line_number += 1
        clean = _cleaned(line)
        try:
            found = self._read(clean)
        except (ValueError, csv.Error, RecursionError) as error:
            self._skip(str(error))
            return []
        if any(isinstance(one, BenchRow) for one in found):
            self._row_opening = _opening(clean)
        return found

    def finish(self, rest: str) -> Sequence[Found]:
        """Reads what follows the last line end, which is nothing, a whole line, or the start of one."""
        self._line_is_ended = False
        problems_before = len(self.problems)
        opening = _opening(_cleaned(rest))
        found = self.feed(rest) if opening else []
        if "build_commit" in self._members:
            self._skip("its JSON is cut off")
        elif not found and len(self.problems) == problems_before and opening and self._row_opening.startswith(opening):
            self._skip(_CUT_OFF)
        return found

    def _skip(self, why: str) -> None:
        self.problems.append((self._line_number, why))

    def _check_last_cell(self, cell: str, whole: re.Pattern[str]) -> None:
        """Refuses a cell with nothing after it, not even a line end, unless its form shows that it is whole."""
        if not self._line_is_ended and not whole.fullmatch(cell):
            raise ValueError(_MAY_BE_CUT_OFF)

    def _read(self, line: str) -> Sequence[Found]:
        if _LIST_OPENS.match(line):
            self.missing_end = _CLOSING_BRACKET
        if line.startswith("]") and self._samples is None:
            self._note_end(_CLOSING_BRACKET)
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
            self._note_end(_BUILD_LINE)
            return [build_name(found[1], found[2])]
        return self._read_csv(line) or self._read_markdown(line)

    def _note_end(self, end: str) -> None:
        if self.missing_end == end:
            self.missing_end = None

    def _read_insert(self, line: str) -> list[BenchRow]:
        found = _INSERT.search(line, line.index("INSERT INTO"))
        if not found:
            raise ValueError("its SQL is cut off or damaged")
        # llama-bench quotes every value, and escapes nothing.
        values = found[2].strip("'").split("', '")
        return [full_row(_named(found[1].replace(" ", "").split(","), values))]

    def _read_objects(self, line: str) -> list[BenchRow]:
        """Reads a line of JSONL, or a whole list on one line. There, a bad row must not take the others with it."""
        rows = []
        for piece in _BEFORE_OBJECT.split(line):
            try:
                for members in _objects_in(piece):
                    rows += _from_json(members)
            except json.JSONDecodeError:
                self._skip("its JSON is cut off or damaged")
            except ValueError as error:
                self._skip(str(error))
        if _LIST_CLOSES.search(line):
            self._note_end(_CLOSING_BRACKET)
        return rows

    def _read_indented_json(self, line: str) -> list[BenchRow] | None:
        """Reads a line of indented JSON, or returns None if it is something else.

        It goes member by member, because lines from stderr may lie between them.
        """
        if found := _MEMBER.fullmatch(line):
            key, value = found.groups()
            if key == "build_commit" and key in self._members:
                self._skip("the JSON before it is cut off")
                self._members = {}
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
            if _LIST_CLOSES.match(line):
                self._note_end(_CLOSING_BRACKET)
            return _from_json(members)
        return None

    def _read_csv(self, line: str) -> list[BenchRow]:
        if found := re.search(r'([,;\t]) ?"?(?:avg_ts|t_s_mean)\b', line, re.IGNORECASE):
            self._delimiter = found[1]
            self._csv_header = self._csv_cells(line.lower())
            self.saw_header = True
            return []
        if not self._csv_header or line.count(self._delimiter) < len(self._csv_header) // 2:
            return []
        cells = self._csv_cells(line)
        if not any(cell[:1].isdecimal() for cell in cells):
            return []
        if line.count('"') % 2:
            raise ValueError(_CUT_OFF)
        fields = _named(self._csv_header, cells)
        if "t_s_mean" in fields:
            return self._read_benchy_csv(fields)
        # In a spreadsheet, people add a row of totals, and columns after the last.
        if fields.get("model_type") == "":
            return []
        if self._csv_header[0] == "build_commit" and "stddev_ts" in fields:
            fields = {name: fields[name] for name in self._csv_header[: self._csv_header.index("stddev_ts") + 1]}
        if self._csv_header[-1] in fields and not line.endswith('"'):
            self._check_last_cell(cells[-1], _WHOLE_CSV_RATE)
        return [full_row(fields)]

    def _read_benchy_csv(self, fields: dict[str, str]) -> list[BenchRow]:
        # A spreadsheet's row of totals names no test.
        if not fields.get("test_name"):
            return []
        if self._csv_header[-1] in ("t_s_mean", "t_s_std", "t_s_req_mean", "e2e_ttft_mean") and not self._line_is_ended:
            raise ValueError(_MAY_BE_CUT_OFF)
        return [benchy_row(fields)]

    def _csv_cells(self, line: str) -> list[str]:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=self._delimiter, skipinitialspace=True))]

    def _read_markdown(self, line: str) -> list[BenchRow]:
        cells = _cells(line)
        if _is_header(cells):
            self._header = cells
            self._csv_header = []
            self.saw_header = True
            return []
        if "S_TG t/s" in self._header:
            return self._read_batched(cells)
        if not _BENCHY_COLUMNS.isdisjoint(self._header):
            return self._read_benchy(cells)
        place = next((index for index, cell in enumerate(cells) if is_test(cell)), None)
        if place is None or len(cells) < 3:
            return []
        if not self._header:
            raise ValueError("the table's header line is missing")
        self.missing_end = _BUILD_LINE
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
            raise ValueError(_CUT_OFF)
        if len(cells) - 1 in (place, rate_place):
            self._check_last_cell(cells[-1], _WHOLE_RATE)
        return fields | {"test": cells[place], "t/s": rate}

    def _read_benchy(self, cells: list[str]) -> list[BenchRow]:
        place = next((index for index, cell in enumerate(cells) if is_benchy_test(cell)), None)
        if place is None or len(cells) < 3:
            return []
        header = self._header
        if place != header.index("test"):
            raise ValueError("the row's cells do not line up with its header")
        # Without a closing bar, the empty cells that end a row of generation are easily lost.
        is_trimmed = header[-1] and "tg" in cells[place] and len(cells) > _last_rate_place(header)
        if len(cells) < len(header) and not is_trimmed:
            raise ValueError(_CUT_OFF)
        if header[-1] and ("pp" in cells[place] or len(cells) < len(header)):
            self._check_last_cell(cells[-1], _WHOLE_RATE)
        return [benchy_markdown_row(dict(zip(header, cells, strict=False)))]

    def _read_batched(self, cells: list[str]) -> list[BenchRow]:
        if len([cell for cell in cells if cell.isdecimal()]) < (3 if "B" in self._header else 2):
            return []
        fields = _named(self._header, cells)
        columns, rows = (_BATCHED_COLUMNS, batched_rows) if "B" in fields else (_SWEEP_COLUMNS, sweep_rows)
        if self._header[-1] in columns:
            self._check_last_cell(cells[-1], _WHOLE_BATCHED_RATE)
        return rows(self._batched_settings | {key: fields[name] for name, key in columns.items()})


def _is_header(cells: list[str]) -> bool:
    if "S_TG t/s" in cells:
        return set(cells) >= (_BATCHED_COLUMNS if "B" in cells else _SWEEP_COLUMNS).keys()
    return "test" in cells and ("t/s" in cells or "t/s (total)" in cells)


def _last_rate_place(header: list[str]) -> int:
    return max(place for place, name in enumerate(header) if name in ("t/s", "t/s (total)", "t/s (req)"))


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
