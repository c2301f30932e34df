"""The GPU rules beside a simulated server, on rigs other than one desktop card at full load."""

import itertools
from dataclasses import replace

import pytest

from llmtop.figures.gpu import GpuFigures
from llmtop.figures.json_form import from_json
from llmtop.records import GpuReading, Placement, Tick
from llmtop.reports.report import summarise
from llmtop.reports.tables.hardware import gpus_table
from llmtop.simulation import Conditions, Job, Scenario, Simulation
from llmtop_parsers.gpu_sample import GpuSample
from tests.support.logs import new_run

GIB = 1 << 30
MIB = 1 << 20
STEADY = Scenario(lambda rng, time: Job(200, 4000, 0.8), lambda time: Conditions())
OURS = ((4242, GIB),)
CARD = GpuSample(
    "", 0, power_w=150, limit_w=350, default_limit_w=350, load=0.98, clock_mhz=1800, max_clock_mhz=2100,
    memory_used=20 * GIB, memory_total=24 * GIB, throttles=(), temperature_c=70, processes=OURS,
    memory_clock_mhz=9501, max_memory_clock_mhz=9751,
)  # fmt: skip
HOT = {"throttles": ("thermal",), "temperature_c": 93}
QUARTER = {"load": 0.24}
RESTING = {"clock_mhz": 420, "memory_clock_mhz": 810, "pcie_gen": 1, "pcie_max_gen": 4}
LAPTOP = {"laptop": True, "default_limit_w": 80, "max_limit_w": 175}
DCGM = {"throttles": None, "limit_w": None, "default_limit_w": None, "max_clock_mhz": None, "refresh_s": 30.0}
FOREIGN = HOT | {"processes": ((1, GIB),)}


def run_on(cards, scenario=STEADY, seconds=20):
    """`cards` is what differs from CARD on each, or a function of the second that gives that."""
    run = new_run()
    for second, records in enumerate(itertools.islice(Simulation(scenario, seed=1).seconds(), seconds)):
        for record in records:
            if isinstance(record, GpuReading):
                changes = cards(second) if callable(cards) else cards
                samples = (CARD._replace(key=str(index), index=index, **one) for index, one in enumerate(changes))
                record = record._replace(gpus=tuple(samples))
            run.apply(record)
    return run


def found_in(run):
    return {(found["kind"], found["subject"], found["severity"]) for found in summarise(run)["findings"]}


@pytest.mark.parametrize(
    ("cards", "kind", "words"),
    [
        ([QUARTER | HOT, *[QUARTER] * 3], "thermal_throttle", "93 °C"),
        ([{"load": 0.12} | HOT], "thermal_throttle", "93 °C"),
        ([{"load": None, "mig": True, "clock_mhz": 400}], "low_clocks", "400 of 2100"),
        ([QUARTER | {"clock_mhz": 420}, *[QUARTER] * 3], "low_clocks", "420 of 2100"),
        ([{"load": 0.6, "clock_mhz": 420}, {"load": 0.3}], "low_clocks", "-rgc"),
        ([QUARTER | {"memory_clock_mhz": 5001}, *[QUARTER] * 3], "low_clocks", "-rmc"),
        (
            [{"memory_total": 12 * GIB, "memory_used": 11915 * MIB, "memory_free": 5 * MIB}],
            "vram_pressure",
            "--cache-type-k",
        ),
        ([DCGM | {"temperature_c": 95}], "thermal_throttle", "hot enough to throttle"),
        ([{"throttles": None, "temperature_c": 87, "slowdown_c": 87}], "thermal_throttle", "slowdown temperature"),
        ([HOT | {"temperature_c": 84, "slowdown_c": 101, "target_temperature_c": 83}], "thermal_throttle", "target"),
        ([HOT | {"temperature_c": 65, "slowdown_c": 93}], "thermal_throttle", "memory may be"),
        ([{"limit_w": 225, "power_w": 180, "clock_mhz": 1200, "throttles": ("power",)}], "power_capped", "225 W"),
        ([LAPTOP | {"limit_w": 35, "power_w": 35, "on_battery": True}], "power_capped", "Plug the laptop in"),
        ([LAPTOP | {"limit_w": 35, "power_w": 35, "on_weak_supply": True}], "power_capped", "gives too little power"),
        ([LAPTOP | {"limit_w": 80, "power_w": 80}], "power_capped", "nvidia-powerd"),
        ([{"xid": (45, 31)}], "gpu_error", "Xid 31"),
    ],
)
def test_a_fault_is_blamed_on_its_card_alone(cards, kind, words):
    (finding,) = summarise(run_on(cards))["findings"]
    assert (finding["kind"], finding["subject"], finding["severity"]) == (kind, "GPU 0", "warning")
    assert words in f"{finding['message']} {finding['next_step']}"


@pytest.mark.parametrize(
    "cards",
    [
        pytest.param([{"load": 0.15} | RESTING], id="waiting for the CPU"),
        pytest.param([{"load": 0.05} | RESTING, {"load": 0.9}], id="a few layers on a second card"),
        pytest.param([{"load": 0.19} | RESTING, {"load": 0.22}, *[{"load": 0.28}] * 2], id="the least busy rests"),
        pytest.param([{"load": 0.12} | RESTING] * 8, id="eight cards that all rest"),
        pytest.param([{"memory_total": 96 * GIB, "memory_used": 95 * GIB, "memory_free": 900 * MIB}], id="--fit"),
        pytest.param([{"pcie_width": 8, "pcie_max_width": 16}], id="x8 by design"),
        pytest.param([LAPTOP | {"limit_w": 80, "power_w": 80, "max_limit_w": 90}], id="a laptop with little boost"),
        pytest.param([{"processes": ()}, HOT | {"processes": (), "load": 0}], id="a guessed card with no load"),
    ],
)
def test_what_is_no_fault_stays_quiet(cards):
    assert found_in(run_on(cards)) == set()


def test_requests_shorter_than_a_poll_keep_a_card_at_work():
    brief = replace(STEADY, job=lambda rng, time: Job(10, 3, 0.8, pause=0.7), steps_per_s=200)
    assert ("thermal_throttle", "GPU 0", "warning") in found_in(run_on([HOT | {"load": 0.02}], brief))


def test_a_card_is_not_at_work_beside_an_idle_server():
    idle = replace(STEADY, conditions=lambda time: Conditions(clients=0))
    assert found_in(run_on([HOT | QUARTER], idle)) == set()


def test_a_server_on_no_gpu_takes_on_no_findings_or_energy():
    run = run_on([FOREIGN, {"processes": (), "memory_used": 5 * MIB, "load": 0}])
    (server,) = run.session.servers
    assert found_in(run) == set() and run.session.is_on_no_gpu(server)
    assert server.launch.energy.mean_power_w() is None


def test_where_processes_are_hidden_every_card_may_be_the_servers():
    assert found_in(run_on([FOREIGN | {"processes_hidden": True}])) == {("thermal_throttle", "GPU 0", "warning")}


def test_a_server_keeps_its_card_when_it_unloads_but_not_when_it_restarts_on_the_cpu():
    run = run_on(lambda second: [{} if second < 10 else {"processes": (), "memory_used": MIB}, FOREIGN])
    (server,) = run.session.servers
    assert [gpu.sample.index for gpu in run.session.gpus_of(server)] == [0]
    run.apply(Placement(30.0, server.group, "", True, (5000,)))
    assert run.session.gpus_of(server) == []


def test_dynamic_boost_is_no_cap_and_no_power_sweep():
    short = replace(STEADY, job=lambda rng, time: Job(200, 100, 0.8))

    def cards(second):
        watts = (115, 125, 80, 80)[second // 4 % 4]
        return [LAPTOP | {"limit_w": watts, "power_w": watts}]

    run = run_on(cards, short, 60)
    assert found_in(run) == set() and summarise(run)["servers"][0]["by_power_limit"] == []


@pytest.mark.parametrize(
    ("before", "after", "severity"),
    [((), (79,), "critical"), ((79,), (79,), "critical"), ((), (31,), "warning"), ((31,), (31,), "info")],
)
def test_an_xid_is_as_grave_as_its_code_unless_it_may_be_old(before, after, severity):
    run = run_on(lambda second: [DCGM | {"xid": before if second < 5 else after}], seconds=90)
    (finding,) = summarise(run)["findings"]
    assert (finding["kind"], finding["severity"], finding["open"]) == ("gpu_error", severity, severity == "critical")


def test_an_energy_counter_that_is_seldom_refreshed_counts_once():
    run = run_on(lambda second: [DCGM | {"energy_j": 150.0 * 30 * (second // 30)}], seconds=70)
    assert run.session.servers[0].launch.energy.mean_power_w() == pytest.approx(150)


def test_the_report_leaves_out_the_reserve_and_tells_unknown_from_never():
    summary = summarise(run_on(lambda second: [{"memory_free": (3 if second == 5 else 4) * GIB}, DCGM]))
    assert summary["gpus"][0]["memory_free_bytes"] == 4 * GIB
    rows = gpus_table([from_json(GpuFigures, gpu) for gpu in summary["gpus"]]).rows
    assert [(row[3], row[5]) for row in rows] == [("3.0 GiB", "never"), ("4.0 GiB", "unknown")]


def test_advice_on_full_memory_names_the_flags_of_the_servers_own_engine():
    run = run_on([{"memory_free": MIB}])
    run.session.servers[0].engine = "vllm"
    run.apply(GpuReading(20.5, "", (CARD._replace(key="0", memory_free=MIB),)))
    run.apply(Tick(20.5))
    assert "--gpu-memory-utilization" in summarise(run)["findings"][0]["next_step"]
