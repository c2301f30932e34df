"""What the screen needs of whatever it shows."""

from typing import Protocol

from llmtop.run import Run


class Playback(Protocol):
    @property
    def run(self) -> Run: ...

    @property
    def badge(self) -> str:
        """Returns a few words for the header, on what is being shown."""

    @property
    def notices(self) -> list[str]: ...

    async def play(self) -> None: ...

    def mark(self, label: str) -> None: ...
