"""The sample lines of Prometheus's text format.

prometheus_client's parser cannot be loaded without its HTTP server, which would cost every run 3 MiB.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_QUOTED = r'"([^"\\]*+(?:\\.[^"\\]*+)*+)"'
_LABEL = re.compile(rf"\s*+(?:(\w++)|{_QUOTED})\s*+=\s*+{_QUOTED}\s*+(?:,\s*+|$)")
# A name, any labels and a value. A timestamp or an exemplar may follow.
_SAMPLE = re.compile(
    r'([A-Za-z_:][\w:]*+)\s*+(?:\{\s*+((?:[^"}]++|"(?:[^"\\]++|\\.)*+")*+)\}\s*+)?(\S++)(?:\s++[-+.\deE]++)?(?:\s++#.*)?'
)
_ESCAPE = re.compile(r'\\([\\"n])')


class Sample(NamedTuple):
    labels: dict[str, str]
    value: float


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda found: found[1].replace("n", "\n"), text) if "\\" in text else text


def _labels(text: str) -> dict[str, str]:
    labels = {}
    position = 0
    while position < len(text):
        found = _LABEL.match(text, position)
        if not found:
            raise ValueError("not Prometheus labels")
        name, quoted_name, value = found.groups()
        labels[name or _unescaped(quoted_name)] = _unescaped(value)
        position = found.end()
    return labels


def samples_in(body: str) -> Iterator[tuple[str, Sample]]:
    """Yields each sample with its metric's name. Raises ValueError at a line that is neither a sample nor a comment."""
    for line in map(str.strip, body.split("\n")):
        if not line or line.startswith("#"):
            continue
        found = _SAMPLE.fullmatch(line)
        if not found:
            raise ValueError("not Prometheus text")
        name, labels, value = found.groups()
        yield name, Sample(_labels(labels or ""), float(value))
