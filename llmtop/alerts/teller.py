"""Follows a live run's findings, and tells each change to standard error and to the user's command."""

import json
import math
import sys
import time
from functools import partial

from llmtop.alerts.changes import Changes, topic_of
from llmtop.alerts.command import Command
from llmtop.figures.json_form import to_json
from llmtop.findings.finding import Finding
from llmtop.findings.reported import reported_findings
from llmtop.model.server import Server
from llmtop.monitor import Monitor
from llmtop.run import Run
from llmtop.sources.hub import next_tick
from llmtop.sources.logs.file import POLL_S
from llmtop_parsers.text import printable

_LOOK_S = 1.0
# By then the tick has judged the run. The log is read at the same moment, so we wake no more often.
_AFTER_READINGS_S = POLL_S
# A command that is broken fails for every finding, and once in a while is enough to say so.
_FAILURE_EVERY_S = 600.0


def _say(text: str) -> None:
    # One write, since the command's threads print too.
    sys.stderr.write(f"llmtop: {time.strftime('%Y-%m-%d %H:%M:%S')} {printable(text)}\n")


def _is_behind(server: Server, now: float) -> bool:
    """Only a tick shows which findings of a log's past are still open. A saved log gets none."""
    return not server.is_live or server.clock.live_since is None or (server.now or 0.0) < now


class Teller:
    """`command` may be empty. Under the screen nothing is printed: that shows the findings, and `notices`."""

    def __init__(self, run: Run, command: str, *, on_screen: bool = False) -> None:
        self.notices: list[str] = []
        self._run = run
        self._command = Command(command, self._note_end) if command else None
        self._on_screen = on_screen
        self._changes: Changes | None = None
        self._failure_said_at = -math.inf

    def follow(self, monitor: Monitor) -> None:
        monitor.companions.append(partial(self._keep_looking, monitor))

    def begin(self, since: float) -> None:
        """Until this is called, the run holds only the logs' past, and nothing is told."""
        self._changes = Changes(since)

    def look(self, *, is_last: bool = False) -> None:
        """Tells what has changed since the look before. The last also tells what was held back."""
        if self._changes is None:
            return
        session = self._run.session
        now = session.now or 0.0
        behind = {server.name for server in session.by_key.values() if _is_behind(server, now)}
        for finding in self._changes.due(self._run.tracker.findings(), now, behind=behind, is_last=is_last):
            self._tell(finding)

    def close(self) -> None:
        self.look(is_last=True)
        undone = self._command.close() if self._command else None
        for notice in self.notices if self._on_screen else ():
            _say(notice)
        if undone:
            _say(f"The --on-finding command {undone}")

    async def _keep_looking(self, monitor: Monitor) -> None:
        await monitor.caught_up.wait()
        since = monitor.hub.now()
        while monitor.backlog.preview:
            await next_tick(_LOOK_S)
        self.begin(since)
        while True:
            self.look()
            await next_tick(_LOOK_S, _AFTER_READINGS_S)

    def _tell(self, finding: Finding) -> None:
        (reported,) = reported_findings(self._run.session, [finding])
        if not self._on_screen:
            step = "" if reported.state == "cleared" else finding.verdict.next_step
            _say(" ".join(filter(None, [reported.summary, step, f"[{reported.kind}]"])))
        if self._command:
            line = json.dumps(to_json(reported))
            self._command.send(topic_of(finding), line, is_urgent=reported.state == "critical")

    def _note_end(self, failure: str | None) -> None:
        self.notices = [f"The --on-finding command {failure}"] if failure else []
        if failure and not self._on_screen and time.monotonic() - self._failure_said_at >= _FAILURE_EVERY_S:
            self._failure_said_at = time.monotonic()
            _say(self.notices[0])
