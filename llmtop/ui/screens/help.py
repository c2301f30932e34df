"""The help: every binding, then what the mouse does and what the signs mean."""

import functools
import textwrap
from collections.abc import Iterator
from itertools import zip_longest
from typing import ClassVar

from textual.binding import BindingType

from llmtop.ui import keys
from llmtop.ui.parts import title
from llmtop.ui.screens.list_page import ListPage
from llmtop_widgets.lines import Line, fit
from llmtop_widgets.listing import Listing

_KEYS_WIDTH = 14
_COLUMN_WIDTH = 62
_GUTTER = 4
_MOUSE = [
    ("click", "Choose a row, sort by a heading, or move the cursor"),
    ("double click", "Enlarge a panel, or open a row"),
    ("wheel", "Scroll a list, or zoom the timeline"),
    ("drag", "Select text"),
]
_TERMS = [
    ("~  ≥  –", "An estimate; a lower bound; unknown"),
    ("steps/s", "Passes of the model: hardware, context and other streams move it"),
    ("tok/step", "Tokens from each pass: the drafter and the text move it"),
    ("prefill", "Reading the prompt, before the first token"),
    ("TTFT", "Time to first token"),
]


def _sections(width: int) -> Iterator[list[Line]]:
    of_keys = {name: [(keys.names_of(key), key.tooltip) for key in section] for name, section in keys.SECTIONS.items()}
    for name, entries in (of_keys | {"Mouse": _MOUSE, "Signs and terms": _TERMS}).items():
        lines: list[Line] = [[(name, "bold text")]]
        for label, meaning in entries:
            first, *others = textwrap.wrap(meaning, max(8, width - _KEYS_WIDTH))
            lines.append([(label.ljust(_KEYS_WIDTH), "bold rate"), (first, "text")])
            lines += [[(" " * _KEYS_WIDTH + text, "text")] for text in others]
        yield [*lines, []]


@functools.lru_cache(maxsize=1)
def help_listing(width: int) -> Listing:
    """Lays the help out, in two columns where they fit. No line is cut."""
    if width < 2 * _COLUMN_WIDTH + _GUTTER:
        return Listing([line for section in _sections(width) for line in section][:-1], title("", "Help"))
    column_width = (width - _GUTTER) // 2
    sections = list(_sections(column_width))
    half = sum(map(len, sections)) / 2
    left: list[Line] = []
    right: list[Line] = []
    for section in sections:
        fits_left = not right and len(left) + len(section) / 2 <= half
        (left if fits_left else right).extend(section)
    rows = zip_longest(left, right, fillvalue=())
    return Listing([[*fit(one, column_width + _GUTTER), *other] for one, other in rows][:-1], title("", "Help"))


class Help(ListPage, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [*keys.of_page()]

    def listing(self, width: int) -> Listing:
        return help_listing(width)
