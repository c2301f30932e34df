"""Bytes to lines, and outside text made safe to show."""

import re

import webencodings

MAX_LINE_CHARS = 1 << 20
TOO_LONG = "llmtop: skipped a line that is too long"

_MAX_NAME_CHARS = 200
# Hugging Face's cache keeps a model in models--OWNER--NAME/snapshots/COMMIT.
_SNAPSHOT = re.compile(r"(?:^|[/\\])([^/\\]{1,200})[/\\]snapshots[/\\][0-9a-f]{7,64}[/\\]?$")
# Controls, line separators, direction overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text)


def model_name(path: str) -> str:
    """A model's name without the folders above it, which may name the user."""
    if snapshot := _SNAPSHOT.search(path):
        folder = snapshot[1]
        path = folder.removeprefix("models--").replace("--", "/", 1) if folder.startswith("models--") else folder
    elif path.endswith(".gguf") or path.startswith(("/", "~", ".")) or "\\" in path:
        path = re.split(r"(?<!\[)[/\\]", path.rstrip("/\\"))[-1].removesuffix(".gguf")
    return printable(path[:_MAX_NAME_CHARS])


class LineSplitter:
    """Whole lines out of chunks that may end anywhere."""

    def __init__(self) -> None:
        self._decoder = webencodings.IncrementalDecoder("utf-8")
        self._partial = ""

    def feed(self, chunk: bytes, *, final: bool = False) -> list[str]:
        # NULs are the hole that a writer leaves when its file is truncated under it.
        text: str = self._partial + self._decoder.decode(chunk, final).replace("\0", "")
        lines = text.replace("\r", "\n").split("\n")
        self._partial = "" if final else lines.pop()[: MAX_LINE_CHARS + 1]
        if len(text) > MAX_LINE_CHARS:
            return [line if len(line) <= MAX_LINE_CHARS else TOO_LONG for line in lines]
        return lines
