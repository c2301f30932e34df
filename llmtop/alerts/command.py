"""Runs the user's shell command with a line on its standard input, without ever waiting for it."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Hashable
from typing import NamedTuple

import psutil

from llmtop.sources.process import read_or
from llmtop.units import duration, plural
from llmtop_parsers.text import printable

_TIME_LIMIT_S = 30.0
_LAST_WAIT_S = 5.0
_AFTER_END_S = 0.5
_AT_ONCE = 4
# The further places are for critical findings, so that runs which hang do not keep those waiting.
_URGENT_AT_ONCE = 8
# Behind a run that hangs, a topic's latest opening and clearing wait. Older lines are out of date.
_WAITING_A_TOPIC = 2
_KEPT_BYTES = 4096
_MAX_REASON_CHARS = 200


class _Delivery(NamedTuple):
    topic: Hashable
    line: str
    is_urgent: bool


class _Process:
    """One run of the command. It has no terminal or console, so it can neither draw on ours nor get our Ctrl-C."""

    def __init__(self, command: str, line: str) -> None:
        self._child = subprocess.Popen(
            command,
            shell=True,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self._errors = b""
        self._reader = threading.Thread(target=self._read_errors, daemon=True)
        self._reader.start()
        threading.Thread(target=self._give, args=[line], daemon=True).start()

    def _give(self, line: str) -> None:
        assert self._child.stdin is not None
        with contextlib.suppress(OSError), self._child.stdin as pipe:  # It need not read its input.
            pipe.write(f"{line}\n".encode())

    def _read_errors(self) -> None:
        """Keeps their end. This lasts for as long as anything that it leaves in the background."""
        assert self._child.stderr is not None
        with self._child.stderr as pipe:
            while chunk := pipe.read(_KEPT_BYTES):
                self._errors = (self._errors + chunk)[-_KEPT_BYTES:]

    def wait(self) -> str | None:
        """Returns how it failed, if it did."""
        try:
            status = self._child.wait(_TIME_LIMIT_S)
        except subprocess.TimeoutExpired:
            self.kill()
            self._child.wait()
            return f"was stopped after {duration(_TIME_LIMIT_S)}"
        if status == 0:
            return None
        self._reader.join(_AFTER_END_S)
        how = f"ended with status {status if status > 0 else 128 - status}"
        lines = self._errors.decode(errors="replace").strip().splitlines()
        return f"{how}: {printable(lines[-1][:_MAX_REASON_CHARS])}" if lines else how

    def kill(self) -> None:
        """Ends it with all that it started."""
        family = read_or([], lambda: psutil.Process(self._child.pid).children(recursive=True))
        with contextlib.suppress(OSError):  # It has just ended, or runs as another user.
            if sys.platform == "win32":
                self._child.kill()
            else:
                os.killpg(self._child.pid, signal.SIGKILL)
        for process in family:
            read_or(None, process.kill)


class Command:
    """Runs a shell command once for each line: a few runs at once, and those of one topic in their order.

    `on_end` gets how a run failed, or None. It may be called from any thread.
    """

    def __init__(self, command: str, on_end: Callable[[str | None], None]) -> None:
        self._command = command
        self._on_end = on_end
        self._waiting: list[_Delivery] = []
        # A run has its place here before its process has started.
        self._running: dict[Hashable, _Process | None] = {}
        self._has_changed = threading.Condition()
        self._is_closed = False

    def send(self, topic: Hashable, line: str, *, is_urgent: bool = False) -> None:
        with self._has_changed:
            earlier = [one for one in self._waiting if one.topic == topic]
            if len(earlier) >= _WAITING_A_TOPIC:
                self._waiting.remove(earlier[0])
            self._waiting.append(_Delivery(topic, line, is_urgent))
            self._start_waiting()

    def close(self) -> str | None:
        """Gives the last runs a few seconds, and then ends them. Returns what was left undone, if anything."""
        with self._has_changed:
            try:
                self._has_changed.wait_for(lambda: not self._running, _LAST_WAIT_S)
            finally:
                undone = len(self._running) + len(self._waiting)
                self._is_closed = True
                self._waiting.clear()
                for process in filter(None, self._running.values()):
                    process.kill()
            self._has_changed.wait_for(lambda: not self._running, _AFTER_END_S)
        return f"was stopped as llmtop ended, with {plural(undone, 'finding')} still to handle" if undone else None

    def _start_waiting(self) -> None:
        urgent = {one.topic for one in self._waiting if one.is_urgent}
        for delivery in sorted(self._waiting, key=lambda one: one.topic not in urgent):
            places = _URGENT_AT_ONCE if delivery.topic in urgent else _AT_ONCE
            if delivery.topic not in self._running and len(self._running) < places:
                self._waiting.remove(delivery)
                self._running[delivery.topic] = None
                threading.Thread(target=self._deliver, args=[delivery], name="on-finding", daemon=True).start()

    def _deliver(self, delivery: _Delivery) -> None:
        failure = self._run(delivery)
        with self._has_changed:
            if not self._is_closed:
                self._on_end(failure)
            del self._running[delivery.topic]
            self._start_waiting()
            self._has_changed.notify_all()

    def _run(self, delivery: _Delivery) -> str | None:
        try:
            process = _Process(self._command, delivery.line)
        except OSError as error:
            return f"could not be started: {error.strerror}"
        with self._has_changed:
            self._running[delivery.topic] = process
            if self._is_closed:
                process.kill()
        return process.wait()
