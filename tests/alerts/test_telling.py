"""Which changes of a live run are told, and what the user's command is given."""

import json
import re

import pytest

from llmtop.alerts.changes import Changes
from llmtop.alerts.teller import Teller
from llmtop.findings.finding import Finding, Verdict
from llmtop.findings.reported import state_of
from llmtop.records import LogEntries, Status, Tick
from llmtop.reports.report import summarise
from llmtop_parsers.log import LogParser
from tests.commands.test_compare_verdicts import launch
from tests.model.test_launches import EPOCH, STOP, Live, unstamped
from tests.support.logs import log_of

BOOT = launch("")
# The same lines again would be taken for a copy.
REBOOT = BOOT.replace("0.00.", "0.01.")
REFUSAL = (
    "9.00.000.000 I slot launch_slot_: id  0 | task 90 | processing task, is_child = 0\n"
    "9.00.000.000 E srv    send_error: task id = 90, error: request (9000 tokens) exceeds the available context size "
    "(4096 tokens), try increasing it\n"
    "9.00.000.000 I slot      release: id  0 | task 90 | stop processing: n_tokens = 0, truncated = 0\n"
)
_LINE = re.compile(r"llmtop: \d{4}-\d\d-\d\d \d\d:\d\d:\d\d (\w+) on s: .+ \[(\w+)\]")


class Watched(Live):
    """A live server, with a look at its findings after each tick."""

    def __init__(self, capsys, command="", past=(), **options):
        self._capsys = capsys
        self.teller = None
        super().__init__(log=False)
        self.run.apply(Status(self.time, "s", "", "log", "loading"))
        self.run.apply(LogEntries(self.time, "s", tuple(past)))
        self.teller = Teller(self.run, command, **options)
        self.teller.begin(self.time)
        self.wait(1)
        self.status("log", "ok")

    def wait(self, seconds):
        for _ in range(seconds):
            self.run.apply(Tick(self.time))
            self.teller.look()
            self.time += 1

    def start(self, log=BOOT):
        self.log(log)
        self.answer("alpha")
        return self

    def told(self):
        return [" ".join(_LINE.fullmatch(line).groups()) for line in self._capsys.readouterr().err.splitlines()]


def past_of(log, ended_ago):
    entries = LogParser().feed(log.splitlines())
    shift = EPOCH - ended_ago - (entries[-1].time or 0)
    return [entry if entry.time is None else entry._replace(time=entry.time + shift) for entry in entries]


def test_a_killed_server_is_told_once_and_cleared_once(capsys):
    live = Watched(capsys).start()
    live.log(log_of({}))
    live.status("http", "down")
    live.wait(600)
    assert live.told() == ["Critical server_down"]
    live.start(REBOOT).wait(60)
    assert live.told() == ["Cleared server_down"]
    assert [one["times"] for one in summarise(live.run)["findings"]] == [1]


def test_a_server_that_dies_as_soon_as_it_has_loaded_is_down_again(capsys):
    live = Watched(capsys).start()
    live.status("http", "down")
    live.wait(5)
    live.log(REBOOT)
    live.wait(5)
    assert live.told() == ["Critical server_down", "Cleared server_down", "Critical server_down"]


def test_a_note_is_not_told(capsys):
    live = Watched(capsys).start()
    live.log(STOP)
    live.status("http", "down")
    live.wait(10)
    live.teller.close()
    assert live.outages() == ["info"] and live.told() == []


def test_the_command_gets_the_reports_findings_and_only_on_its_input(capsys, tmp_path):
    live = Watched(capsys, f'cat >> {tmp_path}/lines; (echo "$@"; env) >> {tmp_path}/rest').start()
    live.log(REFUSAL)
    opened = summarise(live.run)["findings"]
    live.wait(200)
    live.teller.close()
    given = list(map(json.loads, (tmp_path / "lines").read_text().splitlines()))
    assert given == [*opened, *summarise(live.run)["findings"]]
    assert [(one["subject"], one["open"], one["state"]) for one in given] == [
        ("s", True, "warning"),
        ("s", False, "cleared"),
    ]
    assert "context_overflow" not in (tmp_path / "rest").read_text()


def test_a_prompt_refused_just_before_a_restart_is_told(capsys):
    live = Watched(capsys).start()
    live.log(log_of({}) + REFUSAL + STOP + REBOOT)
    assert live.told() == ["Warning context_overflow", "Cleared context_overflow"]


@pytest.mark.parametrize(("ended_ago", "expected"), [(3600, []), (20, ["Warning context_overflow"])])
def test_of_a_logs_past_only_what_is_still_open_is_told(capsys, ended_ago, expected):
    log = BOOT + log_of({}) + REFUSAL + STOP + REBOOT + REFUSAL.replace("9.00.", "8.00.")
    live = Watched(capsys, past=past_of(log, ended_ago))
    live.wait(5)
    live.teller.close()
    assert live.told() == expected


def test_the_past_of_a_log_with_no_times_is_not_told(capsys):
    log = unstamped(BOOT + log_of({}) + REFUSAL.replace(" E ", " I "))
    live = Watched(capsys, past=past_of(log, 0))
    live.wait(5)
    live.teller.close()
    assert summarise(live.run)["findings"] and live.told() == []


def test_a_finding_does_not_clear_while_another_logs_past_is_read(capsys):
    live = Watched(capsys).start()
    live.log(REFUSAL)
    live.status("log", "loading")
    live.status("log", "ok")
    assert live.told() == ["Warning context_overflow"]


def test_a_failing_command_is_said_once_and_on_the_screen_only_at_the_end(capsys):
    for on_screen in (False, True):
        live = Watched(capsys, "echo 'no \033[31mroute' >&2; exit 7", on_screen=on_screen).start()
        live.log(REFUSAL)
        live.wait(200)
        assert not (on_screen and capsys.readouterr().err)
        live.teller.close()
        assert capsys.readouterr().err.count("The --on-finding command ended with status 7: no �[31mroute") == 1
        assert len(live.teller.notices) == 1


def finding(severity, times=1, kind="queueing", *, worst="warning", end=None):
    verdict = Verdict(kind, severity, "", "", {})
    return Finding("s", False, verdict, verdict._replace(severity=worst), ((0.0, end),), times)


def flapping(second, period, severity="warning"):
    """It is open for the first half of each period."""
    turn, phase = divmod(second, period)
    return finding(severity, turn + 1, worst=severity, end=None if phase < period / 2 else second)


def states(changes, findings, now, **options):
    return [state_of(one) for one in changes.due(findings, now, **options)]


@pytest.mark.parametrize("period", [2, 30, 500])
def test_hours_of_flapping_are_a_few_lines_and_their_end_is_told(period):
    changes = Changes(0)
    end = 7200 // period * period
    step = period // 2
    told = [state for now in range(0, end, step) for state in states(changes, [flapping(now, period)], now)]
    assert told == ["warning", "cleared", "warning", "cleared", "warning"]
    over = [flapping(end - 1, period)]
    ((at, last),) = [(now - end, state) for now in range(end, end + 1000) for state in states(changes, over, now)]
    assert last == "cleared" and at <= max(30, period)


def test_what_is_held_back_is_told_as_llmtop_ends():
    changes = Changes(0)
    for now in range(20):
        changes.due([flapping(now, 2)], now)
    assert states(changes, [flapping(19, 2)], 20, is_last=True) == ["cleared"]


def test_flapping_holds_back_neither_another_finding_nor_a_graver_turn():
    changes = Changes(0)
    for now in range(20):
        changes.due([flapping(now, 2)], now)
    crash = finding("critical", kind="server_down", worst="critical")
    assert states(changes, [flapping(20, 2), crash], 20) == ["critical"]
    assert states(changes, [flapping(20, 2, "critical"), crash], 21) == ["critical"]


def test_a_crash_loop_is_told_again_every_ten_minutes():
    changes = Changes(0)
    told = [now for now in range(0, 3600, 10) for _ in changes.due([flapping(now, 20, "critical")], now)]
    assert told == [0, 10, 20, 30, 40, *range(640, 3600, 600)]


def test_trouble_that_comes_once_an_hour_is_told_each_time():
    changes = Changes(0)
    told = [state for now in range(0, 36_000, 1800) for state in states(changes, [flapping(now, 3600)], now)]
    assert told == ["warning", "cleared"] * 10


@pytest.mark.parametrize("later", [[], [finding("info")]])
def test_a_warning_that_is_withdrawn_or_eases_to_a_note_clears(later):
    changes = Changes(0)
    assert [states(changes, found, 1) for found in ([finding("warning")], later, later)] == [
        ["warning"],
        ["cleared"],
        [],
    ]
