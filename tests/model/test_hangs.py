"""`server_hung`: on recordings of a real llama-server, and on made-up runs for what a CPU alone cannot show."""

import json

import pytest

from llmtop.records import (
    BUSY_WITH_BATCH,
    NO_QUICK_REPLY,
    GpuReading,
    LogEntries,
    Placement,
    Reply,
    Status,
    ThreadTime,
    Tick,
)
from llmtop.ui.bars import headline
from llmtop.ui.state import Room
from llmtop_parsers.engines import ENGINES
from llmtop_parsers.gpu_sample import GpuSample
from llmtop_parsers.log import LogParser
from tests.support.engines import sglang_metrics, vllm_metrics
from tests.support.hang_trials import RECORDED
from tests.support.hangs import ALL, URL_ONLY, hang_in, play, records_of, span_of
from tests.support.hosts import EPOCH, reading
from tests.support.logs import request_lines
from tests.support.panels import text_of, view_in
from tests.support.tools import llmtop

SOURCES = [ALL, "routes host", "log host", "log routes", URL_ONLY, "log"]
# By trial, the sets of sources that can tell it from a prefill within half a minute.
FOUND_BY = {
    "hung-in-reply": [ALL, "routes host", "log host", "log routes"],
    "hung-while-idle": [ALL, "routes host", "log routes"],
    "spinning-in-reply": [ALL, "log host", "log routes"],
    "stopped-in-reply": [ALL, "routes host", "log host", "log routes"],
    "stopped-while-idle": [ALL, "routes host", "log host", "log routes"],
}
NO_HANGS = ["prefill", "prefill-in-one-batch", "prefill-beside-a-busy-loop", "slow-load", "sleep"]


@pytest.mark.parametrize("sources", SOURCES)
@pytest.mark.parametrize("trial", FOUND_BY)
def test_a_real_hang_is_found_within_30_s_and_clears_with_its_duration(trial, sources):
    began, ended = span_of(trial)
    run, raised_at = play(records_of(trial, sources))
    if sources not in FOUND_BY[trial]:
        assert hang_in(run) is None
        return
    finding = hang_in(run)
    assert 10 <= raised_at - began <= 30
    assert not finding.is_open and finding.times == 1
    assert finding.worst.evidence["no_progress_s"] == pytest.approx(ended - began, abs=7)
    assert ("was stopped" in finding.worst.message) == (trial.startswith("stopped") and "host" in sources)
    assert "server_down" not in {one.worst.kind for one in run.tracker.findings()}


@pytest.mark.parametrize("sources", SOURCES)
@pytest.mark.parametrize("trial", NO_HANGS)
def test_a_real_prefill_load_or_sleep_is_no_hang(trial, sources):
    began, ended = span_of(trial)
    assert ended - began >= (60 if "prefill" in trial else 35)
    assert hang_in(play(records_of(trial, sources)).run) is None


@pytest.mark.parametrize("trial", FOUND_BY)
def test_the_screen_shows_the_hang_and_no_prefill(trial):
    view = view_in(play(records_of(trial), until=span_of(trial)[0] + 30).run)
    assert view.prefill is None and view.rate_now is None
    assert {slot.phase for slot in view.slots} <= {"idle", "busy"}
    news, step = text_of(headline(view, view.findings, [], Room(80, 2), watching=True), 80).strip().splitlines()
    assert "hung" in news and "…" not in news + step and "→" in step


def test_the_screen_still_shows_a_long_batch_as_a_prefill():
    view = view_in(play(records_of("prefill-in-one-batch"), until=span_of("prefill-in-one-batch")[0] + 50).run)
    assert view.prefill.elapsed_s == pytest.approx(50, abs=2) and view.sources["http"].state == "ok"


def test_a_hang_that_has_cleared_still_fails_a_report():
    done = llmtop("report", "--fail-on", "warning", RECORDED / "hung-while-idle.jsonl.gz")
    assert done.returncode == 1 and "was hung while idle" in done.stdout


HEAD = "id  0 | task 7 |"
CHOSEN = "slot get_availabl: id  0 | task -1 | selected slot by LRU, t_last = 5"
START = f"slot launch_slot_: {HEAD} processing task, is_child = 0"
AT_REST = {"cpu_s": 0.0, "active_threads": ()}
BUSY = {}
PAGING = AT_REST | {"major_faults": 300, "disk_read_bytes": 1 << 26}
STARVED = {"cpu_s": 0.02, "active_threads": (ThreadTime(0.02, 0.98),)}


def card(load, power_w):
    return GpuSample("gpu", 0, load=load, power_w=power_w, limit_w=300.0, processes=((7, 1 << 30),))


class Scene:
    """A live server, second by second."""

    def __init__(self, *, local=True, log=True, gpu=None, settings=()):
        self.now = float(EPOCH)
        self.local = local
        self.gpu = gpu
        self.records = [Placement(self.now, "rig", "", local, (7,) if local else (), settings=settings), Tick(self.now)]
        if not gpu:
            self.records.append(Status(self.now, "", "", "gpu", "absent"))
        if log:
            self.status("ok", source="log").log("main: model loaded")

    def status(self, state, detail="", source="http"):
        self.records.append(Status(self.now, "rig", "", source, state, detail))
        return self

    def log(self, *lines, ago=0.0):
        entries = tuple(entry._replace(time=self.now - ago) for entry in LogParser().feed(list(lines)))
        self.records.append(LogEntries(self.now, "rig", entries))
        return self

    def decoding(self, rate=25.0):
        self.log(START).wait(4)
        return self.log(f"slot print_timing: {HEAD} n_decoded = {round(4 * rate) or 1}, tg = {rate:.2f} t/s")

    def late(self):
        return self.wait(3).status("ok", BUSY_WITH_BATCH)

    def wait(self, seconds, host=BUSY, replies=(), engine="llama.cpp"):
        for _ in range(seconds):
            self.now += 1
            for path, body in replies:
                self.records.append(Reply(self.now, "rig", "", engine, path, body))
                self.status("ok", source=path[1:]).status("ok")
            if self.local:
                self.records.append(reading(time=self.now, pids=(7,), **host))
            if self.gpu:
                self.records.append(GpuReading(self.now, "", (self.gpu,)))
            self.records.append(Tick(self.now))
        return self

    @property
    def run(self):
        return play(self.records).run

    @property
    def severity(self):
        finding = hang_in(self.run)
        return finding and finding.worst.severity


@pytest.mark.parametrize("host", [PAGING, STARVED])
def test_a_server_that_the_host_holds_back_is_not_hung(host):
    assert Scene().decoding().late().wait(200, host).severity is None


@pytest.mark.parametrize("local", [True, False])
def test_a_long_save_of_the_prompt_cache_is_no_hang(local):
    assert Scene(local=local).decoding().log(CHOSEN.replace("id  0", "id  1")).late().wait(100).severity is None
    assert Scene(local=local).log(CHOSEN).late().wait(100).severity is None


def test_a_very_slow_reply_gets_the_time_of_its_steps():
    assert Scene().decoding(rate=0.25).late().wait(60).severity is None
    assert Scene().decoding(rate=0.25).late().wait(90).severity == "warning"


@pytest.mark.parametrize(
    ("options", "severity"),
    [
        ({"gpu": card(0.0, 20)}, "critical"),
        ({"gpu": card(1.0, 280)}, None),
        ({"gpu": card(0.4, 90)}, None),
        ({"settings": (("--rpc", "a1"),)}, None),
    ],
)
def test_a_cpu_at_rest_in_a_prefill_is_a_hang_only_if_nothing_else_works(options, severity):
    assert Scene(**options).log(START).late().wait(100, AT_REST).severity == severity


def test_a_gpu_that_only_the_log_names_may_be_at_work():
    scene = Scene().log("llama_model_load_from_file_impl: using device Vulkan0 (Arc) - 14807 MiB free", START)
    assert scene.late().wait(100, AT_REST).severity is None


def test_a_gpu_that_spins_in_mid_reply_is_a_hang():
    verdict = hang_in(Scene(gpu=card(1.0, 80)).decoding().late().wait(22).run).worst
    assert verdict.severity == "warning" and "dmesg" in verdict.next_step


def test_our_own_suspension_is_no_hang():
    scene = Scene().decoding().late()
    scene.now += 3600
    assert scene.status("slow", NO_QUICK_REPLY).wait(10, AT_REST).severity is None


@pytest.mark.parametrize("ago", [30, 0])
def test_a_log_that_has_lagged_is_not_believed(ago):
    """With no times in it, the lag shows as a long request whose lines came together."""
    for local in (True, False):
        scene = Scene(local=local).wait(40).log(*request_lines(1, 0, seconds=10.0), ago=ago).wait(2)
        assert scene.decoding().late().wait(100).severity is None


def test_with_the_url_alone_a_long_batch_is_a_note_and_much_later_a_warning():
    scene = Scene(local=False, log=False).late().wait(110)
    assert scene.severity is None
    scene.wait(7).status("slow", "no reply in 120 s; it may be hung").wait(60)
    assert scene.severity == "info" and view_in(scene.run).prefill
    assert scene.wait(730).severity == "warning" and view_in(scene.run).prefill is None


def test_a_batch_that_outlasts_our_timeout_is_still_a_prefill():
    scene = Scene().log(START).late().wait(117).status("slow", "no reply in 120 s; it may be hung").wait(100)
    view = view_in(scene.run)
    assert scene.severity is None and view.prefill and view.sources["http"].state == "ok"


def test_with_the_url_alone_a_server_that_answers_nothing_gets_a_minute():
    scene = Scene(local=False, log=False).wait(3).status("slow", NO_QUICK_REPLY).wait(50)
    assert scene.severity is None and scene.wait(10).severity == "warning"


def test_a_log_alone_gives_a_note_at_most():
    assert Scene(local=False).decoding().wait(1000).severity == "info"
    assert Scene(local=False).log(START).wait(1000).severity is None


def test_a_hang_ends_when_the_server_is_killed():
    scene = Scene().decoding().late().wait(30, AT_REST).status("down")
    scene.records.append(Placement(scene.now, "rig", "", True))
    assert not hang_in(scene.wait(2, AT_REST).run).is_open


def slots_reply(generated):
    state = {"id": 0, "id_task": 7, "is_processing": True, "n_prompt_tokens_processed": 2048}
    return "/slots", json.dumps([state | {"next_token": [{"has_next_token": True, "n_decoded": generated}]}])


def test_a_reply_is_not_judged_between_polls_that_are_far_apart():
    scene = Scene(local=False, log=False)
    for poll in range(1, 5):
        scene.wait(1, replies=[slots_reply(1000 * poll)]).wait(39)
    assert scene.severity is None


def test_a_reply_that_goes_on_in_the_log_while_no_route_answers_is_no_hang():
    scene = Scene(local=False).decoding().wait(1, replies=[slots_reply(125)]).wait(3).status("slow", NO_QUICK_REPLY)
    for line in range(1, 40):
        scene.wait(3).log(f"slot print_timing: {HEAD} n_decoded = {200 + 75 * line}, tg = 25.00 t/s")
    assert scene.severity is None


@pytest.mark.parametrize(("generated", "severity"), [(50, "warning"), (0, None)])
def test_a_build_that_answers_in_mid_batch_shows_a_frozen_reply_by_itself(generated, severity):
    def replies(passes, generated):
        counts = {"n_decode_total": passes, "prompt_tokens_cached_total": 0, "requests_processing": 1}
        metrics = "".join(f"llamacpp:{name} {value}\n" for name, value in counts.items())
        return ("/metrics", metrics), slots_reply(generated)

    scene = Scene(local=False, log=False).wait(1, replies=replies(1, generated // 2))
    assert scene.wait(28, replies=replies(26, generated)).severity == severity


def engine_named(name):
    return next(engine for engine in ENGINES if engine.lower() == name)


def metrics_of(engine, steps):
    return [
        ("/metrics", vllm_metrics(steps, steps, steps / 50) if engine == "vllm" else sglang_metrics(steps, steps / 50))
    ]


def stepping(engine, **options):
    scene = Scene(log=False, **options)
    for second in range(1, 9):
        scene.wait(1, replies=metrics_of(engine, 50 * second), engine=engine_named(engine))
    return scene


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize(
    ("options", "host", "severity"),
    [
        ({"local": False}, BUSY, "warning"),
        ({"gpu": card(1.0, 80)}, BUSY, "warning"),
        ({}, AT_REST, "critical"),
        # Either may be on one step with a long prompt in it.
        ({"gpu": card(1.0, 290)}, BUSY, None),
        ({}, BUSY, None),
    ],
)
def test_counters_that_stand_still_in_mid_reply(engine, options, host, severity):
    scene = stepping(engine, **options).wait(28, host, metrics_of(engine, 400), engine_named(engine))
    assert scene.severity == severity
    finding = hang_in(scene.wait(1, BUSY, metrics_of(engine, 450), engine_named(engine)).run)
    assert finding is None or not finding.is_open


def test_a_gauge_that_still_counts_ended_requests_is_no_hang():
    ended = [("/metrics", sglang_metrics(400, 8).replace("num_requests_total 5", "num_requests_total 7"))]
    assert stepping("sglang").wait(200, AT_REST, ended, engine_named("sglang")).severity is None


def test_a_prompt_that_vllm_begins_from_idle_is_no_hang():
    vllm = engine_named("vllm")
    scene = stepping("vllm", local=False).wait(
        9, replies=[("/metrics", vllm_metrics(400, 400, 8, running=0))], engine=vllm
    )
    assert scene.wait(100, replies=metrics_of("vllm", 400), engine=vllm).severity is None


def test_counters_are_not_judged_between_polls_that_are_far_apart():
    scene = Scene(local=False, log=False)
    for poll in range(1, 6):
        scene.wait(1, replies=metrics_of("vllm", 2000 * poll), engine=engine_named("vllm")).wait(39)
    assert scene.severity is None


def test_a_stopped_child_process_is_a_hang_though_its_parent_answers():
    """So it is with Ollama's runner, and vLLM's engine."""
    listed = [("/api/ps", json.dumps({"models": [{"name": "smol"}]}))]
    scene = Scene(log=False).wait(15, AT_REST | {"stopped_pids": (8,)}, listed, engine_named("ollama"))
    verdict = hang_in(scene.run).worst
    assert verdict.severity == "critical" and verdict.command == "kill -CONT 8"
