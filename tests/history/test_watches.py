"""A watch adds to a launch: its entry is the union of all that was seen."""

import shutil
import sqlite3
from datetime import UTC, datetime

import pytest

import llmtop as api
from llmtop import records as rec
from llmtop.history import summing
from llmtop.history.launch_recording import resolve
from llmtop.history.store import Store
from llmtop.recording import Recorder
from llmtop_parsers.gpu_sample import GpuSample
from tests.history.support import START, Watch, launch_lines, listed, recordings, tokens_in
from tests.support.logs import capture_records, request_lines
from tests.support.terminal import Terminal
from tests.support.tools import picked, report

LOADING = launch_lines("one", 100, requests=0)
LATER = START + 600
CARD = GpuSample("card", 0, "RTX 3090", power_w=300.0, limit_w=350.0, default_limit_w=350.0, load=0.98, throttles=())
CAPPED = CARD._replace(power_w=229.9, limit_w=230.0, throttles=("power",))


def requests(*tasks):
    """Each has 100 tokens, and begins five seconds after the one before."""
    return [line for task in tasks for line in request_lines(task, 1.0 + 5 * task, tokens=100, seconds=4 + task / 1000)]


def watch_at(start, *, past=(), process=True, has_log=True, **options):
    watch = Watch(start=start, has_log=False, **options)
    if process:
        # Each llmtop dates a process a little differently.
        started_at = START - 5 + (start - START) / 1e5
        watch.send(rec.Placement(start, "a", "", True, (7,), settings=(("--parallel", "1"),), started_at=started_at))
    if past:
        return watch.read_past(past)
    watch.send(rec.Status(start, "a", "", "log" if has_log else "http", "ok"))
    return watch


def work(watch, *tasks, card=None):
    for task in tasks:
        first, *rest = requests(task)
        for lines in ([first], [], [], [], rest):
            if card:
                watch.send(rec.GpuReading(watch.now, "", (card,)))
            watch.log(lines)
    return watch


def poll(watch, *counts, boot="1"):
    for tokens in counts:
        body = f"llamacpp:tokens_predicted_total {tokens}\nllamacpp:tokens_predicted_seconds_total {tokens / 100}\n"
        body += f"llamacpp:prompt_seconds_total {tokens / 700:.3f}\n"
        watch.send(rec.Reply(watch.now, "a", "", "llama.cpp", "/metrics", body, boot=boot))
        watch.tick()
    return watch


def begin(watch):
    watch.send(rec.Begin(watch.now))
    return watch


def the_launch():
    """The only entry's report, which must agree with its row."""
    listed()
    (entry,) = Store().launches()
    summary = api.report(f"@{entry.id}")
    (server,) = summary["servers"]
    (launch,) = server["launches"]
    assert picked(launch, ("model", "settings", "totals", "overall")) == picked(
        entry._asdict(), ("model", "settings", "totals", "overall")
    )
    return server | {"findings": summary["findings"]}


def counts(server):
    return tuple(server["totals"][key] for key in ("completed", "generated_tokens", "is_lower_bound"))


def test_two_watches_of_the_counters_hold_the_work_between_them_too():
    poll(watch_at(START, has_log=False), 1000, 1400, 1800).close()
    poll(watch_at(LATER, has_log=False), 2000, 2500).close()
    server = the_launch()
    assert counts(server) == (None, 1500, False)
    assert server["overall"]["samples"] == 3
    assert server["notices"][-1] == "This launch was not watched from 2026-09-21 14:13:23 to 14:23:20."
    assert (server["findings"], len(recordings())) == ([], 2)


def test_a_count_of_the_whole_life_does_not_shrink_to_a_later_watchs():
    poll(watch_at(START, has_log=False), 1000, 1000).close()
    poll(watch_at(LATER, has_log=False), 1000, 1100).close()
    assert counts(the_launch()) == (None, 1100, False)


@pytest.mark.parametrize(("first_reading", "expected"), [(1800, [1100]), (1900, [800, 200])])
def test_a_server_that_names_no_start_is_known_by_counters_that_have_not_moved(first_reading, expected):
    poll(watch_at(START, has_log=False, process=False), 1000, 1800, boot="").close()
    poll(watch_at(LATER, has_log=False, process=False), first_reading, 2100, boot="").close()
    assert [tokens for _, tokens in listed()] == expected


def test_a_process_is_known_again_after_the_clock_was_set():
    work(watch_at(START, past=LOADING), 0).close()
    # This far on, `watch_at` dates the process several seconds later.
    work(watch_at(START + 500_000, past=LOADING + requests(0)), 1).close()
    assert counts(the_launch()) == (2, 200, False)


def summaries(*seconds):
    """vLLM's lines, each for ten seconds. Many are alike."""
    rates = "Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: {}.0 tokens/s, Running: 1 reqs"
    return [
        f"INFO 05-20 10:{at // 60:02}:{at % 60:02} [a.py:1] {rates.format(60 if at == 40 else 50)}" for at in seconds
    ]


@pytest.mark.parametrize(("kept_from", "tokens", "is_marked"), [(0, 4600, False), (30, 4600, False), (80, 3600, True)])
def test_a_log_of_intervals_counts_each_once(kept_from, tokens, is_marked):
    start = ["INFO 05-20 10:00:00 [a.py:1] vLLM API server version 0.15.1"]
    first = watch_at(START, past=start)
    for line in summaries(*range(10, 60, 10)):
        first.tick(9).log([line])
    first.close()
    past = summaries(*range(kept_from or 10, 100, 10))
    watch_at(LATER, past=past if kept_from else start + past).close()
    totals = the_launch()["totals"]
    assert (totals["generated_tokens_estimate"], totals["is_lower_bound"]) == (
        pytest.approx(tokens, rel=0.03),
        is_marked,
    )


@pytest.mark.parametrize("second_has_log", [True, False])
@pytest.mark.parametrize("name", ["2026-12-router", "2026-12-mtp-mixed", "b5649-draft-mixed"])
def test_a_capture_that_two_watches_saw_in_part_equals_one_that_saw_it_all(name, second_has_log):
    def watched(records):
        watch = Watch(has_log=False)
        watch.send(*records)
        watch.close()

    whole = capture_records(name, with_log=True)
    watched(whole)
    expected = [(entry.model, entry.totals) for entry in Store().launches()]
    shutil.rmtree(Store().folder.path)
    end = whole[-1].time
    watched(record for record in whole if record.time < 0.6 * end)
    if not second_has_log:
        watched(record for record in capture_records(name, with_log=False) if 0.4 * end < record.time < 0.7 * end)
    past = tuple(entry for record in whole if isinstance(record, rec.LogEntries) for entry in record.entries)
    status = rec.Status(end + 60, "log", "", "log", "ok")
    watched([status._replace(state="loading"), rec.LogEntries(end + 60, "log", past), status, rec.Tick(end + 61)])
    listed()
    from_log = [entry for entry in Store().launches() if entry.totals["source"] == "log"]
    assert [(entry.model, entry.totals) for entry in from_log] == expected
    for entry in from_log:
        assert [one["totals"] for one in api.report(f"@{entry.id}")["servers"][0]["launches"]] == [entry.totals]


def test_a_replay_tells_of_the_gap_and_plays_on_after_it():
    watch_at(START, past=LOADING).log(requests(0)).close()
    watch_at(START + 86_400, past=LOADING + requests(0)).log(requests(1)).close()
    with Terminal("@1") as screen:
        screen.shows("not watched from 2026-09-21 14:13:22 to 2026-09-22 14:13:20")
        screen.shows("2 done")


def test_a_cap_and_a_mark_outlast_a_later_watch_and_end_with_their_own():
    first = work(watch_at(START, past=LOADING), 0, card=CAPPED)
    first.send(rec.Mark(first.now, "tuned"))
    work(first, 1, 2, 3, card=CAPPED).close()
    alone = the_launch()
    work(watch_at(LATER, past=LOADING + requests(0, 1, 2, 3, 4)), 5, card=CARD).close()
    server = the_launch()
    assert counts(server) == (6, 600, False)
    assert [(row["mark"], row["requests"]) for row in server["by_mark"]] == [(None, 1), ("tuned", 3), ("(later)", 2)]
    assert [row["power_limit_w"] for row in server["requests"]] == [230] * 4 + [None, 350]
    (before,), (after,) = ([one for one in it["findings"] if one["kind"] == "power_capped"] for it in (alone, server))
    assert (before["open"], after["open"], after["times"]) == (True, False, 1)
    assert "230 W" in after["message"]
    assert after["end_s"] <= first.now - START + 5


def test_a_cap_in_both_watches_is_not_held_open_between_them():
    work(watch_at(START, past=LOADING), 0, 1, 2, card=CAPPED).close()
    work(watch_at(START + 19, past=LOADING + requests(0, 1, 2)), 3, 4, 5, card=CAPPED).close()
    (finding,) = (one for one in the_launch()["findings"] if one["kind"] == "power_capped")
    assert finding["times"] == 2


@pytest.mark.parametrize("process", [True, False])
@pytest.mark.parametrize("kept_lines", range(11, 24, 3))
def test_a_log_that_is_trimmed_between_watches_counts_each_request_once(kept_lines, process):
    work(watch_at(START, past=LOADING, process=process), 0, 1, 2, 3).close()
    past = requests(0, 1, 2, 3, 4)[-kept_lines:]
    work(watch_at(LATER, past=past, process=process), 5).close()
    server = the_launch()
    assert (server["model"], server["totals"]["unmeasured"], counts(server)) == ("one", 0, (6, 600, False))


def test_a_trim_that_lost_requests_leaves_a_lower_bound():
    work(watch_at(START, past=LOADING), 0, 1).close()
    work(watch_at(LATER, past=requests(4)), 5).close()
    assert counts(the_launch()) == (4, 400, True)


def test_a_request_that_spans_the_gap_counts_once():
    first, *rest = requests(1)
    work(watch_at(START, past=LOADING), 0).log([first]).close()
    watch_at(LATER, past=[first, *rest]).close()
    server = the_launch()
    assert (server["totals"]["unmeasured"], counts(server)) == (0, (2, 200, False))


@pytest.mark.parametrize(("between", "expected"), [(0, (2, 200, False)), (300, (2, 500, True))])
def test_two_recorded_commands_are_exact_or_marked(between, expected):
    poll(work(begin(poll(watch_at(START, past=LOADING), 700)), 7), 800).close()
    poll(work(begin(poll(watch_at(LATER, past=LOADING), 800 + between)), 20), 900 + between).close()
    assert counts(the_launch()) == expected


def test_a_whole_log_joins_the_recorded_commands_in_it_though_their_process_is_gone():
    for start, task in ((START, 1), (LATER, 3)):
        work(begin(watch_at(start, past=LOADING, process=False)), task).close()
    assert listed() == [("one", 100)] * 2
    watch_at(LATER + 600, past=LOADING + requests(0, 1, 2, 3, 4), process=False).close()
    assert counts(the_launch()) == (5, 500, False)
    assert Store().find("@last").id == 1


def test_a_later_watch_with_no_log_adds_what_the_counters_show():
    work(watch_at(START, past=LOADING), 0, 1).close()
    poll(watch_at(LATER, has_log=False), 200, 400).close()
    assert counts(the_launch()) == (2, 400, True)


def test_two_watches_at_once_double_no_reading():
    watches = [watch_at(START, past=LOADING), watch_at(START + 0.3, past=LOADING)]
    for task in range(4):
        for watch in watches:
            poll(work(watch, task, card=CARD), 100 * task + 100)
    for watch in watches:
        watch.send(rec.Mark(watch.now, f"at {watch.now}"))
        watch.close()
    server = the_launch()
    assert (counts(server), server["notices"]) == ((4, 400, False), [])
    assert server["overall"]["mean_power_w"] == pytest.approx(300)
    kinds = [type(record) for record in resolve("@1").records()]
    assert [kinds.count(kind) for kind in (rec.GpuReading, rec.Reply, rec.Mark)] == [20, 4, 2]


def test_a_reply_that_is_older_than_the_last_watchs_is_no_restart():
    poll(watch_at(START, has_log=False), 100, 200, 300).close()
    poll(watch_at(START + 1.5, has_log=False), 200, 200, 200, 400).close()
    assert counts(the_launch()) == (None, 300, False)


def test_a_server_that_is_gone_at_the_next_watch_had_no_outage():
    poll(work(watch_at(START, past=LOADING), 0), 100).close()
    later = watch_at(LATER, past=LOADING + requests(0, 1), process=False)
    later.send(rec.Status(later.now, "a", "", "http", "down", "refused"))
    later.tick(10).close()
    server = the_launch()
    assert (counts(server), server["findings"]) == ((2, 200, False), [])


def test_a_crash_after_the_first_watch_is_added_from_the_log():
    work(watch_at(START, past=LOADING), 0).close()
    watch_at(LATER, past=[*LOADING, *requests(0), "CUDA error: out of memory"], process=False).close()
    assert [finding["kind"] for finding in the_launch()["findings"]] == ["server_error"]


def test_a_watch_that_saw_only_a_mark_is_kept_and_an_idle_one_is_not():
    work(watch_at(START, past=LOADING), 0).close()
    watch_at(LATER, past=LOADING + requests(0)).tick(5).close()
    assert len(recordings()) == 1
    marking = begin(watch_at(LATER + 60, past=LOADING))
    marking.send(rec.Mark(marking.now, "new driver"))
    marking.close()
    assert [record.label for record in resolve("@1").records() if isinstance(record, rec.Mark)] == ["new driver"]


def test_an_idle_watch_is_kept_for_a_finding_on_its_gpu():
    work(watch_at(START, past=LOADING), 0, card=CARD).close()
    idle = watch_at(LATER, past=LOADING + requests(0))
    idle.send(rec.GpuReading(idle.now, "", (CARD._replace(lost=True),)))
    idle.tick(2).close()
    assert [finding["kind"] for finding in the_launch()["findings"]] == ["gpu_lost"]


def test_old_launches_that_are_read_again_are_not_summed_again(monkeypatch):
    log = [line for tokens in range(10, 60) for line in launch_lines("one", tokens)]
    watch_at(START, past=log, process=False).close()
    summed = []
    monkeypatch.setattr(summing, "_summary_of", lambda recording: summed.append(recording.entry.id) or recording.entry)
    watch_at(LATER, past=log, process=False).close()
    assert (len(listed()), len(recordings()), summed) == (50, 1, [])
    work(watch_at(LATER + 60, past=log, process=False), 9).close()
    assert (len(listed()), len(recordings()), summed) == (50, 2, [50])


def two_watches():
    poll(watch_at(START, has_log=False), 0, 800).close()
    return poll(watch_at(LATER, has_log=False), 900, 1000, 1100, 1200, 1400)


def row():
    (entry,) = Store().launches()
    return entry.totals["generated_tokens"], entry.totals["is_lower_bound"]


def test_a_long_launch_is_a_lower_bound_until_a_listing_sums_it(monkeypatch):
    monkeypatch.setattr(summing, "_QUICK_BYTES", 0)
    two_watches().close()
    assert row() == (1300, True)
    assert counts(the_launch()) == (None, 1400, False)


def test_a_summary_that_was_overtaken_while_it_was_worked_out_is_dropped(monkeypatch):
    monkeypatch.setattr(summing, "_QUICK_BYTES", 0)
    two_watches().close()
    (overtaken,) = Store().provisional()
    listed()
    poll(watch_at(LATER + 600, has_log=False), 1400, 1500).close()
    Store().settle(*overtaken)
    assert counts(the_launch()) == (None, 1500, False)


def test_a_killed_watch_is_added_by_the_next_listing():
    two_watches().kill()
    assert counts(the_launch()) == (None, 1400, False)


def test_a_killed_watch_of_several_parts_is_listed_whole():
    work(watch_at(START, past=LOADING, limit_bytes=24_000), *range(50)).kill()
    assert len(recordings()) > 1
    assert counts(the_launch()) == (50, 5000, False)


def test_a_summary_goes_on_growing_when_earlier_watches_are_pruned():
    two_watches().close()
    Store().folder.prune(0)
    poll(watch_at(LATER + 600, has_log=False), 1400, 1500).close()
    listed()
    assert row() == (1500, True)
    assert "no longer kept" in api.report("@1")["notices"][0]
    assert tokens_in("@1") == [(None, 100)]


@pytest.mark.parametrize("table", [None, "launches", "watches", "provisional"])
def test_a_lost_or_damaged_index_gives_the_same_union(table):
    two_watches().close()
    before = the_launch()
    index = Store().folder.index
    if table is None:
        index.unlink()
    else:
        db = sqlite3.connect(index)
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [table]).fetchone()
        db.close()
        with index.open("r+b") as file:
            file.seek((page - 1) * 4096)
            file.write(b"\xff" * 4096)
        # Damage shows only as it is read.
        resolve("@last")
    assert the_launch() == before


@pytest.mark.parametrize(("since", "completed"), [(START + 7, 4), (START + 100, 2), (LATER + 7, 1)])
def test_a_period_of_the_union_can_be_reported(since, completed):
    work(watch_at(START, past=LOADING), 0, 1, 2).close()
    work(watch_at(LATER, past=LOADING + requests(0, 1, 2)), 3, 4).close()
    (server,) = report("@1", "--since", datetime.fromtimestamp(since, UTC).isoformat())["servers"]
    assert counts(server) == (completed, 100 * completed, False)


def test_the_union_can_be_saved_in_the_recording_format(tmp_path):
    two_watches().close()
    recorder = Recorder(tmp_path / "saved.jsonl.gz", overwrite=False)
    for record in resolve("@1").records():
        recorder.keep(record)
    recorder.close()
    assert api.report(recorder.path) == api.report("@1")
