"""Which requests continue which, what they read again, and why."""

import gzip
import json
import random

import pytest

from tests.support.logs import run_of, stamp, summary_of
from tests.support.tools import REPOSITORY, warnings_of

FIELD = REPOSITORY.parent / "shared" / "field"
FIELD_RUNS = json.loads((FIELD / "index.json").read_text()) if FIELD.exists() else []
REPLY = 100
EVICTION = "srv update: - cache size limit reached, removing oldest entry (size = 900.000 MiB)"
NO_CHECKPOINT = "slot update_slots: {head} forcing full prompt re-processing due to lack of cache data"


def ask(prompt, cached=0, *, shared=None, slot=0, reply=REPLY, lines=()):
    """`shared` is what the slot has in common with the prompt, which by default it can reuse."""
    shared = cached if shared is None else shared
    return {"prompt": prompt, "cached": cached, "shared": shared, "slot": slot, "reply": reply, "lines": lines}


def log_of(requests, opening=()):
    """Prefill takes a millisecond a token, and decoding ten."""
    lines = [f"{stamp(0.5)} I {line}" for line in opening]
    time = 1.0
    for task, request in enumerate(requests):
        slot = request["slot"]
        head = f"id {slot} | task {task} |"
        similarity = request["shared"] / request["prompt"]
        choice = f"LCP similarity, sim_best = {similarity:.3f} (> 0.100 thold)" if similarity > 0.1 else "LRU"
        start = [f"slot get_availabl: id {slot} | task -1 | selected slot by {choice}"]
        start.append(f"slot launch_slot_: {head} processing task, is_child = 0")
        start += [line.format(head=head) for line in request["lines"]]
        read = request["prompt"] - request["cached"]
        reply = request["reply"]
        end = [
            f"slot print_timing: {head} prompt eval time = {read:.2f} ms / {read} tokens",
            f"slot print_timing: {head} eval time = {10 * reply:.2f} ms / {reply} tokens",
            f"slot release: {head} stop processing: n_tokens = {request['prompt'] + reply - 1}, truncated = 0",
        ]
        lines += [f"{stamp(time)} I {line}" for line in start]
        time += read / 1000 + reply / 100
        lines += [f"{stamp(time)} I {line}" for line in end]
        time += 0.1
    return "\n".join(lines) + "\n"


def appending(start, turns, step=300):
    sizes = range(start, start + step * turns, step)
    return [ask(size, size - step + REPLY - 1 if size > start else 0) for size in sizes]


def summary(requests, opening=()):
    return summary_of(log_of(requests, opening))


def finding_of(found):
    return next((finding for finding in found["findings"] if finding["kind"] == "prompt_reprocessing"), None)


def column(found, key):
    return [row[key] for row in found["servers"][0]["requests"]]


def lost(found):
    return sum(server["cache"]["seconds_lost"] or 0.0 for server in found["servers"])


def tracker_of(requests):
    (server,) = run_of(log_of(requests)).session.servers
    return server.launch.conversations


def test_turns_are_counted_by_what_came_before_them():
    requests = [*appending(8000, 3), ask(60), ask(8900), ask(9200, 8999), ask(60), ask(9500, 9299)]
    tracker = tracker_of(requests)
    assert (tracker.later_turns, tracker.resumed_turns, tracker.edited_turns) == (5, 2, 0)
    assert (tracker.appends_since_miss, tracker.growth) == (2, 300)


@pytest.mark.parametrize(("opening", "appends"), [(500, 0), (4500, 5), (6000, 5), (20_000, 0)])
def test_only_a_like_chats_appends_show_that_a_client_is_mended(opening, appends):
    tracker = tracker_of([ask(5000 + 130 * turn) for turn in range(5)] + appending(opening, 6))
    assert tracker.appends_since_miss == appends


def test_an_edit_is_counted_whether_or_not_it_is_a_turn():
    tracker = tracker_of([ask(5000), ask(5010, 4000), ask(4900, 1000)])
    assert (tracker.later_turns, tracker.edited_turns, tracker.growth) == (0, 2, 0)


def test_appending_turns_are_one_conversation_and_lose_nothing():
    found = summary(appending(5000, 6))
    assert column(found, "conversation") == [1] * 6
    assert column(found, "turn") == [1, 2, 3, 4, 5, 6]
    assert (lost(found), finding_of(found)) == (0, None)


@pytest.mark.parametrize("slots", [1, 4])
def test_a_changed_start_is_named_by_the_third_turn_with_the_second_counted(slots):
    found = summary([ask(5000 + 130 * turn, 20 if turn else 0, slot=turn % slots) for turn in range(3)])
    assert column(found, "reread_cause") == [None, "prompt_changed", "prompt_changed"]
    assert column(found, "reread_tokens") == [0, 5080, 5210]
    assert column(found, "diverged_at") == [None, 20, 20]
    assert finding_of(found)["severity"] == "warning"
    assert finding_of(found)["cost_s"] == pytest.approx(lost(found)) == pytest.approx(10.29)


def test_a_changed_start_with_replies_left_out_of_the_history():
    found = summary([ask(5000 + 130 * turn, reply=900) for turn in range(6)])
    assert column(found, "reread_cause")[1:] == ["prompt_changed"] * 5


def test_a_trimmed_history_behind_a_template_and_between_side_requests():
    requests = appending(12_000, 4, step=3000)
    for size in (20_500, 19_900, 20_300):
        requests += [ask(600), ask(size, 1500)]
    found = summary(requests)
    turns = [row for row in found["servers"][0]["requests"] if row["conversation"] == 1]
    assert [row["reread_cause"] for row in turns] == [None] * 4 + ["history_trimmed"] * 3
    assert [row["diverged_at"] for row in turns[4:]] == [1500] * 3
    assert "trim" in finding_of(found)["next_step"]


@pytest.mark.parametrize(
    ("lines", "cause", "flag"), [((), "slot_taken", "--cache-ram"), ((EVICTION,), "evicted", "--cache-ram")]
)
def test_a_side_request_displaces_the_conversation(lines, cause, flag):
    requests = appending(8000, 2)
    for size in (8600, 8900):
        requests += [ask(60, lines=lines), ask(size)]
    found = summary(requests)
    assert column(found, "reread_cause")[2:] == [None, cause, None, cause]
    assert flag in finding_of(found)["next_step"]


def test_with_a_prompt_cache_that_evicted_nothing_the_client_is_the_cause():
    requests = [*appending(8000, 2), ask(60), ask(8600)]
    found = summary(requests, ["srv load_model: prompt cache is enabled, size limit: 8192 MiB"])
    assert column(found, "reread_cause")[-1] == "prompt_changed"


@pytest.mark.parametrize(("failed_at", "last_words"), [(30, []), (0.1, ["srv operator(): cleaning up before exit..."])])
def test_a_failed_load_does_not_change_the_cause(failed_at, last_words):
    """The second try shows in an uptime that starts again, or in the first one's last words."""
    failed = ["srv load_model: loading model 'big.gguf'", "srv load_model: failed to load model", *last_words]
    good = [
        "srv load_model: loading model 'small.gguf'",
        "srv load_model: prompt cache is enabled, size limit: 8192 MiB",
        "srv main: model loaded",
    ]
    first_try = "".join(f"{stamp(failed_at)} I {line}\n" for line in failed)
    found = summary_of(first_try + log_of([*appending(8000, 2), ask(60), ask(8600)], good))
    assert [launch["model"] for launch in found["servers"][0]["launches"]] == ["small"]
    assert column(found, "reread_cause")[-1] == "prompt_changed"


@pytest.mark.parametrize("other", [4700, 5300, 9000])
def test_two_conversations_on_one_slot(other):
    found = summary([ask(start + 130 * turn) for turn in range(4) for start in (5000, other)])
    assert column(found, "conversation") == [1, 2] * 4
    assert column(found, "reread_cause")[2:] == ["slot_taken"] * 6


def test_a_new_chat_with_the_same_long_instructions_is_no_turn():
    found = summary([*appending(9000, 3), ask(9040)])
    assert (column(found, "conversation")[-1], lost(found)) == (None, 0)


def test_a_missing_checkpoint_is_told_from_a_cache_that_is_off():
    again = {"prompt": 9000, "shared": 8990}
    hybrid = summary([ask(9000), ask(**again, lines=[NO_CHECKPOINT])])
    off = summary([ask(9000), ask(**again)])
    assert "--checkpoint-min-step" in finding_of(hybrid)["next_step"]
    assert "--no-cache-prompt" in finding_of(off)["next_step"]
    assert lost(hybrid) == lost(off) == pytest.approx(8.99, abs=0.01)


def test_ollama_is_given_no_flag_of_llama_servers():
    requests = [*appending(8000, 2), ask(60), ask(8600), ask(60), ask(8900)]
    opening = 'time=2026-01-05T10:00:00.000Z level=INFO source=routes.go:1 msg="Listening on [::]:11434"\n'
    step = finding_of(summary_of(opening + log_of(requests)))["next_step"]
    assert "OLLAMA_NUM_PARALLEL" in step and "--" not in step


def test_a_few_tokens_read_again_are_no_loss():
    found = summary([ask(4, shared=4, lines=[NO_CHECKPOINT])] * 14)
    assert (lost(found), finding_of(found)) == (0, None)


@pytest.mark.parametrize(
    "sizes",
    [
        [8192] * 12,
        [32_000 + offset for offset in (0, 130, -90, 40, -150, 110, 20, -60)],
        [1024 * 2**power + 17 for power in range(7)],
        [4096 * rung + 17 for rung in range(1, 20)],
        [16_384 + 1024 * rung for rung in range(12)],
        [3333 * rung + rung % 3 for rung in range(1, 20)],
        [16_384 + 1024 * rung for rung in range(12) for _ in range(3)],
    ],
    ids=[
        "one size",
        "nearly one size",
        "doubling",
        "ladder",
        "fine ladder",
        "ladder of odd steps",
        "repeated rungs",
    ],
)
def test_a_benchmark_is_no_conversation(sizes):
    found = summary(map(ask, sizes))
    assert set(column(found, "conversation")) == {None}
    assert (lost(found), warnings_of(found)) == (0, set())


def test_where_the_log_cannot_tell_a_note_says_so():
    finding = finding_of(summary([ask(8192)] * 6))
    assert finding["severity"] == "info" and "cannot tell" in finding["message"]
    assert "--cache-ram" not in finding["next_step"]
    no_cache = "srv load_model: prompt cache is disabled - use `--cache-ram N` to enable it"
    assert "--cache-ram" in finding_of(summary([ask(8192)] * 6, [no_cache]))["next_step"]


@pytest.mark.parametrize(("smallest", "largest", "template"), [(500, 8000, 0), (5000, 8000, 0), (5000, 6500, 2700)])
def test_prompts_of_random_sizes_raise_no_warning(smallest, largest, template):
    for seed in range(20):
        rng = random.Random(seed)
        found = summary(ask(rng.randint(smallest, largest), template) for _ in range(60))
        assert warnings_of(found) == set(), seed


def test_the_totals_are_the_sum_of_the_turns_whatever_the_traffic():
    rng = random.Random(1)
    requests = []
    size = 5000
    for _ in range(400):
        size = rng.choice([size + rng.randint(110, 400)] * 4 + [rng.randint(300, 30_000)])
        shared = rng.choice([0, size // 4, size - 100])
        requests.append(ask(size, rng.choice([0, shared]), shared=shared, slot=rng.randrange(3)))
    found = summary(requests)
    (server,) = found["servers"]
    assert lost(found) == pytest.approx(sum(column(found, "reread_s")))
    assert lost(found) == pytest.approx(sum(cause["reread_s"] for cause in server["conversations"]["causes"]))
    assert all(row["reread_tokens"] < row["prompt_tokens_processed"] for row in server["requests"])
    assert lost(found) > 0


def field_summary(name):
    return summary_of(gzip.decompress((FIELD / name).read_bytes()))


@pytest.mark.parametrize("run", [run for run in FIELD_RUNS if "rereads" in run["labels"]], ids=lambda run: run["file"])
def test_published_agents_that_read_their_prompts_again(run):
    found = field_summary(run["file"])
    assert "prompt_reprocessing" in warnings_of(found)
    assert 0.6 * run["reread_s"] <= lost(found) <= 1.5 * run["reread_s"]


@pytest.mark.skipif(not FIELD_RUNS, reason="the published runs are not here")
def test_an_agent_that_trimmed_ten_requests_ago_still_has_its_finding_open():
    finding = finding_of(field_summary("45b18307.log.gz"))
    assert finding["open"] and finding["evidence"]["share_of_busy"] > 0.25
    assert "trimmed" in finding["message"]


def test_jobs_that_share_instructions_and_extend_one_another_by_chance_are_no_conversation():
    alike = [ask(1100, 900), ask(1000, 850), ask(1120, 1090), ask(1010, 800), ask(980, 780)]
    unrelated = [ask(1050), ask(1010), ask(1040)]
    found = summary([ask(1150), *alike, *unrelated])
    assert found["servers"][0]["cache"]["seconds_lost"] == 0


@pytest.mark.parametrize(
    ("history", "change", "severity"), [(60_000, 200, "warning"), (60_000, -9000, "info"), (12_000, 200, "info")]
)
def test_one_turn_that_loses_a_very_long_history_is_a_warning_however_long_the_launch(history, change, severity):
    turns = appending(history, 4)
    lost = ask(turns[-1]["prompt"] + REPLY + change)
    other_work = [ask(100, reply=20_000, slot=1)] * 10
    assert finding_of(summary([*other_work, *turns, lost, *other_work]))["severity"] == severity


def test_two_prompts_of_one_size_get_a_note_only_if_they_took_long():
    assert "cannot tell if 2 prompts" in finding_of(summary([ask(40_000), ask(40_000)]))["message"]
    assert not summary([ask(4000), ask(4000)])["findings"]
