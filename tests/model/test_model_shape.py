"""A model's shape from its log."""

import gzip
from types import SimpleNamespace

import pytest

from llmtop.findings.settings import Settings
from llmtop.model.memory.logged_sizes import LoggedSizes
from llmtop.model.memory.shape_from_header import shape_of
from llmtop.model.server import Retention
from llmtop.records import CacheWidth, LogEntries, ModelHeader
from llmtop.run import Run
from llmtop_parsers.events import Device, Facts
from llmtop_parsers.log import LogParser
from tests.support.field import FIELD

MIB = 1 << 20
START = "srv    load_model: loading model 'target.gguf'\n"


def launch_of(log):
    run = Run(Settings(), Retention())
    run.apply(LogEntries(0.0, "log", tuple(LogParser().feed(log.split("\n")))))
    return run.session.servers[0].launch


def loading(size=4000, gpu=3900, host=100, free=9000, experts=0, more=""):
    return f"""llama_prepare_model_devices: using device CUDA0 (Tesla T4) (0000:00:04.0) - {free} MiB free
llama_model_loader: loaded meta data with 26 key-value pairs and 70 tensors from m.gguf (version GGUF V3 (latest))
{more}
print_info: file size   = {size}.00 MiB (8.00 BPW)
print_info: n_embd      = 1024
print_info: n_layer     = 16
print_info: n_expert    = {experts}
print_info: model params = {size * MIB / 1e6:.2f} M
print_info: n_vocab     = 102400
load_tensors:   CPU_Mapped model buffer size = {host}.00 MiB
load_tensors:        CUDA0 model buffer size = {gpu}.00 MiB
llama_context:  CUDA_Host  output buffer size =     0.95 MiB
"""


def cache(half_mib, cells=1024, seqs="1/1", kind="f16"):
    sizes = f"K ({kind}): {half_mib}.00 MiB, V ({kind}): {half_mib}.00 MiB"
    return f"llama_kv_cache: size = {2 * half_mib}.00 MiB ( {cells} cells,  16 layers,  {seqs} seqs), {sizes}\n"


def test_a_dry_run_counts_for_nothing_and_a_draft_model_only_takes_memory():
    dry_run = loading(gpu=0, host=0) + cache(64)
    draft = loading(size=500, gpu=450, host=50, free=4000) + cache(4)
    launch = launch_of(START + dry_run + loading() + cache(32) + draft)
    shape = launch.shape
    assert (shape.weights_bytes, shape.weights_read_per_step, shape.cpu_weights_bytes) == (4000 * MIB, 3900 * MIB, 0)
    assert shape.kv_bytes_per_token() == (64 + 8) * 1024
    assert shape.kv_bytes_per_token("q8_0", "q8_0") == (34 + 8) * 1024
    assert shape.kv_bytes_at(1024) == 64 * MIB
    assert launch.loaded.devices == (Device("CUDA0", "Tesla T4", 9000, is_used=True),)


def test_memory_counts_a_projector_and_no_dry_run():
    compute = "sched_reserve:      CUDA0 compute buffer size =  {}.00 MiB\n"
    projector = """clip_ctx: CLIP using CUDA0 backend
load_hparams: model size:         800.00 MiB
alloc_compute_meta:      CUDA0 compute buffer size =   200.00 MiB
"""
    launch = launch_of(
        START + loading(gpu=0, host=0) + compute.format(900) + loading() + compute.format(500) + projector
    )
    assert launch.loaded.memory()["CUDA0"] == {"weights": 4700 * MIB, "compute": 700 * MIB}
    assert launch.shape.weights_read_per_step == 3900 * MIB


@pytest.mark.parametrize(("seqs", "per_token"), [("4/4", 16384), ("4/1", 65536), ("4", 65536)])
def test_cells_are_counted_over_all_streams(seqs, per_token):
    assert launch_of(START + loading() + cache(32, seqs=seqs)).shape.kv_bytes_per_token() == per_token


def test_a_windows_cache_neither_grows_nor_is_read_past_the_window():
    shape = launch_of(START + loading(more="print_info: n_swa = 128") + cache(32) + cache(8, cells=256)).shape
    assert shape.kv_bytes_per_token() == 65536
    assert shape.kv_bytes_at(100) == 200 * 65536
    assert shape.kv_bytes_at(1000) == 1128 * 65536


def test_a_compressed_cache_has_several_tokens_to_a_cell():
    caches = cache(0) + cache(8, cells=256) + cache(4, cells=256)
    shape = launch_of(START + loading(more="print_info: n_swa = 128") + caches).shape
    assert shape.kv_bytes_per_token() == 8192
    assert shape.kv_bytes_at(1024) == 128 * 65536 + 8 * MIB


def test_a_smaller_cache_is_unknown_where_the_log_does_not_say_if_there_is_a_window():
    assert launch_of(START + loading() + cache(32) + cache(8, cells=256)).shape.caches is None


@pytest.mark.parametrize(("gpu", "host"), [(3900, 100), (2300, 1700)])
def test_a_per_layer_table_is_not_read_wherever_it_lies(gpu, host):
    key = "llama_model_loader: - kv  31: gemma4.embedding_length_per_layer_input u32 = 1024"
    shape = launch_of(START + loading(gpu=gpu, host=host, more=key)).shape
    # The tables take 1,700 MiB of the 4,000.
    assert 1000 * MIB < shape.weights_read_per_step <= 2300 * MIB
    assert shape.cpu_weights_bytes == 0


def test_a_cache_type_of_a_fork_is_unknown():
    assert launch_of(START + loading() + cache(32, kind="turbo3")).shape.kv_bytes_per_token() is None


def test_weights_on_the_cpu_leave_out_the_most_that_the_table_can_take():
    assert launch_of(START + loading(gpu=3000, host=1000)).shape.cpu_weights_bytes == 800 * MIB


def test_only_the_active_experts_count_and_without_their_size_it_is_unknown():
    used = "print_info: n_expert_used = 4\n"
    width = "llama_model_loader: - kv  12:   qwen3moe.expert_feed_forward_length u32              = 1024"
    shape = launch_of(START + loading(experts=64, more=used + width)).shape
    assert shape.weights_read_per_step == pytest.approx((3900 - 60 * 16 * 3) * MIB, rel=1e-4)
    assert launch_of(START + loading(experts=64, more=used)).shape.weights_read_per_step is None


@pytest.mark.parametrize(
    ("line", "device"),
    [
        ("  Device 0: Tesla T4, compute capability 7.5, VMM: yes", Device("CUDA0", "Tesla T4")),
        (
            "  Device 1: Radeon Graphics, gfx1151 (0x1151), VMM: no, Wave Size: 32, VRAM: 122880 MiB",
            Device("ROCm1", "Radeon Graphics", None, 122880),
        ),
        ("  - CUDA0   : RTX 3090 (24000 MiB, 23000 MiB free)", Device("CUDA0", "RTX 3090", 23000, 24000)),
        (
            "load: using device Vulkan0 (Radeon (RADV)) - 130 MiB free",
            Device("Vulkan0", "Radeon (RADV)", 130, is_used=True),
        ),
    ],
)
def test_devices(line, device):
    assert launch_of(line + "\n" + START).loaded.devices == (device,)


@pytest.mark.skipif(not FIELD.exists(), reason="the users' runs are not here")
def test_every_users_log_that_lists_its_model_gives_a_whole_shape():
    logs = [gzip.decompress(path.read_bytes())[:100_000].decode(errors="replace") for path in FIELD.glob("*.log.gz")]
    shapes = [launch_of(log).shape for log in logs if "KV buffer size" in log and "file size" in log]
    assert len(shapes) > 80
    for shape in shapes:
        assert 0 < shape.weights_read_per_step <= shape.weights_bytes and shape.kv_bytes_per_token()


@pytest.mark.parametrize(
    ("build", "cache_type", "per_token"),
    [
        ("b9222-9a532ae", "q8_0", 1088),
        ("b11669-Debian", "q8_0", 1568),
        ("b10000", "q8_0", None),
        ("b1-3c585b3", "q8_0", None),
        (None, "f16", 2048),
    ],
)
def test_an_mtp_heads_cache_type_depends_on_the_build(build, cache_type, per_token):
    header = ModelHeader(1000, 1000, 0, False, full=CacheWidth(256, 256), mtp=CacheWidth(256, 256))
    settings = {"--spec-type": "draft-mtp", "--cache-type-k": cache_type, "--cache-type-v": cache_type}
    loaded = SimpleNamespace(logged=LoggedSizes(), facts=Facts(build=build), settings=settings)
    assert shape_of(loaded, header).kv_bytes_per_token() == per_token
