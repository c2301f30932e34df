"""`record LOG -- COMMAND`, where the log does not exist until the command creates it."""

import json
import sys

import pytest

from tests.support.logs import log_of
from tests.support.tools import llmtop, report

WRITES_AND_ENDS = "import os, sys; os.mkdir('logs'); open('logs/server.log', 'w').write(sys.argv[1])"


@pytest.mark.parametrize("source", ["logs/server.log", "mine=logs/server.log"])
def test_all_its_lines_count_though_the_command_ends_at_once(source, tmp_path):
    command = (sys.executable, "-c", WRITES_AND_ENDS, log_of({}, {}, {}))
    done = llmtop("record", source, "-o", "run.gz", "--format", "json", "--", *command, cwd=tmp_path)
    (server,) = json.loads(done.stdout)["servers"]
    assert (done.returncode, server["totals"]["completed"], "never" in done.stderr) == (0, 3, False)
    assert report(tmp_path / "run.gz")["servers"][0]["totals"] == server["totals"]


def test_one_that_never_appears_is_told_at_the_end(tmp_path):
    done = llmtop("record", "server.log", "-o", "run.gz", "--", sys.executable, "-c", "exit(3)", cwd=tmp_path)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (3, "llmtop: server.log never appeared")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("server.log", "-o", "run.gz", "--duration", 1), "no such file"),
        (("server.log.gz", "-o", "run.gz", "--", "true"), "no such file"),
        (("server.log.1", "server.log", "-o", "run.gz", "--", "true"), "server.log.1: No such file"),
        (("me:SECRET@localhost", "-o", "run.gz", "--", "true"), "no such file"),
        (("server.log", "-o", "./server.log", "--", "true"), "is the log itself"),
    ],
)
def test_what_no_command_could_make_followable_is_still_refused(words, message, tmp_path):
    done = llmtop("record", *words, cwd=tmp_path)
    assert (done.returncode, message in done.stderr, "SECRET" in done.stderr) == (2, True, False), done.stderr
    assert not (tmp_path / "run.gz").exists()
