"""A tmux server of a test's own, with one pane that runs a shell."""

import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil

from llmtop.sources.tmux.pane import Pane
from tests.support.tools import missing, wait_for


class Tmux:
    def __init__(self, socket):
        self._command = ["tmux", "-S", str(socket), "-f", "/dev/null"]
        # In the foreground, so that it and its panes are this test's processes.
        self.process = subprocess.Popen([*self._command, "-D"], stdin=subprocess.DEVNULL)
        wait_for(socket.exists)
        self("new-session", "-d", "-s", "rig", "-x", 60, "-y", 12, "bash --norc")
        self.pane = Pane(str(socket), str(self.process.pid), "%0")

    def __call__(self, *words):
        return subprocess.run([*self._command, *map(str, words)], capture_output=True, text=True, check=True).stdout

    def type(self, line):
        self("send-keys", "-t", "%0", "-l", line)
        self("send-keys", "-t", "%0", "Enter")

    def clear(self):
        self("send-keys", "-t", "%0", "-R", ";", "clear-history", "-t", "%0")

    @property
    def clients(self):
        return self("list-clients").splitlines()


@contextlib.contextmanager
def running_tmux():
    if not shutil.which("tmux"):
        missing("tmux is not installed")
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:
        tmux = Tmux(Path(folder, "socket"))
        try:
            yield tmux
        finally:
            server = psutil.Process(tmux.process.pid)
            for process in [*server.children(recursive=True), server]:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            tmux.process.wait()
