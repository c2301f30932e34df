"""A prefix that no pattern of `wrappers.py` knows, learnt from the first server's line that follows it."""

import re

from llmtop_parsers.text import printable
from llmtop_parsers.wrappers import STAMP

_MAX_PREFIX_CHARS = 160
_MAX_NAMES = 64
# How lines start that only a server prints: llama.cpp, vLLM, SGLang and Ollama.
_SERVERS_OWN = (
    rf"(?<![\w.])(?:{STAMP}[DIWE] |slot +\w+: +id +\d|srv +\w+: |build: \d+ \(|load_backend: |ggml_\w+_init: "
    r"|\(\w+ pid=\d+\) |INFO \d\d-\d\d [\d:]{8} \[|time=\d{4}-\S+ level=)"
    r"|\[\d{4}-\d\d-\d\d [^\]]{8,60}\] (?:Prefill batch|Decode batch|server_args)"
)
# What follows one of these may be a quotation.
_QUOTES = r"(?i)[\"'`{]|\b(?:pars(?:ing|ed?)|prompt|request|response|reply|content|message|formatted_chat)\b"
_WORD = r"[^\W\d][\w-]*+"
# Words that change from one line of a server to the next.
_PASSING = (
    r"(?i)trace|debug|dbg|info?|notice|warn(?:ing)?|wrn|err(?:or)?|fatal|(?:std)?(?:out|err)|[diwe]\d*|[ap]m|[tz]\d*|m?s"
    r"|mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
)


def _shape(prefix: str) -> re.Pattern[str]:
    """Matches the prefix with any words, numbers and padding in the places of its own."""
    parts = []
    for word, digits, other in re.findall(rf"({_WORD})|(\d+)|(\S)", prefix):
        if word:
            parts.append(_WORD)
        else:
            parts.append(r"\d++" if digits else re.escape(other))
    return re.compile(r"\s*+".join(parts))


def _name(prefix: str) -> str:
    return printable(" ".join(word for word in re.findall(_WORD, prefix) if not re.fullmatch(_PASSING, word)))


def _prefix_of(text: str) -> str | None:
    own = re.compile(_SERVERS_OWN).search(text, 0, _MAX_PREFIX_CHARS)
    if own is None or not own.start() or re.search(_QUOTES, text[: own.start()]):
        return None
    return text[: own.start()]


class UnknownPrefix:
    """A prefix learnt from one line. Other words in its shape, as in `[small]` and `[large]`, are other servers."""

    def __init__(self, sample: str) -> None:
        self._shape = _shape(sample)
        # The first server goes by no name, since its lines may also come with no prefix.
        self._services = {_name(sample): ""}

    @classmethod
    def before(cls, text: str) -> "UnknownPrefix | None":
        prefix = _prefix_of(text)
        return cls(prefix) if prefix else None

    def strip(self, text: str, *, may_be_quoted: bool) -> tuple[str, str] | None:
        """The service that the line is from, and the rest of it. A line that may be quoted adds no service."""
        found = self._shape.match(text, 0, _MAX_PREFIX_CHARS)
        if found is None:
            return None
        name = _name(found[0])
        if name not in self._services:
            is_servers = (_prefix_of(text) or "").rstrip() == found[0]
            if may_be_quoted or not is_servers or len(self._services) >= _MAX_NAMES:
                return None
            self._services[name] = name
        return self._services[name], text[found.end() :]
