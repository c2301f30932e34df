"""A launch against the stored launches of earlier days."""

import math
import random

import pytest

from llmtop.figures.speed_profile import SpeedProfile
from llmtop.findings.context import ServerContext
from llmtop.findings.settings import Settings
from llmtop.findings.speed.slower import slower_than_earlier_days
from llmtop.findings.speed.usual_day import PastLaunch
from tests.model.test_speed_rules import launch, plain, reply
from tests.support.logs import run_of

TRIALS = 400


def server_of(*requests, **setup):
    return run_of(launch(*requests, **setup)).session.servers[0]


def steady(seconds, **setup):
    return SpeedProfile.of(server_of(*[plain(seconds)] * 6, **setup).launch)


def days(*summaries):
    """One launch a day, the oldest given first."""
    return [PastLaunch(f"@{day}", f"on {day} December", day, one) for day, one in enumerate(summaries, 1)][::-1]


def judged(server, past):
    return slower_than_earlier_days(ServerContext(settings=Settings(), server=server, past=past))


def with_facts(summary, **facts):
    return summary._replace(facts=summary.facts._replace(**facts))


def test_it_names_the_day_and_what_changed_since():
    verdict = judged(server_of(*[plain(4.88)] * 6, context=4096), days(*[steady(4.0)] * 5))
    assert verdict.severity == "info"
    assert verdict.message == (
        "Decode is 18% slower than on 3 December at this depth: ~50.0 → 41.0 tok/s. "
        "Changed since, and so suspect: context per slot 8192 → 4096."
    )
    assert verdict.evidence["earlier"] == "@3"


def test_a_large_fall_is_a_warning_after_a_single_day():
    assert judged(server_of(*[plain(6.0)] * 6), days(steady(4.0))).severity == "warning"


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda one: with_facts(one, model="b.gguf"), id="model"),
        pytest.param(lambda one: with_facts(one, engine="vLLM"), id="engine"),
        pytest.param(lambda one: one._replace(gpus=("NVIDIA H100",)), id="GPUs"),
        pytest.param(lambda one: one._replace(machine="rig:8080"), id="machine"),
        pytest.param(lambda _: SpeedProfile.of(server_of(*[reply(0.9)] * 6).launch), id="drafts"),
        pytest.param(lambda _: SpeedProfile.of(server_of(*[plain(4.0, cached=7000)] * 6).launch), id="depth"),
        pytest.param(lambda _: SpeedProfile.of(server_of(plain(4.0)).launch), id="one request"),
        pytest.param(
            lambda one: one._replace(bands={band._replace(streams=3): rates for band, rates in one.bands.items()}),
            id="streams",
        ),
    ],
)
def test_unlike_launches_are_not_compared(change):
    assert judged(server_of(*[plain(8.0)] * 6), days(*[change(steady(4.0))] * 3)) is None


@pytest.mark.parametrize(("earlier_size", "is_like"), [(4_001_000_000, True), (2_000_000_000, False)])
def test_another_quant_under_the_same_name_is_another_model(earlier_size, is_like):
    server = server_of(*[plain(8.0)] * 6)
    server.launch.loaded.facts = server.launch.loaded.facts._replace(weights_bytes=4_000_000_000)
    assert bool(judged(server, days(with_facts(steady(4.0), weights_bytes=earlier_size)))) == is_like


@pytest.mark.parametrize("seconds", [(4.0, 2.5), (2.5, 4.0), (4.0, 4.1, 2.5), (2.8, 5.5, 3.0, 4.5, 2.9)])
def test_lucky_days_and_a_restless_machine_raise_nothing(seconds):
    assert judged(server_of(*[plain(4.0)] * 6), days(*map(steady, seconds))) is None


def test_the_tracker_judges_only_the_launch_that_the_past_was_given_for():
    run = run_of(launch(*[plain(8.0)] * 6))
    server = run.session.servers[0]
    run.tracker.remember(server, server_of(plain(4.0)).launch, days(steady(4.0)))
    run.tracker.judge_server(server)
    assert not run.tracker.findings()
    run.tracker.remember(server, server.launch, days(steady(4.0)))
    run.tracker.judge_server(server)
    assert [finding.worst.kind for finding in run.tracker.findings()] == ["slower_than_before"]


def share_raised(drift, day_count, fall):
    """Each day is an independent draw, and a setting always changed, which is when the rule speaks soonest."""
    chance = random.Random(13)

    def day(slowdown=1.0):
        seconds = 4.0 * slowdown * math.exp(chance.gauss(0, drift))
        return [plain(seconds * math.exp(chance.gauss(0, 0.03))) for _ in range(6)]

    stored = [SpeedProfile.of(server_of(*day()).launch) for _ in range(100)]
    today = [server_of(*day(1 / (1 - fall)), context=4096) for _ in range(100)]
    raised = [judged(today[trial % 100], days(*chance.sample(stored, day_count))) for trial in range(TRIALS)]
    return len(list(filter(None, raised))) / TRIALS


@pytest.mark.parametrize("day_count", [1, 3, 10])
@pytest.mark.parametrize(("drift", "most"), [(0.02, 0.0), (0.05, 0.01), (0.10, 0.1)])
def test_drift_alone_seldom_raises_it(drift, most, day_count):
    assert share_raised(drift, day_count, fall=0.0) <= most


@pytest.mark.parametrize(("drift", "day_count", "fall"), [(0.02, 10, 0.18), (0.02, 1, 0.3), (0.05, 10, 0.3)])
def test_a_real_fall_is_found_through_the_drift(drift, day_count, fall):
    assert share_raised(drift, day_count, fall) >= 0.9
