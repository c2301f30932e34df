"""A route that is safe to GET, and the filters that cut its reply down to what may be kept."""

import functools
import json
import math
import re
from collections.abc import Callable, Container, Iterable
from statistics import fmean
from typing import Any, NamedTuple

from llmtop_parsers.events import Event, Histogram
from llmtop_parsers.exposition import Sample as Sample
from llmtop_parsers.exposition import samples_in
from llmtop_parsers.text import printable

MAX_REPLY_BYTES = 16 << 20
MAX_ITEMS = 1024
MAX_SERIES = 20_000
PROCESS_START = "process_start_time_seconds"
_MAX_SERIES_CHARS = 8192
_MAX_TEXT_CHARS = 1000
MAX_NUMBER = 1e18
# To divide by less, other than zero, could overflow.
MIN_NUMBER = 1e-30
_METRIC_NAME = re.compile(r"[A-Za-z_:][\w:]*(?=[ {])")

# The poller parses a reply to check it, and the model then parses the same text. This spares the second time.
_remembered = functools.lru_cache(maxsize=1)

# A shape is a type, a function from a value to what is kept of it, or a dict of shapes.
Shape = type | Callable[[Any], Any] | dict[str, Any]


class Route(NamedTuple):
    """A path to GET, and how to read it. `scrub` and `parse` raise ValueError on a reply of the wrong kind."""

    path: str
    scrub: Callable[[str], str]
    parse: Callable[[str], list[Event]]
    # Asking counts as work: it wakes a sleeping server, and keeps an idle one awake.
    wakes: bool = False
    # It changes only when the model does.
    static: bool = False
    # It adds only detail, so a refusal says nothing of the server.
    optional: bool = False
    # What to do when the server has it switched off.
    fix: str = ""


def json_route(path: str, shape: dict[str, Any], read: Callable[[Any], list[Event]]) -> Route:
    def load(body: str) -> Any:
        try:
            return _keep(json.loads(body), shape)
        except RecursionError:
            raise ValueError("JSON nested too deeply") from None

    @_remembered
    def parse(body: str) -> list[Event]:
        try:
            return read(load(body))
        except (AttributeError, LookupError, TypeError) as error:
            raise ValueError("JSON of another shape") from error

    return Route(path, lambda body: json.dumps(load(body), separators=(",", ":")), parse)


def _keep(value: Any, shape: Shape) -> Any:
    """Keeps only what the shape names, so a prompt in a field that we never heard of is dropped too."""
    if isinstance(shape, dict):
        if isinstance(value, list):
            if len(value) > MAX_ITEMS:
                raise ValueError(f"more than {MAX_ITEMS} items")
            return [_keep(item, shape) for item in value if isinstance(item, dict)]
        if not isinstance(value, dict):
            return None
        kept = ((key, _keep(value[key], inner)) for key, inner in shape.items() if key in value)
        return {key: inner for key, inner in kept if inner is not None}
    if not isinstance(shape, type):
        return shape(value)
    if type(value) is not shape:
        return None
    if isinstance(value, str):
        return printable(value[:_MAX_TEXT_CHARS])
    return value if not isinstance(value, int) or 0 <= value < MAX_NUMBER else None


def signed(value: Any) -> int | None:
    """The shape of an id, which may be -1. The shape `int` is a count's, and takes a negative one as not said."""
    return value if type(value) is int and abs(value) < MAX_NUMBER else None


class Metrics:
    """The samples of one scrape, by name. NaN, the infinities and negatives, but for temperatures, are not said."""

    def __init__(self, body: str) -> None:
        self._samples: dict[str, list[Sample]] = {}
        for name, sample in samples_in(body):
            is_in_range = not sample.value or MIN_NUMBER < abs(sample.value) < MAX_NUMBER
            if is_in_range and (sample.value >= 0 or "temp" in name.lower()):
                self._samples.setdefault(name.replace(":", "_"), []).append(sample)

    def samples(self, name: str) -> list[Sample]:
        return self._samples.get(name, [])

    def keep(self, choose: Callable[[list[Sample]], list[Sample]]) -> None:
        """Narrows each metric to some of its samples."""
        self._samples = {name: choose(samples) for name, samples in self._samples.items()}

    def label(self, label: str) -> str | None:
        values = (sample.labels.get(label) for samples in self._samples.values() for sample in samples)
        return next((printable(value[:_MAX_TEXT_CHARS]) for value in values if value), None)

    def process_started_at(self) -> float | None:
        return min((sample.value for sample in self.samples(PROCESS_START) if sample.value > 0), default=None)

    def mean(self, *names: str) -> float | None:
        samples = next(filter(None, map(self.samples, names)), None)
        return fmean(sample.value for sample in samples) if samples else None

    def histogram(self, *names: str) -> Histogram | None:
        for name in names:
            counts: dict[float, float] = {}
            for labels, value in self.samples(f"{name}_bucket"):
                if (bound := float(labels.get("le", "nan"))) >= 0:
                    counts[bound] = counts.get(bound, 0.0) + value
            if math.inf in counts and (total := self.total(f"{name}_sum")) is not None:
                return Histogram(tuple(sorted(counts)), tuple(counts[bound] for bound in sorted(counts)), total)
        return None

    def total(self, *names: str, **labels: str) -> float | None:
        """The sum of the first of `names` that is there, so that a renamed metric never counts twice."""
        for name in names:
            values = [value for has, value in self.samples(name) if labels.items() <= has.items()]
            if values:
                return sum(values)
        return None

    def by_position(self, name: str) -> tuple[float, ...]:
        totals: dict[str | None, float] = {}
        for labels, value in self.samples(name):
            totals[labels.get("position")] = totals.get(labels.get("position"), 0.0) + value
        return tuple(totals[key] for key in map(str, range(min(len(totals), MAX_ITEMS))) if key in totals)


def histogram_names(*names: str) -> list[str]:
    return [f"{name}_{part}" for name in names for part in ("bucket", "sum")]


def scrub_metrics(body: str, wanted: Container[str]) -> str:
    """Keeps only the lines of the `wanted` metrics, whose names have `_` for `:`, as some proxies write them."""
    lines = [
        line.rstrip()
        # The last piece has no line end, so it may have been cut inside a number.
        for line in body.split("\n")[:-1]
        if (name := _METRIC_NAME.match(line)) and name[0].replace(":", "_") in wanted
    ]
    # Any program may serve the time of its start, so that alone does not make a page the engine's.
    if all(line.startswith(PROCESS_START) for line in lines):
        raise ValueError("none of the expected metrics")
    if len(lines) > MAX_SERIES or max(map(len, lines)) > _MAX_SERIES_CHARS:
        raise ValueError(f"more than {MAX_SERIES} series, or one of over {_MAX_SERIES_CHARS} characters")
    return "\n".join(lines) + "\n"


def metrics_route(names: Iterable[str], read: Callable[[Metrics], list[Event]]) -> Route:
    wanted = frozenset(names)
    return Route("/metrics", lambda body: scrub_metrics(body, wanted), _remembered(lambda body: read(Metrics(body))))
