"""Puts a parameter's value in the place of `{name}`, so that it arrives as one piece of plain text."""

import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from llmtop.errors import UserError

# `${name}` is the shell's own.
PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ash")
_RUNS_A_SCRIPT = re.compile(r"-[a-z]*c")
_SHELL_SYNTAX = re.compile(r"""\\.|\$\(|["'`()]""", re.DOTALL)
# cmd.exe reads these even between quotes.
_UNQUOTABLE = re.compile(r'["%!\n]')


def fill(text: str, values: Mapping[str, str]) -> str:
    """Braces around any other name stay, as JSON needs."""
    return PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)


def _open_quote(script: str) -> str:
    """Returns the quotation mark that is open at the end of the start of a script, if any."""
    opened = [""]
    position = 0
    while found := _SHELL_SYNTAX.search(script, position):
        mark = found[0]
        inner = opened[-1]
        # Between single quotes, a backslash escapes nothing.
        position = found.start() + 1 if inner == "'" else found.end()
        if mark == inner or (mark, inner) == (")", "("):
            opened.pop()
        elif inner != "'" and mark in ("$(", "`"):
            opened.append(mark[-1])
        elif inner not in ("'", '"') and mark in ("'", '"', "("):
            opened.append(mark)
    return opened[-1] if opened[-1] in ("'", '"') else ""


def _quoted_for_sh(value: str, before: str) -> str:
    quoted = shlex.quote(value)
    if quoted == value or not value:
        return value
    quote = _open_quote(before)
    return f"{quote}{quoted}{quote}"


def _quoted_for_cmd(value: str, before: str) -> str:
    if _UNQUOTABLE.search(value):
        raise UserError('on Windows, a value that fills a shell command cannot hold " % or !')
    return value if before.count('"') % 2 or re.fullmatch(r"[\w.:/\\-]*", value) else f'"{value}"'


def fill_script(script: str, values: Mapping[str, str], *, for_cmd: bool = sys.platform == "win32") -> str:
    """Fills text that a shell will read. The user may have put a placeholder between quotes, or not."""
    quoted = _quoted_for_cmd if for_cmd else _quoted_for_sh

    def value(found: re.Match[str]) -> str:
        return quoted(values[found[1]], script[: found.start()]) if found[1] in values else found[0]

    return PLACEHOLDER.sub(value, script)


def is_script(words: Sequence[str], index: int) -> bool:
    """Whether a word of a command is read by a shell, as after `sh -c`."""
    follows_shell = any(PurePath(word).name in _SHELLS for word in words[: max(0, index - 1)])
    return follows_shell and _RUNS_A_SCRIPT.fullmatch(words[index - 1]) is not None


def fill_command(words: Sequence[str], values: Mapping[str, str]) -> list[str]:
    """A word that is filled with nothing is left out, so that a switch can be swept."""
    filled = (
        fill_script(word, values, for_cmd=False) if is_script(words, index) else fill(word, values)
        for index, word in enumerate(words)
    )
    return [word for word, given in zip(filled, words, strict=True) if word or not given]
