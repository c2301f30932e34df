"""Which of Ollama's runners serves a request. Several may be loaded at once, and its log names none."""

from collections import deque

from llmtop.model.launches.launch import Launch

_MAX_LOADS = 16


class Runners:
    def __init__(self) -> None:
        self.count = 0
        # The loads since a runner was last alone. Unloads are not logged, so any of them may still be there.
        self._loads: deque[Launch] = deque(maxlen=_MAX_LOADS)
        # No request has come since the last load.
        self.have_changed = False

    def note_load(self, launch: Launch, count: int) -> None:
        if count <= 1:
            self._loads.clear()
        if launch not in self._loads:
            self._loads.append(launch)
        self.count = count
        self.have_changed = count > 1

    def has_loaded(self, launch: Launch) -> bool:
        return bool(self._loads) and self._loads[-1] is launch

    def only_one_generating(self) -> Launch | None:
        """Returns the load that must serve all generating requests, since the others only embed."""
        generating = [launch for launch in self._loads if not launch.facts.only_embeds]
        all_are_known = self.count <= len(self._loads) < _MAX_LOADS
        return generating[0] if all_are_known and len(generating) == 1 else None
