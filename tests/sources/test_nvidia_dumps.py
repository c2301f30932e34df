"""The NVIDIA reader against real cards' dumps, which the stand-in driver replays."""

import pytest

from llmtop.sources.gpus.nvidia import Nvml
from tests.support.nvidia_dumps import FOLDER, MIB, dumps_in

SAME = {
    "power_w": "power_mw", "limit_w": "limit_mw", "default_limit_w": "default_limit_mw", "max_limit_w": "max_limit_mw",
    "temperature_c": "temp", "target_temperature_c": "temp_target", "memory_temperature_c": "temp_memory",
    "clock_mhz": "sm_clock", "max_clock_mhz": "sm_clock_max", "memory_clock_mhz": "mem_clock",
    "max_memory_clock_mhz": "mem_clock_max", "pcie_gen": "pcie_gen", "pcie_max_gen": "pcie_max_gen",
    "pcie_width": "pcie_width", "pcie_max_width": "pcie_max_width",
}  # fmt: skip


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*")), ids=lambda path: path.stem)
def test_the_reader_gives_a_dumps_figures(gpu_state, path):
    dumps = dumps_in(path)
    assert dumps
    for dump in dumps:
        gpu_state(None, *dump.state())
        (gpu,) = Nvml().read().gpus
        said = dump.figures
        assert {field: getattr(gpu, field) for field in SAME} == {field: said[key] for field, key in SAME.items()}
        assert (gpu.name, gpu.mig) == (dump.name, dump.mig)
        assert not (gpu.lost or gpu.unified or gpu.laptop)
        assert (gpu.memory_total, gpu.memory_used) == (said["mem_total"] * MIB, said["mem_used"] * MIB)
        # nvidia-smi rounds each of its four figures.
        assert gpu.memory_free / MIB == pytest.approx(said["mem_free"], abs=2)
        assert gpu.load == (None if said["util"] is None else said["util"] / 100)
        assert gpu.fan == (None if said["fan"] is None else said["fan"] / 100)
        assert dump.reason("sw.power.cap") == (None if gpu.throttles is None else "power" in gpu.throttles)
        if said["temp_margin"]:
            assert gpu.slowdown_c - gpu.temperature_c == said["temp_margin"]
        else:
            assert gpu.slowdown_c == (said["temp_gpu_max"] or said["temp_slowdown"])
        assert path.suffix == ".xml" or None not in (gpu.power_w, gpu.limit_w, gpu.max_limit_w, gpu.slowdown_c)
