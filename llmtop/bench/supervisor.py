"""Runs a command, and stops all that it started once standard input closes.

llmtop holds the other end of that pipe, so it closes however llmtop ends, `kill -9` included. This runs as a script
of its own: supervisor.py shell|exec COMMAND...
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable

import psutil

# A server gets this long to end by itself.
_GRACE_S = 10.0
_LOOK_S = 0.02
_CANNOT_RUN = 127
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def _start(command: str | list[str]) -> subprocess.Popen[bytes]:
    is_script = isinstance(command, str)
    if sys.platform == "win32":
        return subprocess.Popen(command, shell=is_script, stdin=subprocess.DEVNULL)
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *_: 0
    # Orphans become our children, where we find them. And the command dies with us, if we are killed too.
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    return subprocess.Popen(
        command,
        shell=is_script,
        stdin=subprocess.DEVNULL,
        process_group=0,
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    )


def _is_running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _stop_all(group: int) -> None:
    known: set[psutil.Process] = set()
    deadline = time.monotonic() + _GRACE_S
    while time.monotonic() < deadline + _GRACE_S:
        new = set(psutil.Process().children(recursive=True)) - known
        known |= new
        if not any(map(_is_running, known)):
            break
        is_late = time.monotonic() > deadline
        for process in known if is_late else new:
            with contextlib.suppress(psutil.Error):
                process.kill() if is_late else process.terminate()
        time.sleep(_LOOK_S)
    if sys.platform == "darwin":
        # Only its group leads to an orphan here.
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)


def main(mode: str, *words: str) -> int:
    try:
        child = _start(words[0] if mode == "shell" else list(words))
    except OSError as error:
        print(f"error: cannot run {words[0]}: {error.strerror}", file=sys.stderr)
        return _CANNOT_RUN
    is_over = threading.Event()

    def wait_for(event: Callable[[], object]) -> None:
        event()
        is_over.set()

    signal.signal(signal.SIGTERM, lambda *_: is_over.set())
    for event in (child.wait, lambda: os.read(0, 1)):
        threading.Thread(target=wait_for, args=[event], daemon=True).start()
    is_over.wait()
    status = child.returncode or 0
    _stop_all(child.pid)
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
