"""Snapshots of real, idle AMD and Intel cards, from the LACT project. They are not ours to ship."""

import itertools
import tarfile

import pytest

from llmtop.sources.gpus import card_names, intel
from llmtop.sources.gpus.drm import Drm
from tests.sources.test_drm import warnings_after
from tests.support.tools import REPOSITORY, picked

ARCHIVE = REPOSITORY.parent / "shared/public-gpus/sysfs.tar.gz"
pytestmark = pytest.mark.skipif(not ARCHIVE.exists(), reason="the snapshots are not here")

EXPECTED = {
    "a380-i915": {"name": "Intel Arc A380", "limit_w": 55, "default_limit_w": None, "temperature_c": 55},
    "a380-xe": {"name": "Intel Arc A380", "limit_w": 55, "temperature_c": 56, "memory_temperature_c": 54},
    "b580": {"name": "Intel Arc B580", "limit_w": 190, "energy_j": 11031.745544, "memory_temperature_c": 56},
    "b580-6.16": {"name": "Intel Arc B580", "limit_w": None, "energy_j": 29523.753173},
    "phoenix": {"unified": True, "power_w": 3.103, "throttles": None, "memory_total": 35728945152},
    "rx6900xt": {"name": "AMD Radeon RX 6900 XT", "memory_free": 16494817280, "max_memory_clock_mhz": 1000},
    "rx7600s": {"throttles": (), "temperature_c": 54, "memory_temperature_c": 60, "memory_clock_mhz": 96},
    "rx7900xtx": {"limit_w": 290, "max_limit_w": 333, "slowdown_c": 110, "max_memory_clock_mhz": 1249},
    "rx9070xt": {"limit_w": 120, "default_limit_w": 304, "throttles": None},
    "strixpoint": {
        "name": "AMD Radeon 880M Graphics",
        "unified": True,
        "throttles": (),
        "power_w": 9.087,
        "limit_w": None,
        "clock_mhz": 848,
        "max_clock_mhz": 2900,
        "max_memory_clock_mhz": None,
    },
    "vangogh": {"power_w": 3.218, "limit_w": 15, "temperature_c": 56},
}


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sysfs")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    # One snapshot was padded to the 4096 bytes that sysfs claims for each file. A real read ends with the text.
    for path in folder.rglob("*"):
        if path.is_file() and path.name != "gpu_metrics":
            path.write_bytes(path.read_bytes().rstrip(b"\0"))
    return folder


@pytest.fixture(autouse=True)
def fixed_surroundings(monkeypatch):
    monkeypatch.setattr(intel, "monotonic", itertools.count().__next__)
    monkeypatch.setattr(card_names, "_AMDGPU_IDS", ())
    monkeypatch.setattr(card_names, "_PCI_IDS", ())


def test_every_tree_is_tested(trees):
    assert {tree.name for tree in trees.iterdir()} == set(EXPECTED)


@pytest.mark.parametrize("tree", EXPECTED)
def test_an_idle_card_gives_its_figures_and_no_warning(tree, trees, monkeypatch):
    monkeypatch.setenv("LLMTOP_SYSFS", str(trees / tree))
    drm = Drm()
    samples = [drm.read(0, []) for _ in range(10)]
    (gpu,) = samples[-1]
    assert picked(gpu._asdict(), EXPECTED[tree]) == EXPECTED[tree]
    assert warnings_after(samples) == set()


def read_around(change, tree, monkeypatch):
    """The card's reading after `change` has rewritten one of its files, which is then put back."""
    monkeypatch.setenv("LLMTOP_SYSFS", str(tree))
    name, rewrite = change
    (path,) = tree.rglob(name)
    before = path.read_bytes()
    drm = Drm()
    drm.read(0, [])
    path.write_bytes(rewrite(before))
    (gpu,) = drm.read(0, [])
    path.write_bytes(before)
    return gpu


def test_strix_points_fast_power_limit(trees, monkeypatch):
    def throttled(table):
        return table.replace((92382).to_bytes(4, "little"), (93000).to_bytes(4, "little"))

    assert read_around(("gpu_metrics", throttled), trees / "strixpoint", monkeypatch).throttles == ("power",)


@pytest.mark.parametrize(
    ("tree", "counter", "clock", "best"),
    [("b580", 1, None, 2850), ("b580-6.16", 2, 400, 2850), ("a380-xe", 2, None, 2450), ("a380-i915", 1, 600, 2450)],
)
def test_an_arc_card_that_draws_power_gives_its_clocks(tree, counter, clock, best, trees, monkeypatch):
    change = (f"energy{counter}_input", lambda energy: b"%d" % (int(energy) + 120_000_000))
    gpu = read_around(change, trees / tree, monkeypatch)
    assert (round(gpu.power_w), gpu.clock_mhz, gpu.max_clock_mhz, gpu.throttles) == (120, clock, best, ())
