"""Textual's footer, for terminals of any width."""

from typing import NamedTuple

from rich.cells import cell_len
from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import Screen
from textual.widgets import Footer

# The spaces around a key and after its description.
_PADDING = 3


class _Hint(NamedTuple):
    action: str
    key: str
    description: str


class FittingFooter(Footer):
    """Leaves out the keys that do not fit, from the right. The last `kept` always show, at the right edge."""

    def __init__(self, kept: int) -> None:
        super().__init__(show_command_palette=False)
        self._kept = kept
        self._wanted: object = None
        self._is_waiting = False

    def wait(self) -> None:
        """Builds no keys until `stop_waiting`."""
        self._is_waiting = True

    def stop_waiting(self) -> None:
        self._is_waiting = False
        # The keys bind to the widget whose task asks for them, so that must be ours.
        self.call_later(self.bindings_changed, self.screen)

    def _hints(self) -> list[_Hint]:
        """Returns a hint for each action, in the order in which the screen declares them."""
        hints: dict[str, _Hint] = {}
        for active in self.screen.active_bindings.values():
            binding = active.binding
            if binding.show and binding.action not in hints:
                hints[binding.action] = _Hint(binding.action, self.app.get_key_display(binding), binding.description)
        declared = [binding.action for binding in Binding.make_bindings(self.screen.BINDINGS) if binding.show]
        ranks = {action: rank for rank, action in enumerate(dict.fromkeys(declared))}
        return sorted(hints.values(), key=lambda hint: ranks.get(hint.action, len(ranks)))

    def compose(self) -> ComposeResult:
        by_action = {getattr(key, "action", None): key for key in super().compose()}
        if not by_action:
            return
        hints = self._hints()
        keys = [by_action[hint.action] for hint in hints]
        for key in keys:
            # A key starts out compact, and would be styled twice more on its way to our setting.
            key.set_reactive(Footer.compact, self.compact)
        widths = [cell_len(hint.key + hint.description) + _PADDING for hint in hints]
        first_kept = max(0, len(keys) - self._kept)
        spare = self.app.size.width - sum(widths[first_kept:])
        for key, width in zip(keys[:first_kept], widths, strict=False):
            if width > spare:
                break
            spare -= width
            yield key
        keys[first_kept].styles.margin = (0, 0, 0, max(0, spare))
        yield from keys[first_kept:]

    def bindings_changed(self, screen: Screen[object]) -> None:
        """Rebuilds the keys only if they differ. That is slow, and most changes of focus leave them as they are."""
        if self._is_waiting or not self.is_attached:
            return
        wanted = self._hints(), self.app.size.width
        if wanted != self._wanted:
            self._wanted = wanted
            self._bindings_ready = True
            self.call_after_refresh(self.recompose)

    def on_resize(self) -> None:
        self.bindings_changed(self.screen)
