"""A launch begins on evidence of a load or of a new process, and a request goes to its own model or to none."""

import pytest

from llmtop.records import OVERWRITTEN, Placement, Status
from llmtop.reports.report import summarise
from llmtop.sources.logs.last_process import LastProcess
from tests.model.test_launches import STOP, Live, boot, launches_of, unstamped
from tests.support.logs import log_of, request_lines, run_of, summary_of, timed_anew

OLLAMA = "time=2026-12-01T10:00:00.000Z level=INFO source="


def requests(*tasks_and_starts):
    return "".join(f"{line}\n" for task, start in tasks_and_starts for line in request_lines(task, start))


STEPS_BACK = requests((0, 100), (7, 200), (9, 30), (12, 40))


@pytest.mark.parametrize("load", ["", boot("a")])
def test_a_clock_that_steps_back_between_requests_begins_no_launch(load):
    run = run_of(load + STEPS_BACK)
    starts = [request.started for request in run.session.servers[0].requests]
    assert [completed for _, completed in launches_of(run)] == [4]
    assert starts == sorted(set(starts))


def test_a_clock_that_steps_back_in_a_load_keeps_the_model():
    first, *rest = boot("a").splitlines(keepends=True)
    log = first + "0.15.000.000 I print_info: n_layer = 32\n" + "".join(rest) + log_of({})
    assert launches_of(run_of(log)) == [("a", 1)]


def test_a_clock_that_steps_back_does_not_cut_off_the_last_process_load():
    lines = (boot("old") + log_of({}) + boot("a") + STEPS_BACK).splitlines()
    last_process = LastProcess()
    last_process.scan(lines)
    assert last_process.keep(lines, 0) == (boot("a") + STEPS_BACK).splitlines()


def test_task_numbers_that_fall_with_the_uptime_show_a_new_process():
    assert launches_of(run_of(requests((0, 100), (7, 200), (3, 30), (7, 40)))) == [(None, 2), (None, 2)]


def test_a_start_after_an_outage_is_a_new_launch_though_the_log_was_empty():
    live = Live(log=True)
    live.answer("a")
    live.status("http", "down")
    live.log(boot("b") + log_of({}))
    live.answer("b", tokens=200)
    assert launches_of(live.run) == [("a", None), ("b", 1)]


@pytest.mark.parametrize(("last", "setups"), [("64", [[0, 1, 2]]), ("256", [[0], [1], [2]])])
def test_a_launch_whose_flags_were_missed_is_not_pooled_within_a_sweep(last, setups):
    live = Live(log=True)
    for pid, size in enumerate(["64", None, last], 1):
        live.log(boot("a"))
        if size:
            live.apply(Placement(live.time, "s", "", True, (pid,), settings=(("--ubatch-size", size),)))
        live.log(log_of({}))
    assert [setup["launches"] for setup in summarise(live.run)["servers"][0]["setups"]] == setups


def test_a_second_start_that_fails_does_not_count_the_counters_again():
    counters = "llamacpp:tokens_predicted_total 200\nllamacpp:tokens_predicted_seconds_total 4.123\n"
    live = Live(log=True)
    live.log(boot("a") + log_of({}))
    live.reply("/metrics", counters)
    live.log("0.00.002.000 I srv main: verbosity = 3 (adjust with the `-lv N` CLI arg)")
    live.reply("/metrics", counters)
    assert live.server.totals().generated_tokens == 200


@pytest.mark.parametrize(
    ("before", "pause", "after", "is_marked"),
    [
        (log_of({"seconds": 0.1}), 5, boot("b"), True),
        (log_of({}), 0, boot("b"), True),
        (log_of({}), 5, boot("b"), False),
        (log_of({"seconds": 0.1}) + STOP, 0, boot("b"), False),
        (log_of({"seconds": 0.1}), 0, requests((5, 50)) + boot("b"), False),
        (log_of({}) + requests((5, 50)).partition("\n")[0], 5, requests((6, 60)), True),
    ],
    ids=["short requests", "in a series", "at rest", "an orderly stop", "a trim", "the end of a request"],
)
def test_an_overwritten_log_is_a_lower_bound_if_it_may_have_lost_a_request(before, pause, after, is_marked):
    live = Live(log=True)
    live.log(boot("a") + before)
    live.apply(Status(live.time - 1 + pause, "s", "", "log", "ok", OVERWRITTEN))
    live.log(after)
    assert live.server.totals().is_lower_bound == is_marked


def test_work_after_a_second_servers_stop_shows_a_shared_log():
    log = boot("a") + requests((0, 10)) + boot("b") + requests((1, 1)) + STOP + requests((300, 200))
    assert "shared by several servers" in " ".join(summary_of(log)["servers"][0]["notices"])


def test_the_stop_of_a_process_that_nobody_waited_for_is_not_the_next_ones():
    run = run_of(boot("a") + requests((0, 10)) + boot("b") + STOP + requests((0, 1), (9, 6)))
    assert launches_of(run) == [("a", 1), ("b", 2)]
    assert run.session.servers[0].phase == "ready" and not run.session.servers[0].unreadable


def test_a_router_and_its_child_that_start_with_the_same_line_are_not_one_server():
    start = "system info: n_threads = 1, n_threads_batch = 1, total_threads = 2\n"
    child = "".join(f"[4001] {line}\n" for line in (start + unstamped(boot("a") + log_of({}))).splitlines())
    assert launches_of(run_of(f"{start}srv load: spawning server instance with name=a on port 4001\n{child}")) == [
        ("a", 1)
    ]


def test_a_shared_log_has_no_model_and_blames_nothing_on_its_mixed_requests():
    slow = [request_lines(task, 10.0 * task, seconds=9.0, accepted=5) for task in range(30)]
    fast = [request_lines(task, 500 + 10.0 * task, seconds=1.0) for task in range(30)]
    lines = [line for request in (*fast[:20], *slow[:20], *fast[20:], *slow[20:]) for line in request]
    report = summary_of(boot("a") + boot("b") + timed_anew("\n".join(lines)))
    (server,) = report["servers"]
    assert (server["totals"]["completed"], server["model"], report["findings"]) == (60, None, [])
    assert "shared by several servers" in " ".join(server["notices"])


def runner(name, loaded):
    return (
        f"print_info: general.name     = {name}\n"
        f'{OLLAMA}server.go:392 msg="starting runner" cmd="ollama runner --model /blobs/sha256-1 --port 1"\n'
        f"print_info: causal attn      = {int(name != 'embedder')}\n"
        f"print_info: general.name     = {name}\n"
        f'{OLLAMA}sched.go:517 msg="loaded runners" count={loaded}\n'
    )


@pytest.mark.parametrize(
    ("steps", "models"),
    [
        ("chat:1 ask embedder:2 ask", ["chat", "chat"]),
        ("embedder:1 chat:2 ask", ["chat"]),
        ("embedder:1 chat:1 ask", ["chat"]),
        ("chat:1 embedder:2 embedder:2 ask", ["chat"]),
        ("chat:1 ask coder:2 ask ask coder:1 ask", ["chat", None, None, "coder"]),
        ("embedder:2 ask", [None]),
    ],
)
def test_with_two_of_ollamas_runners_a_request_has_its_own_model_or_none(steps, models):
    answer = '[GIN] 2026/12/01 - 10:00:{:02} | 200 | 1.5s |       127.0.0.1 | POST     "/api/chat"\n'
    parts = [answer.format(at) if step == "ask" else runner(*step.split(":")) for at, step in enumerate(steps.split())]
    (server,) = summary_of("".join(parts))["servers"]
    assert [request["model"] for request in server["requests"]] == models
    assert ("Several models" in " ".join(server["notices"])) == (None in models)
