"""vLLM, SGLang and Ollama through the same model as llama.cpp."""

import pytest

from llmtop.records import LogEntries, Reply, Status, Tick
from llmtop.reports.report import summarise
from llmtop.snapshot import snapshot_of
from llmtop_parsers import events as ev
from llmtop_parsers.engines import ROUTES
from llmtop_parsers.log import LogParser
from tests.support.engines import sglang_metrics, vllm_log, vllm_metrics
from tests.support.logs import PUBLIC_INDEX, log_of, new_run, public_log, request_lines, summary_of
from tests.support.tools import picked, report, warnings_of


def scraped(engine, bodies, run=None, start=0):
    run = run or new_run()
    for time, body in enumerate(bodies, start):
        run.apply(Reply(time, "s", "", engine, "/metrics", ROUTES[engine]["/metrics"].scrub(body)))
        run.apply(Tick(time))
    return run


def vllm_seconds(*rates):
    steps = accepted = 0
    for second, (more_steps, more_accepted) in enumerate(rates, 1):
        steps, accepted = steps + more_steps, accepted + more_accepted
        yield vllm_metrics(steps, accepted, second)


@pytest.mark.parametrize(
    "entry", [e for e in PUBLIC_INDEX if "completed" not in e["expected"]], ids=lambda entry: entry["file"]
)
def test_published_files(entry):
    (server,) = report(public_log(entry["file"]))["servers"]
    events = [found.event for found in LogParser().feed(public_log(entry["file"]).read_text().splitlines())]
    summaries = [event for event in events if isinstance(event, ev.IntervalStats)]
    figures = server["totals"] | {
        "throughput_lines": len(summaries),
        "decode_lines": len(summaries),
        "accept_len_lines": sum(event.tokens_per_step is not None for event in summaries),
        "spec_lines": sum(isinstance(event, ev.DraftCounts) for event in events),
        "prefill_lines": sum(isinstance(event, ev.PrefillBatch) for event in events),
    }
    assert picked(figures, entry["expected"]) == entry["expected"]
    assert (server["engine"], server["unrecognised_lines"]) == (entry["engine"], 0)


@pytest.mark.parametrize("names", [["new"], ["old"], ["old", "new"]], ids="+".join)
def test_old_and_new_names_count_once(names):
    run = scraped("vllm", [vllm_metrics(40 * n, 50 * n, n, names=names) for n in (1, 2, 3)])
    (server,), (view,) = summarise(run)["servers"], snapshot_of(run).servers
    expected = {"generated_tokens": 274, "prompt_tokens_processed": 600, "prompt_tokens_cached": 400, "completed": 3}
    assert {key: getattr(view.totals, key) for key in expected} == expected
    assert (server["totals"]["generated_tokens"], server["latency_s"]["between_steps"]["n"]) == (180, 80)
    assert (view.rates.total, view.rates.steps_per_s, view.rates.acceptance) == pytest.approx((90, 40, 0.625))
    assert view.kv_usage == 0.25 and view.by_position == pytest.approx((0.75, 0.5))
    assert view.latencies["first_token"][:3] == pytest.approx((4, 0.15, 0.15))


def test_sglang_adds_data_parallel_ranks_and_no_others():
    run = scraped("sglang", [sglang_metrics(100 * n, n) for n in range(1, 7)])
    (view,) = snapshot_of(run).servers
    assert (view.running, view.totals.generated_tokens, view.totals.prompt_tokens_processed) == (2, 1000, 600)
    assert (view.rates.total, view.rates.per_stream, view.rates.acceptance) == pytest.approx((100, 50, 1.3 / 3))
    assert view.rates.estimated and view.totals.draft_generated is None


@pytest.mark.parametrize(
    "stated", [lambda length: length / 4, lambda length: (length - 1) / 3], ids=["with", "without"]
)
def test_sglangs_rate_is_read_with_or_without_the_steps_own_token(stated):
    log = "".join(
        f"[2026-05-20 10:00:{2 * n:02} TP0] Decode batch. #running-req: 1, #token: 900, token usage: 0.10, accept len: "
        f"{length}, accept rate: {stated(length):.2f}, gen throughput (token/s): 50.00, #queue-req: 0\n"
        for n, length in enumerate([2.5, 2.2, 2.8, 2.2, 2.8])
    )
    assert summary_of(log)["servers"][0]["statistics"]["acceptance"]["max"] == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("later", "kinds"), [((40, 50), set()), ((40, 8), {"acceptance_drop"}), ((20, 25), {"step_rate_drop"})]
)
def test_a_slowdown_is_blamed_on_the_right_factor(later, kinds):
    assert warnings_of(summarise(scraped("vllm", vllm_seconds(*[(40, 50)] * 30, *[later] * 10)))) == kinds
    assert warnings_of(summary_of(vllm_log(*[(400, 500)] * 8, *[(10 * later[0], 10 * later[1])] * 5))) == kinds


def test_a_neighbours_long_prefill_is_no_slowdown():
    steady = [vllm_metrics(80 * n, 100 * n, 2 * n, running=2) for n in range(30)]
    one_decodes = [vllm_metrics(2320 + 10 * n, 2900 + 12 * n, 58 + n, running=2) for n in range(1, 30)]
    assert warnings_of(summarise(scraped("vllm", steady + one_decodes))) == set()


def test_only_new_preemptions_are_pressure():
    old = [vllm_metrics(40, 50, 1, preemptions=5)] * 2
    assert summarise(scraped("vllm", old))["findings"] == []
    (finding,) = summarise(scraped("vllm", [*old, vllm_metrics(80, 100, 2, preemptions=7)]))["findings"]
    assert "2 requests preempted" in finding["message"] and "--gpu-memory-utilization" in finding["next_step"]


def test_a_log_of_rates_gives_an_estimate_and_no_count():
    totals = summary_of(vllm_log(*[(400, 500)] * 3))["servers"][0]["totals"]
    expected = {"completed": None, "generated_tokens": None, "generated_tokens_estimate": 2700, "draft_accepted": 1500}
    assert picked(totals, expected) == expected


def test_a_log_beside_the_counters_counts_nothing_again():
    run = new_run()
    run.apply(Status(0, "s", "", "log", "ok"))
    bodies = list(vllm_seconds(*[(40, 50)] * 21))
    scraped("vllm", bodies[:11], run)
    entries = LogParser().feed(vllm_log((400, 500)).splitlines())
    run.apply(LogEntries(10, "s", tuple(entry._replace(time=10) for entry in entries)))
    (view,) = snapshot_of(scraped("vllm", bodies[11:], run, 11)).servers
    assert view.tokens.columns(0, 20, 2, 20) == pytest.approx([90, 90]) and view.totals.draft_accepted == 1050


def test_ollamas_log_is_read_through_the_llama_server_inside():
    start = 'time=2026-12-01T10:00:00.000Z level=INFO source=routes.go:1 msg="server config" env="map[KEY:SECRET]"\n'
    (server,) = summary_of(start + log_of({}, {}) + '[GIN] 2026/12/01 - 10:00:09 | 200 | POST "/api/chat"\n')["servers"]
    assert (server["engine"], server["totals"]["generated_tokens"]) == ("ollama", 400)


def test_two_children_that_share_a_log_and_a_slot_lose_no_tokens():
    one, two = request_lines(1, 0, tokens=150), request_lines(8, 0, tokens=300)
    log = "\n".join(line.split(" I ")[1] for line in [one[0], two[0], *one[1:], *two[1:]])
    assert picked(summary_of(log)["servers"][0]["totals"], ["completed", "generated_tokens"]) == {
        "completed": 2,
        "generated_tokens": 450,
    }
