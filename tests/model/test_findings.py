"""Each incident from the field is named, and what is no fault stays quiet."""

import itertools
from dataclasses import replace

import pytest

from llmtop.findings.settings import Settings, parse_settings
from llmtop.records import GpuReading, Tick
from llmtop.reports.report import summarise
from llmtop.simulation import Conditions, Job, Scenario, Simulation
from llmtop_parsers.gpu_sample import GpuSample
from tests.support.logs import log_of, new_run, stamp, summary_of
from tests.support.tools import warnings_of

GOOD = {"tokens": 230, "accepted": 130, "drafted": 200}
BAD = {"tokens": 110, "accepted": 10, "drafted": 200}
SLOW = GOOD | {"seconds": 7.0}
GIB = 1 << 30
BUSY = GpuSample(
    "a", 0, power_w=330, limit_w=350, default_limit_w=350, load=0.98, clock_mhz=1800, max_clock_mhz=2100,
    memory_used=20 * GIB, memory_total=24 * GIB, throttles=(), temperature_c=70,
)  # fmt: skip
STEADY = Scenario(lambda rng, time: Job(200, 4000, 0.8), lambda time: Conditions())


def only(summary, kind):
    assert warnings_of(summary) == {kind}
    return next(finding for finding in summary["findings"] if finding["kind"] == kind)


def on_gpu(samples):
    run = new_run()
    for time, sample in enumerate(samples):
        run.apply(GpuReading(time, "", (sample,)))
        run.apply(Tick(time))
    return summarise(run)


def simulated(scenario, seconds, change=lambda record: record):
    run = new_run()
    for records in itertools.islice(Simulation(scenario, seed=1).seconds(), seconds + 1):
        for record in records:
            run.apply(change(record))
    return summarise(run)


def test_an_acceptance_drop_is_raised_by_the_third_bad_request_and_names_its_factor():
    assert warnings_of(summary_of(log_of(*[GOOD] * 5, BAD, BAD))) == set()
    message = only(summary_of(log_of(*[GOOD] * 5, *[BAD] * 3)), "acceptance_drop")["message"]
    assert message.startswith("Decode fell 52%: tokens/step 2.3 → 1.1, steps/s unchanged.")


def test_the_baseline_does_not_sink_with_the_drop():
    finding = only(summary_of(log_of(*[GOOD] * 5, *[BAD] * 200)), "acceptance_drop")
    assert finding["open"] and finding["times"] == 1 and finding["evidence"]["usual_acceptance"] == 0.65


def test_a_finding_ends_and_its_repeats_merge():
    finding = only(summary_of(log_of(*([GOOD] * 6 + [BAD] * 4) * 2, *[GOOD] * 6)), "acceptance_drop")
    assert finding["times"] == 2 and not finding["open"] and 0 < finding["start_s"] < finding["end_s"]


def test_a_drop_on_one_slot():
    log = log_of(*[GOOD, BAD | {"slot": 1}] * 6)
    assert "on slot 1 alone" in only(summary_of(log), "acceptance_drop")["message"]


def test_a_drop_from_some_depth():
    log = log_of(*[GOOD] * 4, *[BAD | {"cached": 4100}, GOOD] * 3)
    assert "from a context depth of 4,140" in only(summary_of(log), "acceptance_drop")["message"]


def test_a_drop_in_one_long_request_is_raised_within_ten_seconds():
    scenario = replace(STEADY, conditions=lambda time: Conditions(agreement=0.2 if time > 30 else 1))
    assert "~" in only(simulated(scenario, 40), "acceptance_drop")["message"]


def test_a_drafter_that_never_pays():
    assert "not paying" in only(summary_of(log_of(*[BAD] * 3)), "speculation_ineffective")["message"]


def test_drafting_that_has_stopped():
    log = log_of(GOOD, *[{"tokens": 100, "drafted": 0}] * 3)
    assert "Drafting has stopped" in only(summary_of(log), "speculation_ineffective")["message"]


def test_idle_draft_positions_are_a_note():
    (finding,) = simulated(replace(STEADY, job=lambda *_: Job(50, 200, 0.5), draft_length=8), 40)["findings"]
    assert finding["severity"] == "info" and finding["evidence"]["useful_positions"] == 4
    assert finding["fix"]["set"] == {"--spec-draft-n-max": "2"}


def test_slower_steps_with_no_cause():
    message = only(summary_of(log_of(*[GOOD] * 5, *[SLOW] * 3)), "step_rate_drop")["message"]
    assert message == (
        "Decode fell 43%: steps/s 25.0 → 14.3, tokens/step unchanged. No cause was seen. "
        "llmtop could not see the host or the GPU."
    )


def test_slower_steps_with_no_drafter_are_told_as_a_rate():
    log = log_of(*[{"drafted": 0, "seconds": 2.0}] * 5, *[{"drafted": 0, "seconds": 4.0}] * 3)
    assert only(summary_of(log), "step_rate_drop")["message"].startswith("Decode fell 50%: 100.0 → 50.0 tok/s. No")


def test_slower_steps_name_the_power_cap():
    capped = Conditions(speed=0.58, limit_w=230)
    summary = simulated(replace(STEADY, conditions=lambda time: capped if time > 30 else Conditions()), 45)
    assert [finding["kind"] for finding in summary["findings"]] == ["power_capped", "step_rate_drop"]
    assert summary["findings"][1]["evidence"]["cause"] == "power_capped"


def test_full_vram_with_slower_steps_is_a_spill():
    def fill(record):
        if isinstance(record, GpuReading) and record.time > 30:
            return record._replace(gpus=(record.gpus[0]._replace(memory_used=int(23.9 * GIB)),))
        return record

    summary = simulated(replace(STEADY, conditions=lambda time: Conditions(speed=0.5 if time > 30 else 1)), 45, fill)
    assert warnings_of(summary) == {"vram_pressure", "step_rate_drop"}
    assert "spill" in summary["findings"][0]["message"]


@pytest.mark.parametrize(
    "requests",
    [
        pytest.param(
            [GOOD | {"tokens": 256, "accepted": 156}] * 6 + [GOOD | {"tokens": 222, "accepted": 122}] * 6,
            id="prose after code",
        ),
        pytest.param(
            [GOOD] * 5 + [{"tokens": 10, "accepted": 0, "drafted": 18, "seconds": 0.4}] * 6, id="tiny replies"
        ),
        pytest.param([GOOD] * 5 + [SLOW | {"cached": 100_000}] * 5, id="more depth"),
        pytest.param(
            [GOOD | {"prompt": size} for size in (3000, 900, 5000, 2500, 4100, 800, 7000)], id="unrelated prompts"
        ),
    ],
)
def test_what_is_no_fault_stays_quiet(requests):
    assert warnings_of(summary_of(log_of(*requests))) == set()


def test_a_long_reply_of_a_toy_model_is_no_fault():
    """A real b9222 on a CPU took 8.5 ms a step over replies of 400 tokens, and 22 ms over one of 2,500."""
    short, long = ({"prompt": 4, "tokens": n, "accepted": n // 2, "drafted": n} for n in (400, 2500))
    log = log_of(*[short | {"seconds": 1.7}] * 6, long | {"seconds": 27.5})
    assert warnings_of(summary_of(log)) == set()


def test_once_two_depths_are_known_a_third_hides_no_slowdown():
    seen = [GOOD | {"cached": depth} for depth in (0, 8000) for _ in range(4)]
    assert warnings_of(summary_of(log_of(*seen, *[GOOD | {"cached": 16_000, "seconds": 4.4}] * 3))) == set()
    only(summary_of(log_of(*seen, *[GOOD | {"cached": 16_000, "seconds": 8.0}] * 3)), "step_rate_drop")


def test_one_long_slow_request_is_enough():
    only(summary_of(log_of(*[GOOD] * 5, GOOD | {"seconds": 16.0})), "step_rate_drop")


def test_prose_after_code_is_no_fault_with_a_long_draft():
    code, prose = ({"tokens": 100 + n, "accepted": n, "drafted": 400} for n in (270, 155))
    assert warnings_of(summary_of(log_of(*[code] * 6, *[prose] * 6))) == set()


def test_a_restart_ends_a_finding_at_once():
    boot = f"{stamp(0.1)} I srv load_model: loading model 'm.gguf'\n{stamp(0.2)} I main: model loaded\n"
    assert not only(summary_of(log_of(*[GOOD] * 5, *[BAD] * 3) + boot), "acceptance_drop")["open"]


def test_more_streams_are_no_fault():
    busier = lambda time: Conditions(clients=8 if time > 30 else 1)  # noqa: E731
    assert (
        warnings_of(simulated(Scenario(lambda *_: Job(300, 300, 0.8), busier, slots=8, stream_cost=0.4), 120)) == set()
    )


def test_a_client_that_changes_the_start_of_its_prompt():
    log = log_of(*(GOOD | {"prompt": 4000 + 400 * turn} for turn in range(7)))
    assert only(summary_of(log), "prompt_reprocessing")["evidence"]["seconds_lost"] > 20


@pytest.mark.parametrize(
    ("lines", "kind", "words"),
    [
        (
            [
                "srv load_model: initializing, n_slots = 32, n_ctx_slot = 2048, kv_unified = 'false'",
                "srv send_error: task id = 6, error: request (2500 tokens) "
                "exceeds the available context size (2048 tokens)",
            ],
            "context_overflow",
            "2,500 tokens, against 2,048 in a slot. -c 65536 is split between --parallel 32",
        ),
        (["ggml-cuda.cu:97: CUDA error: out of memory"], "server_error", "out of memory"),
        (["llama-context.cpp:9: GGML_ASSERT(n > 0) failed"], "server_error", "failed assertion (n > 0)"),
        (["load_tensors: offloaded 40/65 layers to GPU"], "partial_offload", "40 of 65 layers"),
    ],
)
def test_what_a_log_says_outright(lines, kind, words):
    assert words in only(summary_of("".join(f"{stamp(1)} W {line}\n" for line in lines)), kind)["message"]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"power_w": 349, "throttles": ("power",)}, {}),
        ({"limit_w": 230, "power_w": 229.8}, {"power_capped": "warning"}),
        ({"limit_w": 300, "power_w": 240, "throttles": ("power",)}, {"power_capped": "info"}),
        ({"limit_w": 230, "power_w": 24, "load": 0, "throttles": ("power",), "pcie_gen": 1, "pcie_max_gen": 4}, {}),
        ({"throttles": ("thermal",)}, {"thermal_throttle": "warning"}),
        ({"throttles": ("power_brake",)}, {"hardware_slowdown": "critical"}),
        ({"clock_mhz": 510, "power_w": 120}, {"low_clocks": "warning"}),
        ({"memory_used": int(23.8 * GIB)}, {"vram_pressure": "warning"}),
        ({"pcie_gen": 1, "pcie_max_gen": 4}, {"pcie_degraded": "info"}),
        ({"pcie_gen": 1, "pcie_max_gen": 4, "unified": True}, {}),
    ],
)
def test_gpu_states_are_judged_within_ten_seconds(changes, expected):
    summary = (
        on_gpu([BUSY] * 20 + [BUSY._replace(**changes)] * 10)
        if "load" not in changes
        else on_gpu([BUSY._replace(**changes)] * 30)
    )
    assert {finding["kind"]: finding["severity"] for finding in summary["findings"]} == expected


def test_a_blip_is_passed_over_and_a_pause_does_not_flap():
    assert on_gpu([BUSY] * 8 + [BUSY._replace(throttles=("hardware",))] + [BUSY] * 8)["findings"] == []
    capped = BUSY._replace(limit_w=230, power_w=229)
    (finding,) = on_gpu(([capped] * 8 + [capped._replace(load=0, power_w=30)] * 4) * 5)["findings"]
    assert finding["times"] == 1


def test_a_gpu_that_the_server_does_not_use_is_not_judged():
    def add_other(record):
        other = BUSY._replace(index=1, limit_w=230, power_w=229, processes=((1, 5),))
        return record._replace(gpus=(*record.gpus, other)) if isinstance(record, GpuReading) else record

    assert simulated(STEADY, 20, add_other)["findings"] == []


def test_settings_mute_a_kind_and_move_a_threshold():
    log = log_of(*[GOOD] * 5, *[SLOW] * 3)
    assert summary_of(log, parse_settings('mute = ["step_rate_drop"]'))["findings"] == []
    assert summary_of(log, parse_settings("[thresholds]\nstep_rate_drop = 0.5"))["findings"] == []
    assert parse_settings("") == Settings()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('mute = ["power_caped"]', "did you mean 'power_capped'"),
        ("[thresholds]\nacceptance_dorp = 0.3", "did you mean 'acceptance_drop'"),
        ("[thresholds]\nacceptance_drop = 30", "a share from 0 to 1"),
        ("acceptance_drop = 0.3", r"belongs under \[thresholds\]"),
    ],
)
def test_a_wrong_setting_is_named(text, words):
    with pytest.raises(ValueError, match=words):
        parse_settings(text)
