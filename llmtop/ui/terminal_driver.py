"""Textual's driver for POSIX terminals, made to cope with garbled input, and with a flood of events or resizes."""

import os
import select
import signal

from textual import events
from textual.drivers.linux_driver import LinuxDriver
from textual.geometry import Size
from textual.message import Message

from llmtop.ui.input_decoder import InputDecoder

_READ_BYTES = 4096
# How often to look for the end of the app, and for an Escape key that begins no sequence.
_POLL_S = 0.1


class TerminalDriver(LinuxDriver):
    def start_application_mode(self) -> None:
        super().start_application_mode()  # type: ignore[no-untyped-call]
        # Textual reads the size in the signal's handler. The next signal can interrupt that, and the older size wins.
        signal.signal(signal.SIGWINCH, lambda *_: self._loop.call_soon_threadsafe(self._send_size))

    def resume_application_mode(self) -> None:
        # A SIGCONT also comes with no Ctrl-Z before it, as when the terminal closes. Textual would start its threads
        # a second time, and the first ones would keep the process from ending.
        if self._key_thread is None or not self._key_thread.is_alive():
            super().resume_application_mode()

    def _send_size(self) -> None:
        if not self._in_band_window_resize:
            size = Size(*self._get_terminal_size())
            self.send_message(events.Resize(size, size))

    def run_input_thread(self) -> None:
        decoder = InputDecoder()
        while not self.exit_event.is_set():
            is_readable, _, _ = select.select([self.fileno], [], [], _POLL_S)
            packet = os.read(self.fileno, _READ_BYTES) if is_readable else b""
            if messages := list(decoder.feed(packet)):
                # All at once, since each call gives up the interpreter's lock, and a busy screen is slow to return it.
                self._loop.call_soon_threadsafe(self._process_all, messages)

    def _process_all(self, messages: list[Message]) -> None:
        for message in messages:
            self.process_message(message)

    def send_message(self, message: Message) -> None:
        self._app.post_message(message)
