"""Headlines, commands and tenses. The `verdicts` fixture checks each verdict of these runs as it is made."""

import gzip

import pytest

from llmtop.findings.finding import Verdict
from llmtop.findings.fixes.steps import with_steps
from llmtop.findings.wording import HEADLINE_WIDTH, clipped
from llmtop.reports.report import summarise
from llmtop.sources.gpus.nvidia import Nvml
from tests.model.test_gpu_rules import HOT, run_on
from tests.real.test_gpu_states import EXPECTED
from tests.support.field import FIELD
from tests.support.logs import CAPTURE_NAMES, capture_text, run_of
from tests.support.tools import REPOSITORY


def kinds_of(verdicts):
    return {verdict.kind for verdict in verdicts}


def test_the_cases_and_captures_are_worded_for_80_columns(verdicts):
    for path in (REPOSITORY / "tests/data/cases").glob("*.log"):
        run_of(path.read_bytes())
    for name in CAPTURE_NAMES:
        run_of(capture_text(name))
    assert kinds_of(verdicts) >= {"acceptance_drop", "context_overflow", "prompt_reprocessing", "slower_than_before"}


@pytest.mark.skipif(not FIELD.is_dir(), reason="users' runs are not beside this checkout")
def test_users_runs_are_worded_for_80_columns(verdicts):
    for path in FIELD.glob("*.log.gz"):
        run_of(gzip.decompress(path.read_bytes()))
    assert kinds_of(verdicts) >= {"context_overflow", "prompt_reprocessing", "server_error"}


@pytest.mark.parametrize("state", [name for name, expected in EXPECTED.items() if expected])
def test_each_gpu_state_is_worded_for_80_columns(state, gpu_state, verdicts):
    gpu_state(state)
    cards = [sample._asdict() for sample in Nvml().read()[0]]
    for card in cards:
        del card["key"], card["index"], card["processes"]
    run_on(cards)
    assert kinds_of(verdicts) >= {kind for kind, _, _ in EXPECTED[state]}


def test_every_xid_has_a_headline_and_a_command(verdicts):
    codes = (13, 31, 43, 45, 48, 62, 63, 64, 74, 79, 92, 94, 95, 119, 120, 140, 999)
    run_on(lambda second: [{"xid": (codes[second % len(codes)],)}])
    assert len({verdict.short for verdict in verdicts}) == len(codes)
    assert {verdict.command for verdict in verdicts} == {"sudo dmesg | grep -i xid"}


def test_a_report_tells_a_cleared_finding_in_the_past():
    (cleared,) = summarise(run_on(lambda second: [HOT if second < 15 else {}], seconds=45))["findings"]
    (still_open,) = summarise(run_on([HOT]))["findings"]
    assert not cleared["open"] and cleared["message"].startswith("GPU 0 was throttling for heat")
    assert still_open["message"].startswith("GPU 0 is throttling for heat")


def test_a_servers_own_words_keep_their_tense_and_are_cut_only_in_the_headline():
    message = f"1 request failed: the prompt is {'very ' * 30}long"
    verdict = Verdict("server_error", "warning", message, "", {}, headline=clipped(message)).in_the_past()
    assert verdict.message == message
    assert verdict.short.startswith("1 request failed: the prompt is very") and len(verdict.short) <= HEADLINE_WIDTH


def test_a_step_that_gives_way_takes_its_command_with_it():
    (finding,) = run_on([HOT]).tracker.findings()
    first = finding._replace(verdict=finding.verdict._replace(changes=("more context",)))
    second = finding._replace(verdict=finding.verdict._replace(changes=("less context",)))
    assert [bool(one.verdict.command) for one in with_steps([first, second], lambda _: None)] == [True, False]
