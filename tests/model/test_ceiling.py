"""The bandwidth ceiling and what fits, against figures that can be worked out on paper."""

import io
import re

import pytest

from llmtop.figures.bandwidth import bandwidth_of, peak_by_name
from llmtop.figures.ceiling import StreamDepth, ceiling_of
from llmtop.figures.depth_curves import depth_curves
from llmtop.figures.measuring import measured_servers
from llmtop.findings.settings import Settings
from llmtop.records import GpuReading, LogEntries, Placement, Status, Tick
from llmtop.reports.document import write_text
from llmtop.reports.report import report_of, summarise
from llmtop.reports.tables import report_blocks
from llmtop.ui.panels.decode import decode
from llmtop_parsers.gpu_sample import GpuSample
from llmtop_parsers.log import LogParser
from tests.support.logs import log_of, new_run, run_of, stamp, summary_of
from tests.support.panels import enlarged, view_in

MIB = 1 << 20
GIB = 1 << 30
WEIGHTS_READ = 8192 * MIB
KV_PER_TOKEN = 128 * 1024
T4 = (("Tesla T4", 8192),)


def load_lines(cards=T4, on_cpu=0, free_mib=14000, has_cache=True):
    """A dense model: 8 GiB of layers, a table of 250 MiB, and 8,192 tokens of cache in 1 GiB."""
    lines = [
        *(
            f"llama_model_load: using device CUDA{n} ({name}) (0000:00:04.0) - {free_mib} MiB free"
            for n, (name, _) in enumerate(cards)
        ),
        "llama_model_loader: loaded meta data with 26 key-value pairs and 291 tensors from m.gguf (version GGUF V3)",
        "print_info: file size   = 8442.00 MiB (8.50 BPW)",
        "print_info: n_embd      = 4096",
        "print_info: n_layer     = 32",
        "print_info: n_expert    = 0",
        "print_info: model params = 8.03 B",
        "print_info: n_vocab     = 32000",
        f"load_tensors:   CPU_Mapped model buffer size = {250 + on_cpu:8.2f} MiB",
        *(f"load_tensors:   CUDA{n} model buffer size = {size:8.2f} MiB" for n, (_, size) in enumerate(cards)),
        "llama_context:  CUDA_Host  output buffer size =     0.49 MiB",
        *(f"llama_kv_cache:  CUDA{n} KV buffer size = {size / 8:8.2f} MiB" for n, (_, size) in enumerate(cards)),
        "llama_kv_cache: size = 1024.00 MiB (  8192 cells,  32 layers,  1/1 seqs), "
        "K (f16):  512.00 MiB, V (f16):  512.00 MiB"
        if has_cache
        else "",
        *(f"sched_reserve:  CUDA{n} compute buffer size =   688.00 MiB" for n in range(len(cards))),
        "srv    load_model: initializing, n_slots = 1, n_ctx_slot = 8192",
        "srv  server_run_i: model loaded",
    ]
    return "".join(f"{stamp(0.1)} I {line}\n" for line in lines if line)


def requests(steps_per_s, count=2, **options):
    """Their steps look back over 1,000 tokens on average."""
    return log_of(*[{"prompt": 900, "tokens": 200, "drafted": 0, "seconds": 200 / steps_per_s} | options] * count)


def launch_of(**options):
    return run_of(load_lines(**options)).session.servers[0].launch


def text_of(summary):
    out = io.StringIO()
    write_text(report_blocks(summary, public=False), out)
    return out.getvalue()


def live(log, sample):
    run = new_run()
    run.apply(Status(0, "log", "", "log", "ok"))
    run.apply(Placement(0, "log", "", True, (7,)))
    run.apply(GpuReading(0, "", (sample,)))
    entries = LogParser().feed(log.splitlines())
    for entry in entries:
        run.apply(LogEntries(entry.time, "log", (entry,)))
    run.apply(Tick(entries[-1].time))
    return summarise(run)


@pytest.mark.parametrize(
    ("name", "gigabytes"),
    [
        ("Tesla T4", 320),
        ("NVIDIA GeForce RTX 4090", 1008),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", 576),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", 672),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", 1792),
        ("NVIDIA A100-SXM4-80GB", 2039),
        ("NVIDIA A10", 600),
        ("AMD Radeon RX 7900 XTX (RADV NAVI31)", 960),
        ("Radeon 8060S Graphics (RADV STRIX_HALO)", 256),
        ("AMD Instinct MI60 / MI50", 1024),
        ("Intel(R) Arc(TM) B580 Graphics", 456),
        ("Apple M4 Max", 546),
        ("Apple M4 Ultra", None),
        ("NVIDIA RTX A4000 Laptop GPU", None),
        ("GeForce RTX 2080 with Max-Q Design", None),
        ("NVIDIA T400", None),
        ("AMD Radeon RX 7900 XT/7900 XTX/7900 GRE", None),
        ("Mali-G715", None),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", None),
    ],
)
def test_bandwidth_by_name(name, gigabytes):
    assert peak_by_name(name) == (gigabytes and gigabytes * 1e9)


def test_a_saved_log_gets_a_ceiling():
    summary = summary_of(load_lines() + requests(20))
    server = summary["servers"][0]
    step = WEIGHTS_READ + 1000 * KV_PER_TOKEN
    assert server["model_file"]["bytes_per_step"] == pytest.approx(step, rel=1e-4)
    assert server["model_file"]["kv_bytes_per_token"] == KV_PER_TOKEN
    assert server["ceiling"]["steps_per_s"] == pytest.approx(320e9 / step, rel=1e-4)
    assert server["ceiling"]["share"] == pytest.approx(20 * step / 320e9, rel=0.01)
    assert server["overall"]["bandwidth_share"] == server["ceiling"]["share"]
    assert server["launches"][0]["ceiling"] == server["ceiling"]
    assert "~55% of the ceiling: memory at 320 GB/s allows ~36.7 tok/s" in text_of(summary)
    assert re.search(r"On CUDA0 +[\d.]+ GiB of weights, .* of KV cache", text_of(summary))
    assert summary["findings"] == []


def test_a_ceiling_that_the_run_exceeds_is_unknown():
    run = run_of(load_lines() + requests(60))
    summary = summarise(run)
    server = summary["servers"][0]
    assert (server["ceiling"]["steps_per_s"], server["ceiling"]["share"]) == (None, None)
    assert "unknown: the run is faster than" in enlarged(decode, view_in(run))
    assert "unknown: the run is faster than its sizes" in text_of(summary)


def test_the_plot_draws_no_ceiling_that_the_run_exceeds():
    run = run_of(load_lines() + log_of(*({"prompt": size, "drafted": 0, "seconds": 2.0} for size in (500, 4000))))
    [curve] = depth_curves(measured_servers(run.session)[0], report_of(run).servers[0])
    assert (curve.ceiling, curve.exceeds_ceiling) == ([], True)


def test_a_cache_read_of_more_than_was_allocated_is_unknown():
    ceiling = ceiling_of(launch_of(), [], [StreamDepth(9000)], None)
    assert (ceiling.weights_read_bytes, ceiling.kv_read_bytes) == (WEIGHTS_READ, None)


def test_an_unknown_card_has_sizes_but_no_ceiling():
    server = summary_of(load_lines([("Mali-G715", 8192)]) + requests(20))["servers"][0]
    assert server["model_file"]["bytes_per_step"] > WEIGHTS_READ
    assert server["ceiling"]["steps_per_s"] is None and server["ceiling"]["share"] is None


def test_cards_in_turn_and_side_by_side():
    like = launch_of(cards=[("Tesla T4", 4096)] * 2).loaded
    assert bandwidth_of(like, []).bytes_per_s == 320e9
    like.set_command((("--split-mode", "row"),))
    assert bandwidth_of(like, []).bytes_per_s == 640e9
    unlike = launch_of(cards=[("Tesla T4", 2048), ("RTX 3090", 6144)]).loaded
    assert bandwidth_of(unlike, []).bytes_per_s == pytest.approx(1 / (0.25 / 320e9 + 0.75 / 936e9))


def test_the_driver_goes_before_the_table():
    found = bandwidth_of(launch_of().loaded, [GpuSample("a", 0, "Tesla T4", peak_bytes_per_s=300e9)])
    assert (found.bytes_per_s, found.source) == (300e9, "driver")


def test_streams_share_the_weights_and_each_reads_its_own_cache():
    ceiling = ceiling_of(launch_of(), [], [StreamDepth(1000, 2), StreamDepth(5000, 2)], None)
    assert ceiling.kv_read_bytes == 6000 * KV_PER_TOKEN
    assert ceiling.weights_read_bytes == pytest.approx(WEIGHTS_READ, rel=1e-4)


def test_weights_on_the_cpu_bound_the_rate():
    summary = summary_of(load_lines([("Tesla T4", 5120)], on_cpu=3072) + requests(2))
    assert summary["servers"][0]["ceiling"]["steps_per_s"] is None
    assert "~3.0 GiB of weights are on the CPU, and these bound the rate" in text_of(summary)
    assert "below_ceiling" not in [finding["kind"] for finding in summary["findings"]]


def test_far_below_it_is_only_a_note():
    (finding,) = summary_of(load_lines() + requests(4))["findings"]
    assert (finding["kind"], finding["severity"]) == ("below_ceiling", "info")
    assert "~11%" in finding["message"] and finding["next_step"].startswith("Check in order")
    assert summary_of(load_lines() + requests(4), Settings(frozenset({"below_ceiling"})))["findings"] == []


def test_steps_that_verify_drafts_may_take_longer():
    drafting = requests(4, tokens=400, accepted=200, drafted=300)
    assert summary_of(load_lines() + drafting)["findings"] == []


def test_experts_sized_from_a_log_get_a_ceiling_but_no_note():
    experts = f"n_expert    = 8\n{stamp(0.1)} I print_info: n_expert_used = 2\n{stamp(0.1)} I print_info: n_ff = 2048"
    summary = summary_of(load_lines().replace("n_expert    = 0", experts) + requests(2))
    assert summary["servers"][0]["ceiling"]["share"] < 0.03
    assert summary["findings"] == []


def test_beside_a_warning_it_is_evidence():
    fast = {"prompt": 900, "tokens": 200, "drafted": 0, "seconds": 10}
    findings = summary_of(load_lines() + log_of(*[fast] * 6, *[fast | {"seconds": 60}] * 8))["findings"]
    assert [finding["kind"] for finding in findings] == ["step_rate_drop"]
    assert 0 < findings[0]["evidence"]["ceiling_share"] < 0.55


def test_what_fits_by_a_log():
    summary = summary_of(load_lines() + requests(20))
    fits = summary["servers"][0]["fits"]
    assert fits["free_bytes"] == 4 * GIB and fits["more_context"] == 3 * GIB // KV_PER_TOKEN
    assert fits["more_context_at_q8_0"] == 4 * GIB // (KV_PER_TOKEN * 17 // 32) - 8192
    assert "~53.5k more with -ctk q8_0 -ctv q8_0" in text_of(summary)


def test_a_context_that_fit_cut_down_leaves_no_room_whatever_the_buffers_add_up_to():
    fitted = f"{stamp(0.05)} I fit: context size reduced from 131072 to 8192 -> need 900 MiB less memory in total\n"
    assert summary_of(fitted + load_lines() + requests(20))["servers"][0]["fits"]["more_context"] == 0


def test_the_fullest_card_limits_what_fits():
    fits = summary_of(load_lines([("Tesla T4", 6144), ("Tesla T4", 2048)], free_mib=8368 + 1024) + requests(20))
    assert fits["servers"][0]["fits"]["more_context"] == 8192


def test_what_fits_by_the_driver_leaves_out_its_reserve():
    sample = GpuSample("a", 0, "Tesla T4", memory_used=12 * GIB, memory_total=15 * GIB, memory_free=3 * GIB)
    fits = live(load_lines() + requests(20), sample._replace(processes=((7, 12 * GIB),)))["servers"][0]["fits"]
    assert fits["more_context"] == 16384 and not fits["is_from_log"]


def test_a_mig_instance_has_neither_its_cards_bandwidth_nor_its_free_memory():
    sample = GpuSample("a", 0, "Tesla T4", memory_free=12 * GIB, peak_bytes_per_s=320e9, mig=True)
    server = live(load_lines() + requests(4), sample._replace(processes=((7, GIB),)))["servers"][0]
    assert server["ceiling"]["steps_per_s"] is None and server["fits"]["is_from_log"]


def test_an_unknown_cache_is_unknown():
    summary = summary_of(load_lines(has_cache=False) + requests(20))
    assert summary["servers"][0]["fits"]["more_context"] is None
    assert "More context" not in text_of(summary)


@pytest.mark.parametrize(
    ("free_mib", "words"),
    [(20000, "--ctx-size 40960: "), (14000, "--ctx-size 27648: "), (9950, "would not fit")],
)
def test_the_advice_on_an_overflow_says_whether_it_would_fit(free_mib, words):
    refusal = (
        f"{stamp(1)} I slot launch_slot_: id  0 | task 1 | processing task, is_child = 0\n"
        f"{stamp(1)} E srv    send_error: task id = 1, error: request (20000 tokens) exceeds the available context "
        "size (8192 tokens), try increasing it\n"
        f"{stamp(1)} I slot      release: id  0 | task 1 | stop processing: n_tokens = 0, truncated = 0\n"
    )
    (finding,) = summary_of(load_lines(free_mib=free_mib) + refusal)["findings"]
    assert words in finding["next_step"]
