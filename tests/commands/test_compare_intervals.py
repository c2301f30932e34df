"""Comparisons of logs that sum up intervals, in which a fast server seldom decodes for a whole one."""

import random

import pytest

from llmtop.comparison.runs import compare
from llmtop.comparison.sides import side_of
from tests.support.logs import run_of
from tests.support.tools import REPOSITORY

TRIALS = 10


def clock(seconds):
    return f"{9 + seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def seconds_of_work(chance, rate, clients, pause_s, seconds):
    """Yields each second's prompt tokens, generated tokens and running requests. The clients ask together."""
    left = 0
    pause = 0
    for _ in range(seconds):
        prompt = 0
        if left <= 0 and pause <= 0:
            left = chance.randint(200, 900)
            pause = chance.randint(0, 2 * pause_s)
            prompt = 500 * clients
        tokens = max(0, min(left, round(rate * chance.gauss(1, 0.02))))
        left -= tokens
        pause -= not tokens
        yield prompt, tokens * clients, clients if left > 0 else 0


def vllm(chance, rate, *, clients=1, pause_s=5, seconds=300):
    work = list(seconds_of_work(chance, rate, clients, pause_s, seconds))
    lines = []
    for end in range(10, seconds + 1, 10):
        prompt, tokens, _ = map(sum, zip(*work[end - 10 : end], strict=True))
        lines.append(
            f"INFO 07-02 {clock(end)} [loggers.py:271] Engine 000: Avg prompt throughput: {prompt / 10:.1f} tokens/s, "
            f"Avg generation throughput: {tokens / 10:.1f} tokens/s, Running: {work[end - 1][2]} reqs, "
            "Waiting: 0 reqs, GPU KV cache usage: 3.0%, Prefix cache hit rate: 0.0%\n"
        )
    return "".join(lines)


def sglang(chance, rate, *, replies=12):
    """It prints a line for each prompt, and one every 40 steps."""
    lines = []
    now = 0.0
    last = 0.0
    for _ in range(replies):
        now += chance.uniform(1, 8)
        lines.append(
            f"[2026-07-02 {clock(int(now))}] Prefill batch, #new-seq: 1, #new-token: 500, #cached-token: 0, "
            "token usage: 0.00, #running-req: 0, #queue-req: 0, \n"
        )
        for _ in range(chance.randint(4, 12)):
            now += 40 / rate * chance.gauss(1, 0.02)
            lines.append(
                f"[2026-07-02 {clock(int(now))}] Decode batch, #running-req: 1, #token: 600, token usage: 0.01, "
                f"cuda graph: True, gen throughput (token/s): {40 / (now - last):.2f}, #queue-req: 0, \n"
            )
            last = now
    return "".join(lines)


def sides(*logs):
    return [side_of(index, "run", run_of(log), 0, []) for index, log in enumerate(logs)]


@pytest.mark.parametrize("engine", [vllm, sglang])
@pytest.mark.parametrize("seed", range(4))
def test_a_much_faster_server_wins_on_either_side(engine, seed):
    chance = random.Random(seed)
    slow = engine(chance, 9)
    fast = engine(chance, 140)
    for logs, best, word in (((slow, fast), 1, "faster"), ((fast, slow), 0, "slower")):
        comparison = compare(sides(*logs))
        assert (comparison.best, comparison.tied, comparison.runs[1].more_to_settle) == (best, [], None)
        assert word in comparison.verdicts[0]


def test_a_server_that_is_never_busy_for_a_whole_interval_can_win():
    chance = random.Random(2)
    slow = vllm(chance, 9)
    lines = vllm(chance, 140).splitlines(keepends=True)
    lines[::2] = [line.replace("Running: 1", "Running: 0") for line in lines[::2]]
    slow, fast = sides(slow, "".join(lines))
    assert (fast.pool.decode, fast.pool.aggregate) == (None, None)
    assert compare([slow, fast]).best == 1


@pytest.mark.parametrize("rate", [9, 40, 140])
@pytest.mark.parametrize("traffic", [{}, {"pause_s": 0}, {"pause_s": 30}, {"clients": 8}])
def test_a_floor_never_beats_the_same_server_under_other_traffic(rate, traffic):
    chance = random.Random(rate)
    for _ in range(TRIALS):
        one, two = sides(vllm(chance, rate, seconds=600), vllm(chance, rate, seconds=600, **traffic))
        assert one.floor.lead_over(two.batches) is None
        assert two.floor.lead_over(one.batches) is None


def test_one_steady_interval_is_enough_where_the_others_bear_it_out():
    fast = (REPOSITORY / "tests/data/cases/compare-vllm-fast.log").read_text()
    (verdict,) = compare(sides(vllm(random.Random(1), 9), fast)).verdicts
    assert verdict.startswith("B is faster than A. Even with its pauses and prompts counted as decoding, B gave ~69.5")
