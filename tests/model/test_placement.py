"""Runs that are slow from the start, because of where the model or its attention is."""

import pytest

from llmtop.records import CacheWidth, GpuReading, ModelHeader, Placement, Reply, Status, ThreadTime
from llmtop.reports.report import summarise
from llmtop_parsers.engines.llama_cpp.flags import SETTINGS
from llmtop_parsers.gpu_metrics import is_integrated_name
from llmtop_parsers.gpu_sample import GpuSample
from tests.model.test_faults import LOADING, OLLAMA, READY, access, finding, request, severity
from tests.support.hosts import GIB, Rig
from tests.support.logs import run_of

PID = 101
RTX = "NVIDIA GeForce RTX 3090"
USING = "llama_model_load_from_file_impl: using device {} ({}) - {} MiB free"
ON_CPU = ["print_info: file size = 8.00 GiB", "load_tensors: CPU_Mapped model buffer size = 8192.00 MiB"]
NO_LAYERS = "load_tensors: offloaded 0/33 layers to GPU"
DENSE = ModelHeader(16 * GIB, 15 * GIB, GIB, False, CacheWidth(8192, 8192))
EXPERTS = DENSE._replace(read_bytes=2 * GIB)
SEVERAL_CORES = {"cpu_s": 6.0, "active_threads": (ThreadTime(1.0, 0.0),) * 6}


def card(held_gib=0.0, *, load=0.2, others_gib=0.0, **changes):
    processes = tuple((pid, round(gib * GIB)) for pid, gib in ((PID, held_gib), (7, others_gib)) if gib)
    used = round((held_gib + others_gib + 0.3) * GIB)
    sample = GpuSample("nvml-0", 0, RTX, memory_used=used, memory_total=24 * GIB, processes=processes, load=load)
    return sample._replace(**changes)


def hidden(held_gib=0.0, **changes):
    return card(held_gib, **changes)._replace(processes=(), processes_hidden=True)


def live(*cards, flags=(), header=DENSE, log=(), **host):
    """Returns the findings of a launch whose log is at the default verbosity."""
    rig = Rig().launch(*flags, log=["srv load_model: initializing, n_slots = 1, n_ctx_slot = 32768", *log])
    rig.records = [one._replace(header=header) if isinstance(one, Placement) else one for one in rig.records]
    rig.serve(10, beside=[GpuReading(0.0, "", cards)], **host)
    return {one["kind"]: one for one in summarise(rig.run())["findings"]}


IGPU = GpuSample("amd-0", 1, "AMD Radeon 780M", unified=True, processes=((PID, 16 * GIB),), load=1.0)


@pytest.mark.parametrize(
    ("cards", "options", "expected", "words"),
    [
        ([card(17.0, load=0.95)], {}, None, ""),
        ([card(17.0)], {}, None, ""),
        ([card(9.0)], {}, "warning", "holds 9.0 GiB of VRAM, and the whole model needs over 16.0 GiB"),
        # The weights alone would fit in what it holds.
        ([card(15.5)], {}, "warning", "Some layers are on the CPU"),
        ([card(15.5)], {"flags": [("--kv-offload", "off")]}, None, ""),
        ([card(9.0, others_gib=12.0)], {}, "warning", "holds 9.0 GiB"),
        ([card(9.0), card(8.0, key="nvml-1", index=1)], {}, None, ""),
        ([card(17.0), card(key="nvml-1", index=1, load=0.0)], {}, None, ""),
        ([hidden(9.0)], {}, "warning", "Some layers are on the CPU"),
        ([hidden(9.0, others_gib=12.0)], {}, None, ""),
        # Managed memory is listed under no process.
        ([card(0.5, load=0.95, memory_used=18 * GIB)], {}, None, ""),
        ([card(9.0)], {"flags": [("--rpc", "#0a1b2c3d")]}, None, ""),
        ([card(9.0, mig=True)], {}, None, ""),
        ([card(9.0, refresh_s=30.0)], {}, None, ""),
        ([card(9.0, unified=True)], {}, None, ""),
        ([card(6.0)], {"header": EXPERTS}, "info", "Experts are on the CPU"),
        ([card(6.0)], {"flags": [("--override-tensor", "ffn=CPU")]}, "info", "on the CPU"),
        ([card(load=0.0)], {}, "warning", f"leaves the {RTX} unused, with 23.7 GiB free"),
        ([card(load=0.15)], {}, "warning", "The whole model is on the CPU"),
        ([hidden(load=0.0)], {}, "warning", "The whole model is on the CPU"),
        ([card(others_gib=22.0, load=0.9)], {}, "info", "has only 1.7 GiB free"),
        ([card(load=0.0)], {"flags": [("CUDA_VISIBLE_DEVICES", "none")]}, "info", "as CUDA_VISIBLE_DEVICES asks"),
        ([card(17.0)], {"flags": [("CUDA_VISIBLE_DEVICES", "none")]}, None, ""),
        ([card(0.5)], {"flags": [("--n-gpu-layers", "0")]}, "info", "as -ngl 0 asks"),
        ([card(load=0.0)], {"flags": [("--device", "none")]}, "info", "as --device none asks"),
        # Its work is on a GPU that cannot be read.
        ([card(load=0.0)], {"cpu_s": 0.2, "active_threads": (ThreadTime(0.2, 0.0),)}, None, ""),
        ([card(load=0.0), IGPU], {}, "warning", "on the integrated AMD Radeon 780M"),
        ([card(load=0.0), IGPU._replace(name="Radeon 8060S Graphics")], {}, None, ""),
        ([IGPU], {}, None, ""),
    ],
)
def test_the_cards_show_where_the_model_is(cards, options, expected, words):
    found = live(*cards, **options).get("partial_offload")
    assert (found and found["severity"]) == expected
    assert not found or words in found["message"]


@pytest.mark.parametrize(("cards", "kept"), [("", "none"), ("-1", "none"), ("0,1", None)])
def test_cuda_visible_devices_is_a_setting_only_where_it_hides_every_card(cards, kept):
    assert SETTINGS.read_environment({"CUDA_VISIBLE_DEVICES": cards}).get("CUDA_VISIBLE_DEVICES") == kept


def test_a_model_that_is_short_of_its_cards_has_no_ceiling():
    assert "below_ceiling" not in live(card(9.0, peak_bytes_per_s=9e14))


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ([USING.format("CUDA0", RTX, 23000), NO_LAYERS, *ON_CPU], "warning"),
        ([USING.format("CUDA0", RTX, 300), NO_LAYERS, *ON_CPU], "warning"),
        ([USING.format("Vulkan0", "Mali-G715", 11000), NO_LAYERS, *ON_CPU], "info"),
        (ON_CPU, None),
        ([NO_LAYERS, *ON_CPU], None),
        (
            [f"  - CUDA0 : {RTX} (24000 MiB, 23000 MiB free)", USING.format("Vulkan0", "AMD Radeon 780M", 9000)],
            "warning",
        ),
        ([f"  - CUDA0 : {RTX} (24000 MiB, 23000 MiB free)", USING.format("CUDA1", "Tesla T4", 9000)], None),
        ([USING.format("Vulkan0", "AMD Radeon 780M", 9000)], None),
        ([f"ggml_vulkan: 1 = {RTX} (NVIDIA) | uma: 0", USING.format("Vulkan0", "AMD Radeon 780M", 9000)], "warning"),
    ],
)
def test_a_log_shows_an_unused_gpu(start, expected):
    assert severity("partial_offload", LOADING, *start, READY, *request(0)) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Intel(R) Iris(R) Xe Graphics", True),
        ("Intel(R) Arc(TM) Graphics", True),
        ("Intel(R) Arc(TM) 140V GPU (16GB)", True),
        ("AMD Radeon(TM) 860M Graphics", True),
        ("AMD Radeon Graphics (RADV RENOIR)", True),
        ("Intel(R) Arc(TM) A770 Graphics", False),
        ("Intel(R) Arc(TM) B580 Graphics", False),
        ("AMD Radeon RX 7600M XT", False),
        ("AMD Radeon Graphics (RADV GFX1151)", False),
        ("AMD Radeon Graphics", False),
        ("Radeon RX Vega", False),
        ("Apple M2", False),
    ],
)
def test_which_gpus_are_integrated(name, expected):
    assert is_integrated_name(name) == expected


CONFIG = OLLAMA + 'routes.go:1802 msg="server config" env="map[OLLAMA_NUM_PARALLEL:1]"'
NO_GPU = OLLAMA + 'types.go:60 msg="inference compute" id=cpu library=cpu compute="" name=cpu description=cpu'
FOUND = OLLAMA + f'types.go:42 msg="inference compute" id=GPU-1 library=CUDA name=CUDA0 description="{RTX}" '
FOUND += 'type=discrete total="24.0 GiB" available="23.0 GiB"'
SKIPPED = OLLAMA + f'llama_server.go:292 msg="skipping CUDA device — not in compiled architectures" device="{RTX}"'


def runner(context, *lines):
    start = OLLAMA + f'server.go:433 msg="starting llama server" cmd="ollama runner --model /a --ctx-size {context}"'
    return [start, *lines, access(10 + context // 1024, 200)]


def placements(*lines):
    found = [one for one in summarise(run_of("\n".join(lines)))["findings"] if one["kind"] == "partial_offload"]
    return {one["launch"]: one["message"] for one in found}


def test_ollamas_gpus_hold_for_each_of_its_launches_until_it_starts_again():
    on_gpu = ["load_tensors: CUDA0 model buffer size = 8192.00 MiB"]
    lines = [CONFIG, FOUND, *runner(1024, *on_gpu), *runner(2048, *ON_CPU), CONFIG, NO_GPU, *runner(4096, *ON_CPU)]
    found = placements(*lines)
    assert list(found) == [1] and RTX in found[1]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["load_tensors: CUDA0 model buffer size = 8192.00 MiB"], ON_CPU),
        ([NO_LAYERS.replace("0/", "33/")], [NO_LAYERS]),
    ],
)
def test_a_reload_that_lands_on_the_cpu_is_a_launch_of_its_own(first, second):
    *again, _ = runner(1024, *second)
    assert list(placements(CONFIG, FOUND, *runner(1024, *first), *again, access(30, 200))) == [1]


def test_a_card_that_ollama_skips_is_dropped_only_if_no_other_library_takes_it():
    assert "dropped" in finding("partial_offload", CONFIG, SKIPPED, NO_GPU, *runner(1024, *ON_CPU))["message"]
    assert "unused" in finding("partial_offload", CONFIG, SKIPPED, FOUND, *runner(1024, *ON_CPU))["message"]


@pytest.mark.parametrize("log", [[], [CONFIG, NO_GPU, *runner(1024, NO_LAYERS, *ON_CPU)]])
def test_ollamas_log_does_not_remove_what_its_routes_show(log):
    run = run_of("\n".join(log))
    body = '{"models": [{"name": "m", "size": 1000, "size_vram": 0}]}'
    run.apply(Status(2e9, "log", "", "http", "ok"))
    run.apply(Reply(2e9, "log", "", "ollama", "/api/ps", body))
    run.finish()
    assert [one["kind"] for one in summarise(run)["findings"]] == ["partial_offload"]


def on_gpu(splits, keys="q4_1", values="q8_0", *, cache="CUDA0", layers="33/33", gpus=1):
    return [
        *(USING.format(f"CUDA{index}", RTX, 23000) for index in range(gpus)),
        f"load_tensors: offloaded {layers} layers to GPU",
        "load_tensors: CUDA0 model buffer size = 8192.00 MiB",
        f"llama_kv_cache: {cache} KV buffer size = 100.00 MiB",
        f"llama_kv_cache: size = 100.00 MiB (4096 cells, 32 layers, 1/1 seqs), K ({keys}): 50.00 MiB, V ({values}): 50",
        f"sched_reserve: {splits}",
    ]


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (on_gpu("graph splits = 66"), "warning"),
        (on_gpu("graph: nodes = 798, splits = 66, input objects = 4"), "warning"),
        (on_gpu("graph (pp bs=512, tg bs=1): nodes = 798 / 790, splits = 70 / 66, input objects = 4 / 4"), "warning"),
        (on_gpu("graph splits = 66 (with bs=512), 2 (with bs=1)"), None),
        (on_gpu("graph splits = 2"), None),
        ([*on_gpu("graph splits = 2"), "sched_reserve: graph splits = 66"], None),
        (on_gpu("graph splits = 66, nodes = 823"), None),
        (on_gpu("graph splits = 17", gpus=8), None),
        (on_gpu("graph splits = 66", layers="20/33"), None),
        (on_gpu("graph splits = 66", "f16", "f16"), None),
        (on_gpu("graph splits = 66", "q8_0", "q8_0"), None),
        (on_gpu("graph splits = 66", "f16", "f16", cache="CPU"), "info"),
    ],
)
def test_graph_splits_show_attention_on_the_cpu(start, expected):
    assert severity("attention_on_cpu", LOADING, *start, READY, *request(0)) == expected


@pytest.mark.parametrize(
    ("types", "load", "host", "is_found"),
    [
        (("q4_1", "q8_0"), 0.1, SEVERAL_CORES, True),
        (("iq4_nl", "iq4_nl"), 0.1, SEVERAL_CORES, True),
        (("q4_1", "q8_0"), 0.9, SEVERAL_CORES, False),
        (("q4_1", "q8_0"), 0.1, {}, False),
        (("q8_0", "q8_0"), 0.1, SEVERAL_CORES, False),
    ],
)
def test_with_no_count_of_splits_a_waiting_gpu_and_rare_types_show_it(types, load, host, is_found):
    flags = zip(("--cache-type-k", "--cache-type-v"), types, strict=True)
    assert ("attention_on_cpu" in live(card(17.0, load=load), flags=flags, **host)) == is_found


THREADS = "system_info: n_threads = {} (n_threads_batch = {}) / 8 | CPU : SSE3 = 1"


@pytest.mark.parametrize(
    ("start", "flag"),
    [
        ([THREADS.format(16, 16)], "--threads"),
        ([THREADS.format(4, 16)], "--threads-batch"),
        (["system info: n_threads = 16, n_threads_batch = 16, total_threads = 8"], "--threads"),
        ([THREADS.format(16, 16), *on_gpu("graph splits = 2", layers="20/33")], "--threads"),
        ([THREADS.format(8, 8)], None),
        ([THREADS.format(16, 16), *on_gpu("graph splits = 2")], None),
    ],
)
def test_a_log_shows_more_threads_than_cpus(start, flag):
    found = finding("cpu_contention", start[0], LOADING, *start[1:], READY, *request(0))
    assert (found and " ".join(found["fix"]["unset"])) == flag
