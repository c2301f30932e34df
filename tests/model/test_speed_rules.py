"""Acceptance per token, speculation that does not pay, slower launches, and what each of them costs."""

import json
from itertools import islice

import pytest

from llmtop.figures.speed_profile import SpeedProfile
from llmtop.model.speed.drafting import Drafting, per_token_acceptance
from llmtop.playback.demo import DemoPlayback
from llmtop.records import GpuReading
from llmtop.reports.report import summarise
from llmtop.simulation import Conditions, Job, Scenario, Simulation
from llmtop_parsers.events import DrafterTotals, Facts
from tests.support.logs import log_of, new_run, request_lines, run_of, stamp, summary_of
from tests.support.tools import warnings_of


def reply(per_token, length=2, **others):
    """100 steps in 4 s."""
    accepted = round(100 * sum(per_token**position for position in range(1, length + 1)))
    return {"tokens": 100 + accepted, "accepted": accepted, "drafted": 100 * length} | others


def plain(seconds, **others):
    return {"tokens": 200, "accepted": 0, "drafted": 0, "seconds": seconds} | others


def launch(*requests, model="a", context=8192):
    return (
        f"{stamp(0.1)} I srv    load_model: loading model '{model}.gguf'\n"
        f"{stamp(0.2)} I srv    load_model: initializing, n_slots = 1, n_ctx_slot = {context}\n"
        f"{stamp(0.3)} I srv  llama_server: model loaded\n"
    ) + log_of(*requests)


def found(log, kind):
    return next((finding for finding in run_of(log).tracker.findings() if finding.worst.kind == kind), None)


def unstamped(log):
    return "".join(line.split(" I ", 1)[1] + "\n" for line in log.splitlines())


@pytest.mark.parametrize("length", [1, 2, 5, 15])
@pytest.mark.parametrize("chance", [0.1, 0.6, 0.9])
def test_acceptance_per_token_is_the_same_for_any_length(length, chance):
    gain = sum(chance**position for position in range(1, length + 1))
    assert per_token_acceptance(gain, length) == pytest.approx(chance, abs=0.001)


@pytest.mark.parametrize("length", [2, 5, 15])
@pytest.mark.parametrize(("later", "severity"), [(0.57, "info"), (0.35, "warning")])
def test_prose_is_a_note_and_less_is_a_warning(length, later, severity):
    finding = found(log_of(*[reply(0.92, length)] * 5, *[reply(later, length)] * 6), "acceptance_drop")
    assert finding.worst.severity == severity
    assert finding.worst.evidence["acceptance_per_token"] == pytest.approx(later, abs=0.01)


@pytest.mark.parametrize(
    "earlier", [[reply(0.4)] * 3 + [reply(0.9)] * 8, [reply(0.9), reply(0.9), reply(0.4)] * 3 + [reply(0.9)] * 3]
)
def test_a_level_that_the_run_has_had_is_a_note(earlier):
    verdict = found(log_of(*earlier, *[reply(0.4)] * 4), "acceptance_drop").worst
    assert verdict.severity == "info" and "before" in verdict.message


def test_an_earlier_drop_does_not_excuse_the_next():
    finding = found(log_of(*([reply(0.9)] * 6 + [reply(0.3)] * 4) * 2), "acceptance_drop")
    assert finding.times == 2 and finding.verdict.severity == "warning"


def test_the_demo_warns_within_eight_seconds_of_its_drop():
    demo = DemoPlayback(new_run(), epoch=0)
    demo.advance(8 + 8)
    assert warnings_of(summarise(demo.run)) == {"acceptance_drop"}


def test_deep_and_concurrent_requests_name_both_causes():
    lines = []
    for pair in range(2):
        start = 100 + 10 * pair
        both = [request_lines(10 + 2 * pair + n, start, slot=n, cached=9000, **reply(0.01)) for n in (0, 1)]
        lines += [both[0][0], both[1][0], *both[0][1:], *both[1][1:]]
    verdict = found(log_of(*[reply(0.8)] * 5) + "\n".join(lines), "acceptance_drop").worst
    assert "depth of 9,040 tokens, or with 2 or more concurrent requests" in verdict.message
    assert "alone" in verdict.next_step


def beside_a_neighbour(number, own_s, neighbours_prefill_s):
    """The two start and end together. The neighbour's reply is too short to be a sample itself."""
    start = 1 + 20 * number
    prompt = round(1000 * neighbours_prefill_s)
    own = request_lines(2 * number, start, slot=0, cached=8000, **plain(own_s))
    short = plain(own_s + 0.04 - neighbours_prefill_s, tokens=10)
    other = request_lines(2 * number + 1, start, slot=1, prompt=prompt, cached=8040 - prompt, **short)
    return [own[0], other[0], *own[1:], *other[1:]]


@pytest.mark.parametrize(("neighbours_prefill_s", "is_drop"), [(6.04, False), (0.04, True)])
def test_the_wait_for_a_neighbours_prefill_is_no_slowdown(neighbours_prefill_s, is_drop):
    usual = [beside_a_neighbour(number, 4.0, 0.04) for number in range(5)]
    longer = [beside_a_neighbour(number, 10.0, neighbours_prefill_s) for number in range(5, 11)]
    log = "".join(f"{line}\n" for pair in usual + longer for line in pair)
    assert bool(found(log, "step_rate_drop")) == is_drop


@pytest.mark.parametrize("written", [str, unstamped])
@pytest.mark.parametrize(
    ("kind", "later", "each_s"),
    [("step_rate_drop", reply(0.8, seconds=8.0), 4.0), ("acceptance_drop", reply(0.2), 4 * (1 - 1.24 / 2.44))],
)
def test_each_slow_request_is_counted_once(written, kind, later, each_s):
    finding = found(written(log_of(*[reply(0.8)] * 5, *[later] * 50)), kind)
    assert finding.cost_s == pytest.approx(50 * each_s, rel=0.05)


def test_a_short_slowdown_in_a_long_run_is_a_note():
    log = log_of(*[plain(4.0)] * 200, *[plain(5.8)] * 3, *[plain(4.0)] * 5)
    assert found(log, "step_rate_drop").worst.severity == "info"


def test_old_samples_neither_stay_open_after_idling_nor_keep_the_headline():
    error = "request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it"
    refused = [
        f"{stamp(400)} I slot launch_slot_: id  0 | task 99 | processing task, is_child = 0",
        f"{stamp(400.1)} E srv    send_error: task id = 99, error: {error}",
        f"{stamp(400.1)} I slot      release: id  0 | task 99 | stop processing: n_tokens = 0, truncated = 0",
    ]
    first, second = run_of(log_of(*[plain(4.0)] * 5, *[plain(8.0)] * 4) + "\n".join(refused)).tracker.findings()
    assert first.verdict.kind == "context_overflow"
    assert (second.verdict.kind, second.is_open, second.times) == ("step_rate_drop", False, 1)


@pytest.mark.parametrize(("vendor", "tools"), [("NVIDIA", "top and nvidia-smi pmon."), ("Intel", "top.")])
def test_the_advised_tool_is_the_vendors(vendor, tools):
    scenario = Scenario(lambda *_: Job(200, 4000, 0.8), lambda time: Conditions(speed=0.55 if time > 30 else 1))
    run = new_run()
    for records in islice(Simulation(scenario, seed=1).seconds(), 50):
        for record in records:
            if isinstance(record, GpuReading):
                record = record._replace(gpus=(record.gpus[0]._replace(vendor=vendor),))
            run.apply(record)
    assert run.tracker.findings()[0].verdict.next_step.endswith(f"machine: {tools}")


def test_no_gpu_tool_is_advised_without_a_gpu():
    assert "smi" not in found(log_of(*[plain(4.0)] * 5, *[plain(8.0)] * 4), "step_rate_drop").worst.next_step


@pytest.mark.parametrize(("per_token", "kinds"), [(0.4, {"speculation_ineffective"}), (0.58, set())])
def test_long_drafts_must_pay(per_token, kinds):
    assert warnings_of(summary_of(log_of(*[reply(per_token, 15)] * 4))) == kinds


def test_drafted_requests_that_are_slower_than_undrafted_ones():
    drafted = {"tokens": 200, "accepted": 170, "drafted": 210}
    finding = found(log_of(*[plain(10.0), drafted | {"seconds": 20.0}] * 4), "speculation_ineffective")
    assert finding.worst.severity == "warning" and "costs more than it gains" in finding.worst.message
    assert finding.cost_s == pytest.approx(40, rel=0.05)
    assert warnings_of(summary_of(log_of(*[plain(10.0), drafted | {"seconds": 5.0}] * 4))) == set()


def test_unsupported_speculation_is_told_only_where_it_was_asked_for():
    log = "srv    load_model: speculative decoding not supported by this context\n" + unstamped(log_of(plain(4.0)))
    assert found(log, "speculation_ineffective") is None
    asked = "srv    load_model: loading draft model 'small.gguf'\n"
    assert "not support" in found(asked + log, "speculation_ineffective").worst.message


def test_a_short_reply_with_drafts_ends_a_silence():
    short = {"tokens": 70, "accepted": 60, "drafted": 74, "seconds": 1.0}
    assert found(log_of(reply(0.8), *[plain(4.0), plain(4.0), short] * 2), "speculation_ineffective") is None


def test_acceptances_that_come_a_line_after_their_drafts_are_counted():
    drafting = Drafting()
    for accepted in (60, 75):
        totals = DrafterTotals("mtp", drafts=100, drafts_accepted=accepted, drafted=300, accepted=accepted)
        drafting.add_totals(totals, Facts())
    assert drafting.overall() == (100, (0.75,)) and drafting.recent() == (0.75,)


@pytest.mark.parametrize("written", [str, unstamped])
def test_a_slower_launch_names_what_changed_and_its_cost(written):
    log = launch(*[plain(4.0)] * 4) + launch(*[plain(8.0)] * 6, context=65536)
    finding = found(written(log), "slower_than_before")
    assert finding.worst.severity == "warning" and finding.cost_s == pytest.approx(24, rel=0.02)
    assert "50% slower than in launch 1" in finding.worst.message
    assert "context per slot 8192 → 65536" in finding.worst.message


def test_a_sweep_is_told_of_a_small_loss_against_its_best_setting():
    log = "".join(launch(*[plain(s)] * 6, context=c) for s, c in ((4.6, 1024), (4.0, 2048), (4.7, 4096)))
    verdict = found(log, "slower_than_before").worst
    assert verdict.severity == "info" and "launch 2" in verdict.message and "2048 → 4096" in verdict.message


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param(launch(*[plain(4.0)] * 4), launch(*[plain(8.0)] * 4, model="b"), id="another model"),
        pytest.param(launch(*[plain(4.0)] * 4), launch(*[plain(8.0, cached=7000)] * 4), id="more depth"),
        pytest.param(launch(*[plain(4.0)] * 4), launch(*[plain(4.4)] * 4), id="a tenth"),
        pytest.param(launch(*[plain(4.0)] * 4), launch(plain(8.0), *[plain(4.0)] * 4), id="a cold start"),
        pytest.param(launch(*[plain(3.0), plain(7.0)] * 2), launch(*[plain(4.0), plain(9.0)] * 2), id="noise"),
        pytest.param(launch(*[reply(0.9, 5)] * 4), launch(*[reply(0.6, 5)] * 4), id="prose after code"),
    ],
)
def test_what_is_no_slower_launch(before, after):
    assert found(before + after, "slower_than_before") is None


def test_a_launch_summary_survives_json():
    summary = SpeedProfile.of(run_of(launch(plain(4.0), reply(0.8, cached=5000))).session.servers[0].launch)
    assert len(summary.bands) == 2
    assert SpeedProfile.from_json(json.loads(json.dumps(summary.to_json()))) == summary
