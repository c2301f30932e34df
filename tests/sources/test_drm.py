"""AMD and Intel cards, on sysfs trees that are built here."""

import itertools
import os
import shutil
import struct
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from llmtop.records import GpuReading, Tick
from llmtop.reports.report import summarise
from llmtop.sources.gpus import card_names, intel
from llmtop.sources.gpus.drm import Drm
from llmtop.sources.gpus.sysfs import hides_its_cards, memory_by_card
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
    HWMON + "power1_rated_max": 190_000_000, HWMON + "temp2_input": 70_000, "device/tile0/gt0/freq0/act_freq": 2400,
    "device/tile0/gt0/freq0/throttle/reason_pl1": 1, "device/tile0/gt0/freq0/throttle/reason_thermal": 0,
}  # fmt: skip
I915 = {
    "device/vendor": "0x8086", HWMON + "energy1_input": 0, HWMON + "power1_max": 0, HWMON + "temp1_input": 70_000,
    "gt_act_freq_mhz": 2400, "gt/gt0/throttle_reason_thermal": 1,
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
    expected |= {"memory_free": 4 * GIB}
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
    (gpu,) = drm.read(0, [])
    assert gpu.asleep and gpu.power_w is None
    shutil.rmtree(folder)
    assert drm.read(0, [])[0].lost


@pytest.mark.parametrize(("files", "limit", "kinds"), [(XE, 150, {"power_capped"}), (I915, None, {"thermal_throttle"})])
def test_an_arc_card(files, limit, kinds, monkeypatch):
    monkeypatch.setattr(intel, "monotonic", itertools.count().__next__)
    drm, samples = Drm(), []
    for second in range(10):
        card(files | {HWMON + "energy1_input": (second + 1) * 149_000_000})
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
    run.finish()
    (finding,) = run.tracker.findings()
    verdict = finding.verdict
    assert "grep -i amdgpu" in verdict.next_step and "Xid" not in verdict.next_step


def strix_table(ceiling=2900, **rises):
    at_start = {"prochot": 28, "spl": 1868, "fppt": 92382, "sppt": 257, "core": 1795, "gfx": 0, "soc": 0}
    counts = [count + rises.get(name, 0) for name, count in at_start.items()]
    return struct.pack("<HBB220xH2x7I8x", 264, 3, 0, ceiling, *counts)


def instinct_table(revision, cycles, power=0, hbm=0):
    bandwidth = b"" if revision == 6 else struct.pack("<Q", 5300)
    counters = struct.pack("<16x6I", cycles, 0, power, 0, 0, hbm)
    return struct.pack("<HBB12x", 1664, 1, revision) + bandwidth + counters


def throttles_of(*tables):
    drm = Drm()
    found = []
    for table in tables:
        card(AMD | {"device/gpu_metrics": table, "device/pp_dpm_sclk": "0: 600Mhz\n1: 2900Mhz"})
        found.append(drm.read(0, [])[0].throttles)
    return found


@pytest.mark.parametrize(
    ("table", "throttles"),
    [
        (strix_table(), ()),
        (strix_table(fppt=300), ("power",)),
        (strix_table(gfx=300, spl=5), ("power", "thermal")),
        (strix_table(prochot=300), ("hardware_thermal",)),
        (strix_table(core=300), ()),
        (strix_table(ceiling=1400, core=300), ("thermal",)),
        (strix_table(fppt=-92000), None),
        (strix_table()[:200], None),
    ],
    ids=["still", "power", "heat", "prochot", "hot CPU", "hot CPU holds the GPU", "reset", "cut short"],
)
def test_a_strix_apus_counters_count_by_their_rise(table, throttles):
    assert throttles_of(strix_table(), table) == [None, throttles]


@pytest.mark.parametrize("revision", [6, 7, 8])
def test_an_mi300s_counters_count_by_their_share_of_its_cycles(revision):
    counts = [(1000, 900, 0), (2000, 1800, 3), (3000, 1800, 700), (3000, 1800, 700)]
    assert throttles_of(*(instinct_table(revision, *one) for one in counts)) == [None, ("power",), ("thermal",), None]
    assert Drm().read(0, [])[0].peak_bytes_per_s == (None if revision == 6 else 5.3e12)


@pytest.mark.parametrize(("bits", "throttles"), [(1 << 5, ("power",)), (1 << 32, ("thermal",)), (1 << 33, ())])
def test_an_older_apus_bits(bits, throttles):
    assert throttles_of(struct.pack("<HBB116xQ", 128, 2, 2, bits)) == [throttles]


def test_a_hot_strix_apu_is_a_finding():
    drm = Drm()
    samples = []
    for second in range(10):
        card(AMD | {"device/gpu_metrics": strix_table(gfx=800 * second)})
        samples.append(drm.read(0, []))
    assert warnings_after(samples) == {"thermal_throttle"}


@pytest.mark.parametrize(("available", "free"), [(100, 4 + 30), (3, 4 + 3)])
def test_an_apu_has_no_more_free_than_the_system(available, free, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=available * GIB))
    card(AMD | {"device/gpu_metrics": strix_table(), "device/mem_info_gtt_used": 2 * GIB})
    assert Drm().read(0, [])[0].memory_free == free * GIB


def test_an_apus_server_holds_system_memory_too_and_rocm_hides_it(tmp_path):
    for folder in ("fd", "fdinfo"):
        (tmp_path / "7" / folder).mkdir(parents=True)
    (tmp_path / "7/fd/3").symlink_to("/dev/dri/renderD128")
    sizes = "drm-resident-gtt:\t20480 MiB\ndrm-memory-gtt:\t20971520 KiB\ndrm-memory-vram:\t1048576 KiB\n"
    (tmp_path / "7/fdinfo/3").write_text(f"drm-client-id:\t1\ndrm-pdev:\tc1\n{sizes}")
    assert memory_by_card([7], tmp_path, unified={"c1"}) == {"c1": ((7, 21 * GIB),)}
    assert memory_by_card([7], tmp_path) == {"c1": ((7, GIB),)}
    assert not hides_its_cards(7, tmp_path)
    (tmp_path / "7/fd/4").symlink_to("/dev/kfd")
    assert hides_its_cards(7, tmp_path)


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"energy1_input": 1, "power1_cap": 190_000_000}, 190),
        ({"energy1_input": 0, "energy2_input": 1, "power1_cap": 190_000_000}, None),
    ],
    ids=["burst limit", "dead channel"],
)
def test_a_b580_gives_its_draw_its_limit_and_its_real_clock(files, limit, monkeypatch):
    monkeypatch.setattr(intel, "monotonic", itertools.count().__next__)
    clocks = {"cur_freq": 2600, "max_freq": 2600, "act_freq": 1200, "rp0_freq": 2850}
    card({"device/vendor": "0x8086"} | {f"device/tile0/gt0/freq0/{name}": mhz for name, mhz in clocks.items()})
    drm = Drm()
    for joules in (100, 250):
        card({HWMON + name: value * joules * 10**6 if "energy" in name else value for name, value in files.items()})
        (gpu,) = drm.read(0, [])
    assert (gpu.power_w, gpu.limit_w, gpu.clock_mhz, gpu.max_clock_mhz) == (150, limit, 1200, 2850)


@pytest.mark.parametrize(
    ("chip", "revision", "name"),
    [
        ("0x7777", "0xc1", "AMD Radeon Next XT"),
        ("0x744c", "0xcc", "AMD Radeon RX 7900 XT"),
        ("0x1586", "0xc1", "AMD Radeon 8060S Graphics"),
        ("0x744c", "0x01", "AMD Radeon RX 7900 XT/7900 XTX"),
        ("0x15bf", "0xdd", "AMD Phoenix1"),
        ("0x1234", "0x00", "AMD 0x1234"),
        ("garbage", "(", "AMD GPU"),
    ],
)
def test_a_cards_name(chip, revision, name, tmp_path, monkeypatch):
    (tmp_path / "amdgpu.ids").write_text("7777,\tC1,\tAMD Radeon Next XT\n1586,\tC1,\tAMD Radeon Graphics\n")
    (tmp_path / "pci.ids").write_text(
        "1002  AMD\n\t15bf  Phoenix1\n# a comment\n\t\t1234 0001  A board\n"
        "\t744c  Navi 31 [Radeon RX 7900 XT/7900 XTX]\n1003  Another\n\t1234  Not a GPU\n"
    )
    monkeypatch.setattr(card_names, "_AMDGPU_IDS", (tmp_path / "missing", tmp_path / "amdgpu.ids"))
    monkeypatch.setattr(card_names, "_PCI_IDS", (tmp_path / "pci.ids",))
    card(AMD | {"device/product_name": "", "device/device": chip, "device/revision": revision})
    assert Drm().read(0, [])[0].name == name
