"""The real command on a pseudo-terminal of its own."""

import contextlib
import fcntl
import os
import re
import signal
import struct
import subprocess
import termios
import threading

from tests.support.tools import LLMTOP, wait_for

_ESCAPE = re.compile(r"\x1b\[[0-9;?<>=$]*[a-zA-Z]")


class Terminal:
    def __init__(self, *arguments, size=(140, 44), stdin=None, command=LLMTOP, environment=None):
        self._master, self._slave = os.openpty()
        self._set_size(size)
        self._modes, self._chunks = termios.tcgetattr(self._slave), []
        inherited = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
        self.process = subprocess.Popen(
            [*command, *map(str, arguments)],
            stdin=self._slave if stdin is None else stdin,
            stdout=self._slave,
            stderr=self._slave,
            env=inherited | {"TERM": "xterm-256color", "COLORTERM": "truecolor"} | (environment or {}),
            start_new_session=True,
        )
        threading.Thread(target=self._read, daemon=True).start()

    def _set_size(self, size):
        fcntl.ioctl(self._slave, termios.TIOCSWINSZ, struct.pack("HHHH", size[1], size[0], 0, 0))

    def _read(self):
        with contextlib.suppress(OSError):
            while chunk := os.read(self._master, 1 << 16):
                self._chunks.append(chunk)

    @property
    def raw(self):
        return b"".join(self._chunks).decode(errors="replace")

    @property
    def text(self):
        """All that has been drawn since the last `forget`."""
        return _ESCAPE.sub("", self.raw)

    @property
    def restored(self):
        left_screen = self.raw.rfind("\x1b[?1049l") > self.raw.rfind("\x1b[?1049h")
        return left_screen and termios.tcgetattr(self._slave) == self._modes

    def forget(self):
        self._chunks.clear()

    def shows(self, text, seconds=20.0):
        wait_for(lambda: text in self.text, seconds)

    def press(self, keys):
        self.send(keys.encode())

    def send(self, packet):
        os.write(self._master, packet)

    def resize(self, size):
        self._set_size(size)
        # It is not the command's controlling terminal, so the kernel sends no signal.
        self.process.send_signal(signal.SIGWINCH)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._slave)
        os.close(self._master)
