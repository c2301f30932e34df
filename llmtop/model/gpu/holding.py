"""What a launch holds on its machine's cards, as their readings show. A log at the default verbosity does not say."""

from collections.abc import Collection, Sequence

from llmtop.model.gpu.reading import holds_any, is_busy, lists_every_process
from llmtop_parsers.gpu_sample import GpuSample

# NVIDIA's processes are listed at every fifth reading, so one of this many is from after the load.
_LEAST_READINGS = 6
# Even a tiny model keeps its card busier than this.
_IDLE_LOAD = 0.01


def _most_held(card: GpuSample, pids: Collection[int]) -> int | None:
    """Returns the most that these processes can hold of one card's memory."""
    if card.asleep:
        return 0
    if card.memory_used is None or card.mig or card.refresh_s:
        return None
    own = [size for pid, size in card.processes if pid in pids]
    if not own and pids and lists_every_process(card):
        return 0
    others = sum(size or 0 for pid, size in card.processes if pid not in pids) if own else 0
    # CUDA's managed memory is listed under no process, so on a card that is busy it may be the server's.
    is_told = bool(own) and None not in own and not is_busy(card)
    held = sum(filter(None, own)) if is_told else max(0, card.memory_used - others)
    return held + (card.borrowed_bytes or 0)


class Holding:
    """Sums up the readings of the cards that have memory of their own, while the launch's model is loaded."""

    def __init__(self) -> None:
        self.cards: Sequence[GpuSample] = ()
        # A GPU within the processor that holds the server.
        self.integrated: GpuSample | None = None
        self._readings = 0
        self._peak_bytes: int | None = 0
        self._was_listed = False
        self._idle_at_work = 0
        self._has_loaded_a_card = False

    def read(self, gpus: Sequence[GpuSample], pids: Collection[int], *, is_at_work: bool) -> None:
        self.cards = [gpu for gpu in gpus if not gpu.unified]
        self.integrated = next((gpu for gpu in gpus if gpu.unified and holds_any(gpu, pids)), None)
        if not self.cards:
            return
        self._readings += 1
        self._was_listed |= any(holds_any(card, pids) for card in self.cards)
        sizes = [_most_held(card, pids) for card in self.cards]
        if None in sizes:
            self._peak_bytes = None
        elif self._peak_bytes is not None:
            self._peak_bytes = max(self._peak_bytes, sum(filter(None, sizes)))
        if is_at_work and all(card.load is not None and card.load <= _IDLE_LOAD for card in self.cards):
            self._idle_at_work += 1
        elif is_at_work:
            self._has_loaded_a_card = True

    @property
    def most_bytes(self) -> int | None:
        """Returns the most that the server has held on all cards together. None until that is known."""
        return self._peak_bytes if self._readings >= _LEAST_READINGS else None

    @property
    def uses_no_card(self) -> bool:
        """Whether no card holds it or, where processes are hidden, none has shown any load while it worked."""
        if self.most_bytes is None or self._was_listed:
            return False
        return self.most_bytes == 0 or (self._idle_at_work >= _LEAST_READINGS and not self._has_loaded_a_card)
