"""The time account, and the rule on requests that wait."""

import io

import pytest

from llmtop.exporter import Exporter
from llmtop.records import LogEntries, Placement, Reply, Status, Tick
from llmtop.reports.output import write_report
from llmtop.reports.report import summarise
from llmtop.snapshot import snapshot_of
from llmtop_parsers.engines import LLAMA_CPP
from llmtop_parsers.log import LogParser
from tests.support.engines import vllm_metrics
from tests.support.logs import log_of, new_run, request_lines, run_of, summary_of

PREFILL_S = 0.04


def rounds(clients, count, each_s, pause_s):
    """All clients send at once, to one slot. Each request is when it arrived, began and ended."""
    length = clients * each_s + pause_s
    arrivals = [3.3 + number * length for number in range(count)]
    return [(at, at + place * each_s, at + (place + 1) * each_s) for at in arrivals for place in range(clients)]


def waited(requests):
    return sum(began - arrived for arrived, began, _ in requests)


def poll(time, requests):
    ended = [end - began for _, began, end in requests if end <= time]
    values = {
        "tokens_predicted_total": 200 * len(ended),
        "tokens_predicted_seconds_total": sum(ended) - PREFILL_S * len(ended),
        "prompt_tokens_total": 40 * len(ended),
        "prompt_seconds_total": PREFILL_S * len(ended),
        "requests_processing": sum(began <= time < end for _, began, end in requests),
        "requests_deferred": sum(arrived <= time < began for arrived, began, _ in requests),
    }
    body = "".join(f"llamacpp:{name} {value}\n" for name, value in values.items())
    return Reply(time, "log", "", LLAMA_CPP, "/metrics", body, 0.0, "")


def watched(requests, *, with_log=True, more=(), unseen=range(0), lines=()):
    seconds = [second for second in range(1, int(requests[-1][2]) + 4) if second not in unseen]
    records = [Status(0, "log", "", "http", "ok"), *more]
    records += [record for second in seconds for record in (poll(second, requests), Tick(second + 0.01))]
    if with_log:
        records.append(Status(0, "log", "", "log", "ok"))
        lines = list(lines)
        for task, (_, began, end) in enumerate(requests, 1):
            lines += request_lines(task, began, drafted=0, seconds=end - began - PREFILL_S - 1e-4)
        records += [LogEntries(entry.time, "log", (entry,)) for entry in LogParser().feed(lines)]
    run = new_run()
    for record in sorted(records, key=lambda record: record.time):
        run.apply(record)
    return run


def time_of(run):
    return summarise(run)["servers"][0]["time"]


def queueing_in(summary):
    return next((finding for finding in summary["findings"] if finding["kind"] == "queueing"), None)


def text_of(summary, format_name="text"):
    out = io.StringIO()
    write_report(summary, format_name, out)
    return out.getvalue()


def vllm_log(*loads, flags="'max_num_seqs': 32"):
    """Each load of ten seconds is the running and the waiting requests, and the KV cache's percentage."""
    lines = [f"INFO 09-14 09:58:00 [utils.py:233] non-default args: {{'model': 'example/model', {flags}}}"]
    lines += [
        f"INFO 09-14 10:{n // 6:02}:{n % 6}0 [loggers.py:310] Engine 000: Avg prompt throughput: 900.0 tokens/s, "
        f"Avg generation throughput: 21.0 tokens/s, Running: {running} reqs, Waiting: {waiting} reqs, "
        f"GPU KV cache usage: {usage:.1f}%, Prefix cache hit rate: 0.0%"
        for n, (running, waiting, usage) in enumerate(loads)
    ]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    ("running", "prompt_rate", "busy_s"),
    [
        ((1, 0, 1, 0, 1), 900, 45),
        # Short prompts are read too quickly to hide a request.
        ((1, 0, 1, 0, 1), 30, 25),
        # Most of this work lies between the counts.
        ((0, 0, 0, 1, 0), 30, None),
        ((0, 0, 0, 0, 0), 900, None),
    ],
)
def test_busy_time_from_counts_of_running_requests(running, prompt_rate, busy_s):
    log = vllm_log(*((count, 0, 1) for count in running)).replace("900.0", f"{prompt_rate}.0")
    assert time_of(run_of(log))["busy_s"] == busy_s


def test_a_log_gives_the_parts_of_the_busy_time_and_no_wait():
    server = summary_of(log_of({"prompt": 500}, {"prompt": 1500, "seconds": 6}))["servers"][0]
    time = server["time"]
    assert [time["busy_s"], time["decode_s"], time["prefill_s"]] == pytest.approx([12, 10, 2])
    assert time["prefill_new_s"] + time["prefill_repeated_s"] == pytest.approx(2)
    assert time["prefill_repeated_s"] == server["cache"]["seconds_lost"]
    assert time["queued_s"] is time["felt_ttft_s"] is None
    assert server["launches"][0]["time"] == server["setups"][0]["time"] == time


@pytest.mark.parametrize("format_name", ["text", "markdown"])
def test_a_report_opens_with_the_rate_and_the_account_and_then_the_findings(format_name):
    text = text_of(summarise(watched(rounds(8, 3, 0.35, 1))), format_name)
    places = [text.index(words) for words in ("Speed", "Where the time went", "queued", "first token", "Findings")]
    assert places == sorted(places)
    assert "unknown" not in text


def test_counters_alone_do_not_split_the_prefill():
    time = time_of(watched(rounds(4, 2, 1.0, 0), with_log=False))
    assert [time["busy_s"], time["prefill_s"]] == pytest.approx([8, 8 * PREFILL_S])
    assert time["prefill_new_s"] is time["prefill_repeated_s"] is time["felt_ttft_s"] is None


@pytest.mark.parametrize("with_log", [True, False])
@pytest.mark.parametrize(
    ("count", "each_s", "pause_s"), [(1, 0.45, 0), (3, 0.35, 1.4), (20, 0.35, 0.05), (40, 0.06, 0.87), (3, 20, 5)]
)
def test_eight_clients_on_one_slot_are_told_their_wait(count, each_s, pause_s, with_log):
    requests = rounds(8, count, each_s, pause_s)
    summary = summarise(watched(requests, with_log=with_log))
    time = summary["servers"][0]["time"]
    finding = queueing_in(summary)
    assert time["queued_s"] == pytest.approx(waited(requests), rel=0.2)
    assert finding["severity"] == "warning"
    # It closes between rounds only where nothing waits for a good while.
    assert finding["times"] == (count if each_s > 10 else 1)
    assert finding["cost_s"] == pytest.approx(time["queued_s"], rel=0.1)
    if with_log:
        assert time["felt_ttft_s"] == pytest.approx(PREFILL_S + waited(requests) / len(requests), rel=0.2)
        assert finding["message"].startswith("Each request queued for ~")


@pytest.mark.parametrize(("took", "words", "slots"), [(0.0, "up to 5", "6"), (3.0, "at least 5", "8")])
def test_a_queues_peak_is_a_floor_if_a_poll_came_late(took, words, slots):
    requests = rounds(6, 1, 4, 0)
    process = Placement(0, "log", "", True, (7,), settings=(("--parallel", "1"), ("--ctx-size", "512")))
    props = Reply(
        0, "log", "", LLAMA_CPP, "/props", '{"total_slots":1,"default_generation_settings":{"n_ctx":512}}', 0, ""
    )
    late = poll(6.5, requests)._replace(took=took)
    finding = queueing_in(summarise(watched(requests, more=[process, props, late])))
    assert f"{words} waited for 1 slot" in finding["message"] and f"--parallel {slots} " in finding["next_step"]


def test_a_moments_queue_is_counted_and_is_no_finding():
    summary = summarise(watched(rounds(2, 1, 2.0, 0)))
    assert summary["servers"][0]["time"]["queued_s"] == pytest.approx(2, rel=0.3)
    assert queueing_in(summary) is None


def test_a_wait_that_is_small_beside_the_work_is_no_warning():
    summary = summary_of(vllm_log(*[(32, 0, 20)] * 30, (32, 1, 20), (32, 1, 20), (32, 0, 20)))
    assert queueing_in(summary)["severity"] == "info"


def test_time_not_watched_is_not_counted():
    requests = rounds(2, 1, 100.0, 0)
    lost = [Status(20.5, "log", "", "http", "garbled"), Status(79.5, "log", "", "http", "ok")]
    time = time_of(watched(requests, with_log=False, more=lost, unseen=range(21, 80)))
    assert time["queued_s"] == pytest.approx(40, abs=2)
    assert time["queue_watched_s"] == pytest.approx(145)


def test_the_screen_and_the_exporter_have_the_wait():
    run = watched(rounds(8, 3, 0.35, 1))
    view = snapshot_of(run).servers[0]
    served = {sample.name: sample.value for family in Exporter(run).collect() for sample in family.samples}
    assert served["llmtop_queued_seconds_total"] == pytest.approx(view.time.queued_s)
    assert served["llmtop_busy_seconds_total"] == pytest.approx(24 * 0.35, rel=0.01)
    assert view.felt_ttft_s == pytest.approx(3.5 * 0.35 + PREFILL_S, rel=0.2)
    assert view.server_ttft_s == pytest.approx(PREFILL_S)


def test_an_engines_histogram_gives_the_wait_exactly():
    name = "vllm:request_queue_time_seconds"
    body = vllm_metrics(100, 50, 2.0) + f'{name}_bucket{{le="+Inf"}} 4\n{name}_sum 0.4\n{name}_count 4\n'
    run = new_run()
    run.apply(Reply(1, "url", "", "vllm", "/metrics", body, 0.0, ""))
    time = time_of(run)
    assert (time["queued_s"], time["queue_source"], time["period"]) == (0.4, "histogram", "since start")
    assert [time["felt_ttft_s"], time["server_ttft_s"]] == pytest.approx([0.15, 0.05])


@pytest.mark.parametrize(
    ("loads", "flags", "says"),
    [
        ([(1, 3, 1), (2, 2, 3), (2, 2, 3), (3, 1, 5)], "'max_num_seqs': 32", "--max-num-batched-tokens"),
        ([(1, 3, 1), (2, 2, 3), (2, 2, 3), (3, 1, 5)], "'port': 8000", "--max-num-batched-tokens"),
        ([(4, 2, 5)] * 4, "'max_num_seqs': 4", "Restart with --max-num-seqs 6"),
        ([(4, 2, 5)] * 4, "'port': 8000", "Raise --max-num-seqs"),
        ([(4, 2, 90)] * 4, "'max_num_seqs': 32", "Raise --gpu-memory-utilization"),
    ],
)
def test_the_step_follows_what_requests_wait_for(loads, flags, says):
    summary = summary_of(vllm_log((1, 0, 1), *loads, (4, 0, 6), flags=flags))
    time = summary["servers"][0]["time"]
    finding = queueing_in(summary)
    assert (time["queued_s"], time["queue_source"]) == (80, "log")
    assert (finding["severity"], finding["cost_s"]) == ("warning", 80)
    assert says in finding["next_step"]
    assert "~80.0 s" in text_of(summary)


def test_overflows_and_a_queue_on_many_slots_give_one_step():
    lines = [
        "0.00.100.000 I srv    load_model: initializing, n_slots = 32, n_ctx_slot = 256, kv_unified = 'false'",
        "0.02.000.000 E srv    send_error: task id = 0, error: request (700 tokens) exceeds the available "
        "context size (256 tokens), try increasing it",
    ]
    summary = summarise(watched(rounds(8, 3, 0.35, 0), lines=lines))
    steps = {finding["kind"]: finding["next_step"] for finding in summary["findings"]}
    assert "--kv-unified" in steps["context_overflow"]
    assert steps["queueing"].startswith("If there is memory for it, restart with --parallel 39 --kv-unified --ctx")
