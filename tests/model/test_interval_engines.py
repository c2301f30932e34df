"""Requests, failures, queues and costly settings, from the logs of vLLM and SGLang."""

import gzip
import json

import pytest

import llmtop
from llmtop.records import LogEntries, Reply, Status, Tick
from llmtop.reports.report import summarise
from llmtop_parsers.engines import ROUTES
from llmtop_parsers.log import LogParser
from llmtop_parsers.text import model_name
from tests.support.engines import vllm_metrics
from tests.support.logs import log_of, new_run, summary_of
from tests.support.tools import REPOSITORY

ENGINES = REPOSITORY / "tests/data/engines"
COMMIT = "3fa9c1d2" * 5
TOO_LONG = (
    "vllm.exceptions.VLLMValidationError: This model's maximum context length is 8192 tokens. However, you requested "
    "512 output tokens and your prompt contains at least 7681 input tokens, for a total of at least 8193 tokens."
)
NO_MODEL = "ERROR 07-02 09:00:10 [serving.py:208] Error with model error=ErrorInfo(message='The model `SECRET` does not"


def stamp(second):
    return f"09:{second // 60:02}:{second % 60:02}"


def start(args="", config=""):
    head = "INFO 07-02 09:00:00 [core.py:1] "
    return [
        f"{head}non-default args: {{'model': 'org/m'{args}}}",
        f"{head}Initializing a V1 LLM engine (v0.22.1) with config: model='org/m', speculative_config=None{config}",
    ]


def summary(second, prompt=0.0, generated=50.0, running=1, waiting=0, kv=5.0, hits=0.0):
    return (
        f"INFO 07-02 {stamp(second)} [loggers.py:1] Engine 000: Avg prompt throughput: {prompt:.1f} tokens/s, "
        f"Avg generation throughput: {generated:.1f} tokens/s, Running: {running} reqs, Waiting: {waiting} reqs, "
        f"GPU KV cache usage: {kv:.1f}%, Prefix cache hit rate: {hits:.1f}%"
    )


def decode(second, graph="cuda graph: True", running=1):
    return (
        f"[2026-07-02 {stamp(second)}] Decode batch, #running-req: {running}, #token: 90, token usage: 0.10, {graph}, "
        "gen throughput (token/s): 20.00, #queue-req: 0"
    )


def access(status=200, request="POST /v1/chat/completions"):
    return f'INFO:     10.1.2.3:4000 - "{request} HTTP/1.1" {status} Words'


def report_of(lines):
    return summary_of("\n".join(lines) + "\n")


def ends(report):
    totals = report["servers"][0]["totals"]
    return totals["completed"], totals["failed"]


def findings(report):
    return {finding["kind"]: finding for finding in report["findings"]}


def test_only_requests_for_work_count_and_like_lines_are_no_repeats():
    others = ["GET /health", "GET /v1/chat/completions", "POST /tokenize", "POST /v1/messages/count_tokens"]
    work = [access(), access(), access(request="POST /v1/messages?beta=true"), access(request="POST /generate")]
    report = report_of([*work, summary(10), *(access(status, one) for one in others for status in (200, 404))])
    assert (ends(report), report["findings"]) == ((4, 0), [])


def test_with_no_access_lines_the_requests_are_unknown():
    assert ends(report_of([*start(), summary(10)])) == (None, None)


def test_another_programs_access_lines_are_no_servers():
    lines = [f"web  | {access(500)}", f"llm  | {summary(10)}", f"llm  | {access()}", f"web  | {access()}"]
    report = report_of(lines)
    assert (len(report["servers"]), ends(report), report["findings"]) == (1, (1, 0), [])
    assert ends(report_of([access(500), *log_of({}).splitlines(), access(500)])) == (1, 0)


def test_no_address_query_name_or_folder_is_kept():
    config = start()[1].replace("org/m", "/home/SECRET/m")
    lines = [config, access(request="POST /SECRET/v1/completions?key=SECRET"), NO_MODEL, access(404)]
    kept = " ".join(entry.text for entry in LogParser().feed(lines))
    assert "POST /completions 200" in kept
    assert "SECRET" not in kept and "10.1.2.3" not in kept


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([TOO_LONG, access(400)], (0, 1)),
        ([access(400), access(), TOO_LONG], (1, 1)),
        ([TOO_LONG, TOO_LONG, access(400)], (0, 1)),
        ([access(400), TOO_LONG] * 3, (0, 3)),
        ([TOO_LONG], (None, 1)),
        ([access(), TOO_LONG, summary(20), access()], (1, 1)),
    ],
    ids=["reason first", "status first", "chained traceback", "retries", "no access log", "inside a stream"],
)
def test_a_refusal_counts_once(lines, expected):
    report = report_of([*start(), summary(10), *lines, summary(30)])
    (finding,) = report["findings"]
    assert (ends(report), finding["kind"], finding["evidence"]["refused"]) == (
        expected,
        "context_overflow",
        expected[1],
    )


@pytest.mark.parametrize(
    ("error", "sizes"),
    [
        (TOO_LONG, "at least 7,681 tokens and 512 for the reply, against a context of 8,192."),
        (
            "ValueError: This model's maximum context length is 8192 tokens. However, you requested 8203 tokens "
            "(7691 in the messages, 512 in the completion).",
            ": 7,691 tokens and 512 for the reply",
        ),
        (
            "ValueError: This model's maximum context length is 8192 tokens. However, you requested 8000 output tokens "
            "and your prompt contains 78627 characters",
            "over the context of 8,192 tokens",
        ),
        (
            "[http_server] Error: The input (9000 tokens) is longer than the model's context length (8192 tokens).",
            ": 9,000 tokens, against a context of 8,192.",
        ),
    ],
)
def test_each_wording_of_an_overflow_gives_its_sizes(error, sizes):
    (finding,) = report_of([summary(10), error, access(400)])["findings"]
    assert sizes in finding["message"]


@pytest.mark.parametrize(
    ("lines", "severity", "words"),
    [
        ([NO_MODEL, access(404)], "warning", "--served-model-name"),
        ([access(400)], "warning", "HTTP 400"),
        ([access(401)], "info", "API key"),
        (
            ["Input length (9000 tokens) exceeds the maximum allowed length (5000 tokens).", access(400)],
            "warning",
            "KV",
        ),
    ],
)
def test_other_failures_are_named(lines, severity, words):
    report = report_of([*start(), *lines])
    (finding,) = report["findings"]
    assert (ends(report), finding["kind"], finding["severity"]) == ((0, 1), "server_error", severity)
    assert words in finding["message"] + finding["next_step"]


def test_a_failure_stays_with_its_launch():
    report = report_of([*start(), summary(10), access(400), *start(", 'max_num_seqs': 2"), summary(40), access()])
    assert [launch["totals"]["failed"] for launch in report["servers"][0]["launches"]] == [1, 0]
    assert findings(report)["server_error"]["launch"] == 0


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("RuntimeError: shape is invalid", "model failed to load"),
        ("ValueError: To serve at least one request with the models's max seq len (131072), (16 GiB", "out of memory"),
    ],
)
def test_a_vllm_that_fails_to_start_is_critical(error, cause):
    lines = [f"ERROR 07-02 09:00:05 [core.py:708] {words}" for words in ("EngineCore failed to start.", error)]
    found = findings(report_of([*start(), *lines]))["server_error"]
    assert (found["severity"], found["evidence"]["cause"]) == ("critical", cause)
    assert not found["next_step"].startswith("Lower --gpu-memory-utilization")


def test_sglang_out_of_memory_is_named():
    lines = [decode(1), "[2026-07-02 09:00:02] Scheduler hit an exception: Traceback", "torch.OutOfMemoryError: HIP"]
    assert findings(report_of(lines))["server_error"]["evidence"]["cause"] == "out of memory"


def watched(log_by_second, *, with_counters):
    run = new_run()
    parser = LogParser()
    run.apply(Status(0, "s", "", "log", "ok"))
    for second in range(12):
        entries = parser.feed(log_by_second.get(second, []))
        run.apply(LogEntries(second, "s", tuple(entry._replace(time=second) for entry in entries)))
        if with_counters:
            body = ROUTES["vllm"]["/metrics"].scrub(vllm_metrics(40 * second, 60 * second, second))
            run.apply(Reply(second, "s", "", "vllm", "/metrics", body))
        run.apply(Tick(second + 0.5))
    return summarise(run)


def test_counters_add_to_the_log_and_remove_nothing():
    quiet = {0: [*start(), summary(0)]}
    log = quiet | {3: [access(), access(400)], 4: [TOO_LONG], 6: [NO_MODEL, access(404)]}
    alone = watched(log, with_counters=False)
    both = watched(log, with_counters=True)
    assert findings(alone).keys() == findings(both).keys() == {"context_overflow", "server_error"}
    assert findings(both)["server_error"]["evidence"]["requests"] == 1
    assert ends(alone) == (1, 2)
    assert ends(both) == (ends(watched(quiet, with_counters=True))[0], 2)


def test_totals_while_watched_leave_out_earlier_refusals():
    assert ends(watched({0: [*start(), summary(0), access(400)], 5: [access(400)]}, with_counters=True))[1] == 1


def test_the_real_vllm_log_against_what_its_client_was_told():
    (server,) = llmtop.report(ENGINES / "vllm/server.log.gz")["servers"]
    told = json.loads(gzip.decompress((ENGINES / "vllm/truth-record.json.gz").read_bytes()))
    # Before those: a prompt of 27 tokens and six of 25. The cache served 256 tokens of two, and a last prompt had 2.
    processed = sum(one["usage"]["prompt_tokens"] for one in told) + 27 + 6 * 25 - 2 * 256 + 2
    assert server["totals"]["prompt_tokens_estimate"] == pytest.approx(processed, rel=0.01)
    # Ten whole replies, a stream that its client left, and the request that the crash took.
    assert (server["totals"]["completed"], server["totals"]["failed"]) == (11, 1)
    assert server["time"]["busy_s"] == pytest.approx(191, rel=0.1)


def test_a_long_prefill_that_prints_nothing_is_busy():
    lines = [*start(), summary(10, generated=0), summary(70, prompt=9000), summary(80, running=0)]
    assert report_of(lines)["servers"][0]["time"]["busy_s"] == 70


@pytest.mark.parametrize(
    ("args", "running", "prompt", "kv", "cause"),
    [
        (", 'max_num_seqs': 64", [64, 61, 62, 60], 900, 12, "slots"),
        ("", [31, 32, 30, 31], 900, 12, "slots"),
        (", 'max_num_seqs': 4", [4, 3, 3, 3], 90, 12, "slots"),
        (", 'max_num_seqs': 4", [4, 3, 3, 3], 90000, 12, "prefill"),
        (", 'max_num_seqs': 64", [30, 31, 29, 30], 900, 90, "cache"),
        (", 'max_num_seqs': 64", [2, 2, 2, 2], 900, 78, "cache"),
        (", 'max_num_seqs': 4", [0, 0, 0, 0], 0, 0, "admission"),
    ],
)
def test_what_a_queue_waits_for(args, running, prompt, kv, cause):
    lines = [summary(10 * n, prompt, 50 * now + 0.1, now, 40, kv) for n, now in enumerate(running * 3, 1)]
    assert findings(report_of([*start(args), *lines]))["queueing"]["evidence"]["cause"] == cause


@pytest.mark.parametrize(("generated", "is_stuck"), [(0, True), (0.1, False)])
def test_a_full_cache_that_empties_is_a_fault_only_if_no_token_came(generated, is_stuck):
    lines = [summary(10, 900, 0, kv=60), summary(20, 900, 0, kv=98), summary(30, 0, generated, 0, 1, kv=0)]
    assert ("kv_pressure" in findings(report_of(lines))) is is_stuck


@pytest.mark.parametrize(
    ("path", "name"),
    [
        (f"/c/hub/models--org--a--b/snapshots/{COMMIT}/", "org/a--b"),
        (f"C:\\hub\\models--gpt2\\snapshots\\{COMMIT}", "gpt2"),
        (f"/mnt/repo/snapshots/{COMMIT}", "repo"),
        (f"/hub/models--org--a/snapshots/{COMMIT}/a-q4.gguf", "a-q4"),
    ],
)
def test_a_model_in_hugging_faces_cache_keeps_its_name(path, name):
    assert model_name(path) == model_name(name) == name


def sglang_start(args):
    return f"[2026-07-02 09:00:00] server_args=ServerArgs(model_path='org/m', {args})"


@pytest.mark.parametrize(
    ("lines", "is_noted"),
    [
        ([*start(config=", enforce_eager=True, device_config=cuda"), summary(10)], True),
        ([*start(", 'enforce_eager': True"), summary(10)], True),
        ([*start(", 'enforce_eager': True", ", enforce_eager=True, device_config=cpu"), summary(10)], False),
        ([*start(config=", other=Other(enforce_eager=True), enforce_eager=False"), summary(10)], False),
        (start(", 'enforce_eager': True"), False),
        ([sglang_start("device='cuda', disable_cuda_graph=True"), decode(1), decode(3)], True),
        ([sglang_start("device='cpu'"), decode(1, "cuda graph: False"), decode(3, "cuda graph: False")], False),
        ([decode(1, "cuda graph: False"), decode(3, "cuda graph: False")], True),
        ([decode(1, "cuda graph: False", 300), decode(3, "cuda graph: False", 300)], False),
    ],
)
def test_running_without_graphs_is_a_note_on_a_gpu(lines, is_noted):
    found = [(one["kind"], one["severity"]) for one in report_of(lines)["findings"]]
    assert found == [("costly_setting", "info")] * is_noted


@pytest.mark.parametrize(
    ("caching", "thousands", "is_noted"),
    [
        (False, [20, 21, 5, 24, 25, 31], True),
        (True, [20, 21, 5, 24, 25, 31], False),
        (False, [20] * 8, False),
        (False, [4, 8, 16, 32, 64, 128], False),
    ],
    ids=["an agent", "caching on", "equal prompts", "a sweep of depths"],
)
def test_no_prefix_cache_is_a_note_under_a_growing_prompt(caching, thousands, is_noted):
    lines = [summary(10 * n, size * 100) for n, size in enumerate(thousands, 1)]
    report = report_of([*start(config=f", enable_prefix_caching={caching}"), *lines])
    assert ("costly_setting" in findings(report)) is is_noted
    assert ("prefix_cache_misses" in findings(report)) is caching


def test_sglang_without_its_radix_cache_sums_a_prompts_chunks():
    lines = [sglang_start("disable_radix_cache=True")]
    for turn in range(8):
        for chunk in (8192, 1000 * turn + 1):
            lines.append(f"[2026-07-02 {stamp(5 * turn)}] Prefill batch, #new-token: {chunk}, #cached-token: 0")
        lines.append(decode(5 * turn + 3))
    assert "--disable-radix-cache" in findings(report_of(lines))["costly_setting"]["next_step"]


@pytest.mark.parametrize(("hits", "generated", "is_noted"), [(2, 4, True), (80, 4, False), (2, 400, False)])
def test_cache_misses_are_a_note_where_decoding_suffers(hits, generated, is_noted):
    lines = [summary(10 * n, 3000, generated, 6, hits=hits) for n in range(1, 10)]
    assert ("prefix_cache_misses" in findings(report_of(lines))) is is_noted
