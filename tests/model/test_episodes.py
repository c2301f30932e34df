"""A finding's cost is counted once and decides its severity, and a report keeps its worst episode."""

from dataclasses import replace

import pytest

from llmtop.findings.finding import Finding, Loss, Verdict
from llmtop.findings.fixes.steps import with_steps
from llmtop.findings.registry import ROWS
from llmtop.findings.tracked import TrackedFinding
from llmtop.reports.report import summarise
from llmtop.simulation import Conditions
from tests.support.logs import new_run
from tests.support.recordings import scenario, simulated_records


def slowdown(*losses, message="slow", kind="step_rate_drop"):
    return Verdict(kind, "warning", message, "", {}, losses=tuple(Loss(*loss) for loss in losses))


def tracking(verdict):
    return TrackedFinding(verdict, ROWS[verdict.kind].threshold)


def finding(episodes, busy_s):
    return episodes.finding("s", about_gpu=False, busy_s=busy_s)


def test_a_loss_that_a_rule_sees_again_counts_once():
    episodes = tracking(slowdown((1, 1, 2)))
    for losses in ([(1, 1, 2)], [(1, 1, 2)], [(1, 1, 2), (2, 2, 3)], [(2, 2, 3), (3, 3, 4)]):
        episodes.support(slowdown(*losses), 0, 20)
    assert finding(episodes, 20).cost_s == 9


def test_a_running_total_is_split_between_episodes_and_the_costliest_is_reported():
    episodes = tracking(slowdown((0, 75, 75)))
    for now, (total, message) in enumerate([(75, "large"), (77, "small")]):
        episodes.support(slowdown((0, total, total), message=message), now, 100)
        episodes.close()
    found = finding(episodes, 100)
    assert (found.cost_s, found.times, found.worst.message, found.worst.cost_s) == (77, 2, "large", 75)


def test_a_loss_that_was_much_of_a_young_run_is_a_note_by_its_end():
    episodes = tracking(slowdown((1, 1, 3)))
    assert episodes.support(slowdown((1, 1, 3)), 0, 10)
    assert [finding(episodes, busy_s).worst.severity for busy_s in (10, 1000)] == ["warning", "info"]


def test_a_bad_few_minutes_are_a_warning_however_long_the_run():
    episodes = tracking(slowdown((0, 0, 1)))
    raised = [episodes.support(slowdown((n, n, 1)), n, 50_000 + 2 * n) for n in range(60)]
    assert raised.count(True) == 1 and not raised[0]
    assert finding(episodes, 100_000).worst.severity == "warning"


def test_old_losses_do_not_open_a_finding_again():
    episodes = tracking(slowdown((1, 1, 5)))
    episodes.support(slowdown((1, 1, 5)), 0, 10)
    episodes.close()
    episodes.support(slowdown((1, 1, 5)), 300, 10)
    assert not episodes.is_open


def test_the_lesser_of_two_steps_that_disagree_gives_way():
    def advising(kind, step, change, other=None):
        verdict = Verdict(kind, "warning", "", step, {}, changes=(change,), other_step=other)
        return Finding("s", False, verdict, verdict, ((0, None),))

    ranked = [
        advising("vram_pressure", "Lower -c.", "less context"),
        advising("context_overflow", "Raise -c.", "more context", "Shorten the prompt."),
        advising("kv_pressure", "Raise -c.", "more context"),
        advising("queueing", "Raise --parallel.", "more streams"),
    ]
    steps = [found.shown.next_step for found in with_steps(ranked, lambda _: None)]
    assert steps == ["Lower -c.", "Shorten the prompt.", "Mend the vram pressure first.", "Raise --parallel."]


@pytest.mark.parametrize("speed", [0.6, 1.0])
def test_a_sweep_that_holds_the_default_limit_says_what_the_cap_cost(speed):
    capped = Conditions(speed=speed, limit_w=230)
    run = new_run()
    for record in simulated_records(replace(scenario(), conditions=lambda t: capped if t < 90 else Conditions()), 180):
        run.apply(record)
    (found,) = [found for found in summarise(run)["findings"] if found["kind"] == "power_capped"]
    evidence = found["evidence"]
    assert evidence["rate_kept_low"] < evidence["rate_kept"] == pytest.approx(speed, abs=0.02)
    assert "95% interval" in found["message"] and "measure a run" not in found["next_step"]
    assert found["cost_s"] == pytest.approx(85 * (1 - speed), abs=4)
