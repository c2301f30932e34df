"""A benchmark's verdict, from its records."""

import json

import pytest

from llmtop.comparison.benchmark import benchmark_comparison
from llmtop.figures.trials import sweep_results
from llmtop.history.sweep_sighting import sweep_sighting
from llmtop.records import CellRun, Disturbance, Exchange, NamedSetup, Sweep, SweepEnd, Trial
from tests.support.logs import new_run
from tests.support.tools import REPOSITORY, llmtop

BUSY = Disturbance("programs", 0.5)


def trial(setup, number, rate=100, prefill=1000, streams=1, disturbance=None):
    rate *= 1 + number / 1000
    exchange = Exchange(1, 2, 2 + 100 / rate, 100, 1000, 0, 1000 / prefill, rate)
    cell = CellRun(streams, 0, 1, exchange.ended, (exchange,) * streams)
    return Trial(number, setup, number, (cell,), disturbance=disturbance)


def run_with(trials, streams=1, ending="settled"):
    run = new_run()
    plan = Sweep(0, (NamedSetup("one"), NamedSetup("two")), (streams,), (0,), "llmtop bench", "some", True)
    for record in (plan, *trials, SweepEnd(9, ending)):
        run.apply(record)
    return run


def judged(trials, streams=1, ending="settled"):
    run = run_with(trials, streams, ending)
    return benchmark_comparison("run", run, sweep_results(run.session))


@pytest.mark.parametrize(("streams", "best"), [(1, 1), (4, None)])
def test_prefill_counts_only_where_prompts_are_read_alone(streams, best):
    found = judged(
        [trial(n, at, prefill=1000 + 3000 * n, streams=streams) for at in (1, 2, 3) for n in (0, 1)], streams
    )
    assert (found.settled, found.best, "prefill" in found.conclusion) == (True, best, best is not None)


@pytest.mark.parametrize(
    ("second", "words", "best"),
    [
        ({"prefill": 4000}, "bench: two wins on prefill", 1),
        ({"rate": 50}, "bench: one is fastest of 2", 0),
        ({}, "bench: one and two are level", None),
        ({"disturbance": BUSY}, "bench of 2 setups, not settled", None),
    ],
)
def test_the_history_has_the_verdicts_winner_with_its_rates(second, words, best):
    trials = [one for at in (1, 2, 3) for one in (trial(0, at), trial(1, at, **second))]
    entry = sweep_sighting(sweep_results(run_with(trials).session), "run").entry
    found = judged(trials)
    assert (entry.bench, found.best) == (words, best)
    for key in ("decode_tps", "prefill_tps"):
        assert entry.overall[key] == (None if best is None else found.overall[key].values[best])


def test_without_the_servers_timings_the_figures_are_the_clients():
    exchange = Exchange(sent=1, first_token=1.5, ended=3.5, generated=101, prompt_tokens=1100, cached=100)
    (cell,) = judged([Trial(4, 0, 1, (CellRun(1, 0, 1, 3.5, (exchange,)),))], ending="time").runs[0].cells
    assert (cell.decode_tps, cell.aggregate_tps, cell.prefill_tps, cell.ttft_s) == pytest.approx((50, 40.4, 2000, 0.5))


def test_a_spoiled_turn_counts_for_nothing():
    clean = [trial(n, at, 120 - 20 * n) for at in (1, 2, 3) for n in (0, 1)]
    found = judged([trial(0, 1, 10, disturbance=BUSY), *clean])
    assert (found.best, found.runs[0].rate) == (0, judged(clean).runs[0].rate)


def test_a_setup_with_only_spoiled_turns_leaves_no_winner():
    trials = [trial(n, at, 100 + 50 * n, disturbance=None if n else BUSY) for at in (1, 2, 3) for n in (0, 1)]
    found = judged(trials, ending="time")
    assert (found.best, found.settled, found.spoiled) == (None, False, [0])


def test_two_rounds_make_no_winner():
    found = judged([trial(n, at, 100 + 100 * n) for at in (1, 2) for n in (0, 1)], ending="time")
    assert (found.best, found.settled) == (None, False) and "two leads" in found.conclusion


def test_the_sample_of_the_third_recording_format_gives_the_manuals_post():
    sample = REPOSITORY / "tests/data/recordings/version-3.jsonl.gz"
    found = json.loads(llmtop("compare", sample, "--format", "json").stdout)
    assert (found["best"], found["rounds"], found["warnings"]) == (0, 7, [])
    assert llmtop("compare", sample, "--format", "markdown").stdout in (REPOSITORY / "docs/tuning.md").read_text()
