"""The output of llama-bench and the tools like it, cut at every byte or with a NaN for any number."""

import csv
import json
import re
import sys

import pytest

import llmtop as api
from llmtop.cli import main
from llmtop.commands.bench_input import parse_table
from tests.support.tools import REPOSITORY, llmtop

SAMPLES = REPOSITORY / "tests/data/bench"
NAMES = sorted(path.name for path in SAMPLES.iterdir())


def sample(name, lines=None):
    return "".join((SAMPLES / name).read_text().splitlines(keepends=True)[:lines])


def from_a_web_page(text):
    return "".join("\t".join(cell.strip() for cell in line.strip("|").split("|")) + "\n" for line in text.splitlines())


def from_a_spreadsheet(text):
    return "".join(";".join(row) + "\n" for row in csv.reader(text.splitlines()))


# Two rows show all that can happen between rows, and keep the test quick.
TWO_OBJECTS = json.loads(sample("llama-bench.json"))[:2]
BENCHY = "".join(re.findall(r"(?m)^\|.*\n", sample("llama-benchy-concurrency.md")))
SWEEP = (SAMPLES.parent / "cases/llama-sweep-bench.md").read_text()
OUTPUTS = {
    "markdown": sample("llama-bench.md"),
    "markdown with no outer bars": re.sub(r"(?m)^\| *| *\|$", "", sample("llama-bench.md")),
    "markdown from a web page": from_a_web_page(sample("llama-bench.md")),
    "csv": sample("llama-bench.csv", 3),
    "csv from a spreadsheet": from_a_spreadsheet(sample("llama-bench.csv", 3)),
    "json": "},".join(sample("llama-bench.json").split("},")[:2]) + "}\n]\n",
    "json on one line": json.dumps(TWO_OBJECTS) + "\n",
    "json indented anew": json.dumps(TWO_OBJECTS, indent=0) + "\n",
    "jsonl": sample("llama-bench.jsonl", 2),
    "sql": sample("llama-bench.sql"),
    "batched markdown": sample("llama-batched-bench.md").rstrip() + "\n",
    "batched markdown from a web page": from_a_web_page(sample("llama-batched-bench.md").rstrip()),
    "batched jsonl": sample("llama-batched-bench.jsonl"),
    "benchy": BENCHY,
    "benchy from a web page": from_a_web_page(BENCHY),
    "benchy csv": sample("llama-benchy.csv", 3),
    "sweep": SWEEP,
    "sweep from a web page": from_a_web_page(SWEEP),
}


def read(data):
    """Returns the rows and the notices. A refusal is a notice too."""
    try:
        table = parse_table(data, "run")
    except api.UserError as error:
        return [], [str(error)]
    return [result.row for result in table if result.row], [result.notice for result in table if result.notice]


@pytest.mark.parametrize("form", OUTPUTS)
def test_a_cut_at_any_byte_changes_no_figure_and_is_told(form):
    data = OUTPUTS[form].encode()
    whole, notices = read(data)
    assert (len(whole) >= 2, notices) == (True, [])
    assert read(data.rstrip()) == (whole, [])
    # The other forms have no closing line, so one that is cut between two rows is a whole, shorter run.
    has_closing_line = form.startswith(("markdown", "json ")) or form == "json"
    for end in range(len(data)):
        rows, notices = read(data[:end])
        assert rows == whole[: len(rows)], data[:end]
        is_between_rows = b"\n" in data[end - 1 : end + 1]
        # A row of llama-benchy ends in cells that are empty or not read. With no closing bar, a cut there is unseen.
        if form.startswith("benchy ") and rows != read(data[: data.rfind(b"\n", 0, end) + 1])[0]:
            is_between_rows = True
        assert notices or rows == whole or (is_between_rows and not has_closing_line), data[:end]


@pytest.mark.parametrize("nan", ["nan", "-nan", "NaN", "inf"])
@pytest.mark.parametrize("form", OUTPUTS)
def test_a_nan_costs_only_its_own_row_and_is_told(form, nan):
    text = OUTPUTS[form]
    whole = {(row.test, row.tokens_per_s, row.stdev) for row in read(text.encode())[0]}
    for found in re.finditer(r"(?<![\w.])\d+(?:\.\d+)?(?![\w.])", text):
        rows, notices = read((text[: found.start()] + nan + text[found.end() :]).encode())
        figures = {(row.test, row.tokens_per_s, row.stdev) for row in rows}
        assert figures <= whole, found
        assert figures == whole or notices, found
        assert len(whole - figures) <= {"batched": 3, "sweep": 2}.get(form.split()[0], 1), found


def test_a_last_cell_that_cannot_be_told_whole_is_not_shown():
    text = OUTPUTS["csv from a spreadsheet"].replace("37.282360", "37.28236")
    assert (len(read(text.encode())[0]), read(text.encode())[1]) == (2, [])
    rows, (notice,) = read(text.rstrip().encode())
    assert (len(rows), "may be cut off" in notice) == (1, True)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("after", ["```", "Is that fine?", "llama_perf_context_print: total time = 9.00 ms"])
def test_text_with_no_line_end_after_whole_results_is_no_cut_row(name, after):
    assert read((sample(name) + after).encode()) == read(sample(name).encode())


def test_an_object_that_is_cut_off_before_another_run_is_told():
    text = OUTPUTS["json"]
    rows, (notice,) = read(f"{text[: text.index('avg_ns')]}\n{text}".encode())
    assert (len(rows), "Skipped 1 row" in notice) == (2, True)


def test_a_number_too_long_for_python_costs_only_its_own_row():
    rows, (notice,) = read(OUTPUTS["json on one line"].replace("11922046", "1" * 5000).encode())
    assert (len(rows), "Skipped 1 row" in notice) == (1, True)


def test_a_rate_too_small_to_show_is_told():
    rows, (notice,) = read(OUTPUTS["jsonl"].replace("564.088256", "0.001").encode())
    assert (len(rows), "its rate is 0" in notice) == (1, True)


@pytest.mark.parametrize("format_name", ["text", "markdown", "json"])
@pytest.mark.parametrize("before", [["report"], ["compare", str(SAMPLES / "llama-bench.md")]])
def test_each_output_has_the_notices(before, format_name, tmp_path, capsys):
    text = sample("llama-bench.md")
    path = tmp_path / "cut.md"
    path.write_text(text[: text.index("17.51")])
    assert main([*before, str(path), "--format", format_name]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert "line 10: the row is cut off" in shown
    assert "without their build line" in shown


def test_record_keeps_the_notices(tmp_path):
    text = sample("llama-bench.csv")[:-5].replace("553.124904", "nan")
    tool = tmp_path / "llama-bench"
    tool.write_text(f"#!{sys.executable}\nprint({text!r}, end='')\n")
    tool.chmod(0o700)
    done = llmtop("record", "-o", tmp_path / "run.gz", "--interval", 0.1, "--", tool)
    assert "Skipped 2 rows" in done.stdout
    replayed = api.report(tmp_path / "run.gz")
    assert len(replayed["bench"]["rows"]) == 6
    assert "Skipped 2 rows" in replayed["notices"][0]
