"""Which of its machine's GPUs a server uses, and when it works on them."""

from collections.abc import Sequence

from llmtop.model.gpu.card import Gpu
from llmtop.model.gpu.reading import holds_any, lists_every_process
from llmtop.model.server import Server
from llmtop_parsers.gpu_sample import GpuSample


class GpuUse:
    """Follows which cards one server is on, and when it has worked."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._active_at = server.active_at
        # The cards that it was last seen on, and its main process at that time.
        self._seen_on: list[Gpu] = []
        self._seen_as: int | None = None

    @property
    def _pids(self) -> tuple[int, ...]:
        placement = self._server.placement
        return placement.pids if placement else ()

    def among(self, gpus: Sequence[Gpu]) -> list[Gpu]:
        """Returns the GPUs that hold the server's processes. Failing that, it returns those that may."""
        pids = self._pids
        if used := [gpu for gpu in gpus if holds_any(gpu.sample, pids)]:
            self._seen_on = used
            self._seen_as = pids[0]
        elif not pids or pids[0] == self._seen_as:
            # It has unloaded its model, or crashed. What is known of its work is still of those cards.
            used = self._seen_on
        # A card that was lost before we looked cannot tell whose it was.
        unknown = [gpu for gpu in gpus if gpu.sample.lost and gpu.peak_memory is None]
        if not used:
            # Beside a card, a processor's own graphics most likely only drive the desktop.
            likely = [gpu for gpu in gpus if not gpu.sample.unified] or gpus
            used = [gpu for gpu in likely if not (pids and lists_every_process(gpu.sample))]
        return [gpu for gpu in gpus if gpu in used or gpu in unknown]

    def take_work(self) -> bool:
        """Whether it has worked since the last call. A request may begin and end between two readings."""
        server = self._server
        was_active = server.active_at != self._active_at
        self._active_at = server.active_at
        return server.phase != "loading" and (was_active or bool(server.running))

    def reaches(self, sample: GpuSample) -> bool:
        """Whether its work is done on this card. One that is only guessed to be its own must show some load."""
        return sample.load != 0 or holds_any(sample, self._pids)

    def read_holding(self, gpus: Sequence[Gpu]) -> None:
        """Notes what the launch holds on its machine's GPUs, if its model is surely loaded."""
        server = self._server
        launch = server.launch
        http = server.sources.get("http")
        is_up = server.phase == "ready" or (server.phase is None and http is not None and http.state == "ok")
        # A server that can sleep, or that loads on demand, may have let go of its model unseen.
        stays_loaded = not server.lifecycle.loads_on_demand and "--sleep-idle-seconds" not in launch.settings
        if server.running or server.residents or (is_up and stays_loaded and launch.process):
            launch.holding.read([gpu.sample for gpu in gpus], self._pids, is_at_work=bool(server.running))
