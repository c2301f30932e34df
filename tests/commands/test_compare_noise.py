"""How often a comparison claims a difference that is not there, and finds one that is."""

import math
import random

import pytest

from llmtop.comparison.gains import more_to_settle
from llmtop.figures.batches import Batches
from llmtop.figures.catalogue import DECODE
from llmtop.figures.pool import Pool
from llmtop.figures.stats import gain, interval
from llmtop.model.requests.request import Request

TRIALS = 300
# Five in a hundred, and the room that this many trials need.
MOST_FALSE = 0.07
STREAMS = (1, 8, 32)


def request(start, seconds, tokens, streams, *, timed=True, launch=0):
    made = Request(0, None, None, start if timed else None, "completed", start + seconds if timed else None)
    made.generated = tokens
    made.decode_tps = tokens / seconds
    made.peak_streams = streams
    made.launch = launch
    made.conclude()
    return made


def drifting(rng, count, memory):
    """The machine's speed, which wanders by 6%, and keeps `memory` of its last departure."""
    level = rng.gauss(0, 0.06)
    for _ in range(count):
        yield math.exp(level)
        level = memory * level + rng.gauss(0, 0.06 * math.sqrt(1 - memory**2))


def dealt_rounds(rng, streams, speed, **options):
    """Rounds of simultaneous requests, dealt at random to two runs, of which the second runs at `speed`."""
    runs = [], []
    turns = rng.sample([0, 1] * 12, 24)
    for index, (turn, machine) in enumerate(zip(turns, drifting(rng, 24, 0.3), strict=True)):
        rate = 50 * machine * (speed if turn else 1)
        runs[turn].extend(
            request(index * 10, 100 / rate * rng.gauss(1, 0.005), 100, streams, **options) for _ in range(streams)
        )
    return runs


def unbroken_load(rng, streams, speed):
    """Each client sends its next request as its last ends, and all share each second's speed."""
    machine = list(drifting(rng, 60, 0.6))
    requests = []
    for _ in range(streams):
        start = 0
        while (end := start + rng.randint(1, 4)) <= len(machine):
            requests.append(request(start, end - start, round(500 * speed * sum(machine[start:end])), streams))
            start = end
    return sorted(requests, key=lambda one: one.started)


def two_loads(rng, streams, speed):
    return unbroken_load(rng, streams, 1), unbroken_load(rng, streams, speed)


def differ(runs):
    return gain(*(Batches(Pool(run)).ratio(DECODE.of_pool) for run in runs)).within_noise is False


def share(outcomes):
    outcomes = list(outcomes)
    return outcomes.count(True) / len(outcomes)


@pytest.mark.parametrize("streams", STREAMS)
@pytest.mark.parametrize("load", [dealt_rounds, two_loads])
def test_false_alarms_are_rare_and_a_real_fifth_is_found(load, streams):
    rng = random.Random(streams)
    assert share(differ(load(rng, streams, 1)) for _ in range(TRIALS)) <= MOST_FALSE
    assert share(differ(load(rng, streams, 0.8)) for _ in range(40)) >= 0.95


def test_a_log_without_times_is_clustered_by_its_streams():
    rng = random.Random(2)
    assert share(differ(dealt_rounds(rng, 8, 1, timed=False)) for _ in range(TRIALS)) <= MOST_FALSE


def test_one_round_is_one_sample():
    pool = Pool([request(0, 2 + index / 100, 100, 8) for index in range(8)])
    assert interval(Batches(pool).ratio(DECODE.of_pool)) == (None, None)


def test_repeated_launches_cover_the_drift_between_launches():
    rng = random.Random(3)

    def repeats():
        speeds = enumerate(drifting(rng, 3, 0))
        return [request(n * 9, rng.gauss(2, 0.01) / speed, 100, 1, launch=at) for at, speed in speeds for n in range(8)]

    assert share(differ([repeats(), repeats()]) for _ in range(TRIALS)) <= MOST_FALSE


def test_the_requests_that_are_asked_for_do_settle_it():
    rng = random.Random(4)

    def run(count, speed):
        return [request(n * 9, 2 / speed * math.exp(rng.gauss(0, 0.2)), 100, 1) for n in range(count)]

    asked = [more_to_settle(Batches(Pool(run(6, 1))), Batches(Pool(run(6, 1.18))), DECODE) for _ in range(101)]
    count = 6 + sorted(more.requests for more in asked)[50]
    assert 0.6 <= share(differ([run(count, 1), run(count, 1.18)]) for _ in range(200)) <= 0.95
