"""What the sides of a comparison ran on: what they share, what differs, and a name for each from that."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from llmtop.comparison.sides import Side
from llmtop.model.launches.setup import DEFAULT, as_flags, differing_flags, shared_settings
from llmtop.reports.tables.rig import RigRow, differing_rows, known_rows, row_words, without_defaults
from llmtop.units import UNKNOWN

# The rows that name a side. The second lot mostly repeats a flag, so it is used only where needed.
_NAMING_ROWS: tuple[RigRow, ...] = ("Engine", "Model", "Build", "GPU", "Power limit", "CPU")
_RESULTING_ROWS: tuple[RigRow, ...] = ("Drafter", "Slots", "Context per slot", "Layers on GPU", "Driver")
# A script may well name a mark after the path of its model.
_FOLDERS = re.compile(r"(?<![^\s=\"'])(?:[A-Za-z]:|~|\.{1,2})?[/\\](?:[^\s/\\]+[/\\])*(?=\S)")


class Rigs(NamedTuple):
    shared: dict[str, str]
    # Each side's value of each row or flag that differs.
    differences: dict[str, list[str]]
    # What sets each side apart, with no host and no path. It is empty where nothing is known to.
    names: list[str]


def rigs_of(sides: Sequence[Side]) -> Rigs:
    rows = differing_rows([side.figures for side in sides], [side.rig for side in sides])
    flags = differing_flags([side.figures.setup for side in sides])
    differences: dict[str, list[str]] = {row: [side.rig[row] or UNKNOWN for side in sides] for row in rows}
    differences |= {flag: [value or UNKNOWN for value in values] for flag, values in flags.items()}
    return Rigs(
        _shared([side for side in sides if side.figures.engine] or sides), differences, _names(sides, rows, flags)
    )


def _shared(sides: Sequence[Side]) -> dict[str, str]:
    """Returns what is known of every side, and the same."""
    first = sides[0].figures.setup
    rows = known_rows(sides[0].rig)
    shared: dict[str, str] = {row: text for row, text in rows.items() if all(one.rig[row] == text for one in sides)}
    given = first.given_settings
    if given is None:
        given = without_defaults(first.settings, first.facts.engine)
    flags = as_flags(shared_settings([given, *(side.figures.settings for side in sides)]))
    return shared | ({"Flags": flags} if flags else {})


def _without(side: Side, sides: Sequence[Side]) -> str:
    """Names a side that was given none of the flags that differ."""
    return "no drafter" if not side.drafts and any(other.drafts for other in sides) else "defaults"


def _names(sides: Sequence[Side], rows: Sequence[RigRow], flags: dict[str, list[str | None]]) -> list[str]:
    marks_differ = len({side.mark for side in sides}) > 1

    def name(index: int, naming_rows: Sequence[RigRow]) -> str:
        side = sides[index]
        own = {flag: value for flag, values in flags.items() if (value := values[index])}
        given = as_flags({flag: value for flag, value in own.items() if value != DEFAULT})
        parts = [
            _FOLDERS.sub("", side.mark or "") if marks_differ else "",
            *row_words(side.rig, (row for row in naming_rows if row in rows)),
            given or (_without(side, sides) if own else ""),
        ]
        return " · ".join(dict.fromkeys(filter(None, parts)))

    short = [name(index, _NAMING_ROWS) for index in range(len(sides))]
    full = [name(index, _NAMING_ROWS + _RESULTING_ROWS) for index in range(len(sides))]
    names = short if len(set(short)) == len(set(full)) and all(short) else full
    return [
        " · ".join(filter(None, [own, side.origin])) if names.count(own) > 1 or not own else own
        for own, side in zip(names, sides, strict=True)
    ]
