import json
import random

import pytest

from llmtop.figures.stats import gain, ratio
from llmtop.simulation import Conditions
from tests.support.logs import capture_log
from tests.support.recordings import scenario, simulated_records, write_recording
from tests.support.tools import llmtop


@pytest.fixture
def runs(tmp_path):
    def record(*scenarios):
        return [
            write_recording(tmp_path / f"{n}.gz", simulated_records(one, 150, n)) for n, one in enumerate(scenarios)
        ]

    return record


def compared(*paths):
    return json.loads(llmtop("compare", *paths, "--format", "json").stdout)


def test_a_power_cap_is_blamed_on_steps_and_gates(runs):
    paths = runs(scenario(), scenario(lambda time: Conditions(speed=0.62, limit_w=230)), scenario())
    slower, same = compared(*paths)["verdicts"]
    assert (
        slower.endswith("% slower, all of it in steps/s. B was held at 230 W, A at 350 W.") and "within noise" in same
    )
    assert llmtop("compare", *paths, "--fail-below", 90).returncode == 1
    assert llmtop("compare", *paths, "--fail-below", 50, "--format", "markdown").returncode == 0


def test_speculation_that_loses_at_depth_is_flagged(runs):
    depths = (1000, 128_000)
    off, on = scenario(prompts=depths, draft_length=0, steps_per_s=35), scenario(prompts=depths, depth_cost=0.015)
    comparison = compared(*runs(off, on))
    assert [(row["depth"], row["below_one"]) for row in comparison["speculation_by_depth"]] == [
        (1024, False),
        (131072, True),
    ]
    assert any("Speculation slows B down at depth 128k" in warning for warning in comparison["warnings"])


def test_unlike_workloads_are_warned_of():
    said = llmtop("compare", capture_log("2026-12-mtp-steady"), capture_log("2026-12-ladder-32")).stdout
    assert "The workloads are not alike" in said


def test_the_interval_holds_the_true_gain_nineteen_times_in_twenty():
    rng = random.Random(5)

    def sample(rate):
        return ratio(((tokens := rng.randint(100, 400)), tokens / rate * rng.gauss(1, 0.1)) for _ in range(12))

    gains = [gain(sample(50), sample(60)) for _ in range(1000)]
    assert 0.92 <= sum(found.low <= 1.2 <= found.high for found in gains) / 1000 <= 0.98
