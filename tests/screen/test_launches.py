"""The screen shows one launch, and says where the others began."""

import re

import pytest

from llmtop.records import LogEntries, Reply, Status, Tick
from llmtop.snapshot import snapshot_of
from llmtop_parsers.engines import LLAMA_CPP
from llmtop_parsers.log import LogParser
from tests.support.logs import log_of, new_run
from tests.support.screen import RUN_PAGES, Still, showing, text_of, watching

FAST = {"seconds": 2.0, "prompt": 900}
SLOW = {"seconds": 8.0, "prompt": 70}


def launch(model, *requests):
    start = f"0.00.001.000 I srv    load_model: loading model '/models/{model}.gguf'\n"
    return start + "0.00.500.000 I srv  llama_server: model loaded\n" + log_of(*requests)


async def pages_of(run):
    async with showing(Still(run), (200, 44)) as screen:
        return await screen.pages(RUN_PAGES)


async def test_a_saved_log_shows_its_last_launch_that_did_work(tmp_path):
    (tmp_path / "s.log").write_text(launch("fast", *[FAST] * 5) + launch("slow", *[SLOW] * 2) + launch("unused"))
    async with watching(tmp_path / "s.log", size=(80, 24)) as screen:
        await screen.shows("slow · launch 2 of 3", "header")
        assert "25.0 tok/s" in screen.panel("decode") and "70 ms" in screen.panel("requests")
        assert "2 done in this launch" in screen.panel("requests")
        assert "── restarted as launch 2" in screen.panel("requests")
        assert screen.panel("timeline").count("▶") == 3 and "▶ launch" in screen.panel("timeline")
        await screen.press("e")
        assert re.findall(r"restarted.*\w", screen.panel("events")) == [
            "restarted as launch 3: model slow → unused",
            "restarted as launch 2: model fast → slow",
        ]
        await screen.press("r", "end", "enter")
        assert re.search(r"Launch +1 of 3", screen.panel("detail"))


async def test_one_launch_is_not_spoken_of(tmp_path):
    (tmp_path / "s.log").write_text(launch("fast", FAST, FAST))
    async with watching(tmp_path / "s.log") as screen:
        await screen.shows("whole log")
        screen.app.state.request = screen.app.view.requests[0].number
        pages = await screen.pages(page for page in RUN_PAGES if page != "help")
        assert not re.search(r"(?i)\blaunch(es)?\b", text_of(pages))


async def test_an_axis_of_requests_marks_the_first_request_of_a_launch(tmp_path):
    log = launch("fast", *[FAST] * 3) + launch("slow", SLOW)
    (tmp_path / "s.log").write_text(re.sub(r"(?m)^\S+ I ", "", log))
    async with watching(tmp_path / "s.log") as screen:
        await screen.shows("launch 2 of 2")
        assert "this log has no times" in screen.panel("timeline")
        marks = screen.panel("timeline").split("\n")[-3]
        # The slow request took about as long as the three fast ones together.
        assert marks.index("▶") / len(marks) == pytest.approx(0.5, abs=0.03)


async def test_a_live_launch_shows_nothing_of_the_one_before():
    run = new_run()
    run.apply(Status(0, "log", "", "log", "ok"))
    run.apply(
        LogEntries(0, "log", tuple(LogParser().feed((launch("fast", {"seconds": 2.5}) + launch("next")).splitlines())))
    )
    run.apply(Tick(10))
    view = snapshot_of(run).servers[0]
    assert (view.facts.model, view.totals.generated_tokens or 0, len(view.requests)) == ("next", 0, 1)
    assert view.rates is view.last_finished is view.prefill_tps is view.ttft_s is None
    assert not any(slot.request for slot in view.slots)
    pages = await pages_of(run)
    assert all("next" in panels["header"] for page, panels in pages.items() if page != "overview")
    assert "80.0" in pages["requests"]["requests"]
    assert "80.0" not in pages[None]["decode"] + pages["decode"]["decode"] + pages["overview"]["overview"]


async def test_totals_that_miss_some_work_are_marked_and_explained():
    run = new_run()
    run.apply(Status(0, "url", "", "http", "ok"))
    run.apply(Reply(0, "url", "", LLAMA_CPP, "/metrics", "llamacpp:tokens_predicted_total 500\n"))
    run.apply(Tick(1))
    pages = await pages_of(run)
    assert "500 tokens" in pages[None]["decode"]
    assert [page for page in pages if "≥" in text_of({page: pages[page]})] == ["help"]
    run.apply(Status(2, "url", "", "http", "down"))
    view = snapshot_of(run).servers[0]
    pages = await pages_of(run)
    assert "≥500 tokens" in pages[None]["decode"] and "≥500" in pages["decode"]["decode"]
    assert view.notices and view.notices[0] in pages[None]["headline"]
