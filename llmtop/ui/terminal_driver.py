"""Textual's driver for POSIX terminals, made to cope with garbled input, and with a flood of events or resizes."""

import os
import select
import signal
import socket

from textual import events
from textual.constants import ESCAPE_DELAY
from textual.drivers.linux_driver import LinuxDriver
from textual.geometry import Size
from textual.message import Message

from llmtop.ui.input_decoder import InputDecoder

_READ_BYTES = 4096
# How often to look for an Escape key that begins no sequence, and how many times after the last input.
_POLL_S = 0.1
_POLLS_AFTER_INPUT = round(ESCAPE_DELAY / _POLL_S) + 5


class TerminalDriver(LinuxDriver):
    # The input thread sleeps until there is input, or until the second of these tells the first to stop.
    _stop: tuple[socket.socket, socket.socket] | None = None

    def start_application_mode(self) -> None:
        self._stop = socket.socketpair()
        super().start_application_mode()  # type: ignore[no-untyped-call]
        # Textual reads the size in the signal's handler. The next signal can interrupt that, and the older size wins.
        signal.signal(signal.SIGWINCH, lambda *_: self._loop.call_soon_threadsafe(self._send_size))
        # Its handler of SIGTSTP writes to the terminal, and would deadlock if it cut into another write.
        signal.signal(signal.SIGTSTP, lambda *_: self._loop.call_soon_threadsafe(self._sigtstp_application))

    def resume_application_mode(self) -> None:
        # A SIGCONT also comes with no Ctrl-Z before it, as when the terminal closes. Textual would start its threads
        # a second time, and the first ones would keep the process from ending.
        if self._key_thread is None or not self._key_thread.is_alive():
            super().resume_application_mode()

    def _send_size(self) -> None:
        if not self._in_band_window_resize:
            size = Size(*self._get_terminal_size())
            self.send_message(events.Resize(size, size))

    def disable_input(self) -> None:
        if self._stop:
            with self._stop[0], self._stop[1] as sender:
                sender.send(b"x")
                super().disable_input()
            self._stop = None

    def run_input_thread(self) -> None:
        assert self._stop
        stop = self._stop[0]
        decoder = InputDecoder()
        polls_left = 0
        while True:
            timeout = _POLL_S if polls_left else None
            readable, _, _ = select.select([self.fileno, stop], [], [], timeout)
            if stop in readable:
                return
            packet = os.read(self.fileno, _READ_BYTES) if readable else b""
            polls_left = _POLLS_AFTER_INPUT if readable else polls_left - 1
            if messages := list(decoder.feed(packet)):
                # All at once, since each call gives up the interpreter's lock, and a busy screen is slow to return it.
                self._loop.call_soon_threadsafe(self._process_all, messages)

    def _process_all(self, messages: list[Message]) -> None:
        for message in messages:
            self.process_message(message)

    def send_message(self, message: Message) -> None:
        self._app.post_message(message)
