"""No figure is impossible, in the report or on the screen, in any real run or any random one."""

import math
from functools import partial

import pytest

from llmtop.figures.json_form import to_json
from llmtop.records import Tick
from llmtop.reports.report import summarise
from llmtop.snapshot import view_of
from tests.support.corpus import EVERY_RUN
from tests.support.finding_costs import check_costs
from tests.support.logs import CAPTURE_NAMES, capture_records, new_run
from tests.support.random_runs import LONGEST_DRAFT, random_run

SEEDS = range(100)
SHARES = {"acceptance", "usual_acceptance", "hit_rate", "cache_hit_rate", "kv_usage", "share", "bandwidth_share"}
SHARES |= {"queued_share", "acceptance_by_position", "by_position"}
BREAKDOWNS = ("by_depth", "by_concurrency", "by_power_limit", "by_mark")
COUNTS = ("completed", "failed", "cancelled", "unmeasured", "generated_tokens", "prompt_tokens_processed")
COUNTS += ("prompt_tokens_cached", "draft_accepted", "draft_generated", "decode_seconds", "prompt_seconds")
VIEW_FIGURES = ("rates", "last_finished", "usual_acceptance", "by_position", "prefill_tps", "ttft_s", "running")
VIEW_FIGURES += ("queued", "totals", "latencies", "cache_hit_rate", "kv_usage", "missed_seconds", "joules_per_token")
VIEW_FIGURES += ("bandwidth_share", "time", "felt_ttft_s", "server_ttft_s", "ceiling", "fit", "rate_now", "miss_causes")


def assert_within(part, whole, what):
    """Either may be unknown."""
    if part is not None and whole is not None:
        assert part <= whole + 1e-9 * (1 + whole), what


def check_numbers(value, path=("",)):
    if isinstance(value, dict):
        for key, item in value.items():
            check_numbers(item, (*path, key))
    elif isinstance(value, list):
        for item in value:
            check_numbers(item, path)
    elif isinstance(value, int | float):
        assert math.isfinite(value), path
        assert value >= 0, path
        # A share's spread lies in 0..1 too.
        is_spread = path[-2] == "acceptance" and path[-1] not in ("n", "cv")
        if path[-1] in SHARES or is_spread:
            assert_within(value, 1, path)


def check_rates(tokens_per_s, steps_per_s, tokens_per_step, longest_draft):
    if tokens_per_step is not None:
        assert_within(1, tokens_per_step, "under one token a step")
        assert_within(tokens_per_step - 1, longest_draft, "more tokens a step than the drafts allow")
    if steps_per_s is not None:
        assert steps_per_s * tokens_per_step == pytest.approx(tokens_per_s), "tok/s is not steps/s × tokens/step"


def check_time(time):
    if time["prefill_new_s"] is not None:
        assert time["prefill_new_s"] + time["prefill_repeated_s"] == pytest.approx(time["prefill_s"])
    if time["decode_s"] is not None and time["prefill_s"] is not None:
        assert time["decode_s"] + time["prefill_s"] == pytest.approx(time["busy_s"])
    assert_within(time["stalled_s"], time["decode_s"], "stalled for longer than it decoded")
    assert_within(time["server_ttft_s"], time["felt_ttft_s"], "the queue shortened the wait")


def check_ceiling(ceiling, most_steps_per_s, allocated_bytes):
    assert_within(ceiling["reached_steps_per_s"], most_steps_per_s, "a rate above its ceiling")
    assert_within(ceiling["kv_read_bytes"], allocated_bytes or None, "more cache read than allocated")


def check_request(row, longest_draft):
    check_rates(row["decode_tps"], row["steps_per_s"], row["tokens_per_step"], longest_draft)
    if row["tokens_per_step"]:
        assert_within(row["tokens_per_step"] - 1, row["draft_accepted"] or 0, "tokens that no draft gave")
    assert_within(row["reread_tokens"], row["prompt_tokens_processed"], "more read again than read")
    assert_within(row["reread_s"], row["ttft_s"], "a re-read longer than its prefill")


def check_scope(scope, longest_draft):
    """Checks the figures of a launch, a setup or a whole server."""
    totals = scope["totals"]
    overall = scope["overall"]
    for row in (overall, *(row for name in BREAKDOWNS for row in scope[name])):
        check_rates(row["decode_tps"], row["steps_per_s"], row["tokens_per_step"], longest_draft)
    if spread := scope["statistics"]["tokens_per_step"]:
        check_rates(None, None, spread["min"], longest_draft)
        check_rates(None, None, spread["max"], longest_draft)
    for name in BREAKDOWNS:
        assert_within(sum(row["samples"] for row in scope[name]), overall["samples"], name)
    assert_within(totals["draft_accepted"], totals["draft_generated"], "more accepted than drafted")
    assert_within(scope["cache"]["missed_tokens"], totals["prompt_tokens_processed"], "more read again than read")
    assert_within(scope["cache"]["seconds_lost"], totals["prompt_seconds"], "re-reads longer than the prefill")
    check_time(scope["time"])
    if totals["generated_tokens_estimate"]:
        assert scope["time"]["busy_s"] != 0, "tokens in no time"
    allocated = sum(device["kv_bytes"] or 0 for device in scope["memory"])
    check_ceiling(scope["ceiling"], scope["ceiling"]["steps_per_s"], allocated)
    assert_within(scope["ceiling"]["weights_read_bytes"], scope["model_file"]["weights_bytes"], "weights read")


def check_sums(server):
    launches = server["launches"]
    parts = [("totals", name) for name in COUNTS] + [("time", "busy_s"), ("time", "queued_s")]
    for group, name in parts:
        whole = server[group][name]
        if whole is not None:
            assert sum(launch[group][name] or 0 for launch in launches) == pytest.approx(whole), name
    if conversations := server["conversations"]:
        causes = conversations["causes"]
        assert sum(cause["reread_tokens"] for cause in causes) == server["cache"]["missed_tokens"]
        assert sum(cause["reread_s"] for cause in causes) == pytest.approx(server["cache"]["seconds_lost"], abs=1e-9)


def check_report(server, limits):
    def longest(indices):
        each = [limits[index] for index in indices]
        return None if None in each else max(each)

    check_numbers(server)
    check_sums(server)
    check_scope(server, longest(range(len(limits))))
    for launch, limit in zip(server["launches"], limits, strict=True):
        check_scope(launch, limit)
    for setup in server["setups"]:
        check_scope(setup, longest(setup["launches"]))
    for row in server["requests"]:
        check_request(row, limits[row["launch"]])


def check_view(view, longest_draft):
    figures = to_json({name: getattr(view, name) for name in VIEW_FIGURES})
    check_numbers(figures)
    for rates in filter(None, (view.rates, view.last_finished)):
        check_rates(rates.per_stream, rates.steps_per_s, rates.tokens_per_step, longest_draft)
    check_time(figures["time"])
    assert_within(view.missed_seconds, view.totals.prompt_seconds, "re-reads longer than the prefill")
    if view.ceiling:
        allocated = sum(uses.get("kv", 0) for uses in view.memory.values())
        check_ceiling(figures["ceiling"], view.ceiling.steps_per_s, allocated)


def longest_draft_of(launch, otherwise):
    """An n-gram drafter does not keep to the flag."""
    return otherwise if "ngram" in (launch.facts.drafter or "") else launch.draft_length or otherwise


@pytest.mark.parametrize(
    ("make_run", "longest_draft"),
    [
        *(pytest.param(*run.values, None, id=run.id) for run in EVERY_RUN),
        *(pytest.param(partial(random_run, seed), LONGEST_DRAFT, id=f"random/{seed}") for seed in SEEDS),
    ],
)
def test_no_figure_is_impossible(make_run, longest_draft):
    run = make_run()
    report = summarise(run)
    check_numbers(report["gpus"])
    check_costs(report)
    servers = {server.name: server for server in run.session.servers}
    for data in report["servers"]:
        server = servers[data["name"]]
        limits = {launch.number: longest_draft_of(launch, longest_draft) for launch in server.launches}
        check_report(data, list(limits.values()))
        view = view_of(run, server)
        check_view(view, limits[view.launch])


@pytest.mark.parametrize("with_log", [True, False])
@pytest.mark.parametrize("name", CAPTURE_NAMES)
def test_no_figure_is_impossible_while_a_server_works(name, with_log):
    run = new_run()
    for record in capture_records(name, with_log=with_log):
        run.apply(record)
        for server in run.session.servers if isinstance(record, Tick) else ():
            check_view(view_of(run, server), longest_draft_of(server.launch, None))


def test_the_random_runs_reach_what_they_are_made_for():
    servers = [server for seed in SEEDS[:60] for server in summarise(random_run(seed))["servers"]]
    requests = [row for server in servers for row in server["requests"]]
    assert {server["engine"] for server in servers} == {"llama.cpp", "vllm"}
    assert {row["status"] for row in requests} == {"completed", "cancelled", "failed"}
    assert any((row["draft_accepted"] or 0) > (row["generated_tokens"] or 0) for row in requests)
    assert any(row["reread_tokens"] for row in requests)
    assert any(len(server["setups"]) > 1 for server in servers)
    assert any(len(server["by_power_limit"]) > 1 for server in servers)
    assert any(server["ceiling"]["share"] and server["ceiling"]["kv_read_bytes"] for server in servers)
    assert not any(server["unrecognised_lines"] for server in servers)
