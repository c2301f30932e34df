"""What a server is running, and where it put it."""

from collections.abc import Sequence

from llmtop_parsers.events import Buffer, Facts, Offload, Resident

_MAX_BUFFERS = 1024


class LoadedModel:
    def __init__(self) -> None:
        self.facts = Facts()
        self.offload: Offload | None = None
        self._buffers: dict[tuple[str, str, int], int] = {}
        self._contexts = 0

    def learn(self, facts: Facts) -> None:
        """Of a target and its draft model, the target's sizes are printed first."""
        known = self.facts
        if known.experts is not None or known.weights_bytes is not None:
            facts = facts._replace(experts=known.experts, weights_bytes=known.weights_bytes or facts.weights_bytes)
        self.facts = Facts._make(old if new is None else new for old, new in zip(known, facts, strict=True))

    def learn_residents(self, models: Sequence[Resident]) -> None:
        """Of several models, the one with least on the GPU is the one to tell of."""
        sized = [
            Offload(m.gpu_bytes, m.size_bytes, "bytes") for m in models if m.size_bytes and m.gpu_bytes is not None
        ]
        self.offload = min(sized, key=lambda offload: offload.on_gpu / offload.total, default=None)
        context = models[0].context if len(models) == 1 else None
        self.learn(Facts(model=", ".join(model.name for model in models) or None, slot_context=context))

    def reload(self) -> None:
        """The model is being loaded again, so its buffers will be listed again."""
        self.offload, self._contexts = None, 0
        self._buffers.clear()

    def add_offload(self, offload: Offload) -> None:
        if self.offload is None:
            self.offload = offload

    def add_buffer(self, buffer: Buffer) -> None:
        if buffer.use == "output":
            self._contexts += 1
        elif len(self._buffers) < _MAX_BUFFERS:
            # A context reserves its compute buffer more than once, and keeps only the last.
            key = buffer.device, buffer.use, self._contexts
            earlier = 0 if buffer.use == "compute" else self._buffers.get(key, 0)
            self._buffers[key] = earlier + buffer.size_bytes

    def memory(self) -> dict[str, dict[str, int]]:
        """Bytes by device and use."""
        devices: dict[str, dict[str, int]] = {}
        for (device, use, _), size in self._buffers.items():
            uses = devices.setdefault(device, {})
            uses[use] = uses.get(use, 0) + size
        return devices
