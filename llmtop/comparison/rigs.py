"""What the sides of a comparison ran on: what they share, what differs, and a name for each from that."""

import re
from collections.abc import Mapping, Sequence

from llmtop.comparison.sides import Side
from llmtop.reports.tables.sections import rig_rows
from llmtop.units import UNKNOWN

_DEFAULT = "default"
# How each row of the rig reads in a name. The second lot mostly repeats a flag, so it is used only where needed.
_NAMING_ROWS = {"Engine": "{}", "Model": "{}", "Build": "build {}", "GPU": "{}", "Power limit": "{}"}
_RESULTING_ROWS = {
    "Drafter": "drafter {}",
    "Slots": "slots {}",
    "Context per slot": "context {}",
    "Layers on GPU": "{} layers on GPU",
    "Driver": "driver {}",
}
# A script may well name a mark after the path of its model.
_FOLDERS = re.compile(r"(?<![^\s=\"'])(?:[A-Za-z]:|~|\.{1,2})?[/\\](?:[^\s/\\]+[/\\])*(?=\S)")


def _known(values: Sequence[object]) -> set[object]:
    return set(values) - {"", UNKNOWN, None}


def _drafters_differ(sides: Sequence[Side], shown: Sequence[str]) -> bool:
    """`on` and `draft-mtp, length 2` may be one drafter, seen through two sources."""
    rigs = [side.server["rig"] for side in sides]
    is_off = {text == "off" for text in _known(shown)}
    return len(is_off) > 1 or any(len(_known([rig[key] for rig in rigs])) > 1 for key in ("drafter", "draft_length"))


def _flag_value(side: Side, flag: str, *, one_engine: bool) -> str:
    if flag in side.server["settings"]:
        return side.server["settings"][flag] or "on"
    # llama.cpp's log names only a few of its flags. The others print all that were given.
    is_whole = side.command is not None or (side.server["engine"] != "llama.cpp" and side.server["settings"])
    return _DEFAULT if is_whole and one_engine else UNKNOWN


def _flag_differences(sides: Sequence[Side]) -> dict[str, list[str]]:
    one_engine = len({side.server["engine"] for side in sides}) == 1
    commands = [side.command for side in sides if side.command is not None]
    found = {}
    for flag in sorted({flag for side in sides for flag in side.server["settings"]}):
        values = [_flag_value(side, flag, one_engine=one_engine) for side in sides]
        known = _known(values)
        if commands and not any(flag in command for command in commands):
            # Only a log states it, and what it states may be the default itself.
            known.discard(_DEFAULT)
        if len(known) > 1:
            found[flag] = values
    return found


def rig_differences(sides: Sequence[Side]) -> dict[str, list[str]]:
    """What is known of only one side is no difference."""
    rigs = [rig_rows(side.server, side.summary["gpus"]) for side in sides]
    found = {}
    for key in rigs[0]:
        values = [rig[key] or UNKNOWN for rig in rigs]
        if _drafters_differ(sides, values) if key == "Drafter" else len(_known(values)) > 1:
            found[key] = values
    return found | _flag_differences(sides)


def shared_rig(sides: Sequence[Side], differences: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """What is known of every side, and the same."""
    rigs = [rig_rows(side.server, side.summary["gpus"]) for side in sides]
    shared = {key: text for key, text in rigs[0].items() if _known([text]) and all(rig[key] == text for rig in rigs)}
    first = sides[0]
    flags = [
        f"{flag} {value}".rstrip()
        for flag, value in (first.server["settings"] if first.command is None else first.command).items()
        if flag not in differences and all(side.server["settings"].get(flag) == value for side in sides)
    ]
    return shared | ({"Flags": " ".join(flags)} if flags else {})


def _name(index: int, mark: str | None, differences: Mapping[str, Sequence[str]], rows: Mapping[str, str]) -> str:
    own = {key: values[index] for key, values in differences.items() if values[index] != UNKNOWN}
    flags = {flag: value for flag, value in own.items() if flag.startswith("-")}
    given = " ".join(f"{flag} {value}" for flag, value in flags.items() if value != _DEFAULT)
    parts = [_FOLDERS.sub("", mark or ""), *(form.format(own[row]) for row, form in rows.items() if row in own)]
    parts.append("defaults" if flags and not given else given)
    return " · ".join(dict.fromkeys(filter(None, parts)))


def setup_names(sides: Sequence[Side], differences: Mapping[str, Sequence[str]]) -> list[str]:
    """What sets each side apart, with no host and no path. It is empty where nothing is known to."""
    marks = [side.mark for side in sides]
    if len(set(marks)) == 1:
        marks = [None] * len(sides)
    short = [_name(index, mark, differences, _NAMING_ROWS) for index, mark in enumerate(marks)]
    full = [_name(index, mark, differences, _NAMING_ROWS | _RESULTING_ROWS) for index, mark in enumerate(marks)]
    names = short if len(set(short)) == len(set(full)) and all(short) else full
    return [
        " · ".join(filter(None, [name, side.origin])) if names.count(name) > 1 or not name else name
        for name, side in zip(names, sides, strict=True)
    ]
