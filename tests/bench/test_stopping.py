"""Stopping when settled must not breed false winners, nor miss real ones."""

import math
import random

import pytest

from llmtop.comparison.standings import stand
from llmtop.figures.stats import Sampled, ratio

TRIALS = 400


def sweep(rng, speeds, drift, memory, most_rounds):
    """Returns the winner and each setup's launches. A launch keeps `memory` of the last one's departure."""
    seconds = [[] for _ in speeds]
    everyone = range(len(speeds))
    still_open = everyone
    level = rng.gauss(0, drift)
    for _ in range(most_rounds):
        for index in still_open:
            level = memory * level + rng.gauss(0, drift * math.sqrt(1 - memory**2))
            seconds[index].append(1 / (speeds[index] * math.exp(level)))
        rates = [ratio((1, one) for one in each) for each in seconds]
        standings = stand([Sampled(one.value, one.n, one.variance, "rounds") for one in rates], everyone)
        still_open = standings.open
        if standings.is_settled:
            return standings.ranking.best, list(map(len, seconds))
    return None, list(map(len, seconds))


def winners(speeds, drift, memory, most_rounds):
    rng = random.Random(f"{speeds} {drift} {memory}")
    return [sweep(rng, speeds, drift, memory, most_rounds)[0] for _ in range(TRIALS)]


@pytest.mark.parametrize("memory", [0, 0.7])
@pytest.mark.parametrize("drift", [0.01, 0.03, 0.05, 0.15])
@pytest.mark.parametrize("count", [2, 4])
def test_like_setups_get_a_winner_at_most_one_time_in_twenty(count, drift, memory):
    assert TRIALS - winners([1] * count, drift, memory, 30).count(None) <= 0.05 * TRIALS


@pytest.mark.parametrize("memory", [0, 0.7])
@pytest.mark.parametrize(("drift", "most_rounds"), [(0.01, 4), (0.03, 8), (0.05, 15), (0.08, 40)])
@pytest.mark.parametrize("speeds", [(1, 1.1), (1, 1.1, 1)])
def test_a_real_tenth_is_found_nine_times_in_ten(speeds, drift, most_rounds, memory):
    found = winners(speeds, drift, memory, most_rounds)
    assert found.count(1) >= 0.9 * TRIALS
    assert set(found) <= {1, None}


def test_a_clear_loser_is_dropped_while_a_close_call_goes_on():
    best, launches = sweep(random.Random(1), (1, 0.5, 1.06), 0.04, 0, 60)
    assert best == 2 and launches[1] == 3 < launches[0] == launches[2]


def test_one_setup_is_measured_until_its_rate_is_known_within_a_twentieth():
    rng = random.Random(2)
    (steady,), (wandering,) = (sweep(rng, [1], drift, 0, 99)[1] for drift in (0.002, 0.06))
    assert steady == 3 and 3 < wandering < 99
