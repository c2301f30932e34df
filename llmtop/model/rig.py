"""What a server is running, and where it put it."""

from llmtop_parsers.events import Buffer, Facts, Offload

_MAX_BUFFERS = 1024


class Rig:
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

    def reload(self) -> None:
        """The model is being loaded again, so its buffers will be listed again."""
        self.offload, self._contexts = None, 0
        self._buffers.clear()

    def add_offload(self, offload: Offload) -> None:
        if self.offload is None or offload.unit == "bytes":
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
