"""A launch that reads prompts more slowly than an earlier one, as a finding and in a comparison."""

import gzip
import json
import re

import pytest

from llmtop.comparison.runs import compare
from llmtop.comparison.sweep import sides_of
from llmtop.figures.speed_profile import SpeedProfile
from llmtop.findings.context import ServerContext
from llmtop.findings.settings import Settings
from llmtop.findings.speed.slower import slower_than_earlier_days
from llmtop.findings.wording import HEADLINE_WIDTH
from llmtop.model.host.usage import WorkSums
from tests.model.test_earlier_days import days
from tests.model.test_speed_rules import found, launch, unstamped
from tests.support.logs import request_lines, run_of
from tests.support.tools import REPOSITORY

SIZES = (1700, 640, 3900, 1100)
# Launches of a real llama-server, b9222 with SmolLM2-135M on one CPU core. Each got four prompts of 100 to 220 tokens.
REAL = REPOSITORY / "tests/data/prefill"


def reading(*rates, sizes=SIZES, cached=0, decode_s=4.0, model="a"):
    """A launch that reads its prompts at these rates, or all at the one."""
    lines = []
    start = 1.0
    for task, (size, rate) in enumerate(zip(sizes, rates * len(sizes), strict=False)):
        seconds = size / rate
        options = {"prompt": size, "cached": cached, "accepted": 0, "drafted": 0, "seconds": decode_s}
        first = request_lines(task, start, **options)[0]
        rest = request_lines(task, start + seconds, **options)[1:]
        lines += [first, re.sub(r"= +[\d.]+ ms", f"= {seconds * 1000:.2f} ms", rest[0]), *rest[1:]]
        start += seconds + decode_s + size / 1000 + 1
    return launch(model=model).rstrip() + "\n" + "\n".join(lines) + "\n"


def slower(log):
    return found(log, "slower_than_before")


def swept(log):
    return compare(sides_of("run", run_of(log), 0, []))


def real(*names):
    return "".join(gzip.decompress((REAL / f"{name}.log.gz").read_bytes()).decode() for name in names)


@pytest.mark.parametrize("form", [str, unstamped])
def test_it_tells_the_rates_and_the_cost(form):
    finding = slower(form(reading(400) + reading(50)))
    assert finding.worst.severity == "warning"
    assert finding.worst.headline.endswith("slower than in launch 1: ~400 → 50.0 tok/s.")
    assert len(finding.worst.past_headline) <= HEADLINE_WIDTH
    assert finding.cost_s == pytest.approx(sum(SIZES) * (1 / 50 - 1 / 400))


def test_the_prompts_need_only_be_alike():
    assert slower(reading(400) + reading(100, sizes=(2100, 800, 3000))).worst.severity == "warning"


@pytest.mark.parametrize(
    "later",
    [
        pytest.param(reading(370, 410, 350, 420), id="noise"),
        pytest.param(reading(20, 400, 400, 400), id="a cold start"),
        pytest.param(reading(20, 400, sizes=SIZES[:2]), id="a cold start, and one more"),
        pytest.param(reading(20, sizes=SIZES[:1]), id="one prompt"),
        pytest.param(reading(50, sizes=(100, 120, 90, 150)), id="short prompts"),
        pytest.param(reading(250, sizes=(400,) * 6), id="shorter prompts that take as long"),
        pytest.param(reading(100, cached=60_000), id="deeper"),
        pytest.param(reading(50, model="b"), id="another model"),
        pytest.param(reading(900), id="faster"),
    ],
)
def test_what_is_no_slowdown(later):
    assert slower(reading(400) + later) is None


def test_both_phases_are_one_finding_with_the_cost_of_both():
    finding = slower(reading(400) + reading(100, decode_s=8.0))
    assert re.match(r"Prefill is 75% slower.* Decode is 50% slower", finding.worst.message)
    assert finding.cost_s == pytest.approx(sum(SIZES) * (1 / 100 - 1 / 400) + 4 * 4.0, rel=0.1)


def against_stored(server, stored):
    context = ServerContext(settings=Settings(), server=server, past=days(SpeedProfile.from_json(stored)))
    return slower_than_earlier_days(context, "Prefill")


@pytest.fixture
def stored():
    return json.loads(json.dumps(SpeedProfile.of(run_of(reading(400)).session.servers[0].launch).to_json()))


def test_it_is_held_against_earlier_days_where_their_summaries_have_prefill(stored):
    (server,) = run_of(reading(100)).session.servers
    assert against_stored(server, stored).message.startswith("Prefill is 75% slower than on 1 December")
    del stored["prefill_bands"]
    assert against_stored(server, stored) is None


@pytest.mark.parametrize("damage", [{"samples": 0}, {"seconds": 0}, {"log_rates": -1e9}, {"tokens": "many"}])
def test_a_damaged_summary_is_refused(stored, damage):
    stored["prefill_bands"][0]["rates"] |= damage
    with pytest.raises((ValueError, TypeError)):
        SpeedProfile.from_json(stored)


@pytest.mark.parametrize(("share", "is_told"), [(0.1, True), (0.7, False)])
def test_the_host_is_asked_first(stored, share, is_told):
    (server,) = run_of(reading(100)).session.servers
    work = WorkSums(seconds=90, most_disturbed_s=90 * share, disturbed_work_s=90)
    server.launch.host.add_work(work, None)
    assert (against_stored(server, stored) is not None) == is_told


def test_prefill_breaks_a_tie_in_decode():
    comparison = swept(reading(400) + reading(50))
    assert (comparison.best, comparison.tied) == (0, [])
    assert comparison.verdicts[0].endswith("slower in B than in A: 50.0 against ~400 tok/s.")
    assert swept(reading(50) + reading(400) + reading(390)).tied == [1, 2]
    assert swept(reading(400) + reading(370)).tied == [0, 1]


def test_a_winner_in_decode_is_told_to_be_slower_in_prefill():
    comparison = swept(reading(400) + reading(200, decode_s=2.0))
    assert (comparison.best, "prefill is 50% slower in B" in comparison.verdicts[0]) == (1, True)


def test_real_restarts_are_quiet_until_the_batch_is_made_small():
    assert slower(real("first", "again")) is None
    assert "prefill" not in swept(real("first", "again")).verdicts[0]
    assert slower(real("first", "again", "ubatch-1")).worst.message.startswith("Prefill is")
    assert "prefill is" in swept(real("first", "ubatch-1")).verdicts[0]
