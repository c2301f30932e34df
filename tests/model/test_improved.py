"""Word of whether a fix worked: within a run, and through the history."""

import gzip
import json
from types import SimpleNamespace

import pytest

from llmtop.findings.fixes.outcomes import Outcome
from llmtop.history.earlier_days import past_launches
from llmtop.history.sightings import Sighter
from llmtop.snapshot import snapshot_of
from llmtop.ui.bars import headline
from llmtop.ui.state import Room
from tests.support.following import of_kind
from tests.support.launches import Launches
from tests.support.logs import summary_of
from tests.support.tools import REPOSITORY

ONE_SLOT = "-c 32768 -np 1"
MTP = f"{ONE_SLOT} --spec-type draft-mtp --spec-draft-n-max"


def losing_its_slot(launches, flags=f"{ONE_SLOT} -cram 0"):
    return launches.start(flags).chat(2).ask(60).chat(5, start=8600, is_read_again=True, between=60)


def keeping_it(launches, turns=5):
    launches.ask(8000)
    for size in range(8300, 8000 + 300 * turns, 300):
        launches.ask(60).ask(size, size - 201, shared=0)
    return launches


def test_it_gives_before_and_after_and_the_change_whatever_value_the_user_chose():
    launches = losing_its_slot(Launches())
    share = launches.found("prompt_reprocessing")["evidence"]["share_of_busy"]
    note = keeping_it(launches.start(f"{ONE_SLOT} -cram 1024")).found("improved")
    assert note["message"] == f"Prompts read again: ~{share:.0%} → 0% since --cache-ram 0 → 1024."
    assert (note["severity"], note["launch"], note["fix"]) == ("info", 1, None)


def test_it_has_the_calm_headline_for_some_minutes():
    launches = keeping_it(losing_its_slot(Launches()).start(f"{ONE_SLOT} -cram 1024"))

    def shown():
        (view,) = snapshot_of(launches.run).servers
        lines = headline(view, view.findings, (), Room(80, 2), watching=True).lines
        return "".join(text for text, _ in lines[0])

    assert "→ 0% since --cache-ram 0 → 1024" in shown()
    for _ in range(4):
        launches.ask(50, seconds=100)
    assert "--cache-ram" not in shown() and launches.found("improved")


@pytest.mark.parametrize(
    "later",
    [
        lambda launches: keeping_it(launches.start(f"{ONE_SLOT} -cram 1024"), turns=2),
        lambda launches: launches.start(f"{ONE_SLOT} -cram 1024").chat(8),
        lambda launches: keeping_it(launches.start(f"{ONE_SLOT} -cram 0 -t 3")),
        lambda launches: keeping_it(launches.start(f"{ONE_SLOT} -cram 1024", model="other.gguf")),
    ],
    ids=["too little work", "nothing takes the slot now", "another setting", "another model"],
)
def test_it_needs_the_change_and_like_work(later):
    assert later(losing_its_slot(Launches())).found("improved") is None


def test_it_is_said_once_and_reaches_over_a_launch_that_showed_nothing():
    launches = losing_its_slot(Launches()).start(f"{ONE_SLOT} -cram 1024").ask(50)
    assert keeping_it(launches.start(f"{ONE_SLOT} -cram 1024")).found("improved")["evidence"]["earlier"] == "launch 1"
    assert keeping_it(launches.start(f"{ONE_SLOT} -cram 1024")).found("improved") is None


def test_it_is_withdrawn_if_the_fault_comes_back():
    launches = Launches().start("-c 2048 -np 1").ask(3000).start("-c 4096 -np 1").ask(3000)
    assert launches.found("improved")["message"] == "Requests out of context: 1 → 0 since --ctx-size 2048 → 4096."
    overflow = launches.ask(5000).found("context_overflow")
    assert launches.found("improved") is None
    assert "was tried, and was not enough: --ctx-size 2048 → 4096." in overflow["message"]
    assert overflow["fix"]["set"] == {"--ctx-size": "12288"}


def test_a_request_that_would_have_fitted_before_shows_nothing():
    assert Launches().start("-c 2048 -np 1").ask(3000).start("-c 4096 -np 1").ask(1500).found("improved") is None


def test_a_context_that_the_refused_prompt_would_still_not_fit_mends_nothing():
    assert Launches().start("-c 1024 -np 1").ask(5000).start("-c 2048 -np 1").ask(1100).found("improved") is None


def test_a_chat_that_was_filling_its_context_goes_on_past_the_old_limit():
    launches = Launches().start("-c 4096 -np 1").chat(5, start=2600)
    assert launches.found("context_filling")["fix"]["set"] == {"--ctx-size": "16384"}
    note = launches.start("-c 16384 -np 1").chat(5, start=3400).found("improved")
    assert note["message"] == "Context in use: 95% → 29% since --ctx-size 4096 → 16384."


@pytest.mark.parametrize("with_last_pause", [True, False])
def test_a_raised_timer_is_not_asked_for_again_and_is_confirmed_by_a_pause(with_last_pause):
    """A real Ollama, at first with OLLAMA_KEEP_ALIVE=1s and then with -1."""
    lines = gzip.decompress((REPOSITORY / "tests/data/loads/ollama-keep-alive-raised.log.gz").read_bytes()).splitlines(
        True
    )
    restart = max(index for index, line in enumerate(lines) if b"server config" in line)
    first_answer = next(index for index in range(restart, len(lines)) if b"POST" in lines[index])
    summary = summary_of(b"".join(lines if with_last_pause else lines[: first_answer + 1]))
    reloads = of_kind(summary, "model_reloads")
    assert "OLLAMA_KEEP_ALIVE (1.0 s)" in reloads["message"] and reloads["fix"] is None
    assert bool(of_kind(summary, "improved")) == with_last_pause


def drafting(launches, length, seconds, accepted=10):
    launches.start(f"{MTP} {length}")
    for _ in range(6):
        launches.ask(40, seconds=seconds, drafts=(accepted, (100 - accepted) * length))
    return launches


def test_a_fix_that_was_tried_gives_way_to_the_next():
    launches = drafting(Launches(), 16, 4.0, accepted=30)
    assert launches.found("speculation_ineffective")["fix"]["set"] == {"--spec-draft-n-max": "1"}
    finding = drafting(launches, 8, 3.0, accepted=30).found("speculation_ineffective")
    assert finding["evidence"]["tried"] == "--spec-draft-n-max 16 → 8"
    assert finding["fix"] == {"set": {}, "unset": ["--spec-type"], "env": {}}
    assert launches.found("improved") is None


def test_a_change_the_wrong_way_is_no_fix_that_was_tried():
    finding = Launches().start("-c 4096 -np 1").ask(5000).start("-c 2048 -np 1").ask(5000).found("context_overflow")
    assert "tried" not in finding["message"]


@pytest.mark.parametrize(("seconds", "says"), [(2.0, "Decode: 25.0 → ~50.0 tok/s since"), (3.95, None)])
def test_a_rate_must_have_risen(seconds, says):
    note = drafting(drafting(Launches(), 16, 4.0, accepted=30), 1, seconds, accepted=25).found("improved")
    assert (note and note["message"].removesuffix(" --spec-draft-n-max 16 → 1.")) == says


def test_a_clients_fault_that_stops_needs_no_restart():
    launches = Launches().start(ONE_SLOT).chat(5, is_read_again=True)
    share = launches.found("prompt_reprocessing")["evidence"]["share_of_busy"]
    for size in range(9500, 10400, 300):
        assert launches.ask(size, size - 201).found("improved") is None
    note = launches.ask(10400, 10199).found("improved")
    assert note["message"].startswith(f"Prompts read again: ~{share:.0%} → 0% in the last 4 turns.")
    assert launches.found("prompt_reprocessing")["message"].endswith("It has since been mended.")
    assert launches.ask(10700).found("improved") is None


def test_a_client_that_trims_now_and_then_has_not_stopped():
    launches = Launches().start(ONE_SLOT).chat(7, start=12000)
    for start in (12600, 13000, 13400):
        launches.ask(start, 3000)
        for size in range(start + 300, start + 2000, 300):
            launches.ask(size, size - 201)
    assert launches.found("prompt_reprocessing") and launches.found("improved") is None


def _stored(launches):
    """Returns the launch as the history would hand it to a later run."""
    sighter = Sighter(launches.run)
    (sighting,) = sighter.sight(sighter.changed(lambda *_: True), "run.jsonl.gz")
    entry = sighting.entry._replace(id=7, summary=json.loads(json.dumps(sighting.entry.summary)))
    store = SimpleNamespace(launches=lambda **_: [entry])
    (past,) = past_launches(store, entry.profile, launches.now + 100, ())
    return past


def test_a_stored_launch_counts_as_one_of_this_run():
    past = [_stored(losing_its_slot(Launches()))]
    today = Launches().start(f"{ONE_SLOT} -cram 1024")
    today.run.tracker.remember(today.server, today.server.launch, past)
    assert keeping_it(today).found("improved")["evidence"]["earlier"] == "@7"

    tomorrow = Launches().start(f"{ONE_SLOT} -cram 1024")
    tomorrow.run.tracker.remember(tomorrow.server, tomorrow.server.launch, [_stored(today), *past])
    assert keeping_it(tomorrow).found("improved") is None


@pytest.mark.parametrize("data", [None, [], {"faults": [{}], "mended": []}, {"faults": 3, "mended": 3}])
def test_a_missing_or_damaged_outcome_tells_nothing(data):
    assert Outcome.from_json(data) == Outcome()
