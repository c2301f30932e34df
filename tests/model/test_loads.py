"""Loads that clients wait for, and Ollama's access lines.

data/loads has logs of Ollama 0.24 and llama-server b9222. Its waits.json has each request's time by the client,
less the prefill and decode times that the reply gave.
"""

import gzip
import io
import json
from datetime import datetime, timedelta

import pytest

from llmtop.findings.wording import HEADLINE_WIDTH
from llmtop.records import LogEntries
from llmtop.reports.output import write_report
from llmtop.reports.report import summarise
from llmtop_parsers.log import LogParser
from tests.support.finding_costs import check_costs
from tests.support.logs import new_run, request_lines, run_of, stamp
from tests.support.tools import REPOSITORY

LOADS = REPOSITORY / "tests/data/loads"
WAITS = json.loads((LOADS / "waits.json").read_text())


def real(name):
    return run_of(gzip.decompress((LOADS / f"{name}.log.gz").read_bytes()))


def found(run, kind="model_reloads"):
    summary = summarise(run)
    check_costs(summary)
    assert all(len(one.worst.short) <= HEADLINE_WIDTH for one in run.tracker.findings() if one.worst.kind == kind)
    return [one for one in summary["findings"] if one["kind"] == kind]


def load_s(run):
    return sum(launch.load_s or 0.0 for server in run.session.servers for launch in server.launches)


class OllamaLog:
    """A made-up log of Ollama, with one client unless `answer` is called directly."""

    def __init__(self, keep_alive="5m0s", prefix=""):
        self.lines = []
        self.now = 0.0
        self._prefix = prefix
        self.start(keep_alive)

    def _add(self, at, form):
        moment = datetime(2026, 3, 1, 9) + timedelta(seconds=at)
        self.lines.append((self._prefix + form).format(moment))

    def say(self, message):
        time = f"{{0:%Y-%m-%dT%H:%M:%S}}.{int(self.now % 1 * 1000):03}+09:00"
        self._add(self.now, f"time={time} level=INFO source=server.go:1 msg={message}")

    def start(self, keep_alive="5m0s"):
        self.say(f'"server config" env="map[OLLAMA_KEEP_ALIVE:{keep_alive} OLLAMA_NUM_PARALLEL:1]"')

    def load(self, model="a", context=4096, threads=8, slots=1, runners=1, seconds=10.0):
        self.say(f'"starting runner" cmd="ollama runner --model /blobs/sha256-{model * 64} --port 1"')
        fields = f"Parallel:{slots} KvSize:{context * slots} NumThreads:{threads}"
        self.say('load request="{{Operation:commit ' + fields + '}}"')
        self.now += seconds
        self.say(f'"loaded runners" count={runners}')
        self.say(f'"llama runner started in {seconds:.2f} seconds"')

    def answer(self, began, ended, status=200):
        line = f'[GIN] {{0:%Y/%m/%d - %H:%M:%S}} | {status} | {ended - began:.6f}s | 127.0.0.1 | POST "/api/chat"'
        self._add(ended, line)
        self.now = ended

    def ask(self, pause=20.0, work=5.3, status=200, **load):
        self.now += pause
        began = self.now
        if load:
            self.load(**load)
        self.answer(began, self.now + work, status)
        return self

    def crowd(self, requests=9, clients=3, work=10.0):
        """Clients that each send again at once, served one at a time."""
        ends = [self.now + 1] * clients
        for number in range(requests):
            ends.append(ends[-1] + work)
            self.answer(ends[number], ends[-1])
        return self

    def run(self):
        return run_of("\n".join(self.lines) + "\n")


def asked(loads, log=None, **each):
    log = log or OllamaLog()
    for load in loads:
        log.ask(**each, **load)
    return log


@pytest.mark.parametrize(
    ("name", "first_loads", "reloads", "advice"),
    [
        ("ollama-num-ctx", 1, 4, "same num_ctx"),
        ("ollama-swaps", 2, 6, "OLLAMA_MAX_LOADED_MODELS"),
        ("ollama-keep-alive", 1, 3, "OLLAMA_KEEP_ALIVE"),
        ("sleep", 1, 3, "--sleep-idle-seconds"),
    ],
)
def test_real_reloads_cost_what_the_client_waited(name, first_loads, reloads, advice):
    (finding,) = found(real(name))
    assert finding["evidence"]["reloads"] == reloads and advice in finding["next_step"]
    assert finding["cost_s"] == pytest.approx(sum(WAITS[name][first_loads : first_loads + reloads]), rel=0.15)


@pytest.mark.parametrize("name", ["ollama-kept-alive", "ollama-both-loaded", "no-sleep", "router-both-loaded"])
def test_the_advice_ends_the_reloads(name):
    assert not any(server.lifecycle.loads.reloads for server in real(name).session.servers)
    assert max(WAITS[name][2:]) < 0.25


@pytest.mark.parametrize("name", ["ollama-num-ctx", "ollama-swaps", "router", "sleep"])
def test_the_launches_and_the_requests_have_the_same_real_waits(name):
    run = real(name)
    of_requests = sum(one.load_s or 0.0 for server in run.session.servers for one in server.requests)
    assert load_s(run) == pytest.approx(of_requests) == pytest.approx(sum(WAITS[name]), rel=0.2)


def test_reloads_are_not_put_down_to_one_launch():
    text = io.StringIO()
    write_report(summarise(real("ollama-num-ctx")), "text", text)
    assert "Model reloads (warning: model_reloads) A model was reloaded 4 times" in " ".join(text.getvalue().split())


def test_a_plain_start_is_no_wait():
    assert [launch.load_s for launch in real("no-sleep").session.servers[0].launches] == [None]


def test_a_real_queue_is_what_the_clients_waited_and_more_slots_end_it():
    run = real("ollama-one-slot")
    (finding,) = found(run, "queueing")
    assert "up to 2 waited for 1 slot" in finding["message"] and "OLLAMA_NUM_PARALLEL" in finding["next_step"]
    queued_s = summarise(run)["servers"][0]["time"]["queued_s"]
    assert finding["cost_s"] == queued_s == pytest.approx(sum(WAITS["ollama-one-slot"][1:]), rel=0.1)
    assert not found(real("ollama-three-slots"), "queueing")


def test_real_failures_have_their_likely_reasons():
    assert real("ollama-failures").session.servers[0].errors == {
        "HTTP 500 (most likely the client's timeout of 5 s)": 2,
        "HTTP 404 (most likely no such model)": 1,
        "HTTP 400": 1,
    }


@pytest.mark.parametrize("prefix", ["", "{0:%b %d %H:%M:%S} host ollama[7]: ", "{0:%Y-%m-%dT%H:%M:%S.%f}Z "])
@pytest.mark.parametrize(
    ("loads", "pause", "severity", "words"),
    [
        ([{"context": size} for size in (2048, 4096, 2048, 8192)], 20, "warning", "num_ctx (last 2048 → 8192)"),
        ([{"threads": count} for count in (2, 4, 2, 8)], 20, "warning", "num_thread (last 2 → 8)"),
        ([{"model": "a"}] * 4, 900, "warning", "longer than OLLAMA_KEEP_ALIVE (5.0 min)"),
        ([{"model": "a"}] * 4, 20, "info", "before its keep-alive ran out"),
        ([{"model": model} for model in "ababa"], 20, "warning", "at swaps between models"),
    ],
)
def test_reloads_are_one_finding_with_their_cause(prefix, loads, pause, severity, words):
    (finding,) = found(asked(loads, OllamaLog(prefix=prefix), pause=pause).run())
    assert finding["severity"] == severity and words in finding["message"]
    assert finding["cost_s"] == pytest.approx(30, rel=0.05)


def test_loading_queueing_and_work_add_up_to_the_access_lines():
    log = OllamaLog()
    log.load()
    for ended in (14.0, 18.0, 22.0):
        log.answer(0.0, ended)
    run = log.run()
    time = summarise(run)["servers"][0]["time"]
    assert (load_s(run), time["queued_s"], time["busy_s"]) == pytest.approx((30, 12, 12), abs=1)
    assert load_s(run) + time["queued_s"] + time["busy_s"] == pytest.approx(14 + 18 + 22)


def test_the_load_of_a_llama_server_inside_ollama_counts_once():
    log = OllamaLog()
    for number, context in enumerate((2048, 4096, 8192)):
        began = log.now = log.now + 20
        log.say(f'"starting llama-server" cmd="llama-server --model /blobs/sha256-{"a" * 64} -c {context} -np 1"')
        log.lines += ["srv    load_model: loading model '/blobs/sha256-a'", "srv  llama_server: model loaded"]
        log.now += 8
        log.say('"llama-server started in 8.00 seconds"')
        log.lines += [line.partition(" I ")[2] for line in request_lines(0, 0, seconds=4 + number / 7)]
        log.answer(began, log.now + 4.2)
    run = log.run()
    assert [request.load_s for request in run.session.servers[0].requests] == [8, 8, 8]
    assert load_s(run) == pytest.approx(24, rel=0.05)
    assert "num_ctx" in found(run)[0]["message"]


@pytest.mark.parametrize("models", ["a", "aa", "abcdef", "abcabc"])
def test_first_loads_and_a_benchmarks_rounds_are_no_finding(models):
    run = asked({"model": model} for model in models).run()
    assert not found(run)
    assert load_s(run) == pytest.approx(10 * len(models), rel=0.05)


def test_a_load_of_another_file_is_another_launch_though_the_log_names_neither():
    launches = asked({"model": model} for model in "aab").run().session.servers[0].launches
    assert [launch.load_s for launch in launches] == pytest.approx([20, 10], rel=0.05)


def test_rare_reloads_in_a_long_run_are_no_finding():
    log = asked([{"model": "a"}] * 3, pause=900)
    assert found(log.run())
    assert not found(asked([{}] * 30, log, work=40.0).run())


def test_short_loads_after_pauses_are_a_note():
    (finding,) = found(asked([{"seconds": 2.0}] * 9, pause=900).run())
    assert finding["severity"] == "info"


def test_a_load_after_a_restart_or_a_crash_is_no_reload():
    log = OllamaLog()
    for _ in range(4):
        log.ask(model="a", pause=900).start()
    assert not found(log.run())
    assert not found(asked([{"model": "a"}] * 4, status=500).run())


@pytest.mark.parametrize("work", [0.13, 0.9, 7.7])
def test_one_client_never_queues(work):
    log = asked([{}] * 200, OllamaLog().ask(model="a"), pause=0.01, work=work)
    assert summarise(log.run())["servers"][0]["time"]["queued_s"] == 0


def test_requests_that_may_be_for_two_models_are_no_queue():
    assert found(OllamaLog().ask(model="a").crowd().run(), "queueing")
    assert not found(OllamaLog().ask(model="a").ask(model="b", runners=2).crowd().run(), "queueing")
    assert not found(OllamaLog().crowd().run(), "queueing")


def test_a_request_that_overtakes_another_did_not_share_its_slot():
    log = OllamaLog().ask(model="a")
    log.answer(100, 130)
    log.answer(90, 149)
    assert not found(log.run(), "queueing")


@pytest.mark.parametrize(
    "message",
    ['"model architecture does not currently support parallel requests"', '"" architecture=qwen35moe file_type=Q4_K_M'],
)
def test_more_slots_are_not_advised_for_a_model_that_ollama_holds_to_one(message):
    log = OllamaLog()
    log.say(message)
    (finding,) = found(log.ask(model="a").crowd().run(), "queueing")
    assert "OLLAMA_NUM_PARALLEL" not in finding["next_step"] and "one slot" in finding["next_step"]


@pytest.mark.parametrize(
    ("message", "seconds", "error"),
    [
        ('"post predict" error="Post \\"http://127.0.0.1:1/completion\\": context canceled"', 7, "the client gave up"),
        ('"post predict" error="Post \\"http://127.0.0.1:1/completion\\": EOF"', 30, "the runner stopped answering"),
        ('"Load failed" model=/a error="model requires more system memory"', 1, "too little memory for the model"),
        ('"error loading llama server" error="exit status 2"', 1, "the model failed to load"),
    ],
)
def test_a_logged_reason_goes_to_the_next_failure_only(message, seconds, error):
    log = OllamaLog()
    log.say(message)
    log.ask(work=seconds, status=500).ask(work=19.9, status=500)
    assert log.run().session.servers[0].errors == {f"HTTP 500 ({error})": 1, "HTTP 500": 1}


def backend_lines(at, *, first_request_s=0.1, name="a"):
    """A llama-server that loads for 8 s and serves one request."""
    return [
        f"{stamp(at)} I srv    load_model: loading model '{name}.gguf'",
        f"{stamp(at + 8)} I srv          main: model loaded",
        *request_lines(0, at + 8 + first_request_s, seconds=4 + at / 9999),
        f"{stamp(at + 100)} I srv    operator(): cleaning up before exit...",
    ]


def behind_llama_swap(starts, **options):
    run = new_run()
    entries = [
        entry._replace(child=name)
        for at, name in starts
        for entry in LogParser().feed(backend_lines(at, name=name, **options))
    ]
    run.apply(LogEntries(0, "swap", tuple(sorted(entries, key=lambda entry: entry.time))))
    run.finish()
    return run


def test_llama_swaps_ttl_is_told_from_its_swaps():
    (idle,) = found(behind_llama_swap([(1, "a"), (500, "a"), (1000, "a")]))
    assert "ttl" in idle["next_step"] and idle["cost_s"] == pytest.approx(16.2)
    swaps = found(behind_llama_swap([(1 + 101 * turn, "ab"[turn % 2]) for turn in range(6)]))
    assert {one["subject"]: one["evidence"]["cause"] for one in swaps} == {"a": "swap", "b": "swap"}


def test_a_model_that_is_loaded_ahead_of_its_requests_keeps_nobody_waiting():
    assert load_s(behind_llama_swap([(1, "a"), (500, "a")], first_request_s=30)) == 0


def test_llama_swaps_own_log_tells_of_its_ttl():
    lines = []
    for turn in range(3):
        backend = backend_lines(turn / 100)
        backend.insert(2, "[INFO] <a> Health check passed on http://localhost:5800/health")
        lines += [*backend[:-1], "[INFO] <a> Unloading model, TTL of 60s reached", backend[-1]]
    (finding,) = found(run_of("\n".join(lines) + "\n"))
    assert finding["evidence"]["cause"] == "ttl"


@pytest.mark.parametrize(("contexts", "severity"), [((2, 4, 8, 16), "info"), ((2, 4, 2, 4), "warning")])
def test_a_sweep_of_contexts_is_a_note(contexts, severity):
    log = OllamaLog()
    for context in contexts:
        log.ask(context=1024 * context).ask().ask().ask()
    (finding,) = found(run_of("\n".join(log.lines)))
    assert finding["severity"] == severity
