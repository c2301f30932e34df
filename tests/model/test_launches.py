"""Where a launch begins, what it is known by, and what belongs to it."""

import json

import pytest

from llmtop.records import LogAxis, LogEntries, Placement, Reply, Status, Tick
from llmtop.reports.report import summarise
from llmtop_parsers.engines import ROUTES
from llmtop_parsers.log import LogParser
from tests.support.logs import log_of, new_run, run_of, stamp

EPOCH = 1.8e9
STOP = f"{stamp(99)} I srv    operator(): operator(): cleaning up before exit...\n"


def boot(model, context=4096):
    lines = [f"loading model '{model}.gguf'", f"initializing, n_slots = 1, n_ctx_slot = {context}", "model loaded"]
    return "".join(f"{stamp(0.1 * n)} I srv    load_model: {line}\n" for n, line in enumerate(lines, 1))


def unstamped(log):
    return "".join(line.split(" I ", 1)[1] for line in log.splitlines(keepends=True))


def launches_of(run):
    (server,) = run.session.servers
    return [(launch.facts.model, launch.totals().completed) for launch in server.launches]


class Live:
    """A run that is told of each thing as it happens, a second after the last."""

    def __init__(self, *, log):
        self.run = new_run()
        self.time = EPOCH
        self._parser = LogParser()
        if log:
            self.status("log", "ok")

    @property
    def server(self):
        return self.run.session.servers[0]

    def apply(self, record):
        self.run.apply(record)
        self.wait(1)

    def wait(self, seconds):
        for _ in range(seconds):
            self.run.apply(Tick(self.time))
            self.time += 1

    def status(self, source, state):
        self.apply(Status(self.time, "s", "", source, state))

    def log(self, text):
        entries = self._parser.feed(text.splitlines())
        self.apply(LogEntries(self.time, "s", tuple(entry._replace(time=self.time) for entry in entries)))

    def reply(self, path, body, boot="", engine="llama.cpp"):
        self.apply(Reply(self.time, "s", "", engine, path, ROUTES[engine][path].scrub(body), 0.0, boot))

    def answer(self, model, tokens=0):
        self.reply("/props", json.dumps({"model_path": f"{model}.gguf"}), model)
        self.reply("/metrics", f"llamacpp:tokens_predicted_total {tokens}\nllamacpp:requests_processing 0\n", model)
        self.status("http", "ok")

    def outages(self):
        return [found["severity"] for found in summarise(self.run)["findings"] if found["kind"] == "server_down"]


@pytest.mark.parametrize("saved", [str, unstamped])
@pytest.mark.parametrize("stop", ["", STOP])
def test_each_restart_in_a_log_begins_a_launch(saved, stop):
    log = boot("a") + log_of({}, {}) + stop + boot("b") + log_of({}, {}, {})
    run = run_of(saved(log))
    assert launches_of(run) == [("a", 2), ("b", 3)]
    assert [request.launch for request in run.session.servers[0].requests] == [0, 0, 1, 1, 1]


def test_a_build_line_belongs_to_the_launch_that_it_opens():
    log = "".join(f"build: 1 ({name}) with cc\n{unstamped(boot(name) + log_of({}))}" for name in ("aaa", "bbb"))
    assert [launch.facts.build for launch in run_of(log).session.servers[0].launches] == ["aaa", "bbb"]


def test_waking_from_sleep_is_no_new_launch():
    nap = "srv a: entering sleeping state\nsrv a: exiting sleeping state\n"
    first, second = unstamped(log_of({}, {})).split("slot launch_slot_")[1:]
    log = f"{unstamped(boot('a'))}slot launch_slot_{first}{nap}{unstamped(boot('a'))}slot launch_slot_{second}"
    assert launches_of(run_of(log)) == [("a", 2)]


def test_a_load_that_failed_is_no_launch_of_its_own():
    failed = f"{stamp(0.1)} I srv    load_model: loading model 'huge.gguf'\n{STOP}"
    assert launches_of(run_of(failed + boot("a") + log_of({}))) == [("a", 1)]


@pytest.mark.parametrize(("context", "expected"), [(4096, [("a", 3)]), (8192, [("a", 1), ("a", 2)])])
def test_a_routers_reload_begins_a_launch_only_with_other_settings(context, expected):
    def child(port, text):
        spawn = f"srv load: spawning server instance with name=a on port {port}\n"
        own = "".join(f"[{port}] {line}\n" for line in text.splitlines())
        return f"{spawn}{own}srv x: instance name=a exited with status 0\n"

    log = child(4001, boot("a") + log_of({})) + child(4002, boot("a", context) + log_of({}, {}))
    assert launches_of(run_of(log)) == expected


@pytest.mark.parametrize(
    "order", ["log routes process", "process log routes", "routes process log", "process routes log"]
)
def test_three_sources_see_one_restart(order):
    live = Live(log=True)
    for pid, model in enumerate("ab", 1):
        for source in order.split():
            if source == "log":
                live.log(boot(model))
            elif source == "routes":
                live.answer(model)
            else:
                live.apply(Placement(live.time, "s", "", True, (pid,), settings=(("--threads", str(pid)),)))
        live.log(log_of(*[{}] * pid))
    assert launches_of(live.run) == [("a", 1), ("b", 2)]
    assert [launch.settings["--threads"] for launch in live.server.launches] == ["1", "2"]


def test_a_lagging_logs_requests_stay_with_their_own_model():
    live = Live(log=True)
    live.log(boot("a"))
    live.answer("a")
    live.answer("b", tokens=200)
    live.log(log_of({}, {}))
    assert live.server.totals().is_lower_bound
    live.log(boot("b") + log_of({}))
    assert launches_of(live.run) == [("a", 2), ("b", 1)] and not live.server.totals().is_lower_bound


def test_a_log_of_requests_alone_follows_a_restart_that_the_routes_saw():
    live = Live(log=True)
    for model in "ab":
        live.answer(model)
        live.log(unstamped(log_of({}, {})))
    assert launches_of(live.run) == [("a", 2), ("b", 2)]


def test_a_process_belongs_to_the_last_launch_in_its_logs_past():
    run = new_run()
    run.apply(Status(0, "s", "", "log", "loading"))
    run.apply(Placement(EPOCH, "s", "", True, (7,), settings=(("--threads", "4"),), started_at=EPOCH - 60))
    run.apply(LogAxis(EPOCH, "s", "uptime", 0.0))
    run.apply(LogEntries(EPOCH, "s", tuple(LogParser().feed(((boot("a") + log_of({})) * 2).splitlines()))))
    first, last = run.session.servers[0].launches
    assert ("--threads" in first.settings, first.started_at) == (False, None)
    assert (last.settings["--threads"], last.started_at.seconds) == ("4", EPOCH - 60)
    request = run.session.servers[0].requests[-1]
    assert last.moment(request.started).seconds == pytest.approx(EPOCH - 59, abs=0.2)


def test_another_model_in_ollama_is_another_launch_and_the_same_one_is_not():
    live = Live(log=False)
    for names in (["a"], [], ["a"], ["b"]):
        live.reply("/api/ps", json.dumps({"models": [{"name": name} for name in names]}), engine="ollama")
    assert [launch.facts.model for launch in live.server.launches] == ["a", "b"]


@pytest.mark.parametrize(
    ("log", "last_words", "expected"), [(True, STOP, ["info"]), (False, "", ["info"]), (True, "", ["critical"])]
)
def test_a_stop_and_a_start_are_a_note_and_a_crash_is_not(log, last_words, expected):
    live = Live(log=log)
    live.log(boot("a") if log else "")
    live.answer("a")
    live.log(last_words)
    live.status("http", "down")
    live.wait(6)
    live.log(boot("b").splitlines()[0] if log else "")
    live.wait(2)
    live.answer("b")
    live.wait(20)
    assert live.outages() == expected


def test_a_launch_too_short_to_be_found_does_not_take_the_next_ones_process():
    live = Live(log=True)
    live.log(boot("a") + log_of({}))
    live.apply(Placement(live.time, "s", "", True, (2,), settings=(("--threads", "2"),), started_at=live.time - 0.2))
    live.log(boot("b") + log_of({}))
    assert [launch.settings.get("--threads") for launch in live.server.launches] == [None, "2"]


@pytest.mark.parametrize("with_log", [False, True])
def test_a_quick_restart_that_answers_first_leaves_the_old_launch_its_context(with_log):
    live = Live(log=with_log)
    for context in (2048, 8192):
        props = {"model_path": "a.gguf", "total_slots": 1, "default_generation_settings": {"n_ctx": context}}
        live.reply("/props", json.dumps(props))
        if with_log:
            live.log(boot("a", context) + log_of({"tokens": context // 100}))
    assert [launch.facts.slot_context for launch in live.server.launches] == [2048, 8192]
