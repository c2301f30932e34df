"""Captures of real servers of each engine, against what their clients were told."""

import gzip
import io
import json

import pytest

import llmtop
from llmtop.exporter import Exporter
from llmtop.records import LogEntries, Reply, Status, Tick
from llmtop.reports.output import write_report
from llmtop.reports.report import summarise
from llmtop.snapshot import snapshot_of
from llmtop_parsers.command import parse_command
from llmtop_parsers.engines import ROUTES
from llmtop_parsers.log import LogParser
from tests.support.logs import log_of, new_run, request_lines, summary_of
from tests.support.tools import REPOSITORY, picked

ENGINES = REPOSITORY / "tests/data/engines"
OLLAMA = "time=2026-08-20T10:00:{:02}.000Z level=INFO source={}.go:1 msg={}"
KOBOLDCPP = "CtxLimit:1490/16384, Amt:90/400, Init:0.02s, Process:1.00s (1400.00T/s), Generate:2.00s (45.00T/s)"


def text_of(name):
    return gzip.decompress((ENGINES / f"{name}.gz").read_bytes()).decode()


def report_of(name):
    return llmtop.report(ENGINES / f"{name}.gz")


def words_of(report):
    text = io.StringIO()
    write_report(report, "text", text)
    return " ".join(text.getvalue().split())


def severities(report):
    return {finding["kind"]: finding["severity"] for finding in report["findings"]}


def scraped(name):
    engine = name.partition("/")[0]
    run = new_run()
    run.apply(Reply(0, "s", "", engine, "/metrics", ROUTES[engine]["/metrics"].scrub(text_of(name))))
    return run


def followed(lines):
    run = new_run()
    run.apply(Status(0, "s", "", "log", "ok"))
    run.apply(LogEntries(0, "s", tuple(LogParser().feed(lines))))
    run.apply(Tick((run.session.servers[0].now or 0) + 5))
    return run


def exported(run):
    return {sample.name: sample.value for family in Exporter(run).collect() for sample in family.samples}


@pytest.mark.parametrize(
    ("capture", "truth"),
    [
        ("vllm/record.jsonl", "vllm/truth-record.json"),
        ("sglang/record.jsonl", "sglang/truth-record.json"),
        ("sglang/record-url.jsonl", "sglang/truth-url.json"),
        ("llama-swap/run.jsonl", "llama-swap/truth.json"),
        ("llama-swap-crash/run.jsonl", "llama-swap-crash/truth.json"),
        ("llama-swap-crash/server.log", "llama-swap-crash/truth.json"),
        ("b11669/server.log", "b11669/truth.json"),
        ("b11669-router/server.log", "b11669-router/truth.json"),
        ("b11669-router/run.jsonl", "b11669-router/truth.json"),
    ],
)
def test_totals_are_what_the_client_was_told(capture, truth):
    replies = json.loads(text_of(truth))
    totals = [server["totals"] for server in report_of(capture)["servers"]]

    def total(*keys):
        return sum(one[key] or 0 for one in totals for key in keys)

    assert total("completed") == len(replies)
    assert total("generated_tokens") == sum(reply["usage"]["completion_tokens"] for reply in replies)
    prompt_tokens = total("prompt_tokens_processed", "prompt_tokens_cached")
    assert prompt_tokens == sum(reply["usage"]["prompt_tokens"] for reply in replies)
    if replies[0]["timings"]:
        assert total("draft_accepted") == sum(reply["timings"].get("draft_n_accepted", 0) for reply in replies)


@pytest.mark.parametrize(
    "path", sorted(ENGINES.glob("*/*.jsonl.gz")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_recordings_of_format_1_open_whole(path):
    report = llmtop.report(path)
    assert report["notices"] == []
    assert any(server["totals"]["generated_tokens"] for server in report["servers"])


def test_llama_swaps_own_log_with_its_backends_lines():
    """The client's record ends where a broken model is asked for."""
    replies = json.loads(text_of("llama-swap-both/truth.json"))
    (server,) = summary_of(text_of("llama-swap-both/server.log").partition("starting broken failed")[0])["servers"]
    assert server["totals"]["completed"] == len(replies)
    assert server["totals"]["generated_tokens"] == sum(reply["usage"]["completion_tokens"] for reply in replies)


@pytest.mark.parametrize("capture", ["llama-swap-crash/run.jsonl", "llama-swap-crash/server.log"])
def test_a_backend_killed_under_llama_swap_fails_its_request(capture):
    report = report_of(capture)
    assert [request["status"] for request in report["servers"][0]["requests"]] == ["completed", "failed"]
    assert severities(report) == {"server_error": "critical"}


@pytest.mark.parametrize("capture", ["llama-swap/run.jsonl", "b11669-router/run.jsonl"])
def test_an_orderly_unload_is_no_crash(capture):
    assert "server_error" not in severities(report_of(capture))


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_killed_worker_is_critical_from_the_log_alone(engine):
    assert severities(report_of(f"{engine}/server.log"))["server_error"] == "critical"


def test_an_aborted_request_is_not_completed_on_sglang():
    (server,) = summarise(scraped("sglang/metrics-4-after-cancel.txt"))["servers"]
    assert picked(server["totals"], ["completed", "cancelled"]) == {"completed": 10, "cancelled": 1}


def test_vllm_does_not_know_of_a_client_that_left():
    report = summarise(scraped("vllm/metrics-7-after-cancel.txt"))
    assert "10 completed; cancelled unknown (vLLM does not count" in words_of(report)


@pytest.mark.parametrize(("scrape", "tokens"), [("metrics-1-busy.txt", 136), ("metrics-2-after.txt", 278)])
def test_sglangs_tokens_count_before_their_request_ends(scrape, tokens):
    assert summarise(scraped(f"sglang/{scrape}"))["servers"][0]["totals"]["generated_tokens"] == tokens


def test_sglangs_url_gives_a_rate_per_stream_for_replies_that_are_not_streamed():
    (server,) = report_of("sglang/record-url.jsonl")["servers"]
    first = json.loads(text_of("sglang/truth-url.json"))[0]
    clients_rate = first["usage"]["completion_tokens"] / first["seconds"]
    assert server["overall"]["decode_tps"] == pytest.approx(clients_rate, rel=0.15)
    assert server["totals"]["decode_seconds"] is None


def test_an_engines_own_time_to_first_token_is_exported():
    samples = exported(scraped("sglang/metrics-2-after.txt"))
    assert samples["llmtop_time_to_first_token_seconds_count"] == 4
    assert samples["llmtop_time_to_first_token_seconds_sum"] == pytest.approx(3.7568, abs=1e-3)


@pytest.mark.parametrize("capture", ["vllm/record.jsonl", "vllm/run.jsonl", "vllm/server.log"])
def test_a_step_of_vllm_yields_at_least_one_token(capture):
    assert report_of(capture)["servers"][0]["statistics"]["tokens_per_step"]["min"] >= 1


def test_steps_without_a_draft_count_in_vllms_log():
    ngram_run = [
        line for line in text_of("vllm/server.log").splitlines() if " 07:00:51 " in line or " 07:01:01 " in line
    ]
    (server,) = summary_of("\n".join(ngram_run))["servers"]
    assert server["overall"]["tokens_per_step"] == pytest.approx(2.58, rel=0.05)
    assert server["overall"]["is_estimate"]


def test_vllms_tokens_a_step_agree_with_its_accepted_drafts():
    words = words_of(report_of("vllm/server.log"))
    assert "181 of 252" in words
    assert "Tokens a step ~1.36" in words
    assert "1.00 tokens/step" not in words


def test_vllms_unix_socket():
    assert parse_command(["vllm", "serve", "m", "--uds", "/run/vllm"], {}, "vllm").socket == "/run/vllm"


def test_ollamas_own_runner_gives_requests_and_their_times():
    replies = json.loads(text_of("ollama/truth.json"))
    report = report_of("ollama/server.log")
    (server,) = report["servers"]
    assert server["totals"]["completed"] == len(replies)
    work_s = sum(one["total_duration"] - one["load_duration"] for one in replies) / 1e9
    assert server["overall"]["busy_s"] == pytest.approx(work_s, rel=0.01)
    assert "Decode unknown (Ollama's own runners" in words_of(report)
    assert "Drafter off" not in words_of(report)


def test_ollama_is_not_idle_while_it_may_be_generating():
    run = followed(text_of("ollama/server.log").partition('POST     "/api/generate"')[0].splitlines())
    (view,) = snapshot_of(run).servers
    assert (view.running, view.totals.generated_tokens, view.known_until) == (None, None, None)
    assert not {"llmtop_generated_tokens_total", "llmtop_decode_tokens_per_second"} & exported(run).keys()


def test_a_llama_server_inside_ollama_fills_its_gaps():
    run = followed([OLLAMA.format(0, "routes", '"Listening"'), *request_lines(1, 1)])
    (view,) = snapshot_of(run).servers
    assert (view.running, view.totals.generated_tokens, view.notices) == (0, 200, [])


def test_ollamas_mlx_runner_tells_of_its_cache_and_drafts():
    lines = [
        OLLAMA.format(1, "client", '"starting mlx runner subprocess" model=qwen3.5:35b-mlx port=50000'),
        OLLAMA.format(5, "prefix_cache", '"cache hit" total=9000 matched=8000 cached=8000 left=1000'),
        OLLAMA.format(20, "speculate_stats", '"speculative decode stats" iterations=100 drafted=300 accepted=200'),
        '[GIN] 2026/08/20 - 10:00:20 | 200 |  19.1s |       127.0.0.1 | POST     "/api/chat"',
    ]
    (server,) = summary_of("\n".join(lines))["servers"]
    expected = {"generated_tokens": None, "prompt_tokens_processed": 1000, "prompt_tokens_cached": 8000}
    expected |= {"completed": 1, "draft_accepted": 200, "draft_generated": 300}
    assert picked(server["totals"], expected) == expected
    assert server["model"] == "qwen3.5:35b-mlx"


@pytest.mark.parametrize(("file", "model"), [("sha256-9453ba55", "Qwen3 8B"), ("mine.gguf", "mine")])
def test_a_model_is_not_named_by_its_hash(file, model):
    start = f"srv    load_model: loading model '/models/{file}'\nprint_info: general.name     = Qwen3 8B\n"
    assert summary_of(start + log_of({}))["servers"][0]["model"] == model


def test_koboldcpp_leaves_unknown_what_its_line_does_not_say():
    report = summary_of(KOBOLDCPP)
    totals = report["servers"][0]["totals"]
    assert totals["generated_tokens"] == 90
    assert {totals[key] for key in ("draft_generated", "prompt_tokens_processed", "failed", "cancelled")} == {None}
    assert "Drafter off" not in words_of(report)
    assert snapshot_of(followed([KOBOLDCPP])).servers[0].running is None


def test_embeddings_have_unknown_prompt_tokens():
    lines = [line for task in range(20) for line in request_lines(task, 5 * task) if "print_timing" not in line]
    report = summary_of("\n".join(lines))
    assert report["servers"][0]["totals"]["unmeasured"] == 20
    assert "Prompt tokens unknown (" in words_of(report)
