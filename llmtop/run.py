"""Records in, state and findings out. Live, replay and report all go through here."""

from llmtop.findings.registry import CAUSED_BY_SWEEPS, CAUSED_BY_UNCACHED_LOAD
from llmtop.findings.settings import Settings
from llmtop.findings.tracker import Tracker
from llmtop.model.server import Retention, Server
from llmtop.model.session import Session
from llmtop.records import WATCH, BenchResult, Record, Status, Sweep, Tick


class Run:
    def __init__(self, settings: Settings, retention: Retention) -> None:
        self.session = Session(retention, self._judge)
        self.tracker = Tracker(settings)
        # What llama-bench printed. It is no server's, so the session does not see it.
        self.bench: list[BenchResult] = []
        # Goes up with each record, so that a reader can tell when there is nothing new.
        self.version = 0

    def apply(self, record: Record) -> None:
        if isinstance(record, BenchResult):
            self.bench.append(record)
            return
        if isinstance(record, Status) and record.source == WATCH and record.state == "ended":
            self._close_findings(record.detail)
        if isinstance(record, Sweep):
            self.tracker.mute(
                CAUSED_BY_SWEEPS if record.has_load_command else CAUSED_BY_SWEEPS | CAUSED_BY_UNCACHED_LOAD
            )
        self.session.apply(record)
        self.version += 1
        if isinstance(record, Tick):
            self.tracker.judge_all(self.session)

    def finish(self) -> None:
        self.session.finish()
        self.tracker.judge_all(self.session, is_final=True)
        self.version += 1

    def _close_findings(self, source_left: str) -> None:
        """Closes the findings that nobody goes on watching, after the last word that a watch's end gives them."""
        if source_left == "gpu":
            self.tracker.judge_all(self.session, is_final=True)
            self.tracker.close_on_gpus()
        elif not source_left:
            self.tracker.close_on_servers()

    def _judge(self, server: Server) -> None:
        self.tracker.judge_server(server, self.session.gpus_of(server))


def default_run() -> Run:
    return Run(Settings(), Retention())
