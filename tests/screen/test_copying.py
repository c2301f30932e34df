"""What `y` copies of a finding that has a fix, and how the screen says that it can."""

import json
from dataclasses import replace

import pytest

from llmtop.findings.finding import Finding, Verdict
from llmtop.records import Placement
from llmtop.restart.start import Start, Starter
from llmtop.snapshot import snapshot_of
from llmtop.ui.bars import headline
from llmtop.ui.copying import copy_of
from llmtop.ui.headline import offers_fix
from llmtop.ui.listings.findings import key_of
from llmtop.ui.state import Room
from llmtop_parsers.fix import Fix
from tests.model.test_faults import refusal
from tests.model.test_finding_launches import launch
from tests.model.test_launches import Live
from tests.support.fixes import give_fixes
from tests.support.launches import Launches
from tests.support.logs import run_of
from tests.support.panels import text_of, view_in
from tests.support.screen import StillDemo, showing, watching

START = Start("llama.cpp", 7, ("server", "-c", "512"), is_whole=True)
STEP = "Restart with --parallel 8 --kv-unified: 8 requests run at once, each with the same context. Or send fewer."


def finding(kind, flag, *, launch=1, severity="warning", end=None, about_gpu=False):
    verdict = Verdict(kind, severity, "It is slow.", STEP, {}, fix=Fix({flag: None}) if flag else None)
    return Finding("s", about_gpu, verdict, verdict, ((0.0, end),), launch=launch)


def view_with(*findings, **more):
    view = view_in(run_of(launch()))
    return replace(view, **{"findings": list(findings), "sources": {}, "launch": 1, "pid": 7} | more)


def test_the_fixes_of_a_launchs_warnings_are_copied_together():
    view = view_with(
        finding("queueing", "--open"),
        finding("vram_pressure", "--gpu", launch=None, about_gpu=True),
        note := finding("costly_setting", "--note", severity="info"),
        finding("context_overflow", "--cleared", end=1.0),
        earlier := finding("context_overflow", "--earlier", launch=0, end=1.0),
        finding("kv_pressure", "--as-early", launch=0, end=1.0),
        plain := finding("step_rate_drop", None, end=1.0),
    )
    assert copy_of(view, None, START) == (
        "server -c 512 --open --gpu --cleared",
        "Copied the server's command, with --open --gpu --cleared. Nothing was restarted.",
    )
    assert copy_of(view, key_of(note), START).text == "server -c 512 --note --open --gpu --cleared"
    assert copy_of(view, key_of(earlier), START).text == "--earlier --as-early"
    assert copy_of(view, key_of(plain), START).text == STEP


@pytest.mark.parametrize(
    ("kind", "severity"), [("server_down", "critical"), ("server_down", "info"), ("server_error", "critical")]
)
def test_a_stop_or_a_crash_does_not_stand_in_the_way_of_the_fix(kind, severity):
    outage = finding(kind, None, severity=severity)
    view = view_with(outage, finding("queueing", "--flag", end=1.0))
    assert copy_of(view, None, START).text == "server -c 512 --flag" and offers_fix(view)
    view = view_with(outage, finding("queueing", "--flag", launch=0, end=1.0))
    assert copy_of(view, None, START).text == STEP and not offers_fix(view)


@pytest.mark.parametrize("pid", [8, None])
def test_another_processs_command_is_not_passed_off_as_this_launchs(pid):
    view = view_with(finding("queueing", "--flag"), pid=pid)
    assert copy_of(view, None, START).text == "--flag"
    assert "l.service" in copy_of(view, None, replace(START, starter=Starter("unit", "l.service"))).text


def test_each_model_that_ollama_loads_is_of_its_one_process():
    live = Live(log=False)
    live.apply(Placement(live.time, "s", "", True, (7,)))
    for name in ("small", "big"):
        live.reply("/api/ps", json.dumps({"models": [{"name": name}]}), engine="ollama")
    live.apply(Placement(live.time, "s", "", True))
    view = view_in(live.run)
    assert (len(view.launches), view.pid) == (2, 7)


@pytest.mark.parametrize(("router", "said"), [("llama.cpp", "[big]\nflag = true"), ("llama-swap", "the model big")])
def test_a_routers_command_is_not_passed_off_as_its_models(router, said):
    view = view_with(finding("queueing", "--flag"), router=router, name="big")
    assert said in copy_of(view, None, START).text and said in copy_of(view).text


@pytest.mark.parametrize(("width", "has_hint"), [(140, True), (80, True), (50, False)])
def test_the_next_step_names_the_key_unless_that_would_cut_its_flags(width, has_hint):
    view = view_with(finding("queueing", "--flag"), notices=[])
    text = text_of(headline(view, view.findings, [], Room(width, 2), watching=True), width)
    assert "--parallel 8 --kv-unified:" in text and ("y copies it" in text) == has_hint


def test_word_that_a_fix_worked_is_nothing_to_copy():
    launches = Launches().start("-c 2048 -np 1").ask(3000).start("-c 4096 -np 1").ask(3000)
    (view,) = snapshot_of(launches.run).servers
    assert view.findings[0].worst.kind == "improved"
    assert "Keep" not in copy_of(view).text


async def test_the_footer_offers_the_key_only_while_there_is_a_fix(monkeypatch):
    feed = StillDemo(5)
    give_fixes(monkeypatch, power_capped=Fix({"--flag": "1"}))
    async with showing(feed, (80, 24)) as screen:
        await screen.shows("f findings")
        assert "copy fix" not in screen.text
        feed.advance(50)
        await screen.shows("y copy fix")
        await screen.press("y")
        assert screen.app.clipboard == "--flag 1"


async def test_a_containers_log_tells_where_the_change_goes(monkeypatch, fake_command, tmp_path):
    (tmp_path / "log").write_text(launch(refusal(1)))
    fake_command("docker", f"cat {tmp_path}/log; exec sleep 60")
    give_fixes(monkeypatch, context_overflow=Fix({"--ctx-size": "8192"}))
    async with watching("docker:llama") as screen:
        await screen.shows("y copy fix")
        await screen.press("y")
        assert "the container llama, after the image, set:\n--ctx-size 8192\n" in screen.app.clipboard
