"""Errors, lost text and weights on the CPU, as logs tell of them."""

import pytest

from llmtop_parsers.log import LogParser
from tests.support.logs import log_of, summary_of

LOADING = "srv load_model: loading model 'm.gguf'"
READY = "main: model loaded"
WARMUP_OOM = (
    "ggml_backend_cuda_buffer_type_alloc_buffer: allocating 3912.40 MiB on device 0: cudaMalloc failed: out of memory"
)
METAL_OOM = "error: Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)"
NO_CUDA = "ggml_cuda_init: failed to initialize CUDA: no CUDA-capable device is detected"
OVERRIDES = "llama_model_loader: tensor overrides to CPU are used with mmap enabled"
KV_RETRY = "srv update_slots: failed to find free space in the KV cache, retrying"
OLLAMA = "time=2026-03-02T09:00:02.410Z level=INFO source="


def slots(count, context):
    return f"srv load_model: initializing, n_slots = {count}, n_ctx_slot = {context}, kv_unified = 'false'"


def request(task, *middle, seconds=2, truncated=0, held=299):
    head = f"slot update_slots: id  0 | task {task} | "
    lines = [
        "processing task",
        *middle,
        "prompt eval time = 1000.00 ms / 100 tokens",
        f"eval time = {seconds * 1000}.00 ms / 200 tokens",
        f"stop processing: n_tokens = {held}, truncated = {truncated}",
    ]
    return [head + line for line in lines]


def failure(task, words):
    return f"srv send_error: task id = {task}, error: {words}"


def refusal(task, tokens=2500):
    return failure(task, f"request ({tokens} tokens) exceeds the available context size (2048 tokens)")


def access(second, status, route="/api/chat", took="1m7.5s"):
    return f'[GIN] 2026/03/02 - 09:00:{second} | {status} | {took} |       127.0.0.1 | POST     "{route}"'


def finding(kind, *lines):
    found = [one for one in summary_of("\n".join(lines) + "\n")["findings"] if one["kind"] == kind]
    return found[0] if found else None


def severity(kind, *lines):
    return (finding(kind, *lines) or {}).get("severity")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([LOADING, WARMUP_OOM, READY, *request(0)], "info"),
        ([LOADING, READY, WARMUP_OOM, *request(0)], "info"),
        ([LOADING, READY, METAL_OOM, failure(0, "Compute error."), *request(1)], "warning"),
        ([LOADING, READY, METAL_OOM, failure(0, "Compute error.")], "critical"),
        ([LOADING, WARMUP_OOM], "critical"),
        ([LOADING, WARMUP_OOM, "srv load_model: failed to load model", LOADING, READY, *request(0)], "critical"),
        ([LOADING, READY, "CUDA error: out of memory", LOADING, READY, *request(0)], "critical"),
        ([LOADING, READY, "CUDA error: out of memory", LOADING, WARMUP_OOM, READY, *request(0)], "critical"),
        ([LOADING, READY, "ggml_vulkan: device lost on Vulkan0"], "critical"),
        ([LOADING, READY, "  what():  vk::Device::waitForFences: ErrorDeviceLost"], "critical"),
        ([LOADING, READY, "libc++abi: terminating due to uncaught exception of type std::bad_alloc"], "critical"),
    ],
)
@pytest.mark.parametrize("stamped", [False, True])
def test_only_an_error_that_the_server_did_not_survive_is_critical(lines, expected, stamped):
    if stamped:
        lines = [f"0.{second:02}.000.000 I {line}" for second, line in enumerate(lines, 1)]
    assert severity("server_error", *lines) == expected


def test_a_lost_device_tells_the_time_of_its_request_which_counts_once():
    summary = summary_of(
        "0.10.000.000 I slot launch_slot_: id  0 | task 5 | processing task\n"
        "0.40.000.000 E ggml_vulkan: device lost on Vulkan0\n"
        f"0.40.000.001 E {failure(5, 'decode() failed: vk::Queue::submit: ErrorDeviceLost')}\n"
    )
    totals = summary["servers"][0]["totals"]
    assert (totals["failed"], totals["unmeasured"]) == (1, 0)
    (found,) = summary["findings"]
    assert "had run for ~30.0 s" in found["message"] and found["cost_s"] is None


def test_lost_work_is_a_cost_where_the_busy_time_can_hold_it():
    summary = summary_of(
        log_of({"seconds": 50.0}) + "1.10.000.000 I slot launch_slot_: id  0 | task 5 | processing task\n"
        "1.40.000.000 E ggml_vulkan: device lost on Vulkan0\n"
        f"1.40.000.001 E {failure(5, 'decode() failed: vk::Queue::submit: ErrorDeviceLost')}\n"
    )
    (found,) = summary["findings"]
    assert "had run" not in found["message"] and found["cost_s"] == pytest.approx(30)


def test_cut_replies_are_counted_with_their_time():
    found = finding("context_overflow", slots(1, 300), *request(0, truncated=1), *request(1, truncated=1))
    assert (found["severity"], found["cost_s"]) == ("warning", 6)
    assert found["message"] == "2 replies were cut off at the context limit of 300 tokens."


def test_a_shift_or_a_cut_prompt_is_no_cut_reply():
    assert severity("context_overflow", *request(0, "slot context shift", truncated=1)) == "info"
    assert severity("context_overflow", *request(0, truncated=1, held=150)) is None
    cut = "input truncated, n_ctx = 300, n_keep = 0, n_left = 300, n_prompt_tokens = 100"
    assert finding("context_overflow", *request(0, cut, truncated=1))["message"] == "1 prompt had to be cut."


def test_with_no_stamps_an_incident_ages_by_busy_time_and_costs_once():
    found = finding(
        "context_overflow", *request(0, truncated=1), *request(1, seconds=200), *request(2, truncated=1), *request(3)
    )
    assert (found["times"], found["cost_s"]) == (2, 6)


def test_a_flood_is_counted_whole_and_hides_no_other_incident():
    lines = [refusal(0), *(failure(task, "bad grammar") for task in range(1, 401))]
    assert finding("server_error", *lines)["message"].startswith("400 requests failed")
    assert finding("context_overflow", *lines, refusal(401))["message"].startswith("2 prompts failed to fit")


@pytest.mark.parametrize(
    ("lines", "step"),
    [
        ([slots(1, 2048), refusal(0)], "If there is memory for it, restart with --ctx-size 8192: "),
        ([slots(32, 2048), refusal(0)], "Restart with --kv-unified: a request may then have 65,536 tokens."),
        ([slots(1, 2048), refusal(0, 500000)], "Have the client send shorter prompts, or compact its history sooner."),
        ([slots(2, 2048), refusal(0, 5000)], "If there is memory for it, restart with --ctx-size 24576: "),
        (
            [OLLAMA + 'runner.go:187 msg="truncating input prompt" limit=4096 prompt=13870 keep=4 new=4096'],
            "If the model and the memory allow, give each request 28,672 tokens, with OLLAMA_CONTEXT_LENGTH",
        ),
    ],
)
def test_an_overflow_has_one_step_for_its_engine(lines, step):
    assert finding("context_overflow", *lines)["next_step"].startswith(step)


def test_a_full_cache_warns_only_when_a_request_fails():
    made_room = ["srv try_clear_id: purging slot 1 with 300 tokens", KV_RETRY]
    assert severity("kv_pressure", *made_room, *request(0)) == "info"
    assert severity("kv_pressure", *made_room, failure(0, "Context size has been exceeded.")) == "warning"


def weights(on_cpu, on_gpu):
    return [
        "load_tensors: offloaded 49/49 layers to GPU",
        f"load_tensors: CPU_Mapped model buffer size = {on_cpu}.00 MiB",
        f"load_tensors: CUDA0 model buffer size = {on_gpu}.00 MiB",
    ]


MOE = "print_info: n_expert = 128"
FIT = "common_fit_params: failed to fit params to free device memory: n_gpu_layers already set by user to {}, abort"
ASSIGNED = "sched_reserve: layer 0 is assigned to device {} but Flash Attention is assigned to device {}"


@pytest.mark.parametrize(
    ("start", "seconds", "expected"),
    [
        (["warning: no usable GPU found, --gpu-layers option will be ignored"], 2, "warning"),
        ([NO_CUDA], 2, "warning"),
        ([NO_CUDA, "  - Vulkan0 : Radeon (24000 MiB, 23000 MiB free)"], 2, None),
        ([], 60, None),
        ([ASSIGNED.format("CPU", "CUDA0")], 2, "warning"),
        ([ASSIGNED.format("Vulkan0", "CPU")], 2, None),
        ([FIT.format(14)], 2, "info"),
        ([FIT.format(999)], 2, None),
        ([OVERRIDES], 2, "info"),
        ([MOE, *weights(14000, 3500)], 2, "info"),
        ([MOE, *weights(14000, 3500)], 60, "warning"),
        (["print_info: file size = 17.00 GiB", MOE, *weights(14000, 3500)], 60, "warning"),
        ([MOE, *weights(1100, 11000)], 60, None),
        ([MOE, "print_info: file size = 12.00 GiB", *weights(12000, 11500)], 60, None),
        (["print_info: n_expert = 0", *weights(2000, 2500)], 60, None),
    ],
)
def test_weights_on_the_cpu(start, seconds, expected):
    assert severity("partial_offload", LOADING, *start, READY, *request(0, seconds=seconds)) == expected


def test_experts_on_the_cpu_are_given_in_gib():
    lines = [LOADING, MOE, "print_info: file size = 16.00 GiB", *weights(15000, 4096), READY]
    assert "12.0 of 16.0 GiB" in finding("partial_offload", *lines)["message"]


def test_ollamas_access_log_counts_only_requests_for_text():
    lines = [access(10, 200), access(11, 500), access(12, 499), access(13, 200, "/api/show")]
    totals = summary_of("\n".join(lines) + "\n")["servers"][0]["totals"]
    assert [totals[key] for key in ("completed", "failed", "cancelled", "generated_tokens")] == [1, 1, 1, None]


def test_ollamas_cut_prompts_and_failures_cost_the_time_of_their_answers():
    cut = OLLAMA + 'runner.go:187 msg="truncating input prompt" limit=4096 prompt=13870 keep=4 new=4096'
    lines = [cut, access(10, 200), access(11, 200), access(12, 500, took="3s")]
    assert finding("context_overflow", *lines)["cost_s"] == 67.5
    assert finding("server_error", *lines)["cost_s"] == 3


def test_ollama_on_a_machine_with_no_gpu_is_no_fault():
    compute = OLLAMA + 'types.go:60 msg="inference compute" id=0 library={} compute=""'
    offloaded = OLLAMA + 'ggml.go:502 msg="offloaded 0/37 layers to GPU"'
    assert severity("partial_offload", compute.format("cpu"), offloaded, access(10, 200)) is None
    assert severity("partial_offload", compute.format("CUDA"), offloaded, access(10, 200)) == "info"


def test_ollamas_access_log_adds_nothing_to_a_llama_server_inside():
    lines = [LOADING, READY, access(10, 200), *request(0), access(11, 200)]
    assert summary_of("\n".join(lines) + "\n")["servers"][0]["totals"]["completed"] == 1


@pytest.mark.parametrize(("took", "seconds"), [("1m7.5s", 67.5), ("13.2ms", 0.013), ("900.1µs", 0.001)])
def test_an_access_line_keeps_its_duration_and_not_its_address(took, seconds):
    entry = LogParser().feed([access(10, 200, took=took)])[-1]
    assert entry.event[:2] == (200, seconds)
    assert "127.0.0.1" not in entry.text


def test_a_later_error_that_is_survived_does_not_excuse_a_crash():
    crash = [LOADING, READY, "CUDA error: out of memory", LOADING, READY, *request(0)]
    assert severity("server_error", *crash, LOADING, WARMUP_OOM, READY, *request(0)) == "critical"
