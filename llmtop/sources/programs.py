"""Asks one of the system's own programs. The call blocks."""

import subprocess

_TIMEOUT_S = 5.0


def output_of(*command: str) -> str:
    """Returns a program's output, which is empty if the program is missing, fails or hangs."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode("utf-8", "replace")
