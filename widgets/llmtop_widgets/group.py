"""A container for panels."""

from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget


class Group(Widget):
    """A container that draws nothing, as its children cover it.

    Textual would paint its background under each row that changes.
    """

    DEFAULT_CSS = "Group { width: 1fr; height: 1fr; }"

    def render_lines(self, crop: Region) -> list[Strip]:
        return []
