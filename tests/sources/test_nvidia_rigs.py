"""NVIDIA rigs other than one healthy desktop card, over the stand-in driver."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from prometheus_client import generate_latest

from llmtop.exporter import Exporter
from llmtop.findings.settings import Settings
from llmtop.model.server import Retention
from llmtop.records import GpuReading
from llmtop.run import Run
from llmtop.sources.gpus import nvidia, nvidia_host, nvidia_xid
from llmtop.sources.gpus.nvidia import Nvml
from llmtop.sources.gpus.remote import RefreshTimer
from llmtop_parsers.gpu_metrics import GAUGES, is_laptop_name, parse_gpus
from tests.support.stand_in import llama_routes
from tests.support.tools import REPOSITORY, llmtop

MIB = 1 << 20
LAPTOP = "name NVIDIA GeForce RTX 4070 Laptop GPU"
DCGM_DEFAULTS = {
    "SM_CLOCK": 420, "MEM_CLOCK": 9501, "MEMORY_TEMP": 0, "GPU_TEMP": 95, "POWER_USAGE": 150, "GPU_UTIL": 99,
    "XID_ERRORS": 79, "FB_FREE": 5, "FB_USED": 11915, "FB_RESERVED": 368,
}  # fmt: skip


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    for module in (nvidia, nvidia_xid):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.fixture
def calls(monkeypatch, tmp_path):
    """What the driver was asked since the last look."""
    path = tmp_path / "calls"
    path.touch()
    monkeypatch.setenv("FAKE_NVML_CALLS", str(path))

    def take():
        asked = path.read_text().split()
        path.write_text("")
        return asked

    return take


def write_sysfs(path, text):
    file = Path(os.environ["LLMTOP_SYSFS"], path)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text + "\n")


def set_power(status, bus=1, control="auto"):
    write_sysfs(f"bus/pci/drivers/nvidia/0000:0{bus}:00.0/power/runtime_status", status)
    write_sysfs(f"bus/pci/drivers/nvidia/0000:0{bus}:00.0/power/control", control)


def first(reader=None):
    return (reader or Nvml()).read().gpus[0]


def dcgm_page(fields, labels=""):
    series = f'{{gpu="0",modelName="NVIDIA A10"{labels}}}'
    return "".join(f"DCGM_FI_DEV_{name}{series} {value}\n" for name, value in fields.items())


def exported(sample):
    run = Run(Settings(), Retention(0, for_screen=False))
    run.apply(GpuReading(1.0, "", (sample,)))
    return generate_latest(Exporter(run)).decode()


def doctor(*arguments):
    return " ".join(llmtop("doctor", *arguments).stdout.split())


def test_free_memory_leaves_out_the_reserve(gpu_state):
    gpu_state("full-3060")
    gpu = first()
    assert (gpu.memory_free, gpu.memory_total - gpu.memory_used) == (5 * MIB, 373 * MIB)


def test_a_card_without_a_handle_is_lost(gpu_state):
    gpu_state("fell-off-the-bus")
    assert [gpu.lost for gpu in Nvml().read().gpus] == [False, True]


@pytest.mark.parametrize("state", ["stock-350w", "gb10", "odd/orin"])
def test_a_card_that_turns_to_unknown_errors_is_lost_until_it_answers(gpu_state, state):
    gpu_state(state)
    reader = Nvml()
    name = first(reader).name
    gpu_state(state, "fail !999", "name !999", "xid 79")
    gpu = first(reader)
    assert (gpu.lost, gpu.name, gpu.xid) == (True, name, (79,))
    gpu_state(state)
    assert not first(reader).lost


@pytest.mark.parametrize("state", ["stock-350w", "odd/orin"])
@pytest.mark.parametrize("key", ["power_mw", "temp", "fan", "mem_total", "pid", "name", "reasons"])
def test_one_unknown_error_loses_no_card(gpu_state, state, key):
    gpu_state(state, f"{key} !999")
    assert not first().lost


def test_xid_errors_stay_a_minute_with_their_card_and_are_never_waited_for(gpu_state, clock, calls):
    gpu_state(None, "count 2")
    reader = Nvml()
    assert [gpu.xid for gpu in reader.read().gpus] == [(), ()]
    for code, expected in ((31, (31,)), (43, (31, 43)), (0, (43,)), (0, ())):
        gpu_state(None, "count 2", f"1.xid {code}")
        assert [gpu.xid for gpu in reader.read().gpus] == [(), expected]
        clock.now += 40
    assert not [call for call in calls() if "blocked" in call]


def test_xid_errors_are_unknown_without_events(gpu_state):
    gpu_state(None, "events !3", "xid 79")
    assert first().xid is None


def test_a_sleeping_card_is_not_touched_until_it_wakes(gpu_state, calls):
    gpu_state("laptop-on-battery")
    set_power("suspended")
    reader = Nvml()
    assert first(reader).asleep and first(reader).asleep and calls() == []
    assert "asleep, and left so" in doctor() and calls() == []
    set_power("active")
    gpu = first(reader)
    assert (gpu.asleep, gpu.laptop, gpu.on_battery, gpu.limit_w) == (False, True, True, 35)


def test_a_sleeping_card_beside_an_awake_one_is_not_polled(gpu_state, calls):
    gpu_state("stock-350w", "count 2")
    set_power("suspended", bus=1)
    set_power("active", bus=2)
    assert [gpu.asleep for gpu in Nvml().read().gpus] == [True, False]
    assert not [call for call in calls() if call.startswith("0.")]


def idle_for(reader, clock, seconds):
    for _ in range(seconds):
        clock.now += 1
        gpu = first(reader)
    return gpu


def test_an_idle_laptop_card_is_let_go_and_found_again(gpu_state, clock, calls):
    gpu_state(None, LAPTOP, "mem_used 0")
    set_power("active")
    reader = Nvml()
    idle_for(reader, clock, 11)
    assert calls()[-1] == "-1.shutdown"
    idle_for(reader, clock, 10)
    set_power("suspended")
    gpu = idle_for(reader, clock, 100)
    assert gpu.asleep and "Laptop" in gpu.name and calls() == []
    set_power("active")
    assert idle_for(reader, clock, 1).power_w == 19.59


def test_a_card_that_will_not_sleep_is_read_again(gpu_state, clock, calls):
    gpu_state(None, LAPTOP, "mem_used 0")
    set_power("active")
    reader = Nvml()
    assert idle_for(reader, clock, 120).power_w == 19.59
    assert calls().count("-1.shutdown") == 1


@pytest.mark.parametrize(
    ("lines", "control"),
    [
        (["mem_used 0"], "auto"),
        ([LAPTOP, "mem_used 0"], "on"),
        ([LAPTOP, "pid 1"], "auto"),
        ([LAPTOP, "pid !3"], "auto"),
        ([LAPTOP, "mem_used 0", "util 20"], "auto"),
    ],
)
def test_a_card_that_could_not_sleep_is_kept(gpu_state, clock, calls, lines, control):
    gpu_state(None, *lines)
    set_power("active", control=control)
    assert not idle_for(Nvml(), clock, 20).asleep and "-1.shutdown" not in calls()


def test_a_laptop_is_known_by_its_cards_name_or_its_chassis(gpu_state):
    assert is_laptop_name("NVIDIA GeForce RTX 2080 with Max-Q Design")
    assert not is_laptop_name("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition")
    gpu_state(None, "name NVIDIA GeForce RTX 2060")
    set_power("active")
    write_sysfs("class/dmi/id/chassis_type", "10")
    assert first().laptop
    write_sysfs("bus/pci/drivers/nvidia/0000:01:00.0/removable", "removable")
    assert not first().laptop


@pytest.mark.parametrize(
    ("release", "contained", "line", "hidden"),
    [
        ("6.8.0", False, "pid 0", False),
        ("6.8.0", False, "pid !3", True),
        ("5.15.167.4-microsoft-standard-WSL2", False, "pid 0", True),
        ("6.8.0", True, "pid 0", True),
        ("6.8.0", True, "pid 99999999", True),
        ("6.8.0", True, "pid 1", False),
    ],
)
def test_when_the_process_list_is_trusted(gpu_state, monkeypatch, release, contained, line, hidden):
    monkeypatch.setattr(nvidia_host.platform, "release", lambda: release)
    monkeypatch.setattr(nvidia_host, "_in_pid_namespace", lambda: contained)
    gpu_state(None, line)
    assert first().processes_hidden == hidden


def test_a_graphics_process_counts_once_and_only_if_it_could_hold_a_model(gpu_state):
    for lines in (["graphics_pid 7"], ["graphics_pid 7", "pid 7"]):
        gpu_state(None, *lines)
        assert first().processes == ((7, 20931 * MIB),)
    gpu_state(None, "graphics_pid 7", f"mem_used {4 * MIB}")
    assert first().processes == ()


def test_a_jetson_has_the_machines_memory(gpu_state):
    gpu_state("odd/orin")
    gpu = first()
    assert gpu.unified and gpu.memory_used + gpu.memory_free == gpu.memory_total


def test_doctor_says_why_a_card_gives_little(gpu_state):
    gpu_state("odd/mig", "count 3", "1.handle !4", "2.name !3")
    said = doctor()
    assert "split by MIG, so the driver gives no load" in said
    assert "✖ GPU 1 It is listed, but gives no reading" in said and "! GPU 2 A card with no name" in said


def test_every_reading_survives_export_and_gpu_url(gpu_state):
    gpu_state("laptop-on-battery", "xid 79", "mig 1", "temp_target 87", "temp_memory 90", "max_limit_mw 140000")
    sample = first()
    expected = sample._replace(key="remote-0", energy_j=None, processes_hidden=True)
    assert parse_gpus(exported(sample), 8) == (expected,)
    assert [field for field, value in sample._asdict().items() if value is None] == ["borrowed_bytes", "refresh_s"]


def test_throttled_time_is_exported_only_where_it_can_be_known(gpu_state):
    gpu_state("stock-350w", "reasons !3")
    page = exported(first())
    assert 'cause="capped"' in page and 'cause="thermal"' not in page and 'cause="slowdown"' not in page


def test_dcgms_default_counters(stand_in):
    (gpu,) = parse_gpus(dcgm_page(DCGM_DEFAULTS), 8)
    assert (gpu.memory_free, gpu.memory_total, gpu.xid, gpu.refresh_s) == (5 * MIB, 12288 * MIB, (79,), 30)
    assert gpu.memory_temperature_c is gpu.throttles is None
    (gpu,) = parse_gpus(dcgm_page(DCGM_DEFAULTS | {"XID_ERRORS": 0, "MEMORY_TEMP": 88}), 8)
    assert (gpu.xid, gpu.memory_temperature_c) == ((), 88)
    said = doctor(stand_in(llama_routes()).url, "--gpu-url", stand_in({"/metrics": dcgm_page(DCGM_DEFAULTS)}).url)
    assert "dcgm-exporter does not give power limit" in said and "driver does not" not in said
    assert "monitoring/dcgm-counters.csv" in said and "-c 1000" in said


def test_dcgms_mig_instances_add_up_only_in_memory():
    fields = {"FB_USED": 100, "FB_FREE": 900, "POWER_USAGE": 295}
    labels = ',GPU_I_ID="1"', ',GPU_I_ID="2",pod="a"', ',GPU_I_ID="2",pod="b"'
    (gpu,) = parse_gpus("".join(dcgm_page(fields, label) for label in labels), 8)
    assert (gpu.mig, gpu.memory_used, gpu.power_w) == (True, 200 * MIB, 295)


def test_the_counters_file_feeds_every_field_that_dcgm_can():
    rows = (REPOSITORY / "monitoring/dcgm-counters.csv").read_text().splitlines()
    names = [row.split(",")[0].removeprefix("DCGM_FI_DEV_") for row in rows if row.startswith("DCGM_FI_DEV_")]
    (gpu,) = parse_gpus(dcgm_page(dict.fromkeys(names, 4)), 8)
    fields = ["throttles", "xid", *(field for field, gauge in GAUGES.items() if gauge.dcgm)]
    assert [field for field in fields if getattr(gpu, field) is None] == []


@pytest.mark.parametrize("interval", [1, 5, 30])
def test_dcgms_interval_is_measured(interval):
    timer = RefreshTimer()
    for second in range(interval - 1, 70):
        (gpu,) = timer.timed(parse_gpus(dcgm_page({"POWER_USAGE": second // interval}), 8), second)
    assert gpu.refresh_s == interval
