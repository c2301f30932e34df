"""Live sources, for the screen."""

from typing import TYPE_CHECKING

from llmtop.history.keeper import Keeper
from llmtop.monitor import Monitor
from llmtop.recording import Recorder
from llmtop.run import Run

if TYPE_CHECKING:
    from llmtop.alerts.teller import Teller


class LivePlayback:
    def __init__(
        self,
        monitor: Monitor,
        recorder: Recorder | None = None,
        history: Keeper | None = None,
        teller: "Teller | None" = None,
    ) -> None:
        self.monitor = monitor
        self.history = history
        self._recorder = recorder
        self._teller = teller

    @property
    def run(self) -> Run:
        return self.monitor.present

    @property
    def badge(self) -> str:
        return "REC" if self._recorder and not self._recorder.failure else ""

    @property
    def notices(self) -> list[str]:
        failures = [self._recorder.failure] if self._recorder and self._recorder.failure else []
        failures += self._teller.notices if self._teller else []
        hub = self.monitor.hub
        of_history = self.history.notices if self.history else []
        return failures + hub.lags.notices(hub.now()) + of_history + self.monitor.backlog.notices

    async def play(self) -> None:
        await self.monitor.watch()

    def mark(self, label: str) -> None:
        self.monitor.mark(label)
