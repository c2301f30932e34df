"""Commands that misbehave, a standard error that nobody reads, and which commands of llmtop's run one at all."""

import contextlib
import json
import os
import queue
import sys
from argparse import Namespace

import psutil
import pytest

from llmtop import cli
from llmtop.alerts import command as running
from llmtop.alerts.command import Command
from llmtop.commands import streams
from llmtop.commands.setup import finding_command
from llmtop.findings.settings import parse_settings
from llmtop.sources.process import is_alive
from tests.alerts.test_telling import BOOT, REFUSAL
from tests.support.terminal import Terminal
from tests.support.tools import wait_for


def outcome_of(script, line="{}"):
    outcomes = queue.SimpleQueue()
    with contextlib.closing(Command(script, outcomes.put)) as command:
        command.send("topic", line)
        return outcomes.get(timeout=20)


def lines_of(path):
    return path.read_text().split() if path.exists() else []


def test_a_command_need_not_read_and_what_it_prints_goes_nowhere(capfd):
    assert outcome_of("yes | head -c 1000000; yes | head -c 1000000 >&2", "x" * 1_000_000) is None
    assert capfd.readouterr() == ("", "")


def test_a_command_that_does_not_exist_fails_in_the_shells_words():
    failure = outcome_of("no-such-notifier")
    assert failure.startswith("ended with status 127: ") and "no-such-notifier" in failure


def test_a_command_that_hangs_is_stopped_with_all_that_it_started(monkeypatch, tmp_path):
    monkeypatch.setattr(running, "_LAST_WAIT_S", 0)
    command = Command(f"sleep 600 & echo $$ $! > {tmp_path}/pids; wait", pytest.fail)
    command.send("topic", "{}")
    shell, child = (psutil.Process(int(pid)) for pid in wait_for(lambda: lines_of(tmp_path / "pids")))
    assert command.close() == "was stopped as llmtop ended, with 1 finding still to handle"
    wait_for(lambda: not shell.is_running() and not is_alive(child))
    monkeypatch.setattr(running, "_TIME_LIMIT_S", 0.01)
    assert outcome_of("sleep 600").startswith("was stopped after ")


def test_slow_runs_do_not_pile_up_or_hold_a_critical_back_and_the_latest_lines_follow_in_order(tmp_path):
    seen = tmp_path / "seen"
    command = Command(f"cat >> {seen}; until [ -e {tmp_path}/go ]; do sleep 0.05; done", lambda _: None)
    for line in ("a1", "b1", "c1", "d1", "e1", "a2", "a3", "a4", "a5"):
        command.send(line[0], line)
    command.send("critical", "critical", is_urgent=True)
    wait_for(lambda: len(lines_of(seen)) >= 5)
    assert sorted(lines_of(seen)) == ["a1", "b1", "c1", "critical", "d1"]
    (tmp_path / "go").touch()
    wait_for(lambda: len(lines_of(seen)) == 8)
    command.close()
    assert [line for line in lines_of(seen) if line[0] in "ae"] in (
        ["a1", "e1", "a4", "a5"],
        ["a1", "a4", "e1", "a5"],
        ["a1", "a4", "a5", "e1"],
    )


def test_printing_does_not_wait_for_a_full_standard_error_and_the_latest_lines_are_kept(monkeypatch):
    monkeypatch.setattr(streams, "_LAST_LINES_S", 0)
    reading, writing = os.pipe()
    with os.fdopen(reading) as reader, os.fdopen(writing, "w") as pipe:
        with contextlib.redirect_stderr(pipe), streams.errors_in_background():
            for number in range(5000):
                print(number, "°" * 100, file=sys.stderr)
        numbers = [int(reader.readline().split()[0])]
        while numbers[-1] < 4999:
            numbers.append(int(reader.readline().split()[0]))
    assert numbers == sorted(numbers) and 1000 <= len(numbers) < 5000


def test_the_flag_goes_before_the_config_and_no_config_comes_from_the_working_directory(monkeypatch, tmp_path):
    for folder in ("", ".config", "~/.config"):
        (tmp_path / folder / "llmtop").mkdir(parents=True)
        (tmp_path / folder / "llmtop/config.toml").write_text("on_finding = 'notify'")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    chosen = [finding_command(Namespace(config=None, on_finding=given)) for given in (None, "other", "")]
    assert chosen == ["notify", "other", ""]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", ".")
    for home in (".", "~"):
        monkeypatch.setenv("HOME", home)
        assert finding_command(Namespace(config=None, on_finding=None)) == ""
    with pytest.raises(ValueError, match="'on_finding' must be a shell command"):
        parse_settings("on_finding = ['notify', 'me']")


def test_record_tells_of_its_last_moment_and_report_runs_nothing(tmp_path, capfd):
    log = tmp_path / "server.log"
    log.write_text(BOOT)
    config = tmp_path / "config.toml"
    config.write_text(f"on_finding = 'cat >> {tmp_path}/given; echo noise'")
    options = ["--config", str(config), "--format", "json"]
    recording = str(tmp_path / "run.gz")
    refuse = ["sh", "-c", f"printf '{REFUSAL}' >> {log}"]
    assert cli.main(["record", str(log), "-o", recording, "--interval", "0.1", *options, "--", *refuse]) == 0
    printed = capfd.readouterr()
    assert printed.err.count("Warning on server.log: 1 prompt failed to fit") == 1
    assert cli.main(["report", recording, *options]) == 0
    assert [json.loads((tmp_path / "given").read_text())] == json.loads(printed.out)["findings"]


def test_the_screen_runs_the_command_and_shows_its_failure(tmp_path):
    log = tmp_path / "server.log"
    log.write_text("")
    with Terminal(log, "--no-history", "--on-finding", f"tee {tmp_path}/given; exit 3") as terminal:
        terminal.shows("server.log")
        log.write_text(BOOT + REFUSAL)
        terminal.shows("The --on-finding command ended with status 3")
    assert json.loads((tmp_path / "given").read_text())["kind"] == "context_overflow"
    assert '"kind"' not in terminal.text
