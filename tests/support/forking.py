"""Runs llmtop in a fork of a process that has loaded it, since loading takes most of a short command's time.

That process does nothing else, so no command sees what a test or another command left in memory.
"""

import atexit
import contextlib
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support import isolation

# Not Textual or matplotlib, which read the environment as they load. Every fork loads pytest's main script.
_LOADED = [
    __name__,
    "pytest",
    "llmtop.cli",
    *(f"llmtop.commands.{name}" for name in ("report", "record", "compare", "history", "doctor", "bench")),
]


def _become_llmtop(words, environment, folder, pipe_ends):
    for number, end in enumerate(pipe_ends):
        if end is not None:
            os.dup2(end.fileno(), number)
            end.close()
    # The old streams remember what kind of file they were opened on.
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout = os.fdopen(1, "w", closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, closefd=False)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    try:
        sys.exit(isolation.main(words))
    finally:
        # An interpreter runs these as it ends, and a fork does not.
        atexit._run_exitfuncs()


def _write_all(end, text):
    with contextlib.suppress(BrokenPipeError), end, open(end.fileno(), "w", closefd=False) as stream:
        stream.write(text)


def _read_all(end):
    with end, open(end.fileno(), closefd=False) as stream:
        return stream.read()


def run_forked(words, *, input=None, cwd=".", timeout):
    """As `subprocess.run` does with `capture_output` and `text`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_LOADED)
    stdin, to_stdin = context.Pipe(duplex=False)
    from_stdout, stdout = context.Pipe(duplex=False)
    from_stderr, stderr = context.Pipe(duplex=False)
    with stdin, stdout, stderr:
        pipe_ends = (None if input is None else stdin, stdout, stderr)
        process = context.Process(target=_become_llmtop, args=(words, dict(os.environ), cwd, pipe_ends))
        process.start()
    threads = ThreadPoolExecutor(3)
    try:
        threads.submit(_write_all, to_stdin, input or "")
        output, errors = threads.map(_read_all, (from_stdout, from_stderr), timeout=timeout)
        process.join(timeout)
        return subprocess.CompletedProcess(words, process.exitcode, output, errors)
    finally:
        process.kill()
        threads.shutdown(wait=False)
