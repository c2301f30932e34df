"""`llmtop bench` on the stand-in chat server."""

import json
import sys

import psutil

from tests.support.tools import REPOSITORY, llmtop

SERVER = [sys.executable, "-S", str(REPOSITORY / "tests/lab/chat_server.py")]


def bench(*options, server=None, **more):
    """`server` is the stand-in's flags."""
    command = [] if server is None else ["--", *SERVER, *server]
    return llmtop("bench", "--tokens", 4, *options, *command, **{"timeout": 120} | more)


def benched(*options, **more):
    done = bench("--format", "json", *options, **more)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def entries(diary, key):
    lines = diary.read_text().split("\n")[:-1] if diary.exists() else []
    return [entry for entry in map(json.loads, lines) if key in entry]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
