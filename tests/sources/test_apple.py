"""Apple silicon, on stand-ins for its programs. Their output has the shape of published samples."""

import json
import time
from types import SimpleNamespace

import psutil
import pytest

from llmtop.figures.bandwidth import peak_by_name
from llmtop.records import GpuReading
from llmtop.reports.report import summarise
from llmtop.sources.gpus import apple
from llmtop.sources.gpus.apple import AppleSilicon
from tests.support.logs import new_run
from tests.support.tools import llmtop, wait_for

REGISTRY = """+-o AGXAcceleratorG15X  <class AGXAcceleratorG15X, id 0x1000004c8, registered, matched, active>
    {
      "PerformanceStatistics" = {"In use system memory (driver)"=0,"Alloc system memory"=5198708736,\
"Tiler Utilization %"=12,"Device Utilization %"=87,"In use system memory"=1226113024}
      "model" = "Apple M3 Max"
    }"""
METRICS = {"temp": {"gpu_temp_avg": 71.5}, "gpu_power": 31.25, "gpu_freq_mhz": 1380, "gpu_active_ratio": 0.97}


@pytest.fixture
def mac(fake_command, tmp_path):
    def set_up(metrics=None, pressure=0, registry=REGISTRY, then="exec sleep 60"):
        fake_command("ioreg", f"echo '{registry}'")
        fake_command("notifyutil", f'echo "$2 {pressure}"')
        if metrics is not None:
            line = metrics if isinstance(metrics, str) else json.dumps(metrics)
            fake_command("macmon", f"echo $$ >> {tmp_path}/macmon.pid; echo '{line}'; {then}")
        return AppleSilicon()

    return set_up


def figures(reader):
    (gpu,) = reader.read().gpus
    return gpu.power_w, gpu.temperature_c, gpu.clock_mhz, gpu.load


def test_ioreg_alone_gives_the_chip_its_load_and_its_memory(mac):
    reader = mac()
    (gpu,) = reader.read().gpus
    assert (gpu.name, gpu.vendor, gpu.memory_used, gpu.unified) == ("Apple M3 Max", "Apple", 5198708736, True)
    assert peak_by_name(gpu.name) == 410e9
    assert figures(reader) == (None, None, None, 0.87)


@pytest.mark.parametrize(
    ("metrics", "expected"),
    [
        (METRICS, (31.25, 71.5, 1380, 0.97)),
        # The second of an older macmon's pair is scaled by the clock, and so is not the load.
        ({"temp": {"gpu_temp_avg": 0.0}, "gpu_power": 0.0, "gpu_usage": [461, 0.02]}, (0.0, None, 461, 0.87)),
        ({"temp": None, "gpu_power": "high", "gpu_freq_mhz": float("inf"), "gpu_usage": 3}, (None, None, None, 0.87)),
        ("[1]", (None, None, None, 0.87)),
        ("Error: no such channel", (None, None, None, 0.87)),
    ],
)
def test_macmon_adds_what_it_knows(mac, metrics, expected):
    assert figures(mac(metrics)) == expected


@pytest.mark.parametrize("then", ["exec sleep 60", "exit 1"])
def test_a_macmon_that_hangs_or_dies_leaves_no_old_figure(mac, monkeypatch, tmp_path, then):
    reader = mac(METRICS, then=then)
    assert figures(reader)[0] == 31.25
    monkeypatch.setattr(apple, "_STALE_S", 0.05)
    time.sleep(0.1)
    assert figures(reader) == figures(reader) == (None, None, None, 0.87)
    assert len((tmp_path / "macmon.pid").read_text().split()) == 1


@pytest.mark.parametrize(
    ("metal", "total_gib", "available_gib", "free"),
    [
        ("echo 12713115648", 16, 10, 12713115648 - 5198708736),
        ("echo 12713115648", 16, 1, 1 << 30),
        ("echo 4000000000", 16, 10, 0),
        ("echo undefined", 24, 20, (16 << 30) - 5198708736),
        ("exit 1", 64, 60, (48 << 30) - 5198708736),
    ],
)
def test_free_memory_is_the_rest_of_metals_working_set(
    mac, fake_command, monkeypatch, metal, total_gib, available_gib, free
):
    fake_command("osascript", metal)
    memory = SimpleNamespace(total=total_gib << 30, available=available_gib << 30)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    assert mac().read().gpus[0].memory_free == free


def test_an_intel_mac_has_no_gpu_that_we_read(mac, tmp_path):
    assert mac(METRICS, registry="+-o IntelAccelerator  <class IntelAccelerator>").read().gpus == ()
    assert not (tmp_path / "macmon.pid").exists()


@pytest.mark.parametrize(
    ("pressure", "throttles"), [(0, ()), (1, ()), (2, ("thermal",)), (3, ("thermal",)), ("", None)]
)
def test_heavy_thermal_pressure_is_a_finding_with_advice_for_a_mac(mac, pressure, throttles):
    gpus = mac(METRICS, pressure).read().gpus
    assert gpus[0].throttles == throttles
    run = new_run()
    for second in range(12):
        run.apply(GpuReading(float(second), "", gpus))
    run.finish()
    findings = [one for one in summarise(run)["findings"] if one["kind"] != "vram_pressure"]
    assert [one["kind"] for one in findings] == (["thermal_throttle"] if throttles else [])
    for finding in findings:
        assert "thermal pressure: 72 °C, at 1380 MHz" in finding["message"]
        assert "High Power mode" in finding["next_step"]


def test_doctor_names_macmon_only_where_it_is_missing_and_leaves_none_running(mac, tmp_path):
    mac()
    said = " ".join(llmtop("doctor").stdout.split())
    assert "Apple M3 Max gives memory, load, throttle reasons." in said
    assert "draw, temperature, clocks. Fix: install macmon" in said
    mac(METRICS)
    said = llmtop("doctor").stdout.partition("GPUs")[2]
    assert "draw, temperature" in said and "!" not in said
    wait_for(lambda: not psutil.pid_exists(int((tmp_path / "macmon.pid").read_text())))
