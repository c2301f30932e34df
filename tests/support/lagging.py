"""A made-up server that restarts, seen through any mix of sources, at any interval and with any lag of its log.

It may be a router that swaps models. Its clock may step, and its log may be trimmed or shared with another server.
"""

import asyncio
import json
import random
from typing import NamedTuple

from llmtop.records import Placement, Reply, Status, Tick
from llmtop.sources.hub import Hub
from llmtop.sources.logs.feed import LogFeed
from llmtop.sources.logs.sharing import SharingGuard
from llmtop_parsers.engines import ROUTES
from tests.support.logs import request_lines, stamp

EPOCH = 1.8e9
LOAD_S = 1.0


class Job(NamedTuple):
    slot: int
    task: int
    start: float
    end: float
    tokens: int

    @property
    def decode_seconds(self):
        """As on a real server, it is no round figure, and no other request's."""
        return self.end - self.start - 0.00102 - self.start % 0.02

    def tokens_at(self, time):
        return max(0, min(self.tokens, int(self.tokens * (time - self.start) / (self.end - self.start))))


class Life(NamedTuple):
    """One process. It is killed at `end`, with whatever it is running."""

    start: float
    end: float
    jobs: list[Job]
    model: str = "m"
    # When its clock steps, and by how many seconds.
    clock_steps: tuple[tuple[float, float], ...] = ()

    @property
    def port(self):
        return 1024 + round(10 * self.start)

    def uptime_at(self, time):
        return time - self.start + sum(seconds for at, seconds in self.clock_steps if at <= time)


class World(NamedTuple):
    engine: str
    sources: set[str]
    interval: float
    lag: float
    lives: list[Life]
    # Its lives are then its models' loads.
    is_router: bool = False
    # When the log is cut down to its last lines, and to how many.
    trims: tuple[tuple[float, int], ...] = ()
    # Another server that writes to the same log.
    rival: Life | None = None

    @property
    def completed(self):
        return [job for life in self.lives for job in life.jobs if job.end <= life.end]

    @property
    def tokens_of_killed_requests(self):
        return sum(job.tokens_at(life.end) for life in self.lives for job in life.jobs if job.end > life.end)


def random_lives(rng, count, start=2.0, seconds=(8, 70)):
    lives = []
    for number in range(count):
        end = start + rng.uniform(*seconds)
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


def with_clock_steps(rng, life):
    """Steps ahead and back as WSL2's do, or back for good."""
    steps = []
    for job in rng.sample(life.jobs, min(3, len(life.jobs))):
        at = rng.uniform(job.start, job.end + 1)
        back = -0.3 * (at - life.start)
        steps += rng.choice(([(at, 15), (at + rng.uniform(0.1, 5), -15)], [(at, back)]))
    return life._replace(clock_steps=tuple(steps))


def random_swaps(rng, count):
    """Loads of two models, one at a time. A router lets a model finish its requests before it unloads it."""
    loads = random_lives(rng, count, seconds=rng.choice(((4.5, 6), (8, 30))))
    done = (life._replace(jobs=[job for job in life.jobs if job.end <= life.end]) for life in loads)
    return [life._replace(model=rng.choice("ab")) for life in done]


def disturbed(world, seed):
    """The same world, with a log that is trimmed and a clock that steps."""
    rng = random.Random(seed)
    end = max(job.end for life in world.lives for job in life.jobs)
    trims = tuple((rng.uniform(3, end + 5), rng.choice((1, 2, 3, 7, 40, 1000))) for _ in range(rng.randint(0, 4)))
    lives = [with_clock_steps(rng, life) if rng.random() < 0.5 else life for life in world.lives]
    return world._replace(trims=trims, lives=lives)


def random_shared_log(seed):
    rng = random.Random(seed)
    sources = rng.choice(({"log"}, {"log", "metrics"}, {"log", "metrics", "slots"}))
    sources = sources | rng.choice((set(), {"process"}))
    lives = random_lives(rng, 1, seconds=(50, 70))
    (rival,) = random_lives(rng, 1, start=rng.choice((2.001, 2.5, rng.uniform(3, 15))), seconds=(50, 70))
    return World("llama.cpp", sources, 1.0, rng.choice((0, 0.4)), lives, rival=rival._replace(model="rival"))


def tokens_of(lives):
    return sum(job.tokens for life in lives for job in life.jobs if job.end <= life.end)


def _llama_lines(life):
    for time, line in _unstepped_lines(life):
        yield time, f"{stamp(life.uptime_at(time))} {line.partition(' ')[2]}"


def _router_lines(life):
    yield (
        life.start,
        f"{stamp(life.start)} I srv load: spawning server instance with name={life.model} on port {life.port}",
    )
    yield from ((time, f"[{life.port}] {line}") for time, line in _llama_lines(life))
    if life.end < float("inf"):
        yield life.end, f"{stamp(life.end)} I srv operator(): instance name={life.model} exited with status 0"


def _unstepped_lines(life):
    yield life.start, f"{stamp(0.01)} I srv    load_model: loading model '{life.model}.gguf'"
    yield life.start + LOAD_S, f"{stamp(LOAD_S)} I main: model loaded"
    for job in life.jobs:
        shape = {
            "slot": job.slot,
            "prompt": 1,
            "tokens": job.tokens,
            "drafted": 0,
            "seconds": job.decode_seconds,
        }
        first, *rest = request_lines(job.task, job.start - life.start, **shape)
        yield job.start, first
        yield from ((job.end, line) for line in rest)


def _vllm_prefix(time):
    return f"INFO 05-20 10:{int(time) // 60:02}:{int(time) % 60:02} [a.py:1]"


def _vllm_lines(life):
    yield life.start, f"{_vllm_prefix(life.start)} vLLM API server version 0.15.1"
    for second in range(10, 200, 10):
        time = life.start + second
        tokens = sum(job.tokens_at(time) - job.tokens_at(time - 10) for job in life.jobs)
        running = sum(job.start <= time < job.end for job in life.jobs)
        rates = f"Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: {tokens / 10} tokens/s"
        yield time, f"{_vllm_prefix(time)} {rates}, Running: {running} reqs"


def _written(world):
    """Yields what a follower of the log reads, and when. After a trim, it reads the file's lines again."""
    lines_of = _router_lines if world.is_router else _llama_lines if world.engine == "llama.cpp" else _vllm_lines
    lives = [*world.lives, *filter(None, [world.rival])]
    timed = [(time, line) for life in lives for time, line in lines_of(life) if time <= life.end]
    in_file = []
    for time, line_or_count in sorted([*timed, *world.trims], key=lambda pair: pair[0]):
        if isinstance(line_or_count, str):
            in_file.append(line_or_count)
            yield time, [line_or_count]
        else:
            in_file = in_file[-line_or_count:]
            yield time, list(in_file)


async def _log_records(world):
    records = []
    hub = Hub(records.append)
    now = 0.0
    hub.now = lambda: EPOCH + now

    async def has_other_writer():
        return "process" in world.sources and now >= world.rival.start

    feed = LogFeed(hub, "s")
    if world.rival and world.sources & {"metrics", "slots"}:
        feed.guard = SharingGuard(has_other_writer, feed.refuse)
    feed.status("ok")
    for time, lines in _written(world):
        now = time + world.lag
        feed.read_live(lines)
        await asyncio.sleep(0)
    return [record._replace(time=record.time - EPOCH) for record in records]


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
            "llamacpp:tokens_predicted_seconds_total": sum(job.decode_seconds for job in ended),
            "llamacpp:requests_processing": len(running),
        }
    if "metrics" in world.sources:
        yield "/metrics", "".join(f"{name} {value}\n" for name, value in counters.items())
    if "slots" in world.sources:
        slots = [{"id": slot, "is_processing": slot in running} for slot in range(3)]
        for slot, job in running.items():
            slots[slot] |= {"id_task": job.task, "next_token": [{"n_decoded": job.tokens_at(time)}]}
        yield "/slots", json.dumps(slots)


def _model_list(world, time):
    """A router's list. An unloaded model keeps the port of its last load."""
    last_loads = {life.model: life for life in world.lives if life.start <= time}
    models = []
    for name, life in last_loads.items():
        state = "unloaded" if time >= life.end else "loaded" if time >= life.start + LOAD_S else "loading"
        models.append({"id": name, "status": {"value": state, "args": ["--port", str(life.port), "-c", "4096"]}})
    return json.dumps({"data": models})


def _reply(world, time, child, path, body, boot=""):
    return Reply(time, "s", child, world.engine, path, ROUTES[world.engine][path].scrub(body), 0.0, boot)


def _poll_records(world, until):
    has_routes = bool(world.sources & {"metrics", "slots"})
    states = {}
    known = None
    for count in range(int(until / world.interval) + 1):
        time = count * world.interval
        life = next((life for life in world.lives if life.start + LOAD_S <= time < life.end), None)
        child = life.model if life and world.is_router else ""
        if world.is_router and has_routes:
            yield _reply(world, time, "", "/models", _model_list(world, time))
        if "process" in world.sources and life is not known and (life or not world.is_router):
            known = life
            pids = (100 + world.lives.index(life),) if life else ()
            yield Placement(time, "s", child, True, pids, started_at=life and EPOCH + life.start)
        for path, body in _bodies(world, life, time) if life else ():
            has_boot = world.engine == "llama.cpp" and not world.is_router
            yield _reply(world, time, child, path, body, str(life.start) if has_boot else "")
        now = (
            dict.fromkeys(states, "absent") | {"": "ok", child: "ok"}
            if world.is_router
            else {"": "ok" if life else "down"}
        )
        if has_routes:
            yield from (
                Status(time, "s", name, "http", state) for name, state in now.items() if states.get(name) != state
            )
        states = now


def records_of(world):
    """From before the first start until every source has told all that it will."""
    lives = [*world.lives, *filter(None, [world.rival])]
    until = max(job.end for life in lives for job in life.jobs) + world.lag + 2 * world.interval + 25
    records = [*_poll_records(world, until), *(Tick(second + 0.5) for second in range(int(until)))]
    if "log" in world.sources:
        records += [record for record in asyncio.run(_log_records(world)) if record.time < until]
    return [record._replace(time=EPOCH + record.time) for record in sorted(records, key=lambda record: record.time)]
