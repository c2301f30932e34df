"""AMD and Intel cards, on sysfs trees that are built here."""

import itertools
import os
import shutil
import struct
from pathlib import Path

import pytest

from llmtop.findings.gpu import judge_gpu
from llmtop.findings.settings import Settings
from llmtop.records import GpuReading, Tick
from llmtop.reports.data import summarise
from llmtop.sources.gpus import intel
from llmtop.sources.gpus.drm import Drm
from llmtop.sources.gpus.sysfs import memory_by_card
from llmtop_parsers.gpu_sample import GpuSample
from tests.support.logs import new_run
from tests.support.screen import watching
from tests.support.stand_in import llama_routes
from tests.support.tools import picked, warnings_of

GIB, HWMON = 1 << 30, "device/hwmon/hwmon3/"


def throttle_table(bits, version=(1, 3)):
    return struct.pack("<HBB108xQ", 120, *version, bits)


AMD = {
    "device/vendor": "0x1002", "device/product_name": "Radeon RX 7900 XTX", "device/gpu_busy_percent": 99,
    "device/mem_info_vram_used": 20 * GIB, "device/mem_info_vram_total": 24 * GIB, "device/mem_info_gtt_used": 1 << 26,
    "device/mem_info_gtt_total": 32 * GIB, "device/gpu_metrics": throttle_table(1 << 36),
    "device/pp_dpm_sclk": "0: 500Mhz\n1: 2300Mhz *\n2: 2500Mhz", HWMON + "power1_average": 290_000_000,
    HWMON + "power1_cap": 303_000_000, HWMON + "power1_cap_default": 303_000_000, HWMON + "temp1_label": "edge",
    HWMON + "temp1_input": 60_000, HWMON + "temp2_label": "junction", HWMON + "temp2_input": 85_000,
    HWMON + "temp2_crit": 110_000, HWMON + "freq1_input": 2_300_000_000, HWMON + "pwm1": 51,
}  # fmt: skip
XE = {
    "device/vendor": "0x8086", "device/device": "0xe20b", HWMON + "energy1_input": 0, HWMON + "power1_max": 150_000_000,
    HWMON + "power1_rated_max": 190_000_000, HWMON + "temp2_input": 70_000, "device/tile0/gt0/freq0/cur_freq": 2400,
    "device/tile0/gt0/freq0/throttle/reason_pl1": 1, "device/tile0/gt0/freq0/throttle/reason_thermal": 0,
}  # fmt: skip
I915 = {
    "device/vendor": "0x8086", HWMON + "energy1_input": 0, HWMON + "power1_max": 0, HWMON + "temp1_input": 70_000,
    "gt_cur_freq_mhz": 2400, "gt/gt0/throttle_reason_thermal": 1,
}  # fmt: skip


def card(files, name="card0"):
    folder = Path(os.environ["LLMTOP_SYSFS"]) / "class/drm" / name
    for path, value in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(value if isinstance(value, bytes) else f"{value}\n".encode())
    return folder


def warnings_after(samples):
    run = new_run()
    for time, gpus in enumerate(samples):
        run.apply(GpuReading(time, "", gpus))
        run.apply(Tick(time))
    return warnings_of(summarise(run))


def test_an_amd_card():
    card(AMD)
    card({"device/vendor": "0x8086"}, "card1")
    card(AMD, "card0-DP-1")
    (gpu,) = Drm().read(2, [])
    expected = {"index": 2, "power_w": 290, "limit_w": 303, "temperature_c": 85, "slowdown_c": 110, "load": 0.99}
    expected |= {"memory_used": 20 * GIB, "clock_mhz": 2300, "max_clock_mhz": 2500, "fan": 0.2, "throttles": ()}
    assert picked(gpu._asdict(), expected) == expected


@pytest.mark.parametrize(
    ("changes", "kinds"),
    [
        ({}, set()),
        ({HWMON + "power1_cap": 250_000_000, HWMON + "power1_average": 249_000_000}, {"power_capped"}),
        ({HWMON + "temp2_input": 109_000}, {"thermal_throttle"}),
        ({"device/gpu_metrics": throttle_table(1 << 34)}, {"thermal_throttle"}),
        ({"device/gpu_metrics": throttle_table((1 << 64) - 1)}, set()),
        ({"device/gpu_metrics": throttle_table(1 << 34, (1, 4))}, set()),
        ({"device/mem_info_vram_used": 23 * GIB, "device/mem_info_gtt_used": 5 * GIB}, {"vram_pressure"}),
        (
            {
                "device/mem_info_vram_used": 23 * GIB,
                "device/mem_info_gtt_used": 5 * GIB,
                "device/gpu_metrics": throttle_table(0, (3, 0)),
            },
            set(),
        ),
        ({HWMON + "power1_average": "garbage", "device/gpu_metrics": b"\1"}, set()),
    ],
    ids=["well", "capped", "hotspot", "memory heat", "not provided", "other layout", "spill", "apu", "garbage"],
)
def test_amd_findings(changes, kinds):
    card(AMD | changes)
    assert warnings_after([Drm().read(0, [])] * 10) == kinds


def test_a_suspended_card_is_not_read_and_a_removed_one_is_lost():
    folder, drm = card(AMD | {"device/power/runtime_status": "suspended"}), Drm()
    assert drm.read(0, [])[0].power_w is None
    shutil.rmtree(folder)
    assert drm.read(0, [])[0].lost


@pytest.mark.parametrize(("files", "limit", "kinds"), [(XE, 150, {"power_capped"}), (I915, None, {"thermal_throttle"})])
def test_an_arc_card(files, limit, kinds, monkeypatch):
    monkeypatch.setattr(intel, "monotonic", itertools.count().__next__)
    drm, samples = Drm(), []
    for second in range(10):
        card(files | {HWMON + "energy1_input": second * 149_000_000})
        samples.append(drm.read(0, []))
    assert (samples[0][0].power_w, samples[0][0].clock_mhz) == (None, None)
    assert picked(samples[-1][0]._asdict(), ["power_w", "limit_w", "temperature_c", "clock_mhz"]) == {
        "power_w": 149, "limit_w": limit, "temperature_c": 70, "clock_mhz": 2400,
    }  # fmt: skip
    assert warnings_after(samples) == kinds


def test_a_process_is_placed_on_the_cards_where_it_holds_memory(tmp_path):
    for folder in ("fd", "fdinfo"):
        (tmp_path / "7" / folder).mkdir(parents=True)
    for descriptor, (address, kib) in enumerate([("03", 9 << 20), ("03", 9 << 20), ("0c", 12)]):
        (tmp_path / f"7/fd/{descriptor}").symlink_to("/dev/dri/renderD128")
        (tmp_path / f"7/fdinfo/{descriptor}").write_text(
            f"drm-client-id:\t1\ndrm-pdev:\t{address}\ndrm-memory-vram:\t{kib} KiB\n"
        )
    assert memory_by_card([7, 8], tmp_path) == {"03": ((7, 9 * GIB),), "0c": ()}


async def test_three_vendors_share_a_screen(gpu_state, stand_in):
    gpu_state("stock-350w")
    card(AMD)
    card(XE, "card1")
    async with watching(stand_in(llama_routes()).url, size=(200, 60)) as screen:
        await screen.shows("3 GPUs")
        assert all(figure in screen.panel("gpu") for figure in ("349/350", "290/303", "/150"))


def test_a_lost_amd_card_gets_its_own_drivers_advice():
    run = new_run()
    run.apply(GpuReading(1.0, "", (GpuSample("card0", 0, vendor="AMD", lost=True),)))
    (verdict,) = judge_gpu(*run.session.gpus.values(), 1.0, Settings())
    assert "grep -i amdgpu" in verdict.next_step and "Xid" not in verdict.next_step
