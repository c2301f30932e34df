"""Shows selected text, in any theme and without colour."""

from rich.cells import cell_len
from rich.style import Style
from textual.strip import Strip

_SELECTED = Style(reverse=True)


def highlighted(strip: Strip, span: tuple[int, int] | None) -> Strip:
    """Returns the strip with `span` shown as selected. That counts characters, and an end of -1 is the line's end."""
    if span is None:
        return strip
    start = cell_len(strip.text[: span[0]])
    end = strip.cell_length if span[1] < 0 else cell_len(strip.text[: span[1]])
    if start >= end:
        return strip
    return Strip.join([strip.crop(0, start), strip.crop(start, end).apply_style(_SELECTED), strip.crop(end)])
