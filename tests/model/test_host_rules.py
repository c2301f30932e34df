"""What the host's readings are taken to cost, and what they keep the speed rules from blaming."""

import json

import pytest

from llmtop.figures.speed_profile import SpeedProfile
from llmtop.findings.context import ServerContext
from llmtop.findings.settings import Settings
from llmtop.findings.speed.slower import slower_than_earlier_days
from llmtop.findings.speed.usual_day import PastLaunch
from llmtop.model.host.delays import delays_of
from llmtop.records import GpuReading, Program, Status, ThreadTime
from llmtop.reports.report import summarise
from llmtop_parsers.gpu_sample import GpuSample
from tests.support.hosts import GIB, MACHINE, RECORDED, Rig, crowded_out, reading, run_until
from tests.support.tools import warnings_of

LOST = json.loads((RECORDED / "lost.json").read_text())
CARD = GpuSample("0", 0, "RTX", "NVIDIA", load=0.95, power_w=300, limit_w=350, default_limit_w=350, throttles=())
PAGING = {
    "cpu_s": 0.6,
    "system_s": 0.2,
    "active_threads": (ThreadTime(0.6, 0.0),),
    "major_faults": 900,
    "disk_read_bytes": GIB,
    "disk_read_s": 0.5,
    "memory_bytes": 6 * GIB,
    "mapped_bytes": 5 * GIB,
}
FOUR_ON_ONE = {"active_threads": (ThreadTime(0.25, 0.75),) * 4, "allowed_cores": 1, "system_s": 0.12}


def gpu(**changes):
    return [GpuReading(0, "", (CARD._replace(processes_hidden=True, **changes),))]


def findings(rig):
    return {finding["kind"]: finding for finding in summarise(rig.run())["findings"]}


def host_of(rig):
    return summarise(rig.run())["servers"][0]["host"]


@pytest.mark.parametrize("name", LOST)
def test_on_a_real_server_the_cost_is_what_its_clients_lost_and_nothing_else_is_blamed(name):
    (found,) = summarise(run_until(RECORDED / name, 1000))["findings"]
    assert (found["kind"], found["severity"]) == (LOST[name]["kind"], "warning")
    assert found["cost_s"] == pytest.approx(LOST[name]["lost_s"], rel=0.15)


def test_on_a_real_server_a_busy_core_elsewhere_is_no_finding():
    summary = summarise(run_until(RECORDED / "busy-elsewhere.jsonl.gz", 1000))
    assert summary["findings"] == [] and summary["servers"][0]["host"]["busiest_programs"][0]["cores"] > 0.5


def test_on_a_real_server_too_many_threads_are_a_warning_with_a_least_cost_and_no_disturbance():
    summary = summarise(run_until(RECORDED / "four-threads.jsonl.gz", 1000))
    (found,) = summary["findings"]
    assert (found["severity"], found["evidence"]["cause"], found["cost_is_lower_bound"]) == ("warning", "threads", True)
    assert 0 < found["cost_s"] < 2 and summary["servers"][0]["disturbance"] is None


@pytest.mark.parametrize(
    ("threads", "yields", "measured"),
    [
        # Each is a second of a real server with two threads, and the share of its rate that it lost.
        (((0.80, 0.19), (0.37, 0.63)), True, 0.76),
        (((0.70, 0.29), (0.56, 0.44)), True, 0.70),
        (((0.35, 0.64), (0.35, 0.65)), True, 0.67),
        (((0.49, 0.50), (0.49, 0.51)), True, 0.43),
        (((0.49, 0.50), (0.50, 0.50)), False, 0.89),
        (((0.64, 0.34), (0.61, 0.38)), False, 0.87),
        (((0.33, 0.67), (0.33, 0.67)), False, 0.87),
    ],
)
def test_the_waits_of_several_threads_are_priced_by_how_they_meet(threads, yields, measured):
    active = tuple(ThreadTime(*thread) for thread in threads)
    others_s = 2 - sum(thread.ran_s for thread in active)
    found = reading(active_threads=active, threads_yield=yields, allowed_cores=2, others_cpu_s=others_s)
    assert delays_of(found, 1.0, is_first_read=False).lost_s == {"programs": pytest.approx(measured, rel=0.25)}


def test_a_thread_that_serves_http_and_waits_costs_nothing():
    found = reading(active_threads=(ThreadTime(0.98, 0.0), ThreadTime(0.01, 0.6)), others_cpu_s=5.0)
    assert delays_of(found, 1.0, is_first_read=False).lost_s == {}


def test_work_that_passes_between_threads_is_not_too_many_threads():
    rig = Rig().launch().serve(12, active_threads=(ThreadTime(0.5, 0.0),) * 2, allowed_cores=1)
    assert findings(rig) == {}


def test_no_second_has_two_causes():
    threads = (ThreadTime(0.1, 0.7),)
    found = reading(**PAGING | {"active_threads": threads, "others_cpu_s": 7.0, "throttled_s": 0.5, "system_s": 0.6})
    assert sum(delays_of(found, 1.0, is_first_read=False).lost_s.values()) == pytest.approx(1.0)


def test_contention_is_named_from_the_first_request_with_the_program_on_its_cores():
    programs = (Program("ffmpeg", 0.6), Program("blender", 6.0, shares_cores=False))
    rig = (
        Rig()
        .launch()
        .serve(5, 40, **crowded_out(0.6) | {"programs": programs, "allowed_cores": 1, "others_cpu_s": 0.6})
    )
    found = findings(rig)["cpu_contention"]
    assert found["message"] == (
        "Other programs take the server's CPU: it loses ~60% of its time waiting. The busiest: ffmpeg (0.6 cores)."
    )
    assert (found["severity"], found["cost_s"]) == ("warning", pytest.approx(3.0))
    assert host_of(rig)["cpu_wait_s"] == pytest.approx(3.0)


@pytest.mark.parametrize(
    "changes",
    [
        crowded_out(0.1),
        # Sixteen threads that are woken thousands of times a second, on a desktop with cores to spare.
        {"active_threads": (ThreadTime(0.6, 0.05),) * 16, "allowed_cores": 32, "others_cpu_s": 1.5},
        {"others_cpu_s": 7.0, "programs": (Program("cc1plus", 7.0),), "machine": MACHINE._replace(load=40.0)},
        {"swapped_bytes": 2 * GIB, "machine": MACHINE._replace(swap_used_bytes=9 * GIB, swap_in_bytes_per_s=GIB)},
        {"quota_cores": 2.0, "throttled_s": 0.0},
        # It sleeps while a GPU works, and now and then reads a row of its embeddings.
        {"cpu_s": 0.1, "active_threads": (ThreadTime(0.1, 0.0),), "major_faults": 40, "disk_read_s": 0.01},
        # What a system other than Linux gives.
        {"active_threads": None, "major_faults": None, "disk_read_bytes": None, "others_cpu_s": 7.0},
    ],
)
def test_what_does_not_hold_it_up_is_no_finding(changes):
    assert findings(Rig().launch().serve(30, **changes)) == {}


def test_a_short_burst_is_no_finding_and_no_disturbance():
    rig = Rig().launch().serve(10).serve(2, 50, **crowded_out(0.5)).serve(10)
    assert findings(rig) == {} and summarise(rig.run())["servers"][0]["disturbance"] is None


def test_waiting_while_idle_costs_nothing():
    rig = Rig().launch().serve(3)
    for _ in range(20):
        rig.now += 1
        rig.read(**crowded_out(0.6))
    assert findings(rig) == {} and host_of(rig)["cpu_wait_s"] == 0


def test_what_is_not_told_is_unknown():
    host = host_of(Rig().launch().serve(5, active_threads=None, major_faults=None, disk_read_bytes=None))
    assert [host[key] for key in ("cpu_wait_s", "major_faults", "disk_read_bytes", "lost_shares")] == [None] * 4
    assert host["cpu_cores"] == pytest.approx(1.0)
    assert host_of(Rig().launch(host=False).serve(5, host=False)) is None


def test_a_reading_that_two_watches_both_made_counts_once():
    rig = Rig().launch()
    for _ in range(10):
        rig.serve(1, 50, **crowded_out(0.5)).read(time=rig.now + 0.1, **crowded_out(0.5))
    assert findings(rig)["cpu_contention"]["cost_s"] == pytest.approx(5.0)


def test_a_quota_is_told_from_other_programs_though_both_show_as_a_wait():
    threads = (ThreadTime(0.25, 0.75),) * 8
    changes = {"active_threads": threads, "cpu_s": 2.0, "quota_cores": 2.0, "throttled_s": 6.0, "others_cpu_s": 3.0}
    rig = Rig().launch().serve(10, 25, **changes)
    found = findings(rig)["cpu_contention"]
    assert found["message"] == "A CPU quota of 2 cores stops the server for ~75% of its time."
    assert found["next_step"].startswith("Restart with --threads 2: ") and found["cost_s"] == pytest.approx(7.5)


def test_threads_that_spin_on_one_core_are_a_warning_of_unknown_cost():
    found = findings(Rig().launch().serve(6, **FOUR_ON_ONE | {"system_s": 0.0}))["cpu_contention"]
    assert (found["severity"], found["cost_s"]) == ("warning", None)


def test_the_first_read_of_a_model_is_no_paging():
    rig = Rig().launch()
    for second in range(20):
        rig.serve(1, 40, **PAGING | {"memory_bytes": (9 + second) * GIB})
    assert "paging" not in findings(rig)


@pytest.mark.parametrize(
    ("changes", "says", "step", "lacking"),
    [
        ({}, "reads its weights from the disk", "--mlock", None),
        ({"machine": MACHINE._replace(available_bytes=5 * GIB)}, "the machine leaves it 6.0 GiB", "smaller", 2 * GIB),
        ({"memory_limit_bytes": 7 * GIB}, "its limit leaves it 7.0 GiB", "Raise the memory limit", GIB),
        (
            {"swapped_bytes": 2 * GIB, "machine": MACHINE._replace(available_bytes=4 * GIB)},
            "2.0 GiB of it is in swap",
            "smaller",
            3 * GIB,
        ),
    ],
)
def test_paging_says_what_is_lacking_where_that_can_be_told(changes, says, step, lacking):
    found = findings(Rig().launch().serve(3).serve(10, 40, **PAGING | changes))
    assert list(found) == ["paging"] and says in found["paging"]["message"] and step in found["paging"]["next_step"]
    assert found["paging"]["evidence"]["lacking_bytes"] == lacking
    assert found["paging"]["cost_s"] == pytest.approx(6.0, rel=0.05)


def test_the_threshold_is_a_setting():
    rig = Rig().launch().serve(20, 70, **crowded_out(0.3))
    assert warnings_of(summarise(rig.run())) == {"cpu_contention"}
    assert warnings_of(summarise(rig.run(Settings(cpu_contention=0.5)))) == set()


def test_a_drop_that_the_host_explains_is_the_hosts_alone():
    assert list(findings(Rig().launch().serve(10).serve(10, 40, **crowded_out(0.6)))) == ["cpu_contention"]


def test_a_drop_waits_for_the_reading_that_may_explain_it():
    rig = Rig().launch().serve(10).serve(3, 40, host=False)
    assert findings(rig) == {}
    assert "step_rate_drop" in findings(rig.read(seconds=3.0, cpu_s=3.0, active_threads=(ThreadTime(3.0, 0.0),)))


def test_a_drop_is_charged_only_with_what_the_host_leaves():
    found = findings(Rig().launch().serve(10).serve(10, 20, **crowded_out(0.3)))
    assert "The host took ~3" in found["step_rate_drop"]["message"]
    # The client lost four fifths of ten seconds.
    assert found["step_rate_drop"]["cost_s"] + found["cpu_contention"]["cost_s"] == pytest.approx(8.0, rel=0.1)


@pytest.mark.parametrize(
    ("options", "ending"),
    [
        ({}, "Ruled out: other programs on the CPU; a lack of cores; paging."),
        ({"beside": gpu()}, "the GPU's power limit, heat and clocks. llmtop could not see other work on the GPU."),
        ({"active_threads": None}, "could not see waits for the CPU and the disk (only Linux tells those) or the GPU."),
        ({"host": False}, "llmtop could not see the host or the GPU."),
    ],
)
def test_no_cause_says_what_was_ruled_out_and_what_was_not_seen(options, ending):
    rig = Rig().launch(host=options.get("host", True)).serve(10, **options).serve(10, 50, **options)
    message = findings(rig)["step_rate_drop"]["message"]
    assert "No cause was seen." in message and message.endswith(ending)


def two_launches(tokens, first=None, seconds=20, **second):
    rig = Rig().launch(("--cache-ram", "8192")).serve(10, **first or {})
    return rig.launch(("--cache-ram", "8000")).serve(seconds, tokens, **second)


@pytest.mark.parametrize("trouble", [crowded_out(0.6), PAGING, FOUR_ON_ONE])
def test_a_setting_is_not_blamed_for_the_host(trouble):
    found = findings(two_launches(40, **trouble))
    assert len(found) == 1 and "--cache-ram" not in json.dumps(found)


def test_a_setting_is_a_suspect_for_what_the_host_leaves():
    found = findings(two_launches(40, **crowded_out(0.2)))["slower_than_before"]
    assert found["message"].endswith(
        "too little to explain it. Changed since, and so suspect: --cache-ram 8192 → 8000."
    )
    assert found["cost_s"] == pytest.approx(0.4 * 19, rel=0.1)


def test_what_the_host_leaves_of_a_few_seconds_is_not_judged():
    assert list(findings(two_launches(40, seconds=10, **crowded_out(0.2)))) == ["cpu_contention"]
    assert list(findings(two_launches(40, seconds=10))) == ["slower_than_before"]


def test_on_a_real_server_a_flag_is_no_suspect_for_slow_first_seconds_beside_busy_loops():
    (found,) = summarise(run_until(RECORDED / "slow-start.jsonl.gz", 1000))["findings"]
    assert found["kind"] == "cpu_contention"


def test_a_setting_is_no_suspect_for_a_little_more_than_the_host_took():
    assert list(findings(two_launches(26, **crowded_out(0.66)))) == ["cpu_contention"]


def test_a_setting_is_no_suspect_where_only_a_part_of_the_launch_was_disturbed():
    rig = Rig().launch(("--cache-ram", "8192")).serve(10).launch(("--cache-ram", "8000"))
    # Replies this short are not compared.
    assert list(findings(rig.serve(20, 10).serve(20, 45, **crowded_out(0.55)))) == ["cpu_contention"]


def test_a_short_launch_that_was_disturbed_has_a_finding():
    assert findings(Rig().launch().serve(2, 60, **crowded_out(0.4)))["cpu_contention"]["severity"] == "info"


def test_the_share_is_that_of_the_trouble_though_it_begins_and_ends_within_readings():
    rig = Rig().launch().serve(4).serve(1, **crowded_out(0.2)).serve(3, **crowded_out(0.67))
    found = findings(rig.serve(1, **crowded_out(0.1)).serve(3))["cpu_contention"]
    assert found["evidence"]["lost_share"] == pytest.approx(0.67)


def test_paging_costs_as_much_where_the_bytes_read_are_withheld():
    found = findings(Rig().launch().serve(3).serve(10, 40, **PAGING | {"disk_read_bytes": None}))
    assert found["paging"]["cost_s"] == pytest.approx(6.0, rel=0.05)


def test_a_limit_that_both_launches_had_explains_nothing():
    assert "slower_than_before" in findings(two_launches(50, FOUR_ON_ONE, **FOUR_ON_ONE))


@pytest.mark.parametrize(("seconds", "tokens"), [(20, 60), (5, 30)])
def test_blame_from_before_the_host_was_read_is_withdrawn(seconds, tokens):
    rig = Rig().launch(("--cache-ram", "8192"), host=False).serve(10, host=False)
    rig.launch(("--cache-ram", "8000"), host=False).serve(seconds, tokens, host=False)
    assert "not ruled out" in findings(rig)["slower_than_before"]["next_step"]
    assert list(findings(rig.serve(8, 60, **crowded_out(0.4)))) == ["cpu_contention"]


def test_a_hot_gpu_comes_before_a_setting():
    hot = gpu(throttles=("thermal",), temperature_c=91)
    found = findings(two_launches(50, {"beside": gpu()}, beside=hot))["slower_than_before"]
    assert found["evidence"]["cause"] == "thermal_throttle" and "suspect" not in found["message"]
    assert "--cache-ram" not in found["next_step"] and "settings of" not in found["next_step"]


def test_a_power_cap_that_both_launches_had_is_no_cause():
    capped = gpu(limit_w=200, power_w=199)
    found = findings(two_launches(50, {"beside": capped}, beside=capped))
    assert "power_capped" in found and "suspect: --cache-ram" in found["slower_than_before"]["message"]


def test_a_disturbed_launch_is_no_baseline():
    assert "slower_than_before" not in findings(two_launches(40, {"tokens": 70, **crowded_out(0.3)}))
    (server,) = Rig().launch().serve(10, 40).run().session.servers
    for trouble, is_told in (({}, True), (crowded_out(0.3), False)):
        (earlier,) = Rig().launch().serve(10, 70, **trouble).run().session.servers
        stored = SpeedProfile.from_json(json.loads(json.dumps(SpeedProfile.of(earlier.launch).to_json())))
        context = ServerContext(settings=Settings(), server=server, past=[PastLaunch("@1", "today", 1, stored)])
        assert (slower_than_earlier_days(context) is not None) == is_told


@pytest.mark.parametrize(("load", "processor"), [(0.2, "cpu"), (0.8, "gpu")])
def test_with_layers_on_the_cpu_it_says_which_processor_sets_the_pace(load, processor):
    rig = Rig().launch(log=["load_tensors: offloaded 30/49 layers to GPU"]).serve(10, beside=gpu(load=load))
    assert host_of(rig)["bound_by"] == processor
    assert findings(rig)["partial_offload"]["message"].endswith(f"the {processor.upper()} set the pace.")


def test_which_processor_sets_the_pace_is_said_only_of_work_on_the_cpu():
    several = {"cpu_s": 6.0, "active_threads": (ThreadTime(1.0, 0.0),) * 6}
    no_gpu = [Status(0, "", "", "gpu", "absent")]
    assert host_of(Rig().launch().serve(10, beside=gpu(load=0.3)))["bound_by"] is None
    assert host_of(Rig().launch().serve(10, beside=gpu(load=0.3), **several))["bound_by"] == "cpu"
    assert host_of(Rig().launch().serve(10, beside=no_gpu))["bound_by"] == "cpu"
    assert host_of(Rig().launch().serve(10, beside=no_gpu, active_threads=None))["bound_by"] is None
