"""A tmux pane's text, read as a log."""

import os

import pytest

from llmtop.sources.tmux.log import as_shown, begins_with_start, last_server_lines, unread_part
from llmtop.sources.tmux.pane import Pane
from tests.support.logs import capture_text

LOG = as_shown(capture_text("b9222-mtp-mixed").splitlines())
LINE = "0.10.667.859 I slot      release: id  3 | task 171 | stop processing: n_tokens = 23, truncated = 0"
IDLE = "0.11.107.381 I srv  update_slots: all slots are idle"
REQUEST_ENDS = [index + 1 for index, line in enumerate(LOG) if "stop processing" in line]


@pytest.mark.parametrize(
    "before",
    ["", "^C", "^L^[[A^[OB", "\x1b[H\x1b[2J\x1b[3J", "\x1b[?2004l", "\x1b]0;title\x07", "\x1bkbash\x1b\\", "\x1b(B"],
)
def test_what_a_terminal_puts_before_a_line_is_taken_off(before):
    assert as_shown([f"{before}\x1b[34m{LINE}\x1b[0m  ", ""]) == [LINE]


def test_a_past_is_whole_only_if_a_start_comes_before_any_request():
    assert begins_with_start(["$ llama-server", *LOG])
    assert begins_with_start([IDLE, *LOG])
    assert not begins_with_start([*LOG[REQUEST_ENDS[0] :], *LOG])
    assert not begins_with_start([])


@pytest.mark.parametrize("kept", [10_000, 40, 1])
def test_reading_goes_on_after_the_last_line_read_however_far_the_pane_has_scrolled(kept):
    end = REQUEST_ENDS[-2]
    last_read = last_server_lines([*LOG[:end], "a shell's prompt, as it was printed", *[IDLE] * 100])
    assert unread_part(LOG[max(0, end - kept) :], last_read) == LOG[end:]


def test_a_pane_that_has_lost_the_last_line_read_has_no_known_place():
    end = REQUEST_ENDS[-2]
    assert unread_part(LOG[end:], last_server_lines(LOG[:end])) is None
    assert unread_part(LOG, []) is None


def test_a_sockets_path_may_have_commas():
    assert Pane.named_in({"TMUX": "/a,b/s,12,0", "TMUX_PANE": "%3"}) == Pane("/a,b/s", "12", "%3")
    assert Pane.named_in({"TMUX": ""}) is None


def test_only_our_own_tmux_server_is_asked_and_only_the_one_that_was_named(tmp_path, fake_command, monkeypatch):
    (tmp_path / "socket").touch()
    fake_command("tmux", f"echo asked >> {tmp_path}/asked; echo '12 %3 $1 /dev/pts/9999 1700000000'")
    pane = Pane(str(tmp_path / "socket"), "12", "%3")
    assert pane.place() == ("$1", "/dev/pts/9999", 1700000001)
    assert pane._replace(server_pid="11").place() is None
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert pane.place() is None
    assert (tmp_path / "asked").read_text().count("asked") == 2
