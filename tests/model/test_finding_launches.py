"""A finding belongs to one launch, and keeps its worst reading."""

import io
import pickle
import re

import pytest

from llmtop.findings.by_subject import MAX_LAUNCHES_A_KIND
from llmtop.findings.settings import Settings
from llmtop.findings.tracker import Tracker
from llmtop.reports.output import write_report
from llmtop.reports.report import summarise
from llmtop.snapshot import snapshot_of
from llmtop.ui.bars import headline
from llmtop.ui.listings.findings import findings as listing
from llmtop.ui.state import Room, ViewState
from tests.model.test_faults import LOADING, READY, refusal, request, slots
from tests.model.test_gpu_rules import GIB, HOT, MIB, run_on
from tests.model.test_launches import Live
from tests.support.finding_costs import check_costs
from tests.support.logs import log_of, run_of, summary_of, timed_anew
from tests.support.tools import REPOSITORY

REREADS = (REPOSITORY / "tests/data/cases/clock-in-the-system-prompt.log").read_text()
CRASH = "GGML_ASSERT(n_tokens > 0) failed"


def launch(*lines):
    return "\n".join([LOADING, slots(1, 2048), READY, *request(0), *lines]) + "\n"


def text_of(report):
    text = io.StringIO()
    write_report(report, "text", text)
    return " ".join(text.getvalue().split())


def words_of(lines):
    return " ".join("".join(span[0] for span in line if isinstance(span, tuple) and span) for line in lines)


def headline_of(run):
    (view,) = snapshot_of(run).servers
    return words_of(headline(view, view.findings, [], Room(120, 2), watching=True).lines)


def test_each_launch_counts_its_own_refusals():
    run = run_of(launch(refusal(1), refusal(2, 3000), refusal(3)) + launch(refusal(1)))
    report = summarise(run)
    assert {one["launch"]: one["message"] for one in report["findings"]} == {
        0: "3 prompts failed to fit: up to 3,000 tokens, against 2,048 in a slot.",
        1: "1 prompt failed to fit: 2,500 tokens, against 2,048 in a slot.",
    }
    assert "in launch 1: 3 prompts" in text_of(report)
    assert headline_of(run).startswith(" ▲ 1 prompt failed to fit")


def test_a_run_of_one_launch_names_none():
    report = summary_of(launch(refusal(1)))
    assert report["findings"][0]["launch"] == 0 and "in launch" not in text_of(report)


def test_a_saved_log_names_the_earlier_launch_that_has_its_headline():
    assert "Launch 1: 1 prompt failed to fit" in headline_of(run_of(launch(refusal(1)) + launch()))


def test_a_restart_clears_the_findings_of_the_launch_before():
    live = Live(log=True)
    live.log(launch(refusal(1)))
    live.log(launch())
    (view,) = snapshot_of(live.run).servers
    assert [(one.launch, one.is_open) for one in view.findings] == [(0, False)]
    assert "cleared · launch 1" in words_of(listing(view, 100, ViewState()).lines)
    assert live.run.tracker.raised == 1


def test_prompts_read_again_are_those_of_each_launchs_time_account():
    shorter = "".join(REREADS.splitlines(keepends=True)[: REREADS.count("\n") * 2 // 3])
    report = summary_of(launch() + REREADS + launch() + timed_anew(shorter))
    costs = {one["launch"]: one["cost_s"] for one in report["findings"] if one["kind"] == "prompt_reprocessing"}
    repeated = [one["time"]["prefill_repeated_s"] for one in report["servers"][0]["launches"]]
    assert len(set(costs.values())) == 2 and costs == {index: cost for index, cost in enumerate(repeated) if cost}
    check_costs(report)


def test_a_crash_loop_is_told_in_a_few_findings_with_one_open_at_most():
    live = Live(log=True)
    sizes = []
    for _ in range(300):
        live.log(launch(CRASH))
        assert sum(one.is_open for one in live.run.tracker.findings()) == 1
        sizes.append(len(live.run.tracker.findings()))
    report = summarise(live.run)
    *latest, earlier = report["findings"]
    assert max(sizes) == MAX_LAUNCHES_A_KIND + 1
    assert [one["launch"] for one in latest] == [299, 298, 297, 296, 295]
    assert (earlier["launch"], earlier["launches"], earlier["times"]) == (None, 295, 295)
    assert "in 295 earlier launches" in text_of(report)


def test_a_model_that_is_loaded_again_on_demand_has_one_finding():
    live = Live(log=True)
    live.server.lifecycle.loads_on_demand = True
    for _ in range(4):
        live.log("\n".join([LOADING, "load_tensors: offloaded 20/33 layers to GPU", READY, *request(0)]))
        live.log("srv operator(): cleaning up before exit...")
    report = summarise(live.run)
    assert len(report["servers"][0]["launches"]) == 1
    assert [(one["kind"], one["launch"]) for one in report["findings"]] == [("partial_offload", 0)]


def test_the_model_ends_a_series_of_incidents_and_no_rule_does():
    live = Live(log=True)
    live.log(launch(refusal(1)))
    live.server.now += 500
    before = pickle.dumps(live.server)
    Tracker(Settings()).judge_all(live.run.session)
    assert pickle.dumps(live.server) == before
    live.wait(1)
    assert not live.server.incidents.series


def test_refusals_after_a_quiet_time_are_another_episode():
    live = Live(log=True)
    live.log(launch(refusal(1), refusal(2)))
    live.wait(125)
    live.log(refusal(3))
    (found,) = live.run.tracker.findings()
    assert found.times == 2 and found.verdict.message.startswith("1 prompt")


FULL = {"memory_used": 24 * GIB - 300 * MIB}


@pytest.mark.parametrize(
    ("mild", "worst", "words"),
    [
        (HOT | {"temperature_c": 84}, HOT | {"clock_mhz": 1200}, "was throttling for heat: 93 °C, at 1200 MHz"),
        ({"throttles": ("power_brake",)}, {"throttles": ("power_brake",), "clock_mhz": 300}, "at 300 MHz"),
        ({"clock_mhz": 800}, {"clock_mhz": 420}, "was busy at only 420 of"),
        (FULL, {"memory_used": 24 * GIB - 20 * MIB}, "had 20"),
        ({"limit_w": 300, "power_w": 299}, {"limit_w": 200, "power_w": 199}, "200 W limit"),
        ({"pcie_gen": 3, "pcie_max_gen": 4}, {"pcie_gen": 1, "pcie_max_gen": 4}, "was Gen 1"),
    ],
)
@pytest.mark.parametrize("gap", ["mild", "well"])
def test_a_cleared_finding_on_a_gpu_keeps_its_worst_reading(mild, worst, words, gap):
    """Whether the milder reading comes in the same episode, or in another."""
    phases = [worst, mild if gap == "mild" else {}, mild, {}]
    (found,) = summarise(run_on(lambda second: [phases[second // 25]], seconds=100))["findings"]
    assert not found["open"] and words in found["message"]


def test_an_acceptance_drop_keeps_its_lowest_acceptance():
    accepted = [140] * 8 + [10] * 4 + [45] * 12 + [140] * 10
    (found,) = summary_of(log_of(*({"accepted": one, "seconds": (200 - one) / 20} for one in accepted)))["findings"]
    assert not found["open"] and found["evidence"]["acceptance"] == pytest.approx(10 / 180)


def test_slower_steps_keep_their_lowest_rate():
    seconds = [3.0] * 8 + [12.0] * 3 + [6.0] * 12 + [3.0] * 10
    (found,) = summary_of(log_of(*({"seconds": one} for one in seconds)))["findings"]
    assert not found["open"] and found["evidence"]["steps_per_s"] == pytest.approx(90 / 12, rel=0.02)


def test_like_launches_get_the_rows_that_their_findings_quote_and_one_next_step():
    report = summary_of(REREADS + timed_anew(REREADS))
    text = text_of(report)
    (server,) = report["servers"]
    assert len(server["setups"]) == 1 and text.count("Next:") == 1
    for number, launch in enumerate(server["launches"], 1):
        share = launch["time"]["prefill_repeated_s"] / launch["time"]["busy_s"]
        assert re.search(
            rf"in launch {number}[^~]*~{share:.0%} of the busy.* by launch .* {number} [^a-r]*~{share:.0%} ", text
        )


def test_a_failed_load_is_not_blamed_on_the_try_that_worked():
    failed = [LOADING, "srv load_model: failed to load model", "srv operator(): cleaning up before exit...", ""]
    (finding,) = summary_of("\n".join(failed) + launch())["findings"]
    assert finding["message"].endswith("That was an earlier try at this launch, and a later one worked.")
    (finding,) = summary_of("\n".join(failed))["findings"]
    assert "earlier try" not in finding["message"]
