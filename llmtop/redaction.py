"""Keeps the passwords and keys of a command line out of its error messages, which people paste into bug reports."""

import re
from collections.abc import Iterable

_HIDDEN = "…"
# A unit's name, a socket's path and a Windows path may have a colon and an @ too.
_PASSWORD = re.compile(r"(?!journal:|unix:|\w:[\\/])(?:[^:/]*://)?[^:/]*:(?!//)(.+)@", re.DOTALL)
_OPTION = re.compile(r"--[\w-]*|-\w")


def without_value(word: str) -> str:
    """Hides all but the option's name in an argument that was not understood, since the rest may be a key."""
    option = _OPTION.match(word)
    if option is None:
        return _HIDDEN
    return word if option[0] == word else option[0] + _HIDDEN


def without_passwords(message: str, words: Iterable[str]) -> str:
    """Hides the password of any USER:PASSWORD@ among `words`."""
    for word in words:
        if found := _PASSWORD.match(word):
            # argparse quotes a value with repr.
            for password in (found[1], repr(found[1])[1:-1]):
                message = message.replace(f":{password}@", f":{_HIDDEN}@")
    return message


def cannot_run(program: str) -> str:
    name, equals, _ = program.partition("=")
    if equals:  # The value may be a key.
        return f"cannot run {name}=…: to set a variable for the command, put env before it"
    return f"cannot run {name}: no such command"
