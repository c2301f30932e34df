"""What clients wait for besides their own decoding: cache saves, others' prompts, a long prompt, a runaway reply."""

import io
import re

import pytest

from llmtop.records import LogEntries, Status, Tick
from llmtop.reports.output import write_report
from llmtop.reports.report import summarise
from llmtop.ui.panels.time_bar import time_bar
from llmtop.ui.state import Room
from llmtop_parsers.log import LogParser
from llmtop_widgets.lines import width_of
from tests.support.finding_costs import check_costs
from tests.support.logs import new_run, run_of, stamp, summary_of
from tests.support.panels import text_of, view_in


def request(task, start, *, slot=0, prompt=100, prefill_s=0.1, tokens=100, decode_s=2.0, cached=0, **more):
    """Returns its lines, each with its time. It starts after a cache save of `save_s`, which `quiet` does not log."""
    head = f"id {slot} | task {task} |"
    save_s = more.get("save_s", 0.0)
    end = start + save_s + prefill_s + decode_s
    held = cached + prompt + tokens - 1
    lines = [(start, f"slot get_availabl: id {slot} | task -1 | selected slot by LRU, t_last = {task}")]
    if save_s and not more.get("quiet"):
        lines.append(
            (start + save_s, f"srv  get_availabl: prompt cache update took {save_s * 1000 + task / 100:.2f} ms")
        )
    return [
        *lines,
        (start + save_s, f"slot launch_slot_: {head} processing task, is_child = 0"),
        (end, f"slot print_timing: {head} prompt eval time = {prefill_s * 1000:.2f} ms / {prompt} tokens"),
        (end, f"slot print_timing: {head}        eval time = {decode_s * 1000:.2f} ms / {tokens} tokens"),
        (end, f"slot      release: {head} stop processing: n_tokens = {held}, truncated = {more.get('cut', 0)}"),
    ]


def log_of(*requests, stamped=True):
    lines = sorted((line for one in requests for line in one), key=lambda line: line[0])
    return "".join(f"{stamp(time)} I {text}\n" if stamped else f"{text}\n" for time, text in lines)


def account(summary):
    check_costs(summary)
    return summary["servers"][0]["time"]


def finding(summary, kind):
    return next((one for one in summary["findings"] if one["kind"] == kind), None)


def text_report(summary):
    out = io.StringIO()
    write_report(summary, "text", out)
    return " ".join(out.getvalue().split())


def saving(save_s, count=4, **more):
    return [request(task, 1 + task * 40, save_s=save_s, **more) for task in range(count)]


@pytest.mark.parametrize("stamped", [True, False])
def test_cache_saves_stand_beside_the_busy_time_and_in_the_felt_ttft(stamped):
    summary = summary_of(log_of(*saving(12.0), stamped=stamped))
    time = account(summary)
    assert (time["busy_s"], time["cache_save_s"]) == pytest.approx((8.4, 48.0), abs=0.01)
    assert (time["felt_ttft_s"], time["server_ttft_s"]) == pytest.approx((12.1, 0.1), abs=0.01)
    found = finding(summary, "slow_cache_saves")
    assert found["severity"] == "warning" and "--cache-ram 0" in found["next_step"]
    assert "took ≥12.1 s on average, or 100 ms without cache saves" in text_report(summary)


def test_quick_saves_are_counted_and_not_shown():
    summary = summary_of(log_of(*saving(0.05)))
    assert account(summary)["cache_save_s"] == pytest.approx(0.2, abs=0.01)
    assert account(summary)["felt_ttft_s"] is None
    assert not summary["findings"] and "cache saves" not in text_report(summary)


def test_saves_of_a_few_seconds_count_once_they_add_up():
    assert finding(summary_of(log_of(*saving(3.0))), "slow_cache_saves")["severity"] == "warning"
    assert not finding(summary_of(log_of(*saving(3.0, decode_s=30.0))), "slow_cache_saves")


def test_a_save_that_the_log_does_not_time_is_an_estimate_and_a_note():
    summary = summary_of(log_of(*saving(12.0, quiet=True)))
    assert account(summary)["cache_save_s"] == pytest.approx(48.0)
    assert account(summary)["cache_save_is_estimate"]
    assert finding(summary, "slow_cache_saves")["severity"] == "info"
    assert account(summary_of(log_of(*saving(0.5, quiet=True))))["cache_save_s"] is None


def test_a_gap_is_no_save_where_the_prompt_cache_is_off():
    off = [(0.5, "srv    load_model: prompt cache is disabled - use `--cache-ram N` to enable it")]
    assert account(summary_of(log_of(off, *saving(12.0, quiet=True))))["cache_save_s"] == 0


def test_a_cache_that_spares_more_than_it_costs_is_kept():
    found = finding(summary_of(log_of(*saving(6.0, cached=50_000))), "slow_cache_saves")
    assert found["severity"] == "info" and "--cache-ram 0" not in found["next_step"]


def test_a_load_is_beside_the_busy_time():
    run = run_of(log_of(request(0, 1)))
    run.session.servers[0].launch.load_s = 6.0
    assert "Busy 2.1 s summed over requests + loading the model 6.0 s" in text_report(summarise(run))
    assert "+ 6.0 s loading" in text_of(time_bar(view_in(run), Room(80, 1)), 80)


def behind_a_prompt(lengths):
    """Replies that each decode for 11 s, of which 10 s go on one long prompt."""
    replies = [request(slot, 1, slot=slot, tokens=tokens, decode_s=11.0) for slot, tokens in enumerate(lengths)]
    return [*replies, request(9, 1.5, slot=9, prompt=8000, prefill_s=10.0, tokens=20, decode_s=1.0)]


@pytest.mark.parametrize(
    ("lengths", "severity"),
    [((20, 30, 40), "warning"), ((30, 30, 30), "info"), ((26, 29, 32), "info"), ((300, 400, 500), "info")],
)
def test_starved_replies_are_a_warning_unless_they_look_like_a_benchmark(lengths, severity):
    summary = summary_of(log_of(*behind_a_prompt(lengths)))
    assert account(summary)["stalled_s"] == pytest.approx(30.0, rel=0.01)
    assert finding(summary, "decode_stalls")["severity"] == severity


def test_prompts_that_are_read_together_stall_a_reply_once():
    other = request(8, 1.5, slot=8, prompt=8000, prefill_s=10.0, tokens=20, decode_s=1.0)
    summary = summary_of(log_of(*behind_a_prompt([100]), other))
    assert account(summary)["stalled_s"] == pytest.approx(10.0, rel=0.01)


def test_a_stall_counts_though_the_log_ends_while_another_request_runs():
    unfinished = request(7, 0.5, slot=7)[:2]
    assert account(summary_of(log_of(unfinished, *behind_a_prompt([100]))))["stalled_s"] == pytest.approx(10, rel=0.01)


def test_a_cancelled_neighbour_is_not_taken_to_have_read_a_prompt_all_along():
    left = [
        *request(1, 2, slot=1)[:2],
        (10, "srv          stop: cancel task, id_task = 1"),
        (10, "slot      release: id 1 | task 1 | stop processing: n_tokens = 400, truncated = 0"),
    ]
    assert account(summary_of(log_of(request(0, 1, decode_s=11.0), left)))["stalled_s"] == 0


def test_without_times_stalls_are_unknown_unless_requests_ran_alone():
    assert account(summary_of(log_of(*behind_a_prompt([20, 30]), stamped=False)))["stalled_s"] is None
    assert account(summary_of(log_of(*saving(0.0), stamped=False)))["stalled_s"] == 0


@pytest.mark.parametrize("width", [70, 80, 140])
def test_the_bar_sets_the_stalled_part_of_decoding_apart(width):
    run = run_of(log_of(*behind_a_prompt([20, 30, 40]), request(20, 30, save_s=9.0)))
    run.session.servers[0].launch.load_s = 6.0
    frame = time_bar(view_in(run), Room(width, 1))
    assert width_of(frame.lines[0]) <= width
    assert re.search(r"78% decode \(─ ~6\d% stalled", text_of(frame, width))
    assert "9.0 s cache saves" in text_of(frame, width)


def progress(until_s):
    """A prompt of 12,000 tokens that starts at 1 s, and is read at 200 tokens/s."""
    lines = request(0, 1)[:2]
    for seconds in range(10, until_s + 1, 10):
        told = (
            f"n_tokens = {200 * seconds}, progress = {seconds / 60:.2f}, t = {seconds}.00 s / 200.00 tokens per second"
        )
        lines.append((1 + seconds, f"slot print_timing: id 0 | task 0 | prompt processing, {told}"))
    return lines


def live_note(lines, until_s):
    run = new_run()
    run.apply(Status(0, "log", "", "log", "ok"))
    entries = LogParser().feed(log_of(lines).splitlines())
    records = [LogEntries(entry.time, "log", (entry,)) for entry in entries]
    for record in sorted([*records, *(Tick(second + 0.5) for second in range(until_s))], key=lambda one: one.time):
        run.apply(record)
    return finding(summarise(run), "long_prompt")


def test_a_long_prompt_is_told_of_while_it_is_read_and_not_once_its_progress_is_overdue():
    assert live_note(progress(10), 15) is None
    found = live_note(progress(30), 35)
    assert (found["severity"], found["open"], found["cost_s"]) == ("info", True, None)
    assert "~12,000 tokens is being read" in found["message"] and "50% is done" in found["message"]
    assert live_note(progress(30), 120) is None


def test_an_older_log_shows_a_long_prompt_too():
    head = "slot update_slots: id 0 | task 0 |"
    lines = [
        *request(0, 1)[:2],
        (1, f"{head} new prompt, n_ctx_slot = 32768, n_keep = 0, task.n_tokens = 12000"),
        (1, f"{head} prompt processing progress, n_tokens = 2048, batch.n_tokens = 2048, progress = 0.170667"),
    ]
    assert "12,000 tokens is being read" in live_note(lines, 30)["message"]
    assert live_note(lines, 200) is None


def test_a_long_prompt_that_has_been_read_has_its_cost():
    found = live_note([*progress(50), *request(0, 1, prompt=12_000, prefill_s=60.0)[2:]], 70)
    assert (found["severity"], found["times"], found["cost_s"]) == ("info", 1, 60.0)
    assert "12,000 tokens took 60.0 s" in found["message"]


def test_a_long_prompt_is_not_blamed_where_the_server_is_at_fault():
    slow = request(0, 1, prompt=5000, prefill_s=60.0)
    assert finding(summary_of(log_of(slow)), "long_prompt")
    summary = summary_of(log_of([(0, "load_tensors: offloaded 10/33 layers to GPU")], slow))
    assert [one["kind"] for one in summary["findings"]] == ["partial_offload"]


def test_a_client_that_gave_up_on_a_long_prompt_is_told_so():
    left = [
        (31.5, "srv          stop: cancel task, id_task = 0"),
        (31.5, "slot      release: id 0 | task 0 | stop processing: n_tokens = 6000, truncated = 0"),
    ]
    found = finding(summary_of(log_of(progress(30), left)), "long_prompt")
    assert "A client left after 30.5 s" in found["message"] and "timeout" in found["next_step"]


@pytest.mark.parametrize(
    "shape", [{"prompt": 12_000, "prefill_s": 5.0}, {"prompt": 300}, {"prompt": 3000, "cached": 40_000}]
)
def test_a_quick_a_short_or_a_known_prompt_is_no_long_first_one(shape):
    assert not finding(summary_of(log_of(request(0, 1, **{"prefill_s": 60.0} | shape))), "long_prompt")


@pytest.mark.parametrize(
    ("earlier", "prompt", "tokens", "step"),
    [
        ((200, 300), 200, 8000, "It may repeat itself. Cap"),
        ((100, 120), 1300, 2796, "It may repeat itself. Cap"),
        ((200, 300), 28_000, 4000, "Raise -c"),
        ((3000, 5000), 200, 8000, "Raise -c"),
        ((30, 40), 100, 900, "Raise -c"),
        ((), 200, 8000, "If that reply repeats itself"),
        ((1800, 1900), 300, 16_000, "If that reply repeats itself"),
    ],
)
def test_a_runaway_reply_is_told_from_a_context_that_is_too_small(earlier, prompt, tokens, step):
    before = [request(task, 1 + 10 * task, tokens=length) for task, length in enumerate(earlier)]
    summary = summary_of(log_of(*before, request(9, 50, prompt=prompt, tokens=tokens, cut=1)))
    assert finding(summary, "context_overflow")["next_step"].startswith(step)
