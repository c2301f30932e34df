"""Input that arrives together, as over SSH."""

import random
import signal
import sys

import pytest
from textual.geometry import Size

from llmtop.commands.launch_comparison import compare_launches
from llmtop.playback.replay import ReplayPlayback
from llmtop.recording import Recording
from llmtop.ui.app import MonitorApp
from tests.history.support import Watch, launch_lines
from tests.support.bursts import CLOSE_ALL, CTRL_C, ENTER, OPENERS, burst, click, paste
from tests.support.logs import log_of, new_run
from tests.support.recordings import scenario, simulated_records, write_recording
from tests.support.screen import StillDemo, showing
from tests.support.terminal import Terminal
from tests.support.tools import report, wait_for

SIZE = Size(100, 30)


def demo(_folder):
    return StillDemo(55)


def replay(folder):
    path = write_recording(folder / "run.jsonl.gz", simulated_records(scenario(), 40))
    return ReplayPlayback(Recording(path), new_run)


@pytest.mark.parametrize("seed, feed_in", [(1, demo), (2, replay)])
async def test_no_burst_ends_the_screen(seed, feed_in, tmp_path, monkeypatch):
    # Random keys can choose Quit in the palette.
    monkeypatch.setattr(MonitorApp, "action_quit", lambda _: None)
    for start in (1.79e9, 1.7901e9):
        Watch(start=start).log(launch_lines("qwen", 200, requests=3)).tick(3).close()
    rng = random.Random(seed)
    async with showing(feed_in(tmp_path), SIZE, compare=compare_launches) as screen:
        await screen.shows("Timeline")
        for opener in OPENERS:
            parts = burst(rng, SIZE, opener, gestures=7)
            await screen.send(SIZE, *parts)
            assert screen.app.return_code is None, parts
        await screen.send(SIZE, CLOSE_ALL, b":", paste("still here"))
        await screen.shows("still here")


async def test_the_second_click_beside_the_palette_finds_it_closed():
    async with showing(StillDemo(), SIZE) as screen:
        await screen.send(b":" + click(0, 0) * 2)
        assert screen.app.return_code is None and len(screen.app.screen_stack) == 1


async def test_a_click_on_a_prompt_that_has_closed_since_the_last_frame():
    async with showing(StillDemo(), SIZE) as screen:
        await screen.send(b"e/a")
        await screen.shows("search: a")
        # No frame is drawn meanwhile.
        with screen.app.batch_update():
            await screen.send(ENTER)
            await screen.until(lambda: not screen.app.screen.query("Prompt"))
            await screen.send(click(2, SIZE.height - 1))
        assert screen.app.return_code is None and screen.app.state.search == "a"


async def test_the_page_keys_in_a_palette_with_no_room():
    async with showing(StillDemo(), (1, 1)) as screen:
        await screen.send(b":")
        await screen.until(lambda: screen.app.screen.query_one("CommandList").option_count)
        await screen.press("pagedown", "pageup")
        assert screen.app.return_code is None


async def test_enter_in_the_palette_waits_for_the_search_before_it():
    async with showing(StillDemo(), SIZE) as screen:
        await screen.send(b":" + paste("gruvbox") + ENTER)
        assert screen.app.theme == "gruvbox"


async def test_keys_in_one_packet_reach_the_prompts_that_they_open():
    async with showing(StillDemo(), SIZE) as screen:
        await screen.send(b"mone\rmtwo\r/230\rf")
        assert [mark.label for mark in screen.app.feed.run.session.marks] == ["one", "two"]
        assert (screen.app.state.search, screen.app.state.page) == ("230", "findings")


async def test_a_click_on_the_footer_acts_before_the_keys_after_it():
    async with showing(StillDemo(), SIZE) as screen:
        await screen.shows("f findings")
        await screen.send(click(*screen.where("f findings")) + b"e")
        assert screen.app.state.page == "events"


async def test_ctrl_c_goes_ahead_of_the_keys_that_wait():
    async with showing(StillDemo(), SIZE) as screen:
        await screen.send(b"+" * 20 + CTRL_C)
        assert screen.app.return_code == 0 and screen.app.state.zoom is None


@pytest.mark.parametrize("stop, status", [(CTRL_C, 0), (signal.SIGTERM, 143)], ids=["ctrl+c", "SIGTERM"])
def test_a_stop_behind_a_flood_closes_the_recording_and_restores_the_terminal(stop, status, tmp_path):
    (tmp_path / "s.log").write_text(log_of({}, {}, {}))
    with Terminal(tmp_path / "s.log", "--record", tmp_path / "run.gz") as terminal:
        terminal.shows("3 done")
        # To open all of these pages would take many minutes.
        terminal.send(b"f/\r" * 5000)
        terminal.send(stop) if isinstance(stop, bytes) else terminal.process.send_signal(stop)
        assert terminal.process.wait(60) == status
        wait_for(lambda: terminal.restored)
        assert "Traceback" not in terminal.text
    assert report(tmp_path / "run.gz")["servers"][0]["totals"]["completed"] == 3


def test_garbled_input_is_passed_over():
    no_utf8 = b"\xff\xe9 "
    beyond_unicode = b"\x1b[9999999u"
    size_with_no_pixels = b"\x1b[48;44;140;0;0t"
    with Terminal("demo") as terminal:
        terminal.shows("Timeline")
        terminal.send(no_utf8 + beyond_unicode + size_with_no_pixels + click(0, 0) + b"?")
        terminal.shows("pause the screen")


# Runs the command so that, just as it has read a height of one row, the terminal grows and signals again.
_RESIZED_TWICE = """
import shutil, signal, termios
from llmtop.cli import main

def get_terminal_size(read=shutil.get_terminal_size):
    size = read()
    if size.lines == 1:
        termios.tcsetwinsize(1, (44, 140))
        signal.raise_signal(signal.SIGWINCH)
    return size

shutil.get_terminal_size = get_terminal_size
main()
"""


def test_the_later_of_two_quick_resizes_holds():
    with Terminal("demo", size=(40, 10), command=[sys.executable, "-c", _RESIZED_TWICE]) as terminal:
        terminal.shows("Decode")
        terminal.resize((120, 1))
        terminal.shows("Timeline")
