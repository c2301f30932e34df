"""A report as it is read: what comes first, how wide it is, and what it leaves out."""

import io
import re
from dataclasses import replace

import pytest

from llmtop.playback.demo import DEMO
from llmtop.reports import output
from llmtop.reports.document import Sentence, Table, table_lines, wrapped, write_text
from llmtop.reports.report import report_of
from llmtop.reports.tables.findings import finding_blocks
from llmtop.simulation import Conditions
from tests.model.test_real_engines import text_of as engine_text
from tests.support.logs import CAPTURE_NAMES, capture_text, log_of, new_run, run_of, timed_anew
from tests.support.pages import assert_fits_a_page, first_screenful
from tests.support.recordings import scenario, simulated_records

REREADS = capture_text("b9222-reprocess")


def written(run):
    out = io.StringIO()
    output.write(report_of(run), "text", out)
    return out.getvalue()


def simulated(scene, seconds):
    run = new_run()
    for record in simulated_records(scene, seconds):
        run.apply(record)
    run.finish()
    return run


@pytest.fixture(scope="module")
def capped():
    return simulated(scenario(lambda _: Conditions(speed=0.6, limit_w=230)), 30)


@pytest.mark.parametrize("name", CAPTURE_NAMES)
def test_a_piped_report_fits_80_columns_and_has_the_rate_first(name):
    text = written(run_of(capture_text(name)))
    assert_fits_a_page(text)
    assert "tok/s" in "".join(text.splitlines()[:6])


@pytest.mark.parametrize(
    "run",
    [lambda: run_of(REREADS), lambda: run_of(REREADS + timed_anew(REREADS)), lambda: simulated(DEMO, 130)],
    ids=["re-reads", "launches", "demo"],
)
def test_the_first_screenful_has_the_rate_the_time_and_what_to_do(run):
    assert re.search(r"Decode +[\d.]+ tok/s.*Where the time went.*Next: ", first_screenful(written(run())), re.DOTALL)


def test_the_fix_for_rereads_is_printed_once():
    assert written(run_of(REREADS)).count("CLAUDE_CODE_ATTRIBUTION_HEADER") == 1


def test_two_findings_with_one_step_give_it_once_with_its_command_on_a_line(capped):
    (cap,) = report_of(capped).findings
    out = io.StringIO()
    write_text(finding_blocks([cap, replace(cap, kind="step_rate_drop")], {}), out)
    assert [line.strip() for line in out.getvalue().splitlines() if "sudo" in line] == [cap.command]
    assert "Next: as under “Power cap”, above." in out.getvalue()


def test_a_finding_that_began_and_ended_in_one_second_has_one_time(capped):
    (cap,) = report_of(capped).findings
    undated = replace(cap, started_at=None, time_of_day=None, start_s=339.1, end_s=339.3)
    for finding, words in ((undated, "At 5:39 into the run."), (replace(cap, end_s=9, ended_at=cap.started_at), "At ")):
        said = " ".join(block.text for block in finding_blocks([finding], {}) if isinstance(block, Sentence))
        assert words in said and "From" not in said


def test_a_run_with_no_drafter_has_no_word_of_steps_or_drafts():
    text = written(run_of(log_of(*[{"drafted": 0}] * 8, *[{"drafted": 0, "seconds": 8.0}] * 3)))
    assert "Decode fell 50%" in text and not re.search(r"steps/s|/step|[Dd]raft|accept", text)


def test_defaults_are_not_listed_as_settings():
    log = engine_text("ollama/server.log")
    assert re.search(r"Settings +--threads 1\n", written(run_of(log)))
    assert "OLLAMA_MAX_QUEUE 8" in written(run_of(log.replace("OLLAMA_MAX_QUEUE:512", "OLLAMA_MAX_QUEUE:8")))


def test_a_table_that_is_too_wide_is_cut_in_two_and_breaks_no_figure():
    figure = "1.33× (0.79 to 2.24)"
    lines = ["".join(cells).split() for cells, _ in table_lines(Table("", "_ABC", [["decode", *[figure] * 3]]), 60)]
    assert lines == [["_", "A", "B"], ["decode", *figure.split() * 2], [], ["_", "C"], ["decode", *figure.split()]]


def test_a_rows_name_keeps_its_flag_and_value_together_in_a_tight_table():
    row = ["--ubatch-size 128", "370 (too few samples)", "−38% (too few samples)", "688", "unsure"]
    table = Table("", ["setup", "tok/s", "gain", "prefill tok/s", ""], [row], 1)
    assert any("--ubatch-size 128" in cells[0] for cells, _ in table_lines(table, 80) if cells)


def test_a_table_that_nearly_fits_stays_in_one_piece():
    table = Table("", ["setup", "gain", ""], [["--parallel 4", "+36% (noise)", "best"]])
    lines = ["".join(cells).split() for cells, _ in table_lines(table, 30)]
    assert [] not in lines and "best" in lines[1]


def test_a_line_breaks_neither_a_flag_from_its_value_nor_a_number_from_its_unit():
    assert wrapped("try it with --parallel 4", 22) == ["try it with", "--parallel 4"]
    assert wrapped("all of it cost ~12.8 min.", 22) == ["all of it cost", "~12.8 min."]
