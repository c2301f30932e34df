"""Finds the tmux pane that a process writes to, and asks tmux about it. Every call here blocks."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import psutil

from llmtop.sources.process import read_or
from llmtop.sources.programs import output_of
from llmtop.sources.spec import LogSpec

_PLACE_FORMAT = "#{pid} #{pane_id} #{session_id} #{pane_tty} #{window_activity}"
# tmux dates a window's last output to the second, and Linux a terminal's to 8 seconds.
_WINDOW_TIME_STEP_S = 1.0
_TERMINAL_TIME_STEP_S = 8.0


class Place(NamedTuple):
    """Where a pane is now. It can be moved to another session."""

    session: str
    terminal: str
    # Nothing was written to it after this time.
    quiet_since: float


class Pane(NamedTuple):
    socket: str
    # A new tmux server takes the same socket, and numbers its panes from %0 again.
    server_pid: str
    id: str

    @classmethod
    def named_in(cls, environment: Mapping[str, str]) -> "Pane | None":
        socket, *numbers = environment.get("TMUX", "").rsplit(",", 2)
        return cls(socket, numbers[0], environment.get("TMUX_PANE", "")) if numbers else None

    @property
    def log(self) -> LogSpec:
        return LogSpec("tmux", tuple(self))

    @property
    def tmux(self) -> tuple[str, ...]:
        """The command that reaches its tmux server. With -N, it never starts one."""
        return "tmux", "-N", "-S", self.socket

    @property
    def capture(self) -> tuple[str, ...]:
        """The tmux command that prints all that it holds, with wrapped lines joined."""
        return "capture-pane", "-p", "-J", "-S", "-", "-t", self.id

    def place(self) -> Place | None:
        """Returns None once the pane is closed."""
        # A tmux server can make its clients run commands, so another user's is left alone.
        if not read_or(False, lambda: Path(self.socket).stat().st_uid == os.geteuid()):
            return None
        for line in output_of(*self.tmux, "list-panes", "-a", "-F", _PLACE_FORMAT).splitlines():
            match line.split(" "):
                case [self.server_pid, self.id, session, terminal, active_at] if active_at.isdecimal():
                    return Place(session, terminal, _quiet_since(terminal, int(active_at)))
        return None

    def text(self) -> str:
        return output_of(*self.tmux, *self.capture)


def _quiet_since(terminal: str, window_active_at: float) -> float:
    by_window = window_active_at + _WINDOW_TIME_STEP_S
    return min(by_window, read_or(by_window, lambda: Path(terminal).stat().st_mtime + _TERMINAL_TIME_STEP_S))


# Discovery describes every server again every few seconds.
@functools.lru_cache(maxsize=64)
def pane_of(process: psutil.Process, terminal: str) -> Pane | None:
    """Returns the pane that is this terminal. The process's variables alone may be inherited from another."""
    pane = Pane.named_in(read_or({}, process.environ))
    place = pane.place() if pane else None
    return pane if place and place.terminal == terminal else None


def is_our_pane(log: LogSpec) -> bool:
    ours = Pane.named_in(os.environ)
    return ours is not None and ours.log == log
