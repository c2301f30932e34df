"""The quick path through a log: the lines of one llama-server at work, with no wrapper.

Nearly all of a long log passes here, so it is one loop that calls little. It gives the same entries as
the careful path, `LogParser._read`.
"""

from collections.abc import Callable, Iterator
from typing import get_args

from llmtop_parsers import events as ev
from llmtop_parsers.engines.llama_cpp.log import IGNORED_KEYS
from llmtop_parsers.messages import ROUTINE, SERVER_INDEX, SLOT_INDEX, looks_like_timing, parse_bare_timing
from llmtop_parsers.stream import UNDER_HEADER, Entry, Stream

# The group of `ROUTINE` that marks the end of the stamp.
_TEXT = ROUTINE.groupindex["text"]
_ROUTINE_EVENTS = frozenset({*get_args(ev.RequestEvent), ev.SlotChosen, ev.Idle, ev.CacheState, ev.DrafterTotals})


def _read_bare(stream: Stream, raw: str, add: Callable[[Entry], None]) -> bool:
    """Reads a timing line that stands under its slot's header. False: the line needs the careful path."""
    if stream.header and (timing := parse_bare_timing(raw.lstrip(), *stream.header)):
        event, text = timing
        if not text.isprintable() or stream.has_printed(stream.uptime, text):
            return False
        stream.recent.append((stream.uptime, text))
        add(Entry(stream.time, "", "", text, event))
        return True
    return not raw or raw.startswith("      total time")


def read_routine(stream: Stream, lines: Iterator[str], add: Callable[[Entry], None]) -> str | None:  # noqa: C901
    """Reads lines up to the first that needs care, and returns that one."""
    match_head = ROUTINE.match
    recent = stream.recent
    offset = stream.offset or 0.0
    latest = stream.uptime
    for raw in lines:
        if (head := match_head(raw)) is None:
            if _read_bare(stream, raw, add):
                continue
            return raw
        minutes, seconds, micros, _, slot, task, key = head.groups()
        # A stamped line in a log with no stamps, or the reverse.
        if (minutes is None) is not (latest is None):
            return raw
        for pattern, build in (SLOT_INDEX if slot else SERVER_INDEX)[key]:
            if found := pattern.match(raw, head.end()):
                event = build(int(slot), int(task), *found.groups()) if slot else build(*found.groups())
                text = raw[head.end(_TEXT) : found.end()]
                break
        else:
            if slot and not key and "print_timing" in raw:
                event = ev.TimingHeader(int(slot), int(task))
                text = raw[head.end(_TEXT) :].rstrip()
            elif slot and key not in IGNORED_KEYS and looks_like_timing(raw[head.end(_TEXT) :]):
                return raw
            else:
                stream.stamp = head if minutes else None
                continue
        kind = type(event)
        if kind not in _ROUTINE_EVENTS or not text.isprintable():
            return raw
        if latest is not None:
            uptime = float(minutes) * 60 + float(seconds + micros)
            if uptime <= latest:
                return raw
            stream.stamp = head
            stream.time = offset + uptime
            stream.uptime = latest = uptime
        elif stream.has_printed(None, text):
            continue
        if kind is ev.TimingHeader:
            stream.header = int(slot), int(task)
        elif stream.header and kind not in UNDER_HEADER:
            stream.header = None
        # Each poll of an idle server prints the same line, and one is enough.
        if kind is not ev.Idle or not recent or recent[-1][1] != text:
            # Quicker than Entry(...), whose constructor is written in Python.
            add(tuple.__new__(Entry, (stream.time, "", "", text, event)))
        recent.append((latest, text))
    return None
