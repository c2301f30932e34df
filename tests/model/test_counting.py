"""Whatever the sources and their timing, nothing counts twice, and nothing is lost in silence."""

import random

import pytest

from llmtop.model.speed.token_timeline import TokenTimeline
from llmtop.records import LogEntries
from llmtop.reports.report import summarise
from tests.support.lagging import (
    EPOCH,
    Job,
    Life,
    World,
    disturbed,
    random_lives,
    random_shared_log,
    random_swaps,
    records_of,
    tokens_of,
)
from tests.support.logs import new_run
from tests.support.tools import warnings_of

MIXES = [
    ("llama.cpp", {"log"}),
    ("llama.cpp", {"metrics"}),
    ("llama.cpp", {"metrics", "slots"}),
    ("llama.cpp", {"log", "slots"}),
    ("llama.cpp", {"log", "metrics"}),
    ("llama.cpp", {"log", "metrics", "slots"}),
    ("vllm", {"metrics"}),
    ("vllm", {"log", "metrics"}),
]
FOREVER = float("inf")


def finished_run(records):
    run = new_run()
    for record in records:
        run.apply(record)
    run.finish()
    return run


def watched(records):
    (server,) = finished_run(records).session.servers
    return server


def on_timeline(server):
    """The sum of the rate in each second, as the screen draws it."""
    seconds = int(server.now - EPOCH) + 100
    return sum(filter(None, server.timeline.tokens.columns(EPOCH - 70, EPOCH - 70 + seconds, seconds, server.now + 1)))


@pytest.fixture
def deposits(monkeypatch):
    """All tokens put on the timeline. A second that was partly watched is drawn at its rate, so it can show more."""
    amounts = []
    deposit = TokenTimeline.deposit

    def noting(flow, start, end, tokens):
        amounts.append(max(0, tokens))
        deposit(flow, start, end, tokens)

    monkeypatch.setattr(TokenTimeline, "deposit", noting)
    return amounts


def random_world(seed):
    rng = random.Random(seed)
    engine, sources = MIXES[seed % len(MIXES)]
    interval = 0.1 * 600 ** rng.random()
    lives = random_lives(rng, rng.randint(1, 2 if interval < 0.3 else 4))
    return World(engine, sources | rng.choice((set(), {"process"})), interval, rng.choice((0, 0.4, 3, 20, 90)), lives)


def random_router(seed):
    rng = random.Random(seed)
    _, sources = MIXES[seed % 6]
    sources = sources | rng.choice((set(), {"process"} if len(sources) > 1 else set()))
    lag = rng.choice((0, 0.2, 0.4, 3, 20))
    world = World("llama.cpp", sources, rng.choice((0.3, 1, 1, 4, 11)), lag, random_swaps(rng, rng.randint(2, 7)), True)
    return disturbed(world, seed) if rng.random() < 0.3 else world


def check_exact_or_marked(totals, told):
    counted = totals["generated_tokens"] or 0
    assert counted == told or (totals["is_lower_bound"] and counted < told)


@pytest.mark.parametrize("seed", range(60))
def test_a_routers_swaps_count_each_request_once_under_its_own_model(seed):
    world = random_router(seed)
    report = summarise(finished_run(records_of(world)))
    for server in report["servers"]:
        loads = [life for life in world.lives if life.model == server["name"]]
        check_exact_or_marked(server["totals"], tokens_of(loads))
        if "log" in world.sources and tokens_of(loads):
            assert server["totals"]["generated_tokens"] == tokens_of(loads)
            assert server["totals"]["completed"] == sum(len(life.jobs) for life in loads)
        if "log" in world.sources and tokens_of(loads) and world.lag < 1:
            assert sum(launch["has_work"] for launch in server["launches"]) <= 1
            assert not server["totals"]["is_lower_bound"]
    if "log" in world.sources:
        assert {server["name"] for server in report["servers"]} == {life.model for life in world.lives}


@pytest.mark.parametrize("seed", range(40))
def test_a_shared_log_is_said_and_gives_a_server_none_of_the_others_work(seed):
    world = random_shared_log(seed)
    report = summarise(finished_run(records_of(world)))
    (server,) = report["servers"]
    assert any("shared" in notice for notice in server["notices"])
    if "metrics" in world.sources:
        check_exact_or_marked(server["totals"], tokens_of(world.lives))
    else:
        assert server["totals"]["generated_tokens"] == tokens_of([*world.lives, world.rival])
        assert server["totals"]["completed"] == len(world.completed) + len(world.rival.jobs)
    assert not warnings_of(report)


@pytest.mark.parametrize("seed", range(200))
def test_totals_are_the_clients_or_marked_and_the_timeline_adds_up_to_them(seed, deposits):
    world = random_world(seed) if seed < 120 else disturbed(random_world(seed), seed)
    server = watched(records_of(world))
    totals = server.totals(watched=True)
    told = sum(job.tokens for job in world.completed)
    killed = world.tokens_of_killed_requests
    if world.engine == "vllm":
        # Its counters move at each step, so they include what a killed request had streamed.
        told, killed = told + killed, 0
    if "log" in world.sources and world.engine == "llama.cpp":
        assert (totals.generated_tokens, totals.completed) == (told, len(world.completed))
        assert totals.unmeasured == sum(len(life.jobs) for life in world.lives) - len(world.completed)
        assert len(server.launches) == len(world.lives)
    else:
        assert totals.generated_tokens == told or (totals.is_lower_bound and totals.generated_tokens < told)
        assert len(server.launches) <= len(world.lives)
    if len(world.lives) == 1 and world.interval < 3:
        assert not totals.is_lower_bound
    # The timeline may also hold what was seen of requests that no total came to include.
    most = told + killed if totals.is_lower_bound else totals.generated_tokens + killed
    assert on_timeline(server) >= 0.995 * totals.generated_tokens
    assert sum(deposits) <= 1.001 * most


def steady_life(requests, start=2.0, end=FOREVER, seconds=3.0, tokens=270):
    starts = [start + 2 + seconds * number for number in range(requests)]
    return Life(start, end, [Job(0, task, at, at + seconds - 0.01, tokens) for task, at in enumerate(starts)])


def in_blocks(records, lines):
    """Holds the log back as a buffering grep does, until it has this many lines."""
    held = []
    for record in records:
        if isinstance(record, LogEntries):
            held += record.entries
        else:
            yield record
        if len(held) >= lines:
            yield LogEntries(record.time, "s", tuple(entry._replace(time=record.time) for entry in held))
            held = []
    yield LogEntries(record.time, "s", tuple(entry._replace(time=record.time) for entry in held))


@pytest.mark.parametrize("lines", range(12, 20))
def test_a_log_behind_a_buffer_counts_each_request_once(lines):
    world = World("llama.cpp", {"log", "metrics", "slots"}, 1.0, 0, [steady_life(15)])
    server = watched(in_blocks(records_of(world), lines))
    totals = server.totals()
    assert (totals.completed, totals.unmeasured, totals.prompt_tokens_processed) == (15, 0, 15)
    assert [request.status for request in server.requests] == ["completed"] * 15
    assert on_timeline(server) == pytest.approx(15 * 270, rel=0.01)


def test_a_log_that_never_catches_up_is_a_lower_bound():
    records = records_of(World("llama.cpp", {"log", "metrics"}, 1.0, 0, [steady_life(15)]))
    totals = watched(r for r in records if not isinstance(r, LogEntries) or r.time < EPOCH + 20).totals()
    assert (totals.completed, totals.is_lower_bound) == (5, True)


@pytest.mark.parametrize("interval", [1, 15, 30])
def test_a_logs_intervals_do_not_count_between_slow_polls(interval):
    server = watched(records_of(World("vllm", {"log", "metrics"}, interval, 0, [steady_life(50)])))
    assert server.timeline.tokens.columns(EPOCH + 60, EPOCH + 120, 1, server.now) == pytest.approx([90], rel=0.01)


def test_quick_restarts_seen_only_by_polls_are_a_lower_bound():
    lives = [steady_life(1, 5.0 * n, 5.0 * n + 4.9, seconds=2.7, tokens=180) for n in range(12)]
    totals = watched(records_of(World("llama.cpp", {"metrics"}, 1.9, 0, lives))).totals(watched=True)
    assert totals.generated_tokens < 12 * 180 and totals.is_lower_bound
