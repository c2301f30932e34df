"""A made-up server that restarts, seen through any mix of sources, at any interval and with any lag of its log."""

import json
from typing import NamedTuple

from llmtop.records import LogEntries, Placement, Reply, Status, Tick
from llmtop_parsers.engines import ROUTES
from llmtop_parsers.log import LogParser
from tests.support.logs import request_lines, stamp

EPOCH = 1.8e9
LOAD_S = 1.0


class Job(NamedTuple):
    slot: int
    task: int
    start: float
    end: float
    tokens: int

    def tokens_at(self, time):
        return max(0, min(self.tokens, int(self.tokens * (time - self.start) / (self.end - self.start))))


class Life(NamedTuple):
    """One process. It is killed at `end`, with whatever it is running."""

    start: float
    end: float
    jobs: list[Job]


class World(NamedTuple):
    engine: str
    sources: set[str]
    interval: float
    lag: float
    lives: list[Life]

    @property
    def completed(self):
        return [job for life in self.lives for job in life.jobs if job.end <= life.end]

    @property
    def tokens_of_killed_requests(self):
        return sum(job.tokens_at(life.end) for life in self.lives for job in life.jobs if job.end > life.end)


def random_lives(rng, count):
    lives = []
    start = 2.0
    for number in range(count):
        end = start + rng.uniform(8, 70)
        tasks = iter(range(0, 10**6, rng.randint(1, 3)))
        spans = []
        for slot in range(rng.choice((1, 1, 3))):
            time = start + LOAD_S + rng.uniform(0.1, 3)
            while time < end:
                spans.append((time, time + rng.choice((0.3, 2, 9)), slot))
                time = spans[-1][1] + rng.choice((0.05, 0.05, 4))
        jobs = [
            Job(slot, next(tasks), since, until, round(40 * (until - since))) for since, until, slot in sorted(spans)
        ]
        if number == count - 1:
            end = float("inf")
        elif rng.random() < 0.5:
            jobs = [job for job in jobs if job.end <= end]
        lives.append(Life(start, end, jobs))
        start = end + rng.choice((0.2, 6))
    return lives


def _llama_lines(life):
    yield life.start, f"{stamp(0.01)} I srv    load_model: loading model 'm.gguf'"
    yield life.start + LOAD_S, f"{stamp(LOAD_S)} I main: model loaded"
    for job in life.jobs:
        shape = {
            "slot": job.slot,
            "prompt": 1,
            "tokens": job.tokens,
            "drafted": 0,
            "seconds": job.end - job.start - 0.001,
        }
        first, *rest = request_lines(job.task, job.start - life.start, **shape)
        yield job.start, first
        yield from ((job.end, line) for line in rest)


def _vllm_lines(life):
    yield life.start, "vLLM API server version 0.15.1"
    for second in range(10, 200, 10):
        time = life.start + second
        tokens = sum(job.tokens_at(time) - job.tokens_at(time - 10) for job in life.jobs)
        running = sum(job.start <= time < job.end for job in life.jobs)
        rates = f"Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: {tokens / 10} tokens/s"
        yield time, f"INFO 05-20 10:{int(time) // 60:02}:{int(time) % 60:02} [a.py:1] {rates}, Running: {running} reqs"


def _log_records(world):
    lines_of = _llama_lines if world.engine == "llama.cpp" else _vllm_lines
    parser = LogParser()
    yield Status(0, "s", "", "log", "ok")
    for life in world.lives:
        for time, line in sorted(lines_of(life), key=lambda timed: timed[0]):
            if time <= life.end and (entries := parser.feed([line])):
                arrived = time + world.lag
                yield LogEntries(arrived, "s", tuple(entry._replace(time=EPOCH + arrived) for entry in entries))


def _bodies(world, life, time):
    running = {job.slot: job for job in life.jobs if job.start <= time < job.end}
    if world.engine == "vllm":
        counters = {
            "vllm:generation_tokens_total": sum(job.tokens_at(time) for job in life.jobs),
            "vllm:num_requests_running": len(running),
            "process_start_time_seconds": EPOCH + life.start,
        }
    else:
        ended = [job for job in life.jobs if job.end <= time]
        counters = {
            "llamacpp:tokens_predicted_total": sum(job.tokens for job in ended),
            "llamacpp:tokens_predicted_seconds_total": sum(job.end - job.start for job in ended),
            "llamacpp:requests_processing": len(running),
        }
    if "metrics" in world.sources:
        yield "/metrics", "".join(f"{name} {value}\n" for name, value in counters.items())
    if "slots" in world.sources:
        slots = [{"id": slot, "is_processing": slot in running} for slot in range(3)]
        for slot, job in running.items():
            slots[slot] |= {"id_task": job.task, "next_token": [{"n_decoded": job.tokens_at(time)}]}
        yield "/slots", json.dumps(slots)


def _poll_records(world, until):
    state = None
    known = None
    for count in range(int(until / world.interval) + 1):
        time = count * world.interval
        life = next((life for life in world.lives if life.start + LOAD_S <= time < life.end), None)
        if "process" in world.sources and life is not known:
            known = life
            pids = (100 + world.lives.index(life),) if life else ()
            yield Placement(time, "s", "", True, pids, started_at=life and EPOCH + life.start)
        for path, body in _bodies(world, life, time) if life else ():
            boot = str(life.start) if world.engine == "llama.cpp" else ""
            yield Reply(time, "s", "", world.engine, path, ROUTES[world.engine][path].scrub(body), 0.0, boot)
        if world.sources & {"metrics", "slots"} and state != (state := "ok" if life else "down"):
            yield Status(time, "s", "", "http", state)


def records_of(world):
    """From before the first start until every source has told all that it will."""
    until = max(job.end for life in world.lives for job in life.jobs) + world.lag + 2 * world.interval + 25
    records = [*_poll_records(world, until), *(Tick(second + 0.5) for second in range(int(until)))]
    if "log" in world.sources:
        records += [record for record in _log_records(world) if record.time < until]
    return [record._replace(time=EPOCH + record.time) for record in sorted(records, key=lambda record: record.time)]
