"""Textual's footer, for terminals of any width."""

from rich.cells import cell_len
from textual.app import ComposeResult
from textual.screen import Screen
from textual.widgets import Footer

# The spaces around a key and after its description.
_PADDING = 3


class FittingFooter(Footer):
    """Leaves out the keys that do not fit, from the right. The last `kept` always show, at the right edge."""

    def __init__(self, kept: int) -> None:
        super().__init__(show_command_palette=False)
        self._kept = kept
        self._composed_for: object = None

    def _hints(self) -> list[tuple[str, str]]:
        """Each action's key and description, as `Footer` lists them."""
        hints: dict[str, tuple[str, str]] = {}
        for active in self.screen.active_bindings.values():
            if active.binding.show:
                hint = self.app.get_key_display(active.binding), active.binding.description
                hints.setdefault(active.binding.action, hint)
        return list(hints.values())

    def compose(self) -> ComposeResult:
        keys = list(super().compose())
        if not keys:
            return
        hints = self._hints()
        self._composed_for = hints, self.app.size.width
        widths = [cell_len(key + description) + _PADDING for key, description in hints]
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
        """Building the keys is slow, and most changes of focus leave them as they are."""
        if self.is_attached and self._composed_for != (self._hints(), self.app.size.width):
            self._bindings_ready = True
            self.call_after_refresh(self.recompose)

    def on_resize(self) -> None:
        self.bindings_changed(self.screen)
