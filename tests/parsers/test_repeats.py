"""A log that holds a copy of its own lines gives the same figures as one that does not."""

import itertools
import random

import pytest

from llmtop_parsers import repeats
from llmtop_parsers.log import LogParser
from llmtop_parsers.repeats import REPEATED, Repeats
from tests.support.logs import CAPTURE_NAMES, capture_text, log_of, request_lines, summary_of, timed_anew


def fresh(*batches):
    """Reads batches as a saved file's, all at once."""
    kept = Repeats(must_stay=lambda _: False)
    lines = [line for batch in batches for line in kept.fresh(batch, more_follow=True)]
    return [line for line in lines + kept.fresh([], more_follow=False) if line != REPEATED]


def counts(log):
    return [(server["totals"], len(server["launches"])) for server in summary_of(log)["servers"]]


def lines_of(name):
    return list(filter(None, capture_text(name).splitlines()))


@pytest.mark.parametrize("name", CAPTURE_NAMES)
def test_a_real_log_loses_no_line_and_its_copy_adds_none(name):
    lines = lines_of(name)
    assert fresh(lines) == lines
    assert fresh(lines, lines) == lines


@pytest.mark.parametrize("seed", range(40))
def test_two_files_that_overlap_count_each_request_once(seed):
    rng = random.Random(seed)
    lines = lines_of(rng.choice(CAPTURE_NAMES))
    end = rng.randrange(len(lines) // 2, len(lines))
    start = max(0, end - rng.choice((15, 40, 200, 10**6)))
    assert counts("\n".join(lines[:end] + lines[start:])) == counts("\n".join(lines))


@pytest.mark.parametrize("name", ["b8646-draft-mixed", "b9222-reprocess"])
def test_trims_by_bytes_count_each_request_once(name):
    log = capture_text(name)
    first_end, second_end = (log.index("\n", len(log) * share // 10) + 1 for share in (5, 6))
    whole = counts(log)
    for size in range(1000, 4000, 250):
        kept = log[first_end - size : second_end]
        assert counts(log[:first_end] + kept + kept[size // 2 :] + log[second_end:]) == whole


def test_a_copy_is_said_in_the_report_and_may_have_other_line_ends():
    log = capture_text("b9222-reprocess")
    (server,) = summary_of(log + log.replace("\n", "\r\n"))["servers"]
    assert [server["totals"]] == [totals for totals, _ in counts(log)]
    assert "Each request counts once" in " ".join(server["notices"])


def test_a_restart_that_does_the_same_work_is_no_copy():
    lines = [line.partition(" I ")[2] for line in lines_of("b9222-reprocess") if " I " in line]
    again = timed_anew("\n".join(lines)).splitlines()
    assert fresh(lines, again) == lines + again


def test_like_batches_within_one_second_are_no_copy():
    batch = "[2026-12-01 10:00:00] Prefill batch, #new-seq: 1, #new-token: 8, #cached-token: 0"
    lines = [batch, '[2026-12-01 10:00:00] INFO: 127.0.0.1:5000 - "POST /generate HTTP/1.1" 200 OK'] * 30
    assert fresh(lines) == lines


def test_a_trim_that_misses_the_last_lines_is_still_a_copy():
    lines = log_of(*[{}] * 10).splitlines()
    assert fresh(lines[:40], lines[15:35], lines[40:]) == lines


def test_a_copy_is_found_far_back_and_memory_stays_bounded(monkeypatch):
    monkeypatch.setattr(repeats, "_RECENT_LINES", 500)
    monkeypatch.setattr(repeats, "MAX_REMEMBERED_LINES", 8000)
    lines = [line for task in range(6000) for line in request_lines(task, 5.0 * task)]
    log = lines + lines[-7000:]
    kept = Repeats(must_stay=lambda _: False)
    batches = (log[start : start + 250] for start in range(0, len(log), 250))
    passed = list(itertools.chain.from_iterable(kept.fresh(batch, more_follow=True) for batch in batches))
    assert passed + kept.fresh([], more_follow=False) == [*lines, REPEATED]
    assert len(kept._hashes) < 10_000 and len(kept._index) < 1000


def test_a_prompt_that_quotes_a_log_twice_stays_a_quotation():
    quoted = [f"10:00:{second:02} task {second} ended" for second in range(20)]
    secret = "srv send_error: task id = 1, error: SECRET words"
    first = ["srv  main: model loaded", "formatted_chat: 'hello", *quoted, "que  post: new task"]
    second = ["formatted_chat: 'hello", *quoted, secret, "que  post: new task"]
    assert not any("SECRET" in entry.text for entry in LogParser().feed(first + second))
