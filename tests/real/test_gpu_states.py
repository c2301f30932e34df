"""Each state of the stand-in GPU driver, watched beside one real llama-server that is kept busy."""

import json
import os
import subprocess

import pytest

from tests.support.screen import watching
from tests.support.tools import LLMTOP, REPOSITORY

pytestmark = pytest.mark.real

STATES = REPOSITORY / "tests/lab/gpu-states"
ONE_HOT = {
    ("hardware_slowdown", 2, "critical"): "for heat, at 420 MHz",
    ("thermal_throttle", 2, "warning"): "95 °C",
}
# By kind, card and severity: words that the message or the next step must have.
EXPECTED = {
    "capped-230w": {("power_capped", 0, "warning"): "-pl 350"},
    "fell-off-the-bus": {("gpu_lost", 1, "critical"): "no longer answers"},
    "full-3060": {("vram_pressure", 0, "warning"): "5.0 MiB of 12 GiB free"},
    "gb10": {},
    "idle-capped": {},
    "laptop-on-battery": {("power_capped", 0, "warning"): "Plug the laptop in"},
    "one-lost": {("gpu_lost", 1, "critical"): "no longer answers"},
    "pcie-stuck": {("pcie_degraded", 0, "info"): "Gen 1 x4"},
    "split-4-one-hot": ONE_HOT,
    "stock-350w": {},
    "thermal": {("thermal_throttle", 0, "warning"): "93 °C"},
    "odd/cap330": {("power_capped", card, "warning"): "sat at its 330 W limit" for card in (0, 1)},
    "odd/foreign": {},
    "odd/gb10stuck": {("low_clocks", 0, "warning"): "unplug"},
    "odd/laptopnolimit": {("power_capped", 0, "warning"): "performance mode"},
    "odd/laptopquiet": {("power_capped", 0, "warning"): "nvidia-powerd"},
    "odd/memstuck": {("low_clocks", 0, "warning"): "810 of 9751 MHz"},
    "odd/mig": {("hardware_slowdown", 0, "critical"): "power-brake"},
    "odd/orin": {},
    "odd/split4b": ONE_HOT,
    "odd/target": {("thermal_throttle", 0, "warning"): "84 °C"},
    "odd/x8": {},
}


def watch(server, name, folder):
    """The server's process is on every card, unless the state says otherwise: its later lines win."""
    state = folder / name.replace("/", "-")
    state.write_text(f"pid {server.process.pid}\n{(STATES / f'{name}.txt').read_text()}")
    command = [*LLMTOP, "report", server.url, "--duration", "12", "--format", "json"]
    environment = os.environ | {"FAKE_NVML": str(state)}
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=environment)


def on_gpus(summary):
    return {
        (found["kind"], int(found["subject"][4:]), found["severity"]): f"{found['message']} {found['next_step']}"
        for found in summary["findings"]
        if found["subject"].startswith("GPU ")
    }


def test_each_state_gives_the_right_finding_or_none(gpu_state, llama_server, tmp_path):
    server = llama_server().ready()
    server.in_background(*[(2000, 5)] * 1000)
    watchers = {name: watch(server, name, tmp_path) for name in EXPECTED}
    try:
        summaries = {name: json.loads(one.communicate(timeout=120)[0]) for name, one in watchers.items()}
    finally:
        for one in watchers.values():
            one.kill()
    found = {name: on_gpus(summary) for name, summary in summaries.items()}
    assert {name: set(found[name]) for name in EXPECTED} == {name: set(EXPECTED[name]) for name in EXPECTED}
    for name, findings in EXPECTED.items():
        for key, words in findings.items():
            assert words in found[name][key], name
    assert "memory may be" not in found["odd/target"]["thermal_throttle", 0, "warning"]
    assert summaries["odd/foreign"]["servers"][0]["rig"]["gpus"] == []
    assert summaries["full-3060"]["gpus"][0]["memory_free_bytes"] == 5 << 20
    assert not summaries["odd/orin"]["gpus"][0]["throttling_known"]


async def test_the_panel_shows_free_memory_without_the_reserve(gpu_state, llama_server):
    server = llama_server().ready()
    gpu_state("full-3060", f"pid {server.process.pid}")
    async with watching(server.url, size=(200, 60)) as screen:
        await screen.shows("5.0 MiB free", "gpu")
