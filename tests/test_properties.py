"""What holds for any input. Each case is seeded, and `python -m benchmarks.fuzz` tries many more."""

import itertools
import json
import random

import pytest

from llmtop.recording import Recording
from llmtop.reports.report import summarise
from llmtop.simulation import Conditions
from llmtop_parsers.log import LogParser
from llmtop_parsers.text import LineSplitter
from tests.support import damage
from tests.support.logs import CAPTURE_NAMES, capture_text, new_run, summary_of
from tests.support.recordings import scenario, simulated_records, write_recording
from tests.support.wrapping import wrapped

seeded = pytest.mark.parametrize("seed", range(25))
# Each of these draws every page, which takes over a second.
seeded_for_the_screen = pytest.mark.parametrize("seed", range(10))


def entries_of(chunks):
    splitter, parser = LineSplitter(), LogParser()
    batches = [*map(splitter.feed, chunks), splitter.feed(b"", final=True)]
    return [entry for lines in batches for entry in parser.feed(lines, more_follow=True)] + parser.feed([])


@seeded
def test_any_split_into_chunks_gives_the_same_result(seed):
    rng = random.Random(seed)
    text = damage.damaged_log(rng).decode().replace("\n", rng.choice(("\n", "\r\n")))
    data = text.encode(rng.choice(("utf-8", "utf-8-sig", "utf-16")))
    cuts = sorted({0, 1, len(data), *(rng.randrange(len(data)) for _ in range(rng.choice((3, 300, 3000))))})
    assert entries_of(data[start:end] for start, end in itertools.pairwise(cuts)) == entries_of([text.encode()])


@pytest.mark.parametrize("source", [*CAPTURE_NAMES, *range(60)])
def test_the_quick_path_gives_what_the_careful_one_does(source, monkeypatch):
    data = capture_text(source).encode() if isinstance(source, str) else damage.damaged_log(random.Random(source))
    quick = entries_of([data])
    monkeypatch.setattr(LogParser, "_is_steady", lambda _: False)
    assert quick == entries_of([data])


@pytest.mark.parametrize("source", ["b5649-draft-mixed", "b8646-draft-mixed", "b9222-mtp-mixed", *range(40)])
def test_a_wrapper_cut_off_by_the_block_gives_what_it_does_by_the_line(source, monkeypatch):
    rng = random.Random(source)
    text = capture_text(source) if isinstance(source, str) else damage.damaged_log(rng).decode()
    names = rng.sample(["docker -t", "compose", "journald", "date", "cri", "lemonade"], rng.choice((1, 1, 2)))
    data = wrapped(text, *names, lines_per_s=rng.choice((0.3, 5, 50))).encode()
    by_block = entries_of([data])
    monkeypatch.setattr(LogParser, "_is_steady", lambda _: False)
    monkeypatch.setattr("llmtop_parsers.log.block_of", lambda _: None)
    assert by_block == entries_of([data])


@seeded_for_the_screen
def test_no_log_raises_or_reaches_the_terminal(seed):
    assert damage.CONTROLS.isdisjoint(damage.use_log(damage.damaged_log(random.Random(seed))))


@seeded_for_the_screen
def test_no_recording_raises_or_reaches_the_terminal(seed, tmp_path):
    data = damage.damaged_recording(random.Random(seed))
    assert damage.CONTROLS.isdisjoint(damage.use_recording(data, tmp_path / "run.gz"))


@seeded
def test_totals_equal_the_sum_of_the_requests(seed):
    for server in summary_of(damage.damaged_log(random.Random(seed)))["servers"]:
        requests, totals = server["requests"], server["totals"]
        completed = [request for request in requests if request["status"] == "completed"]
        if server["engine"] in ("llama.cpp", "ollama"):
            for status in ("completed", "failed", "cancelled"):
                assert totals[status] == sum(request["status"] == status for request in requests)
            for key in ("generated_tokens", "prompt_tokens_processed", "draft_accepted", "draft_generated"):
                assert (totals[key] or 0) == sum(request[key] or 0 for request in completed)


@pytest.mark.parametrize("seed", range(8))
def test_replay_equals_live(seed, tmp_path):
    rng = random.Random(seed)
    later = Conditions(rng.randint(1, 4), rng.uniform(0.2, 1), rng.uniform(0.4, 1), rng.choice((230, 350)))
    sources = rng.choice(({}, {"logged": False}, {"polled": False}))
    plan = scenario(lambda time: later if time > 40 else Conditions(), (300, 4000), slots=4, **sources)
    records, summaries = list(simulated_records(plan, 90, seed)), []
    for given in (records, Recording(write_recording(tmp_path / "run.gz", records)).records()):
        run = new_run()
        for record in given:
            run.apply(record)
        summaries.append(json.dumps(summarise(run)))
    assert summaries[0] == summaries[1] and json.loads(summaries[0])["servers"][0]["totals"]["generated_tokens"]
