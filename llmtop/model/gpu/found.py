"""The GPUs that Ollama found as it started. It lists them once, and they hold for all its later launches."""

from llmtop_parsers.events import GpuFound

_MAX_GPUS = 64


class FoundGpus:
    def __init__(self) -> None:
        self.usable: list[GpuFound] = []
        # Each with the number of the launch that last dropped it.
        self._dropped: dict[GpuFound, int] = {}
        self._listed_in: int | None = None

    @property
    def dropped(self) -> list[GpuFound]:
        """Ollama tries several libraries on a card, so one that is dropped may be usable all the same."""
        names = {gpu.name for gpu in self.usable}
        return [gpu for gpu in self._dropped if gpu.name not in names]

    def begin_list(self, launch: int) -> None:
        """Forgets what was found in an earlier launch, since Ollama has started again."""
        if launch != self._listed_in:
            self.usable.clear()
            self._dropped = {gpu: number for gpu, number in self._dropped.items() if number == launch}
            self._listed_in = launch

    def add(self, gpu: GpuFound, launch: int) -> None:
        if not gpu.is_dropped:
            self.begin_list(launch)
        if len(self.usable) + len(self._dropped) >= _MAX_GPUS:
            return
        if gpu.is_dropped:
            self._dropped[gpu] = launch
        else:
            self.usable.append(gpu)
