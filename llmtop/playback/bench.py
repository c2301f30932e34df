"""A benchmark, for the screen. It began before the screen did, and ends after it."""

from typing import TYPE_CHECKING

from llmtop.history.keeper import Keeper
from llmtop.monitor import Monitor
from llmtop.playback.live import LivePlayback
from llmtop.recording import Recorder

if TYPE_CHECKING:
    from llmtop.bench.progress import Progress


class BenchPlayback(LivePlayback):
    def __init__(
        self, monitor: Monitor, recorder: Recorder | None, history: Keeper | None, progress: "Progress"
    ) -> None:
        super().__init__(monitor, recorder, history)
        self.progress = progress

    @property
    def notices(self) -> list[str]:
        return [*super().notices, *filter(None, [self.progress.notice])]

    async def play(self) -> None:
        """The benchmark runs the monitor itself."""
