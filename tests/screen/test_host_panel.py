"""Where the host stands on the screen, and what it shows."""

import pytest

from llmtop.records import GpuReading, Placement, Status, Tick
from llmtop_parsers.gpu_sample import GpuSample
from tests.support.hosts import BUSY_LOOPS, Rig, crowded_out, run_until
from tests.support.logs import log_of, run_of
from tests.support.screen import Still, showing

SIZES = [(80, 24), (140, 44), (200, 60)]
GPU = [GpuReading(0, "", (GpuSample("0", 0, "RTX", "NVIDIA", load=0.95, power_w=300, processes_hidden=True),))]
NO_GPU = [Status(0, "", "", "gpu", "absent")]


@pytest.mark.parametrize("size", SIZES)
async def test_with_no_gpu_it_has_that_panels_place(size):
    async with showing(Still(Rig().launch().serve(10, beside=NO_GPU).run()), size) as screen:
        assert screen.where("8 Host")[1] == screen.where("1 Decode")[1]
        assert "the CPU sets the pace" in screen.panel("host")


@pytest.mark.parametrize("size", SIZES)
async def test_with_layers_on_the_cpu_it_has_a_panel_beside_the_gpus(size):
    rig = Rig().launch(log=["load_tensors: offloaded 30/49 layers to GPU"]).serve(10, beside=GPU)
    async with showing(Still(rig.run()), size) as screen:
        assert "3 GPU" in screen.text and "the GPU sets the pace" in screen.panel("host")
        await screen.press("4")
        assert "cores" in screen.panel("timeline")


@pytest.mark.parametrize("size", SIZES)
async def test_beside_a_gpu_it_is_one_line_at_most_and_no_lane(size):
    async with showing(Still(Rig().launch().serve(10, beside=GPU).run()), size) as screen:
        assert ("8 host  1.0 of 8 cores · 8.0 GiB in RAM · 20.0 GiB available" in screen.text) == (size != (80, 24))
        assert "8 Host" not in screen.text and "cores" not in screen.panel("timeline")
        assert "7 Requests" in screen.text


@pytest.mark.parametrize("size", SIZES)
async def test_at_fault_it_grows_into_a_panel_and_a_lane_with_the_headlines_figure(size):
    run = Rig().launch().serve(5, beside=GPU).serve(8, 40, beside=GPU, **crowded_out(0.6))
    async with showing(Still(run.serve(1, 50, beside=GPU, **crowded_out(0.5)).run()), size) as screen:
        assert "3 GPU" in screen.text and "8 host" not in screen.text and "SHORT OF CPU" in screen.panel("host")
        assert "lost " in screen.panel("timeline")
        assert all("~60%" in screen.panel(name) for name in ("headline", "host", "timeline"))


@pytest.mark.parametrize("size", SIZES)
async def test_enlarged_it_has_the_threads_and_the_programs(size):
    async with showing(Still(run_until(BUSY_LOOPS, 20)), size) as screen:
        await screen.press("8")
        for words in ("1 of 8 at work", "66% waited", "spinner", "1 of 2 cores"):
            assert words in screen.text


async def test_enlarged_it_has_the_servers_memory_only_once_that_runs_short():
    for swapped in (0, 1 << 30):
        async with showing(Still(Rig().launch().serve(3, swapped_bytes=swapped).run())) as screen:
            await screen.press("8")
            assert ("in swap" in screen.text) == ("The server's memory" in screen.text) == bool(swapped)


async def test_a_programs_name_stays_text():
    name = "[bold]x[/] `y`"
    async with showing(Still(Rig().launch().serve(8, 40, **crowded_out(0.6, name)).run())) as screen:
        assert name in screen.panel("headline") and name in screen.panel("host")


@pytest.mark.parametrize("change", ["silence", "end", "restart"])
async def test_old_figures_are_not_shown_as_present_ones(change):
    rig = Rig().launch().serve(5)
    if change == "restart":
        rig.launch(host=False)
    else:
        rig.records.append(Tick(rig.now + 30) if change == "silence" else Placement(rig.now + 1, "rig", "", True))
    async with showing(Still(rig.run())) as screen:
        assert "process has ended" in screen.panel("host")


async def test_a_saved_log_has_no_host_and_says_why():
    async with showing(Still(run_of(log_of({}, {})))) as screen:
        assert "host" not in screen.text.lower()
        await screen.press("8")
        assert "saved log" in screen.panel("host")
