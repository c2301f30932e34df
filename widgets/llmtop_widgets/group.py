"""A container for panels."""

from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget


class Group(Widget):
    """Its children cover it, so it draws nothing. Textual would paint its background under each row that changes."""

    DEFAULT_CSS = "Group { width: 1fr; height: 1fr; }"

    def render_lines(self, crop: Region) -> list[Strip]:
        return [Strip.blank(crop.width)] * crop.height
