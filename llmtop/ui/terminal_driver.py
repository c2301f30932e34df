"""Textual's driver for POSIX terminals, with a reader that survives garbled input and keeps up with a flood."""

import os
import select

from textual.drivers.linux_driver import LinuxDriver
from textual.message import Message

from llmtop.ui.input_decoder import InputDecoder

_READ_BYTES = 4096
# How often to look for the end of the app, and for an Escape key that begins no sequence.
_POLL_S = 0.1


class TerminalDriver(LinuxDriver):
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
