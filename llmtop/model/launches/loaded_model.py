"""What a server is running, and where it put it."""

import copy
from collections.abc import Sequence

from llmtop.model.gpu.reading import is_host_memory
from llmtop.model.launches.setup import Setup
from llmtop.model.memory.logged_sizes import LoggedSizes
from llmtop.model.speed.drafting import asks_for_synthetic
from llmtop_parsers.engines import ENGINES, runs_llama_server_itself
from llmtop_parsers.events import Buffer, Device, Facts, LaunchSettings, Offload, Resident
from llmtop_parsers.flags import ON

_MAX_BUFFERS = 1024
_MAX_DEVICES = 64
_MAX_SETTINGS = 256


class LoadedModel:
    """Gathers a launch's facts, settings, devices and buffers from all its sources."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Forgets all that was learnt. It is done in place, because others hold this object."""
        self.facts = Facts()
        self.offload: Offload | None = None
        self.logged = LoggedSizes()
        self._buffers: dict[tuple[str, str, int], int] = {}
        self._contexts = 0
        self._devices: dict[str, Device] = {}
        self._residents: set[str] = set()
        self._from_command: dict[str, str] = {}
        self._from_server: dict[str, str] = {}
        self._gather_settings()

    def copy_from(self, other: "LoadedModel") -> None:
        vars(self).update(copy.deepcopy(vars(other)))

    def _gather_settings(self) -> None:
        """Works out what follows from the settings. They seldom change, and the rules ask after every request."""
        self.settings = dict(sorted((self._from_server | self._given).items()))
        self._asks_for_synthetic = asks_for_synthetic(self._from_command) or asks_for_synthetic(self._from_server)

    @property
    def has_synthetic_acceptance(self) -> bool:
        return self._asks_for_synthetic or bool(self.facts.synthetic_acceptance)

    @property
    def shares_context(self) -> bool | None:
        """Whether the slots draw on one context, rather than each having a part. None where nothing tells."""
        facts = self.facts
        if facts.shared_context is not None or (facts.slots or 1) == 1:
            return facts.shared_context
        if not runs_llama_server_itself(facts.engine) or not self._from_command:
            return None
        # llama-server shares it whenever it picks the number of slots itself.
        return self._from_command.get("--parallel") != str(facts.slots) or self.settings.get("--kv-unified") == ON

    @property
    def lists_devices(self) -> bool:
        return bool(self._devices)

    @property
    def has_gpu_buffers(self) -> bool:
        """The count of offloaded layers is no such proof of a GPU's use: some builds only echo the flag."""
        return not all(map(is_host_memory, self.memory()))

    @property
    def tells_of_gpu(self) -> bool:
        """Whether the server says that it has a GPU, which may be one that we cannot read."""
        return bool(self.facts.has_gpu) or self.lists_devices or self.has_gpu_buffers

    @property
    def listed_devices(self) -> tuple[Device, ...]:
        return tuple(self._devices.values())

    @property
    def devices(self) -> tuple[Device, ...]:
        """Returns the GPUs that the model went on or, where the log does not say which, all that it lists."""
        listed = self.listed_devices
        return tuple(device for device in listed if device.is_used) or listed

    def _add_device(self, device: Device) -> None:
        known = self._devices.get(device.label)
        # A draft model's line tells what the target has left free.
        if (known and known.is_used) or (not known and len(self._devices) >= _MAX_DEVICES):
            return
        self._devices[device.label] = device._replace(
            total_mib=device.total_mib or (known.total_mib if known else None)
        )

    def set_command(self, settings: LaunchSettings) -> None:
        self._from_command = dict(settings)
        self._gather_settings()

    def has_other_command(self, settings: LaunchSettings) -> bool:
        return bool(settings and self._from_command) and dict(settings) != self._from_command

    @property
    def given_flags(self) -> tuple[str, ...] | None:
        return tuple(self._given) or None

    @property
    def _given(self) -> dict[str, str]:
        engine = ENGINES[self.facts.engine] if self.facts.engine else None
        if engine is None or not engine.logs_given_flags or not self._from_server:
            return self._from_command
        # Its log spells unlisted flags in its own way, and is all that is known of earlier launches.
        names = engine.settings.names
        listed = {flag: value for flag, value in self._from_command.items() if flag in names}
        unlisted = {flag: value for flag, value in self._from_server.items() if flag not in names}
        return listed | unlisted if listed else self._from_server

    @property
    def setup(self) -> Setup:
        return Setup(self.facts, self.settings, self.given_flags)

    def learn(self, facts: Facts) -> None:
        """Adds new facts. The first sizes and settings stand, since a target's are printed before its draft model's."""
        self.logged.learn(facts)
        if facts.figure:
            if facts.figure.name == "tensors" and not self.logged.is_placed:
                # Any buffers so far were those of a dry run, and are gone.
                self._buffers.clear()
            return
        if facts.projector_device:
            # Its compute buffer is in addition to the model's.
            self._contexts += 1
        if facts.device:
            self._add_device(facts.device)
        if facts.device or facts.kv_cache:
            facts = facts._replace(device=None, kv_cache=None)
        known = self.facts
        for name, value in facts.settings or ():
            if len(self._from_server) < _MAX_SETTINGS:
                self._from_server.setdefault(name, value)
        if known.experts is not None:
            facts = facts._replace(experts=known.experts)
        if known.weights_bytes:
            facts = facts._replace(weights_bytes=known.weights_bytes)
        if known.trained_context:
            facts = facts._replace(trained_context=known.trained_context)
        if known.builds and facts.builds:
            facts = facts._replace(builds=known.builds.narrowed(facts.builds))
        self.facts = Facts._make([old if new is None else new for old, new in zip(known, facts, strict=True)])
        if facts.settings or facts.engine:
            self._gather_settings()

    def gains_a_model(self, models: Sequence[Resident]) -> bool:
        return bool(self._residents) and any(model.name not in self._residents for model in models)

    def learn_residents(self, models: Sequence[Resident]) -> None:
        """Takes the models that the server lists as loaded. The offload is that of the one least on the GPU."""
        sized = [
            Offload(m.gpu_bytes, m.size_bytes, "bytes") for m in models if m.size_bytes and m.gpu_bytes is not None
        ]
        self.offload = min(sized, key=lambda offload: offload.on_gpu / offload.total, default=None)
        self._residents.update(model.name for model in models)
        context = models[0].context if len(models) == 1 else None
        self.learn(Facts(model=", ".join(model.name for model in models) or None, slot_context=context))

    def reload(self) -> None:
        """Forgets the buffers and sizes, which a new load of the model will list again."""
        self.offload = None
        self._contexts = 0
        self._buffers.clear()
        self.logged = LoggedSizes()

    def lies_elsewhere_than(self, other: "LoadedModel") -> bool:
        """Whether the logs of two loads show that they put different parts of the model on the GPU."""
        if self.offload and other.offload and self.offload.unit == other.offload.unit == "layers":
            return self.offload != other.offload
        are_placed = self.logged.is_placed and other.logged.is_placed
        return are_placed and bool(self.logged.gpu_bytes) != bool(other.logged.gpu_bytes)

    def add_offload(self, offload: Offload) -> None:
        if self.offload is None:
            self.offload = offload

    def add_buffer(self, buffer: Buffer) -> None:
        self.logged.add_buffer(buffer, on_host=is_host_memory(buffer.device))
        if buffer.use == "output":
            self._contexts += 1
        elif len(self._buffers) < _MAX_BUFFERS:
            # A context reserves its compute buffer more than once, and keeps only the last.
            key = buffer.device, buffer.use, self._contexts
            earlier = 0 if buffer.use == "compute" else self._buffers.get(key, 0)
            self._buffers[key] = earlier + buffer.size_bytes

    def weights_on_cpu(self) -> tuple[int, int] | None:
        """Returns the bytes of weights on the CPU, and of all weights. None if no GPU's buffer was listed."""
        on_cpu = 0
        on_gpu = 0
        for (device, use, _), size in self._buffers.items():
            if use == "weights" and is_host_memory(device):
                on_cpu += size
            elif use == "weights":
                on_gpu += size
        if not on_gpu:
            return None
        if self.facts.weights_bytes:
            # A mapped buffer spans all that lies between its tensors in the file, so it can overstate.
            on_cpu = min(on_cpu, max(0, self.facts.weights_bytes - on_gpu))
        return on_cpu, on_cpu + on_gpu

    def memory(self) -> dict[str, dict[str, int]]:
        """Returns the buffers' bytes, by device and use."""
        devices: dict[str, dict[str, int]] = {}
        for (device, use, _), size in self._buffers.items():
            uses = devices.setdefault(device, {})
            uses[use] = uses.get(use, 0) + size
        if devices and self.facts.projector_device and self.facts.projector_bytes:
            uses = devices.setdefault(self.facts.projector_device, {})
            uses["weights"] = uses.get("weights", 0) + self.facts.projector_bytes
        return devices
