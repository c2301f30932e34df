"""A chat client against a real llama-server with a real chat model."""

from itertools import pairwise

import pytest

from tests.support.llama import model
from tests.support.tools import report, wait_for, warnings_of

pytestmark = [pytest.mark.real, pytest.mark.untimed]

RULES = " ".join(f"Rule {number}: answer briefly, and name the river that is asked for." for number in range(36))
QUESTIONS = [f"Which river runs through {city}?" for city in ("Paris", "Cairo", "Vienna", "London", "Rome")]


def chat(server, turns, system):
    history = []
    for turn, question in enumerate(QUESTIONS[:turns]):
        history.append({"role": "user", "content": question})
        history.append(server.chat([{"role": "system", "content": system(turn)}, *history]))


def report_of(server):
    wait_for(lambda: server.log.read_text().count("stop processing") == len(server.timings))
    # With the default, a fast core would lose too few seconds for a finding.
    config = server.log.with_name("config.toml")
    config.write_text("[thresholds]\nreprocessing_seconds = 0.01\n")
    return report(server.log, "--config", config)


def test_appending_turns_stay_quiet(llama_server):
    server = llama_server("-m", model("smol")).ready()
    chat(server, 5, lambda _: RULES[: len(RULES) // 2])
    summary = report_of(server)
    assert "prompt_reprocessing" not in [finding["kind"] for finding in summary["findings"]]
    (found,) = summary["servers"]
    assert [(row["conversation"], row["turn"]) for row in found["requests"]] == [(1, turn) for turn in range(1, 6)]
    assert found["cache"]["seconds_lost"] == 0


def test_a_clock_in_the_system_prompt_is_named_by_the_third_turn(llama_server):
    server = llama_server("-m", model("smol")).ready()
    chat(server, 3, lambda turn: f"The time is 10:0{turn}. {RULES}")
    summary = report_of(server)
    (finding,) = [finding for finding in summary["findings"] if finding["kind"] == "prompt_reprocessing"]
    assert "prompt_reprocessing" in warnings_of(summary)
    assert "changed the start" in finding["message"] and "clock" in finding["next_step"]

    # By the client's own timings: each turn's prefill, less the part that its new question took.
    lost = 0.0
    for before, turn in pairwise(server.timings):
        sent_before = before["cache_n"] + before["prompt_n"] + before["predicted_n"]
        lost += (sent_before - turn["cache_n"]) * turn["prompt_per_token_ms"] / 1000
    assert finding["cost_s"] == pytest.approx(lost, rel=0.2)
