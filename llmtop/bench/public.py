"""The user's commands and values as they may be stored and posted: with no folder, host, key or prompt."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence

from llmtop.bench.filling import PLACEHOLDER, fill, is_script
from llmtop.restart.secrets import Placeholder, Secrets
from llmtop_parsers.text import printable

_URL = re.compile(r"\b[a-z][a-z0-9+]{1,9}://[^\s'\"]+")
_IP_ADDRESS = re.compile(r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?![\w.])")
_ROOTED = re.compile(r"(?:[A-Za-z]:|~\w*|\.{1,2}|\$\w+)?[/\\]")
_HOME = re.compile(r"(?:[A-Za-z]:)?[/\\](?:home|Users)[/\\][^/\\]+[/\\]?")
# A sentence, JSON, a here-document, or the flag with which sudo reads a password from a pipe.
_FREE_TEXT = re.compile(r"\s|\"|^<<|^-S$")
_NAMES_A_HOST = ("--host", "--rpc", "ssh", "OLLAMA_HOST")
_VARIABLE = re.compile(r"([A-Za-z_]\w*)=(.+)", re.DOTALL)
_WORD = re.compile(r"[^\s'\"=,;<>|&()]+")
_NEEDS_NO_QUOTES = re.compile(r"[\w@%+=:,./{}-]+")
# A shorter text would be found inside all kinds of words.
_SHORTEST_HIDDEN = 4


def _parts(path: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", path) if part]


def _words_of(script: str) -> list[str]:
    with contextlib.suppress(ValueError):
        lexer = shlex.shlex(script, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        lexer.commenters = ""
        return list(lexer)
    return script.split()


def _private_words(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields each secret or host of a command, and what stands for it."""
    for index, (word, shown) in enumerate(zip(words, Secrets().in_arguments(None, words), strict=True)):
        name, _, value = word.partition("=")
        if is_script(words, index):
            yield from _private_words(_words_of(word))
        elif _VARIABLE.fullmatch(word) and isinstance(hidden := Secrets().in_value(name, value), Placeholder):
            yield value, hidden.variable
        elif isinstance(shown, Placeholder):
            yield word.removeprefix(shown.prefix), shown.variable
        elif name in _NAMES_A_HOST and value:
            yield value, "HOST"
        elif index and words[index - 1] in _NAMES_A_HOST and not word.startswith("-"):
            yield word, "HOST"


class Censor:
    """Learns what is private from the commands as they will be run, and takes it out of any text."""

    def __init__(self, commands: Iterable[Sequence[str]], scripts: Iterable[str], values: Mapping[str, str]) -> None:
        """`values` are those of any one setup. They show whether a word with a placeholder is a path."""
        every = [*commands, *map(_words_of, scripts)]
        self._private = dict(pair for words in every for pair in _private_words(words))
        self._values = values

    def without_secrets(self, text: str) -> str:
        if text in self._private:
            return self._private[text]
        for private in sorted(self._private, key=len, reverse=True):
            start, end = ("", "") if len(private) >= _SHORTEST_HIDDEN else (r"(?<![^\s=])", r"(?!\S)")
            text = re.sub(start + re.escape(private) + end, self._private[private], text)
        return text

    def _is_path(self, word: str) -> bool:
        # A model on a hub has a slash in its name too.
        is_there = len(_parts(word)) > 1 and os.path.exists(fill(word, self._values))  # noqa: PTH110
        return is_there or (_ROOTED.match(word) is not None and bool(_parts(word))) or word.endswith(".gguf")

    def _without_folders(self, word: str) -> str:
        """Keeps a path from its first placeholder on, since that is what differs."""
        if not self._is_path(word):
            return word
        if _HOME.fullmatch(word):
            return "~"
        parts = _parts(word)
        first = next((index for index, part in enumerate(parts) if PLACEHOLDER.search(part)), len(parts) - 1)
        return "/".join(parts[first:])

    def text(self, text: str) -> str:
        text = _IP_ADDRESS.sub("HOST", _URL.sub("URL", self.without_secrets(text)))
        # A path between quotes may have spaces.
        text = re.sub(
            r"""(["'])([/~][^"']*)\1""", lambda found: found[1] + self._without_folders(found[2]) + found[1], text
        )
        return printable(_WORD.sub(lambda found: self._without_folders(found[0]), text))

    def script(self, script: str) -> str:
        """A script with free text in it may hold a prompt or a password anywhere, so only its program is shown."""
        words = _words_of(script)
        if any(_FREE_TEXT.search(word) and not self._is_path(word) for word in words):
            return f"{self.word(words[0])} …"
        return self.text(script)

    def word(self, word: str) -> str:
        """Unlike in a text, a space or a comma here may be a part of a path."""
        flag, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
        is_whole_path = self._is_path(value) and (" " not in value or os.path.exists(fill(value, self._values)))  # noqa: PTH110
        if is_whole_path and not _URL.match(value) and self.without_secrets(value) == value:
            word = flag + equals + self._without_folders(value)
        return self.text(word)

    def names(self, values: Sequence[str]) -> list[str]:
        """Names a parameter's values. A path goes by its last part that no other has in the same place."""
        names = [self.word(value) for value in values]
        if len(set(names)) == len(values) or not all(map(self._is_path, values)):
            return names
        columns = zip(*(reversed(_parts(value)) for value in values), strict=False)
        return next(([*map(printable, column)] for column in columns if len(set(column)) == len(values)), names)


def command_line(words: Iterable[str]) -> str:
    return " ".join(word if _NEEDS_NO_QUOTES.fullmatch(word) else shlex.quote(word) for word in words)
