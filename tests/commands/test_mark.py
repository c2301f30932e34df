"""`llmtop mark`, from a script under `llmtop record`."""

import json
import subprocess
import sys

import pytest

from tests.support.logs import log_of
from tests.support.tools import llmtop, report

SCRIPT = """
import subprocess, sys
from tests.support.logs import request_lines
for step, name in enumerate(sys.argv[1:], 1):
    subprocess.run([sys.executable, "-m", "llmtop", "mark", name], check=True)
    with open("server.log", "a") as log:
        for task in range(10 * step, 11 * step):
            print(*request_lines(task, 5.0 * task), sep="\\n", file=log)
"""


def test_each_request_belongs_to_the_mark_before_it_with_no_pause_between(tmp_path):
    (tmp_path / "server.log").write_text(log_of({}))
    command = (sys.executable, "-c", SCRIPT, "draft 2", "größer [/b]", "last")
    done = llmtop("record", "server.log", "-o", "run.gz", "--format", "json", "--", *command, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    for summary in (json.loads(done.stdout), report(tmp_path / "run.gz")):
        rows = summary["servers"][0]["by_mark"]
        assert {row["mark"]: row["samples"] for row in rows} == {"draft 2": 1, "größer [/b]": 2, "last": 3}


@pytest.mark.parametrize(
    ("name", "folder", "words"),
    [
        ("a", "", "llmtop record -o FILE --"),
        ("a", "gone", "has ended"),
        (" ", ".", "cannot be empty"),
        ("x" * 201, ".", "200 characters"),
    ],
)
def test_a_mark_that_cannot_be_dropped_says_why(name, folder, words, tmp_path, monkeypatch):
    monkeypatch.setenv("LLMTOP_MARKS", folder)
    done = llmtop("mark", name, cwd=tmp_path)
    assert (done.returncode, words in done.stderr) == (2, True)
    assert not list(tmp_path.iterdir())


def test_marking_loads_no_event_loop_and_no_model():
    code = "import sys, llmtop.cli; llmtop.cli.main(['mark', 'a']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "llmtop.commands.mark" in loaded
    assert not {"asyncio", "psutil", "rich", "llmtop.model"} & set(loaded)
