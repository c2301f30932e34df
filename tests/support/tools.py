"""Small helpers that many tests share."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.forking import run_forked

REPOSITORY = Path(__file__).parents[2]
LLMTOP = [sys.executable, "-m", "tests.support.isolation"]
# conftest.py sets this for each test.
may_fork = False


def llmtop(*arguments, timeout=60, **options):
    """The real command, in a process of its own. Any option but `input` and `cwd` gets it a new interpreter too."""
    words = list(map(str, arguments))
    if may_fork and options.keys() <= {"input", "cwd"}:
        return run_forked(words, timeout=timeout, **options)
    options = {"text": True} | ({} if "input" in options else {"stdin": subprocess.DEVNULL}) | options
    return subprocess.run([*LLMTOP, *words], capture_output=True, timeout=timeout, **options)


def report(*arguments, **options):
    done = llmtop("report", "--format", "json", *arguments, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def warnings_of(summary):
    return {finding["kind"] for finding in summary["findings"] if finding["severity"] != "info"}


def picked(mapping, keys):
    return {key: mapping[key] for key in keys}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=20.0):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition was not met in time"
        time.sleep(0.05)
    return found


async def until(condition, seconds=20.0, explain=lambda: "the condition was not met in time"):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, explain()
        await asyncio.sleep(0.05)
    return found


def missing(reason):
    """CI installs all that the tests need, so there a skip would hide a fault."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
