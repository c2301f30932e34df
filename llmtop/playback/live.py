"""Live sources, for the screen."""

from llmtop.monitor import Monitor
from llmtop.recording import Recorder
from llmtop.run import Run


class LivePlayback:
    def __init__(self, monitor: Monitor, recorder: Recorder | None = None) -> None:
        self.monitor, self._recorder = monitor, recorder

    @property
    def run(self) -> Run:
        return self.monitor.present

    @property
    def badge(self) -> str:
        return "REC" if self._recorder and not self._recorder.failure else ""

    @property
    def notices(self) -> list[str]:
        found, backlog = (
            [self._recorder.failure] if self._recorder and self._recorder.failure else [],
            self.monitor.backlog,
        )
        if backlog.preview:
            share = min(0.99, backlog.bytes_read / backlog.bytes_to_read)
            found.append(f"Reading the log's history ({share:.0%}); until then, figures cover only its end.")
        return found

    async def play(self) -> None:
        await self.monitor.watch()

    def mark(self, label: str) -> None:
        self.monitor.mark(label)
