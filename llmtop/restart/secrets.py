"""Puts placeholders where a command has keys, passwords or prompts. A clipboard is pasted into chats too."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from llmtop_parsers.editing import table_of
from llmtop_parsers.events import EngineName
from llmtop_parsers.settings import SECRET_WORD, is_plain

_LONG_NAMES = {"-hft": "--hf-token", "-p": "--prompt", "-sys": "--system-prompt", "-r": "--reverse-prompt"}
_ENDS_IN_SECRET = re.compile(SECRET_WORD.pattern + "$")
_NAMES_A_FILE = re.compile(r"(?:file|path|dir)$")
_NAMES_A_PROMPT = re.compile(r"(?:prompt|message|instructions?|in-prefix|in-suffix)$")
_SECRET_IN_VALUE = re.compile(
    r"""
      ://[^/@\s]*@ | ^[^/@\s]+:[^@\s]+@ | ://\S*:[^@\s]*@   # a URL's user or password
    | ://\S*\?                                              # its query, which may sign it
    | \b(?:hf_|sk-)[\w-]{16} | \bbearer\s                   # well-known tokens
    | (?:key|token|secret|password|prompt|message)["']?\s*[:=]  # a member of JSON, or of a list of pairs
    | \{[{%]                                                # a chat template, which may hold a system prompt
    """,
    re.IGNORECASE | re.VERBOSE,
)


class Placeholder(NamedTuple):
    """Stands for a word. It is written as a variable that the user has to set, or the shell refuses the command."""

    variable: str
    # The part of the word that is no secret, as in `--api-key=`.
    prefix: str = ""


Word = str | Placeholder


def _is_secret(name: str, value: str) -> bool:
    name = name.lower().replace("_", "-")
    if value and _ENDS_IN_SECRET.search(name):
        return True
    if not value or is_plain(value):
        return False
    is_by_name = SECRET_WORD.search(name) and not _NAMES_A_FILE.search(name)
    return bool(is_by_name or _NAMES_A_PROMPT.search(name) or _SECRET_IN_VALUE.search(value))


class Secrets:
    """Hides the secrets of one command, each under a name of its own."""

    def __init__(self) -> None:
        self.variables: list[str] = []

    def in_value(self, name: str, value: str) -> Word:
        """Returns the value of a flag or a variable, or its placeholder."""
        return self._placeholder(name) if _is_secret(name, value) else value

    def in_arguments(self, engine: EngineName | None, arguments: Sequence[str]) -> list[Word]:
        flags = table_of(engine).flags_in(arguments)
        first_flag = flags[0].start if flags else len(arguments)
        words = [self.in_value("argument", word) for word in arguments[:first_flag]]
        for given in flags:
            flag = arguments[given.start]
            values = [self.in_value(_LONG_NAMES.get(given.spelling, given.spelling), one) for one in given.values]
            if given.is_joined and isinstance(values[0], Placeholder):
                words += [values[0]._replace(prefix=flag.partition("=")[0] + "="), *values[1:]]
            else:
                words += [flag, *values[given.is_joined :]]
        return words

    def _placeholder(self, name: str) -> Placeholder:
        # Under its own name, a shell might silently supply some other key.
        variable = "YOUR_" + re.sub(r"\W", "_", name.lstrip("-"), flags=re.ASCII).upper()
        if variable in self.variables:
            variable += f"_{len(self.variables) + 1}"
        self.variables.append(variable)
        return Placeholder(variable)
