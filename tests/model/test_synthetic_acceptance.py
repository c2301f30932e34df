"""Acceptance that the server makes up is said to be so, and is not judged. Nor is a benchmark's second pass."""

import pytest

from llmtop.records import Placement
from llmtop.ui.bars import headline
from llmtop.ui.state import Room
from llmtop_parsers.engines import ENGINES
from llmtop_parsers.flags import as_settings
from tests.model.test_speed_rules import found, launch, reply
from tests.support.logs import log_of, new_run, run_of, stamp, summary_of
from tests.support.panels import text_of, view_in
from tests.support.tools import llmtop

WARNING = (
    "W spec common_specu: synthetic speculative acceptance is enabled for benchmarking; generated output is not valid"
)


def synthetic(*requests):
    first, rest = launch(*requests).split("\n", 1)
    return f"{first}\n{stamp(0.15)} {WARNING}\n{rest}"


@pytest.mark.parametrize(
    ("engine", "arguments", "is_made_up"),
    [
        ("llama.cpp", ["--spec-synth-len", "2.5"], True),
        ("llama.cpp", ["--spec-synth-rates", "0.9,0.5"], True),
        ("llama.cpp", ["--spec-draft-n-max", "2"], False),
        ("vllm", ["--speculative-config", '{"method": "mtp", "rejection_sample_method": "synthetic"}'], True),
        ("vllm", ["--speculative-config", '{"method": "mtp", "rejection_sample_method": "standard"}'], False),
    ],
)
def test_the_flags_tell_it(engine, arguments, is_made_up):
    table = next(one for name, one in ENGINES.items() if name.lower() == engine).settings
    run = new_run()
    run.apply(Placement(1.0, "s", "", True, (7,), settings=as_settings(table.read_arguments(arguments))))
    assert any("made up" in notice for notice in view_in(run).notices) == is_made_up


def test_the_screen_says_so():
    view = view_in(run_of(synthetic(reply(0.9))))
    assert "Acceptance and speed are made up" in text_of(headline(view, [], [], Room(80, 1), watching=True), 80)


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_a_report_and_a_comparison_say_so(tmp_path, form):
    (tmp_path / "a.log").write_text(launch(*[reply(0.6)] * 5))
    (tmp_path / "b.log").write_text(synthetic(*[reply(0.9)] * 5))
    assert "% accepted, made up by the server" in llmtop("report", "--format", form, tmp_path / "b.log").stdout
    compared = llmtop("compare", "--format", form, tmp_path / "a.log", tmp_path / "b.log").stdout
    assert "B: Acceptance and speed are made up" in compared


@pytest.mark.parametrize(
    ("kind", "requests"),
    [("acceptance_drop", [reply(0.9)] * 5 + [reply(0.3)] * 6), ("speculation_ineffective", [reply(0.03)] * 6)],
)
def test_it_is_not_judged(kind, requests):
    assert found(launch(*requests), kind)
    assert found(synthetic(*requests), kind) is None


def test_a_real_launch_is_neither_pooled_with_it_nor_held_against_it():
    def with_drafter(log):
        first, rest = log.split("\n", 1)
        return f"{first}\n{stamp(0.12)} I spec common_specu: adding speculative implementation 'draft-mtp'\n{rest}"

    summary = summary_of(with_drafter(synthetic(*[reply(0.95)] * 8)) + with_drafter(launch(*[reply(0.4)] * 8)))
    assert len(summary["servers"][0]["setups"]) == 2
    assert not summary["findings"]


@pytest.mark.parametrize(("second_pass", "severity"), [(0.35, "info"), (0.2, "warning")])
def test_a_second_pass_over_hard_text_is_a_note_unless_it_is_far_worse(second_pass, severity):
    first = [reply(chance, 15) for chance in (0.55, 0.36, 0.36, 0.5, 0.58)]
    log = log_of(*first, *[reply(0.75, 15)] * 8, *[reply(second_pass, 15)] * 4)
    assert found(log, "acceptance_drop").worst.severity == severity
