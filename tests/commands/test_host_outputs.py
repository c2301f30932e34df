"""The host in the report, the comparison and the exporter."""

import json
import re

import pytest

from llmtop.exporter import Exporter
from llmtop.records import GpuReading, Mark, Program
from llmtop.reports.report import summarise
from llmtop_parsers.gpu_sample import GpuSample
from tests.support.hosts import BUSY_LOOPS, RECORDED, Rig, crowded_out
from tests.support.recordings import write_recording
from tests.support.tools import REPOSITORY, llmtop, report

HOT = GpuSample("0", 0, "RTX", "NVIDIA", load=0.95, throttles=("thermal",), processes_hidden=True)


def saved(rig, folder, name="run"):
    path = folder / f"{name}.jsonl.gz"
    write_recording(path, rig.records)
    return path


def compared(*arguments):
    return json.loads(llmtop("compare", *arguments, "--format", "json").stdout)


def text_of(*arguments):
    return " ".join(llmtop(*arguments).stdout.split())


def sweep(*launches):
    rig = Rig()
    for number, (tokens, changes) in enumerate(launches):
        rig.launch(("--cache-ram", str(8192 - number))).serve(12, tokens, **changes)
    return rig


def test_markdown_names_no_other_program(tmp_path):
    text = text_of("report", BUSY_LOOPS)
    assert "The busiest: spinner" in text and "Also busy spinner" in text
    markdown = text_of("report", BUSY_LOOPS, "--format", "markdown")
    assert "Other programs take" in markdown and "Time lost" in markdown and "spinner" not in markdown
    path = saved(sweep((100, {}), (40, crowded_out(0.6))), tmp_path)
    assert "ffmpeg" not in text_of("compare", path, "--format", "markdown")


def test_a_cost_that_is_only_a_part_says_so():
    assert re.search(r"It cost at least ~\d", text_of("report", RECORDED / "four-threads.jsonl.gz"))


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        (crowded_out(0.6), "the host took ~60% of its time, through other programs"),
        ({"beside": [GpuReading(0, "", (HOT,))]}, "heat held a GPU back for 100% of its time"),
    ],
)
def test_a_disturbed_run_is_spoiled_and_there_is_no_winner(tmp_path, trouble, words):
    path = saved(sweep((100, {}), (40, trouble)), tmp_path)
    found = compared(path)
    assert (found["spoiled"], found["best"], found["tied"]) == ([1], None, [])
    assert found["conclusion"].startswith(f"B is spoiled: {words}. There is no winner")
    assert found["verdicts"][0].startswith("B is spoiled")
    text = text_of("compare", path)
    assert text.startswith("Sweep B is spoiled") and not re.search(r"wins|faster|slower[ .,]|best", text)


def test_a_spoiled_setup_that_is_run_again_is_judged_on_that_launch(tmp_path):
    rig = sweep((100, {}), (40, crowded_out(0.6))).launch(("--cache-ram", "8191")).serve(12, 150)
    found = compared(saved(rig, tmp_path))
    assert (found["spoiled"], found["best"], found["runs"][1]["launches"]) == ([], 1, [2])
    assert "Left out, since the host or heat disturbed it: launch 2." in found["warnings"]

    twice = sweep((40, crowded_out(0.6))).launch(("--cache-ram", "8192")).serve(12, 100)
    found = compared(saved(sweep((100, {})), tmp_path, "once"), saved(twice, tmp_path, "twice"))
    assert found["spoiled"] == [] and found["overall"]["decode_tps"]["gains"][1]["gain"] == pytest.approx(1, rel=0.01)


def test_a_program_on_other_cores_is_listed_last_and_as_elsewhere(tmp_path):
    programs = Program("ffmpeg", 0.3), Program("blender", 6.0, shares_cores=False)
    path = saved(Rig().launch().serve(5).serve(5, **crowded_out(0.3) | {"programs": programs}), tmp_path)
    assert "Also busy ffmpeg (0.3 cores), blender (6 cores, elsewhere)" in text_of("report", path)


def test_the_others_are_still_told_apart(tmp_path):
    found = compared(saved(sweep((100, {}), (40, crowded_out(0.6)), (150, {})), tmp_path))
    assert found["best"] is None and "Of the others, C is ahead of A (+50%" in found["conclusion"]
    assert found["verdicts"][1].startswith("C is 50% faster")


@pytest.mark.parametrize(("order", "spoiled"), [(("calm", "busy"), "B"), (("busy", "calm"), "A")])
def test_a_spoiled_run_fails_no_gate_and_that_is_said(tmp_path, order, spoiled):
    paths = {
        "calm": saved(sweep((100, {})), tmp_path, "calm"),
        "busy": saved(sweep((40, crowded_out(0.6))), tmp_path, "busy"),
    }
    done = llmtop("compare", *(paths[name] for name in order), "--fail-below", 300)
    assert (done.returncode, done.stderr) == (0, f"llmtop: --fail-below does not judge what is spoiled: {spoiled}\n")
    assert done.stdout.split("\n\n")[0].startswith(f"Comparison\n  {spoiled} is spoiled")


def test_only_the_mark_that_was_disturbed_is_spoiled(tmp_path):
    rig = Rig().launch()
    for label, tokens, trouble in (("one", 100, {}), ("two", 40, crowded_out(0.6)), ("three", 100, {})):
        rig.records.append(Mark(rig.now, label))
        rig.serve(12, tokens, **trouble)
    assert compared(saved(rig, tmp_path))["spoiled"] == [1]


def test_fewer_cores_spoil_nothing_and_are_named_as_what_differs(tmp_path):
    found = compared(saved(sweep((100, {}), (40, {"allowed_cores": 2, "quota_cores": 1.5})), tmp_path))
    assert (found["spoiled"], found["best"]) == ([], 0)
    assert found["rig_differences"]["CPU"] == ["8 cores", "2 of 8 cores, a quota of 1.5 cores"]
    assert "2 of 8 cores" in found["runs"][1]["setup"]
    assert found["verdicts"][0].endswith("A had 8 cores; B had 2 of 8 cores, a quota of 1.5 cores.")


def test_since_leaves_out_what_the_host_took_before(tmp_path):
    rig = Rig().launch().serve(12, 40, **crowded_out(0.6)).serve(20)
    summary = report(saved(rig, tmp_path), "--since", "2023-11-14T22:13:40Z")
    assert summary["findings"] == [] and summary["servers"][0]["host"]["cpu_wait_s"] == 0
    assert summary["servers"][0]["host"]["work_s"] == pytest.approx(15, abs=1)


def test_the_exporter_gives_the_reports_figures_and_each_metric_is_in_the_manual():
    run = Rig().launch().serve(10, 40, **crowded_out(0.6), quota_cores=4.0, memory_limit_bytes=1 << 35).run()
    families = [family for family in Exporter(run).collect() if family.name.startswith("llmtop_host_")]
    values = {(one.name, one.labels.get("cause")): one.value for family in families for one in family.samples}
    summary = summarise(run)
    assert values["llmtop_host_cpu_wait_seconds_total", None] == summary["servers"][0]["host"]["cpu_wait_s"]
    assert values["llmtop_host_lost_seconds_total", "programs"] == pytest.approx(summary["findings"][0]["cost_s"])
    table = (REPOSITORY / "docs/formats.md").read_text().partition("each after `host_`")[2].partition("\n\n")[0]
    listed = re.findall(r"`(\w+?)(?:_total)?[`{]", table)
    assert len(families) == 14 and {family.name.removeprefix("llmtop_host_") for family in families} <= set(listed)
    assert "ffmpeg" not in repr(families)
