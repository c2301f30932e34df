"""Whatever the watches of a server, each launch's entry holds all that they saw, once."""

import random
from collections import defaultdict

import pytest

import llmtop as api
from llmtop import records as rec
from llmtop.history.launch_recording import resolve
from llmtop.history.store import Store
from llmtop_parsers import events as ev
from llmtop_parsers.engines import ROUTES
from tests.support.lagging import EPOCH, World, disturbed, random_lives, random_shared_log, random_swaps, tokens_of
from tests.support.watches import keep_watches, random_plans

MIXES = {
    "llama.cpp": [{"log"}, {"metrics"}, {"metrics", "slots"}, {"log", "metrics"}, {"log", "metrics", "slots"}],
    "vllm": [{"metrics"}, {"log", "metrics"}],
}


def random_case(seed):
    rng = random.Random(seed)
    engine = "vllm" if seed % 5 == 4 else "llama.cpp"
    world = World(
        engine, set(), rng.choice((0.7, 1.0, 2.0)), rng.choice((0, 0.4)), random_lives(rng, rng.randint(1, 3))
    )
    mixes = MIXES[engine] if rng.random() < 0.6 else [rng.choice(MIXES[engine])]
    if rng.random() < 0.6:
        mixes = [mix | {"process"} for mix in mixes]
    return disturbed(world, seed) if seed % 2 else world, random_plans(rng, world, mixes)


class Seen:
    """What some records tell of each life, by its number: its jobs in the log, and its counter's readings."""

    def __init__(self, world, records):
        self.jobs = defaultdict(list)
        self.readings = defaultdict(list)
        by_timing = {
            (job.task, round(1000 * job.decode_seconds, 2)): (number, job)
            for number, life in enumerate(world.lives)
            for job in life.jobs
        }
        for record in records:
            if isinstance(record, rec.LogEntries):
                for event in (entry.event for entry in record.entries if isinstance(entry.event, ev.DecodeTiming)):
                    number, job = by_timing[event.task, round(1000 * event.seconds, 2)]
                    self.jobs[number].append(job)
            elif isinstance(record, rec.Reply) and record.path == "/metrics":
                (counters,) = (
                    one for one in ROUTES[record.engine]["/metrics"].parse(record.body) if type(one) is ev.Counters
                )
                number = max(index for index, life in enumerate(world.lives) if EPOCH + life.start <= record.time)
                self.readings[number].append(counters.generated)
        self.lives = {*self.jobs, *self.readings}
        self.all_jobs = [job for jobs in self.jobs.values() for job in jobs]


def check_totals(world, number, totals, seen):
    """`seen` is what each watch saw, the earliest first."""
    life = world.lives[number]
    tokens = totals["generated_tokens"]
    logged = {job for one in seen for job in one.jobs[number]}
    readings = [one.readings[number] for one in seen if one.readings[number]]
    made = [job.tokens_at(min(job.end, life.end)) for job in life.jobs if world.engine == "vllm"]
    assert tokens <= sum(made or [job.tokens for job in life.jobs if job.end <= life.end])
    assert tokens >= sum(job.tokens for job in logged)
    assert (totals["completed"] or 0) == len(logged)
    if totals["is_lower_bound"]:
        return
    assert tokens >= max((one[-1] - one[0] for one in readings), default=0) or logged
    if totals["source"] == "log":
        ends = [job.end for job in logged]
        assert logged >= {job for job in life.jobs if ends and min(ends) < job.end < max(ends)}
    else:
        last = max(one[-1] for one in readings)
        first_with_work = min((one[0] for one in readings if one[0] < one[-1]), default=last)
        assert last - tokens in {0, *(one[0] for one in readings if one[0] <= first_with_work)}


@pytest.mark.parametrize("seed", range(20))
def test_an_entry_holds_all_that_its_watches_saw_and_is_exact_or_marked(seed):
    world, plans = random_case(seed)
    seen = [Seen(world, records) for records in keep_watches(world, plans)]
    store = Store()
    store.recover()
    entries_of = defaultdict(list)
    for entry in store.launches():
        (server,) = api.report(f"@{entry.id}")["servers"]
        (launch,) = server["launches"]
        assert entry.totals == launch["totals"]
        # A recording thins out idle polls, which can move the border between two intervals.
        assert entry.overall | {"samples": 0} == pytest.approx(launch["overall"] | {"samples": 0})
        held = Seen(world, resolve(f"@{entry.id}").records())
        assert len(held.lives) <= 1
        for number in held.lives:
            assert len(held.jobs[number]) == len(set(held.jobs[number]))
            entries_of[number].append((entry, held))
    for number in {number for one in seen for number in one.lives}:
        entries = entries_of[number]
        in_history = [job for _, held in entries for job in held.jobs[number]]
        assert sorted(in_history) == sorted({job for one in seen for job in one.jobs[number]})
        # Without a process to go by, a log and a URL may have nothing in common.
        watchers = [one for one in seen if number in one.lives]
        if all(one.readings[number] for one in watchers):
            assert len(entries) <= 1
        if len(entries) == 1:
            check_totals(world, number, entries[0][0].totals, seen)


@pytest.mark.parametrize("seed", range(12))
def test_a_routers_requests_stand_once_however_each_watch_joined_its_loads(seed):
    rng = random.Random(seed)
    world = World("llama.cpp", set(), 1.0, rng.choice((0, 0.4)), random_swaps(rng, rng.randint(2, 5)), is_router=True)
    mixes = [{"log", "metrics", "slots", "process"}, {"metrics", "slots", "process"}, {"log", "process"}, {"log"}]
    # Without the lines of its load, a log knows a model only by its port.
    plans = [plan._replace(kept_entries=None, counts_from_start=False) for plan in random_plans(rng, world, mixes)]
    seen = [Seen(world, records) for records in keep_watches(world, plans)]
    store = Store()
    store.recover()
    in_history = []
    for entry in store.launches():
        launches = [launch for server in api.report(f"@{entry.id}")["servers"] for launch in server["launches"]]
        assert [launch["totals"] for launch in launches if launch["has_work"]] == [entry.totals]
        assert entry.totals["generated_tokens"] <= sum(
            job.tokens for life in world.lives if life.model == entry.server[2] for job in life.jobs
        )
        in_history += Seen(world, resolve(f"@{entry.id}").records()).all_jobs
    assert sorted(in_history) == sorted({job for one in seen for job in one.all_jobs})


@pytest.mark.parametrize("seed", range(12))
def test_a_shared_log_puts_none_of_the_other_servers_work_in_the_history(seed):
    world = random_shared_log(seed)._replace(sources={"log", "metrics", "process"})
    plans = random_plans(random.Random(seed), world, [world.sources])
    seen = [Seen(world, records) for records in keep_watches(world, plans)]
    store = Store()
    store.recover()
    (entry,) = store.launches()
    (server,) = api.report(f"@{entry.id}")["servers"]
    assert server["totals"] == entry.totals and entry.model != "rival"
    watched = max(one.readings[0][-1] - one.readings[0][0] for one in seen if one.readings[0])
    assert watched <= entry.totals["generated_tokens"] <= tokens_of(world.lives)
