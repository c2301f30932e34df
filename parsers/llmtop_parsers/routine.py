"""The quick path through a log: a block of the lines of one llama-server at work, wrapped or not.

Nearly all of a long log passes here, so it is one loop that calls little. It gives the same entries as
the careful path, `LogParser._read`.
"""

from collections.abc import Callable, Iterator

from llmtop_parsers import events as ev
from llmtop_parsers.blocks import UNWRAPPED, Block
from llmtop_parsers.engines.llama_cpp.log import IGNORED_KEYS
from llmtop_parsers.messages import ROUTINE, SERVER_INDEX, SLOT_INDEX, looks_like_timing, parse_bare_timing
from llmtop_parsers.stream import UNDER_HEADER, WALL_SLACK_S, Entry, Stream
from llmtop_parsers.wrappers import UPTIME, uptime_of

# The group of `ROUTINE` that marks the end of the stamp.
_TEXT = ROUTINE.groupindex["text"]
_ROUTINE_EVENTS = ev.OF_A_REQUEST | {ev.SlotChosen, ev.Idle, ev.CacheState, ev.CacheUpdated, ev.DrafterTotals}


def _read_bare(stream: Stream, bare: str, add: Callable[[Entry], None], wall: float | None) -> bool:
    """Reads a timing line that stands under its slot's header. False: the line needs the careful path."""
    if stream.header and (timing := parse_bare_timing(bare.lstrip(), *stream.header)):
        event, text = timing
        if not text.isprintable() or stream.has_printed(stream.uptime, text):
            return False
        if wall is not None:
            stream.wall = wall
            stream.time = max(wall + stream.wall_offset, stream.time or 0.0)
        stream.recent.append((stream.uptime, text))
        add(Entry(stream.time, stream.service, stream.child, text, event))
        return True
    return not bare or bare.startswith("      total time")


def _keep_stamp(stream: Stream, block: Block, raw: str) -> None:
    stamp = UPTIME.match(raw, block.width)
    if block.says.wall is None:
        stream.stamp = stamp
    else:
        stream.stamp = block.line(raw, len(raw), uptime_of(stamp) if stamp else None)


def read_routine(  # noqa: C901
    stream: Stream, lines: Iterator[str], add: Callable[[Entry], None], block: Block = UNWRAPPED
) -> str | None:
    """Reads lines up to the first that needs care or is not of the block, and returns that one."""
    match_head = ROUTINE.match
    recent = stream.recent
    service = stream.service
    child = stream.child
    offset = stream.offset or 0.0
    latest = stream.uptime
    time = stream.time
    width = block.width
    before = block.before
    after = block.after
    after_at = block.after_at
    last_wall = stream.wall
    # A line with no stamp of its own is timed by its wrapper.
    timed_by_wall = latest is None and last_wall is not None
    stamped = None
    try:
        for raw in lines:
            if width and not (raw.startswith(before) and raw.startswith(after, after_at)):
                if raw:
                    return raw
                continue
            if (head := match_head(raw, width)) is None:
                wall = block.wall(raw) if timed_by_wall else None
                if timed_by_wall and (wall is None or wall < (last_wall or 0.0)):
                    return raw
                if not _read_bare(stream, raw[width:], add, wall):
                    return raw
                if timed_by_wall:
                    stamped = raw
                    last_wall = stream.wall
                    time = stream.time
                continue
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
                    stamped = raw
                    continue
            kind = type(event)
            if kind not in _ROUTINE_EVENTS or not text.isprintable():
                return raw
            if latest is not None:
                uptime = float(minutes) * 60 + float(seconds + micros)
                if uptime <= latest:
                    return raw
            elif stream.has_printed(None, text):
                stamped = raw
                continue
            if last_wall is not None:
                wall = block.wall(raw)
                if wall is None or wall < last_wall:
                    return raw
                stream.wall = last_wall = wall
                now = wall + stream.wall_offset
                if latest is not None:
                    if not -WALL_SLACK_S <= offset + uptime - now <= WALL_SLACK_S:
                        stream.offset = offset = now - uptime
                    now = offset + uptime
                    stream.uptime = latest = uptime
                if time is None or now > time:
                    stream.time = time = now
            elif latest is not None:
                stream.time = time = offset + uptime
                stream.uptime = latest = uptime
            stamped = raw
            if kind is ev.TimingHeader:
                stream.header = int(slot), int(task)
            elif stream.header and kind not in UNDER_HEADER:
                stream.header = None
            # Each poll of an idle server prints the same line, and one is enough.
            if kind is not ev.Idle or not recent or recent[-1][1] != text:
                # Quicker than Entry(...), whose constructor is written in Python.
                add(tuple.__new__(Entry, (time, service, child, text, event)))
            recent.append((latest, text))
        return None
    finally:
        if stamped is not None:
            _keep_stamp(stream, block, stamped)
