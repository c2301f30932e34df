"""`report`, `compare` and `record` on the output of llama-bench and llama-batched-bench."""

import csv
import gzip
import json
import math
import sys

import pytest

import llmtop as api
from llmtop.commands.bench_output import is_bench
from tests.support.logs import log_of
from tests.support.tools import REPOSITORY, llmtop, report

SAMPLES = REPOSITORY / "tests/data/bench"
MARKDOWN = (SAMPLES / "llama-bench.md").read_text()
HEADER = "| model | size | params | backend | ngl | {} test | t/s |\n| --- | --- |\n"


def table(*rows, columns="", build="abc1234 (9222)"):
    lines = [f"| llama 8B Q4_0 | 4.33 GiB | 8.03 B | CUDA | 99 | {row} |\n" for row in rows]
    return HEADER.format(columns) + "".join(lines) + f"\nbuild: {build}\n"


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / f"private-{len(list(tmp_path.iterdir()))}.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def rows_in(path):
    return api.report(path)["bench"]["rows"]


@pytest.mark.parametrize(
    ("name", "count", "test", "rate", "repeats"),
    [
        ("llama-bench.md", 8, "pp32", 2147.75, None),
        ("llama-bench.csv", 8, "pp32", 2853.721706, None),
        ("llama-bench.jsonl", 8, "pp32", 2496.237658, 3),
        ("llama-bench.sql", 2, "pp16", 941.844578, None),
        ("llama-batched-bench.md", 9, "pp16 × 1 (tg16)", 1220.16, 1),
        ("llama-batched-bench.jsonl", 9, "pp16 × 1 (tg16)", 1220.721802, 1),
    ],
)
def test_each_format_is_read(name, count, test, rate, repeats):
    rows = rows_in(SAMPLES / name)
    assert (len(rows), rows[0]["test"], rows[0]["tokens_per_s"], rows[0]["repeats"]) == (count, test, rate, repeats)


@pytest.mark.parametrize("indent", ["as printed", None, 4])
def test_json_is_read_however_it_is_laid_out(indent, saved):
    text = (SAMPLES / "llama-bench.json").read_text()
    truth = json.loads(text)
    rows = rows_in(saved(text if indent == "as printed" else json.dumps(truth, indent=indent)))
    assert [(row["tokens_per_s"], row["repeats"]) for row in rows] == [(one["avg_ts"], 3) for one in truth]


def each_line(form):
    return lambda text: "".join(form.format(line) for line in text.splitlines())


PASTES = {
    "forum": lambda text: f"My numbers | on a 3090:\n\n```\n{text}```\nIs 40 t/s, or so, fine?\n",
    "quoted": each_line("> > {}\n"),
    "quoted again": lambda text: text + each_line("> {}\n")(text),
    "colours": each_line("\x1b[32m{}\x1b[0m\n"),
    "crlf": each_line("{}\r\n"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "stderr": each_line("{}\nggml_vulkan: 0 = Radeon | uma: 0 | fp16: 1\nllama-bench: benchmark 1/8: starting\n"),
    "powershell": lambda text: text.replace("±", "┬▒").encode("utf-16"),
    "latin-1": lambda text: text.encode("cp1252", "replace"),
}


@pytest.mark.parametrize("paste", PASTES)
@pytest.mark.parametrize("name", sorted(path.name for path in SAMPLES.iterdir()))
def test_a_paste_gives_what_the_clean_file_does(name, paste, saved):
    assert api.report(saved(PASTES[paste]((SAMPLES / name).read_text()))) == api.report(SAMPLES / name)


def test_a_table_copied_from_a_web_page_is_read(saved):
    lines = ["\t".join(cell.strip() for cell in line.strip("|").split("|")) for line in MARKDOWN.splitlines()]
    assert rows_in(saved("\n".join(lines))) == rows_in(SAMPLES / "llama-bench.md")


@pytest.mark.parametrize("batch", ["2,048", "2.048", "2048.0", "2 048"])
def test_a_csv_that_went_through_a_spreadsheet_is_read(batch, saved):
    header, *rows = csv.reader((SAMPLES / "llama-bench.csv").read_text().splitlines())
    rows = [[*row[:9], batch, *row[10:-2], *(cell.replace(".", ",") for cell in row[-2:]), "my note"] for row in rows]
    total = ["Total", *[""] * 8, *rows[0][9:]]
    lines = [";".join(row) for row in ([*map(str.upper, header), "Notes"], *rows, total)]
    assert api.report(saved("\n".join(lines))) == api.report(SAMPLES / "llama-bench.csv")


def test_a_tensor_pattern_may_hold_bars(saved):
    (row,) = rows_in(saved(table("(up|down)=CPU | 0 | tg128 | 9.50 ± 0.10", columns="ot | mmap |")))
    assert (row["settings"]["ot"], row["settings"]["mmap"]) == ("(up|down)=CPU", "0")


def test_a_pipe_may_hold_a_table_or_a_log():
    assert len(report("-", input=MARKDOWN)["bench"]["rows"]) == 8
    long_log = log_of(*[{}] * 3000)
    assert len(long_log) > 1 << 20
    for name in ("-", "/dev/stdin"):
        assert report(name, input=long_log)["servers"][0]["totals"]["completed"] == 3000


def test_a_log_that_quotes_a_table_is_a_log(saved):
    summary = api.report(saved(MARKDOWN + log_of({}, {})))
    assert "bench" not in summary
    assert summary["servers"][0]["totals"]["completed"] == 2


def test_a_damaged_row_is_skipped_with_a_notice(saved):
    summary = api.report(saved(MARKDOWN[: MARKDOWN.index("17.51")]))
    assert len(summary["bench"]["rows"]) == 7
    assert "line 10: the row is cut off" in summary["notices"][0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (MARKDOWN.split("\n", 2)[2], "header line is missing"),
        (table(), "no result"),
        (table("tg128 | 1,234 ± 5"), "thousands or decimals"),
        (table(*[f"tg{n} | 1.00 ± 0.10" for n in range(10_001)]), "over 10,000 rows"),
        (MARKDOWN + "x" * (16 << 20), "over 16 MiB"),
    ],
    ids=range(5),
)
def test_what_cannot_be_read_is_refused_with_its_cause(text, words, saved):
    with pytest.raises(api.UserError, match=words):
        api.report(saved(text))


def test_the_interval_is_students_and_the_best_must_be_clear(saved):
    text = table(
        *("0 | tg128 | 100.00 ± 2.00", "1 | tg128 | 120.00 ± 2.00"),
        *("0 | pp512 | 900.00 ± 90.00", "1 | pp512 | 910.00 ± 90.00", "0 | pp8 | 5.00 ± 0.00"),
        columns="fa |",
    )
    rows = rows_in(saved(text))
    assert rows[0]["high"] == pytest.approx(100 * math.exp(2.776 * 0.02 / 5**0.5), abs=0.02)
    assert [row["best"] for row in rows] == [False, True, False, False, False]
    assert rows[4]["low"] is None


def test_csv_has_a_row_for_each_result():
    done = llmtop("report", SAMPLES / "llama-bench.md", "--format", "csv")
    rows = list(csv.DictReader(done.stdout.splitlines()))
    assert (len(rows), rows[4]["n_ubatch"], rows[4]["tokens_per_s"], done.stderr) == (8, "512", "2634.21", "")


@pytest.mark.parametrize("other", ["csv", "json", "jsonl"])
def test_rows_match_across_formats(other):
    comparison = api.compare(SAMPLES / "llama-bench.md", SAMPLES / f"llama-bench.{other}")
    rows = comparison["bench"]["rows"]
    assert (len(rows), comparison["bench"]["unmatched"], comparison["rig_differences"]) == (8, [], {})
    assert (rows[5]["test"], rows[5]["label"], rows[5]["values"][0]) == ("tg16", "n_ubatch 512", 470.8)


def test_batched_rows_match_across_formats():
    comparison = api.compare(SAMPLES / "llama-batched-bench.md", SAMPLES / "llama-batched-bench.jsonl")
    row = comparison["bench"]["rows"][4]
    assert (row["test"], row["values"]) == ("tg16 × 4 (pp16)", [836.65, 867.714233])
    assert (row["gains"][1]["within_noise"], comparison["rig_differences"], comparison["best"]) == (None, {}, None)


BEFORE = table("tg128 | 100.00 ± 1.00", "pp512 | 900.00 ± 90.00", "pp8 | 50.00 ± 1.00")
AFTER = table("1 | pp512 | 850.00 ± 90.00", "1 | tg128 | 80.00 ± 1.00", columns="fa |", build="def5678 (9300)")


def test_runs_that_differ_in_a_setting_and_the_build_are_matched(saved):
    for comparison in (api.compare(saved(BEFORE), saved(AFTER)), api.compare(saved(f"{BEFORE}After:\n{AFTER}"))):
        slower, unsure = (row["gains"][1] for row in comparison["bench"]["rows"])
        # By Welch's formula, with 7.6 degrees of freedom.
        assert (slower["gain"], slower["low"], slower["high"]) == pytest.approx((0.8, 0.7868, 0.8134), abs=2e-4)
        assert (slower["within_noise"], unsure["within_noise"], comparison["best"]) == (False, True, 0)
        assert comparison["rig_differences"] == {"fa": ["0", "1"], "build": ["abc1234 (9222)", "def5678 (9300)"]}
        assert [(row["run"], row["test"]) for row in comparison["bench"]["unmatched"]] == [("A", "pp8")]


def test_a_column_that_is_left_out_matches_its_default(saved):
    both = table("0 | tg128 | 100.00 ± 1.00", "1 | tg128 | 150.00 ± 1.00", columns="fa |")
    bench = api.compare(saved(both), saved(table("tg128 | 110.00 ± 1.00")))["bench"]
    assert [row["values"] for row in bench["rows"]] == [[100, 110]]
    assert [row["label"] for row in bench["unmatched"]] == ["fa 1"]
    assert api.compare(saved(both))["best"] == 1


def test_whole_runs_are_the_samples_where_a_test_was_run_again(saved):
    """Tight repeats within each run say nothing of the drift between runs."""
    before, after = (
        saved("".join(table(f"tg128 | {rate}.00 ± 0.10") for rate in rates)) for rates in ((90, 100, 110), (95, 120))
    )
    (row,) = api.compare(before, after)["bench"]["rows"]
    assert (row["values"], row["gains"][1]["within_noise"]) == ([100, 107.5], True)


def test_a_difference_between_like_runs_is_put_down_to_drift():
    (warning,) = api.compare(SAMPLES / "llama-bench.md", SAMPLES / "llama-bench.json")["warnings"]
    assert "may be drift" in warning


def test_no_run_is_best_where_each_wins_a_test(saved):
    one = table("tg128 | 100.00 ± 1.00", "pp512 | 900.00 ± 1.00")
    other = table("tg128 | 120.00 ± 1.00", "pp512 | 800.00 ± 1.00")
    assert api.compare(saved(one), saved(other))["best"] is None


@pytest.mark.parametrize(("percent", "status"), [(75, 0), (99, 1)])
def test_fail_below_ignores_what_noise_explains(percent, status, saved):
    before = table("tg128 | 100.00 ± 1.00", "pp512 | 900.00 ± 90.00")
    done = llmtop("compare", saved(before), saved(AFTER), "--fail-below", percent)
    assert (done.returncode, "tg128 at 80.0%" in done.stderr, "pp512" in done.stderr) == (status, bool(status), False)
    assert "assume 5 repeats" in done.stdout


def test_markdown_names_no_path_and_no_host(saved):
    text = (SAMPLES / "llama-bench.jsonl").read_text().replace("mtp.gguf", "/home/private/mtp.gguf")
    path = saved(text.replace('"auto"', '"RPC0[private.lan:50052]"'))
    for words in (("report", path), ("compare", path, SAMPLES / "llama-bench.md"), ("compare", path)):
        done = llmtop(*words, "--format", "markdown")
        assert ("tg16" in done.stdout, "private" in done.stdout) == (True, False)


def test_a_table_is_not_mixed_with_a_server(saved):
    sample = SAMPLES / "llama-bench.md"
    log = saved(log_of({}))
    for words, message in (
        (("compare", log, sample), "cannot be set against a server's run"),
        (("compare", sample, SAMPLES / "llama-batched-bench.md"), "share no test"),
        (("report", sample, log), "opens alone"),
        (("report", sample, "--since", "2h"), "--since is for"),
        ((sample,), "give it to llmtop report or compare"),
    ):
        done = llmtop(*words)
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("./build/bin/llama-batched-bench -m a", True),
        ("taskset -c 0 llama-bench-old", True),
        ("grep llama-bench notes", False),
        ("llama serve", False),
    ],
)
def test_only_the_bench_tools_output_is_read(command, expected):
    assert is_bench(command.split()) is expected


def stand_in_tool(path, seconds):
    text = "a SECRET line\n" + table("tg128 | 100.00 ± 1.00")
    path.write_text(f"#!{sys.executable}\nimport time\ntime.sleep({seconds})\nprint({text!r}, end='')\n")
    path.chmod(0o700)
    return text


@pytest.mark.parametrize(
    ("state", "words"), [("capped-230w", "its power cap"), ("thermal", "heat"), ("stock-350w", "")]
)
def test_record_keeps_the_table_and_says_what_spoiled_it(state, words, gpu_state, tmp_path, saved):
    gpu_state(state)
    text = stand_in_tool(tmp_path / "llama-bench", 2.5)
    recording = tmp_path / "run.gz"
    done = llmtop("record", "-o", recording, "--interval", 0.1, "--", tmp_path / "llama-bench")
    assert done.stdout.startswith(text), done.stderr
    assert (f"held back by {words}" in done.stdout) == bool(words)
    assert b"SECRET" not in gzip.decompress(recording.read_bytes())
    bench = api.report(recording)["bench"]
    (row,) = bench["rows"]
    assert (bench["spoiled"], row["tokens_per_s"], row["build"]) == (bool(words), 100, "abc1234 (9222)")
    assert row["mean_power_w"] > 100
    comparison = api.compare(saved(BEFORE), recording)
    assert any("spoiled" in warning for warning in comparison["warnings"]) == bool(words)


def test_record_keeps_nothing_of_another_commands_output(tmp_path):
    text = stand_in_tool(tmp_path / "script", 0)
    done = llmtop("record", "-o", tmp_path / "run.gz", "--interval", 0.1, "--", tmp_path / "script")
    assert done.stdout.startswith(text)
    assert b"tg128" not in gzip.decompress((tmp_path / "run.gz").read_bytes())
