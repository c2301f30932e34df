"""A log's lines to timed events, with the servers that share the log kept apart."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

from llmtop_parsers import events as ev
from llmtop_parsers import messages
from llmtop_parsers.blocks import UNWRAPPED, block_of
from llmtop_parsers.engines import ENGINES, LLAMA_CPP
from llmtop_parsers.engines.llama_cpp.log import CHILD_ARGUMENT
from llmtop_parsers.perf_block import read_perf_line
from llmtop_parsers.remarks import settings_line
from llmtop_parsers.repeats import Repeats
from llmtop_parsers.routine import read_routine
from llmtop_parsers.stream import UNDER_HEADER, WALL_SLACK_S, Entry, Stream
from llmtop_parsers.text import printable
from llmtop_parsers.turnover import UPTIME_FELL, UPTIME_SLIPPED, Turnover, shows_start
from llmtop_parsers.unknown_prefix import UnknownPrefix
from llmtop_parsers.wrappers import UPTIME, Line, as_printed, unwrap, unwrap_further, uptime_of

TimeAxis = Literal["wall", "uptime", "requests"]

_MAX_STREAMS = 1024
_MAX_PARTIAL_CHARS = 4096
_MAX_CHILD_ARGUMENTS = 1024
# Stamps come from one clock, but threads may print slightly out of order.
_RESTART_FALL_S = 1.0
_OUT_OF_ORDER_S = 0.01
_BACKWARD_STEPS = 3
# With -v, these print a reply with its line breaks, and so lines that could look like anything.
_QUOTE_OPENS = re.compile(r"Parsing (?:PEG )?(?:input|chat message)|(?:\w+: )?(?:formatted_chat|Prompt):")
# Their first letters, which are quicker to test.
_QUOTE_OPENERS = ("Pars", "Prom", "form")
_QUOTE_CLOSES = re.compile(r"Parsed (?:partial )?message: |Partial parse: |(?:que|res) +\w+: |srv +log_server")
_QUOTE_GAP_S = 2.0
_OF_ROUTERS = (ev.ChildStarted, ev.ChildStopped)
_OF_ACCESS = (ev.Responded, ev.Refusal)
_NAMING = (ev.Facts, ev.IntervalStats, ev.PrefillBatch)


class LogParser:
    def __init__(self) -> None:
        self.axis: TimeAxis = "requests"
        self.zoned = False
        self._plain = Stream("", "")
        self._streams = {("", "", ""): self._plain}
        self._units: dict[str, tuple[str, str, str]] = {}
        self._names: dict[tuple[str, str], str] = {}
        self._routers: set[str] = set()
        self._entries: list[Entry] = []
        self._repeats = Repeats(must_stay=_bounds_a_quote)
        self._turnover = Turnover()
        self._block = UNWRAPPED
        self._block_stream = self._plain
        self._prefixes: dict[str, UnknownPrefix] = {}
        self._understood = False
        self._has_llama_cpp = False
        self._has_children = False
        # The child whose command line a router is printing, and the words so far.
        self._new_child: Stream | None = None
        self._child_arguments: list[str] = []

    def clocks(self) -> dict[tuple[str, str], float]:
        """The time of the last stamped line of each service and child, understood or not."""
        found: dict[tuple[str, str], float] = {}
        for stream in self._streams.values():
            if (time := self._time_of(stream, _uptime(stream.stamp))) is not None:
                key = stream.service, stream.child
                found[key] = max(time, found.get(key, time))
        return found

    def feed(self, lines: Iterable[str], *, more_follow: bool = False) -> list[Entry]:
        """Returns the lines' entries. With `more_follow`, those of the last lines may wait for the next call."""
        rest = iter(self._repeats.fresh(as_printed(list(lines)), more_follow=more_follow))
        add = self._entries.append
        while True:
            stream = self._block_stream
            raw = read_routine(stream, rest, add, self._block) if self._is_steady() else next(rest, None)
            if raw is None:
                break
            if raw:
                self._read_raw(raw)
        entries = self._entries
        self._entries = []
        return self._turnover.explain(entries)

    def _is_steady(self) -> bool:
        """Whether the block is of a llama-server at work, which no router runs and which is not quoting a reply."""
        stream = self._block_stream
        if not _prints_slots(stream) or stream.quoting or stream.debug or stream.partial:
            return False
        if self._has_children or self._routers or self._plain.quoting or stream.backward_steps:
            return False
        return (stream.wall is None) is (self._block.says.wall is None)

    def _read_raw(self, raw: str) -> None:
        block = self._block
        if stamp := UPTIME.match(raw):
            self._block = UNWRAPPED
            self._block_stream = self._plain
            self._read(self._plain, raw[stamp.end() :], stamp, stamp[4] == "D")
            return
        in_block = block.width and block.holds(raw)
        # Only llama-server prints enough for a block to pay.
        if not in_block and self._has_llama_cpp and not self._is_quoted() and (opened := block_of(raw)):
            self._block = block = opened
            self._block_stream = self._stream_of(block.says)
            in_block = True
        if in_block and (stamp := UPTIME.match(raw, block.width)):
            self._read_wrapped(block.line(raw, stamp.end(), uptime_of(stamp), stamp[4] == "D"))
            return
        for line in unwrap(raw):
            for inner in self._without_unknown_prefix(line):
                self._read_wrapped(inner)

    def _is_quoted(self) -> bool:
        """Whether a server with no wrapper is quoting, so what looks like a wrapper is part of the quotation."""
        return self._plain.quoting and self._plain.engine is not None and not self._routers

    def _without_unknown_prefix(self, line: Line) -> list[Line]:
        """Strips a prefix that no pattern knows.

        It is learnt only before the first line that we understand. Later, it could be a prompt's words.
        """
        if line.uptime is not None or line.debug or (self._understood and not self._prefixes):
            return [line]
        may_be_quoted = any(stream.quoting or stream.debug for stream in self._streams.values())
        prefix = self._prefixes.get(line.service)
        if not (self._understood or may_be_quoted) and (learnt := UnknownPrefix.before(line.text)):
            prefix = self._prefixes[line.service] = learnt
        if prefix is None or (stripped := prefix.strip(line.text, may_be_quoted=may_be_quoted)) is None:
            return [line]
        service, line.text = stripped
        line.service = f"{line.service} {service}".strip()
        return unwrap_further(line)

    def _read_wrapped(self, line: Line) -> None:
        stream = self._plain if self._is_quoted() else self._stream_of(line)
        if line.partial:
            stream.partial = (stream.partial + line.text)[:_MAX_PARTIAL_CHARS]
        elif stream.partial:
            whole = stream.partial + line.text
            stream.partial = ""
            for joined in unwrap(whole):
                joined.wall = line.wall
                joined.zoned = line.zoned
                self._read_line(stream, joined)
        else:
            self._read_line(stream, line)

    def _read_line(self, stream: Stream, line: Line) -> None:
        if line.uptime is not None or line.debug:
            self._read(stream, line.text, line, line.debug)
            return
        if line.wall is not None and stream.uptime is None:
            stream.stamp = line
        self._read(stream, line.text, None, stream.debug and stream.uptime is not None)

    def _stream_of(self, line: Line) -> Stream:
        key = line.service, line.pid, line.port
        if (stream := self._streams.get(key)) is None:
            if len(self._streams) >= _MAX_STREAMS:
                # A unit that restarts again and again has a new process each time.
                del self._streams[next(filter(any, self._streams))]
                self._block = UNWRAPPED
                self._block_stream = self._plain
            child = self._names.get((line.service, line.port), line.port)
            stream = self._streams[key] = Stream(line.service, child)
            self._has_children = self._has_children or bool(child)
        return stream

    def _read(self, stream: Stream, text: str, stamp: Line | re.Match[str] | None, debug: bool) -> None:
        if stream.quoting and not self._quote_ends(stream, text, stamp):
            return
        if stamp is not None:
            stream.stamp = stamp
            stream.debug = debug
            if stream.uptime is None:
                self._advance(stream)
        if debug or text.startswith(_QUOTE_OPENERS):
            if _QUOTE_OPENS.match(text):
                stream.quoting = True
                stream.quoted_at = _uptime(stream.stamp) if stamp else None
            return
        text = text.strip()
        if self._new_child is not None and self._read_child_argument(self._new_child, stream, text):
            return
        if rewritten := messages.rewrite_line(text):
            if not self._is_rewritten_twice(stream, text):
                self._read_rewritten(stream, *rewritten)
            return
        message = messages.parse_message(text)
        if message is None:
            message = self._read_unprefixed(stream, text)
        if message is not None:
            self._accept(stream, *message)

    def _is_rewritten_twice(self, stream: Stream, text: str) -> bool:
        """Whether a rewritten line repeats the last. It is checked whole: none of its events follows its own copy."""
        line = (stream.stamp.wall if isinstance(stream.stamp, Line) else None, text)
        repeated = line == stream.last_rewritten
        stream.last_rewritten = line
        return repeated

    def _read_rewritten(self, stream: Stream, engine: ev.EngineName, lines: list[str]) -> None:
        self._accept(stream, ev.Facts(engine), messages.WRITTEN_BY + engine)
        for line in lines:
            if message := messages.parse_message(line):
                self._accept(stream, *message)

    def _read_child_argument(self, child: Stream, stream: Stream, text: str) -> bool:
        """Whether the line is part of the child's command line. The first other line of its service ends that."""
        if stream.service != child.service:
            return False
        if found := CHILD_ARGUMENT.fullmatch(text):
            if found[1] and len(self._child_arguments) < _MAX_CHILD_ARGUMENTS:
                self._child_arguments.append(found[1])
            return True
        # Another child that is at work may print in between.
        if stream.child in ("", child.child):
            if values := ENGINES[LLAMA_CPP].settings.read_arguments(self._child_arguments):
                self._remark(child, settings_line(values, starting=False))
            self._new_child = None
        return False

    def _quote_ends(self, stream: Stream, text: str, stamp: Line | re.Match[str] | None) -> bool:
        if stream.quoted_at is None:
            ends = _QUOTE_CLOSES.match(text) is not None
        else:
            # A reply may quote a stamped log line, but its stamp will not be within moments of the quotation's own.
            uptime = _uptime(stamp)
            ends = uptime is not None and (
                0 <= uptime - stream.quoted_at < _QUOTE_GAP_S or _QUOTE_CLOSES.match(text) is not None
            )
        stream.quoting = not ends
        return ends

    def _read_unprefixed(self, stream: Stream, text: str) -> messages.Message | None:
        if "_perf" in text:
            return read_perf_line(stream, text)
        if message := messages.parse_bare_timing(text, *(stream.header or (-1, -1))):
            return message
        if messages.looks_like_timing(text, under_header=stream.header is not None):
            return messages.parse_message(messages.UNRECOGNISED)
        return None

    def _accept(self, stream: Stream, event: ev.Event, text: str) -> None:
        if isinstance(event, _OF_ACCESS):
            # Like requests print like lines, so none is a repeat.
            stream.unclaimed.append((text, event))
            self._claim_access_lines(stream)
            return
        if not text.isprintable():
            text = printable(text)
            event, text = messages.parse_message(text) or (event, text)
        if isinstance(event, ev.TimingHeader):
            stream.header = event.slot, event.task
        elif type(event) not in UNDER_HEADER:
            stream.header = None
        if not stream.child and self._is_for_router(stream, event, text):
            return
        if stream.engine is None and isinstance(event, ev.BackendChange):
            return  # llama-swap's log tells of nothing without its backends' lines.
        if not isinstance(event, ev.Unreadable) and self._is_repeat(stream, event, text):
            return
        if not stream.recent and stream is not self._plain:
            self._claim_unit(stream, event)
        self._advance(stream, may_start=shows_start(event))
        stream.recent.append((stream.uptime, text))
        if isinstance(event, ev.Idle) and len(stream.recent) > 1 and stream.recent[-2][1] == text:
            return  # Each poll of an idle server prints one.
        if isinstance(event, ev.Lifecycle):
            stream.ready = event.phase != "loading"
        if stream.engine != LLAMA_CPP or isinstance(event, _NAMING):
            self._name_engine(stream, event)
            if isinstance(event, ev.Facts) and event.engine and event == ev.Facts(event.engine):
                return  # It only names the engine, which the remark has just done.
        self._entries.append(Entry(stream.time, stream.service, stream.child, text, event))

    def _name_engine(self, stream: Stream, event: ev.Event) -> None:
        engine = event.engine if isinstance(event, _NAMING) else None
        # A line that names no engine is in llama.cpp's format. Some other engines print such lines too.
        first_line = stream.engine is None and not isinstance(event, ev.Unreadable)
        if engine is None and (first_line or (isinstance(event, ev.Started) and not _has_llama_cpp_lines(stream))):
            engine = LLAMA_CPP
        if engine is not None and engine != stream.engine:
            stream.engine = engine
            self._understood = True
            self._has_llama_cpp = self._has_llama_cpp or _prints_slots(stream)
            self._remark(stream, messages.WRITTEN_BY + engine)
            self._claim_access_lines(stream)

    def _claim_access_lines(self, stream: Stream) -> None:
        if stream.engine is not None and not ENGINES[stream.engine].per_request:
            self._advance(stream)
            self._entries += (Entry(stream.time, stream.service, stream.child, *line) for line in stream.unclaimed)
            stream.unclaimed.clear()

    def _is_for_router(self, stream: Stream, event: ev.Event, text: str) -> bool:
        """Handles a router's own lines. Those that start or stop a child go to that child, and the rest are dropped."""
        if not isinstance(event, _OF_ROUTERS):
            if stream.service in self._routers:
                stream.stamp = None
                return True
            return False
        self._routers.add(stream.service)
        self._understood = True
        if self._is_repeat(stream, event, text):
            return True
        self._advance(stream)
        stream.recent.append((stream.uptime, text))
        if isinstance(event, ev.ChildStarted):
            port = str(event.port)
            self._streams = {key: other for key, other in self._streams.items() if key[2] != port}
            self._names[stream.service, port] = event.name
            self._new_child = replace(stream, child=event.name)
            self._child_arguments = []
        self._remark(replace(stream, child=event.name), messages.WRITTEN_BY + LLAMA_CPP)
        self._entries.append(Entry(stream.time, stream.service, event.name, text, event))
        return True

    def _is_repeat(self, stream: Stream, event: ev.Event, text: str) -> bool:
        uptime = _uptime(stream.stamp)
        if uptime is None:
            # A steady server prints the same summary again later, and the same prefill batch at any time.
            wall = stream.stamp.wall if isinstance(stream.stamp, Line) else None
            anew = isinstance(event, ev.PrefillBatch) or (isinstance(event, ev.IntervalStats) and wall != stream.wall)
            if not anew and stream.has_printed(None, text):
                return True
        elif stream.uptime is not None and 0 <= stream.uptime - uptime < _RESTART_FALL_S:
            starts_anew = stream.ready and isinstance(event, ev.Lifecycle) and event.phase == "loading"
            if not starts_anew and stream.has_printed(uptime, text):
                return True
        return len(self._streams) > 1 and self._is_copy(stream, (uptime, text))

    def _is_copy(self, stream: Stream, line: tuple[float | None, str]) -> bool:
        """Whether this is a line's second copy. Some routers print each child's line twice, bare and with its port."""
        if stream.child and stream.service in self._routers:
            # The bare lines so far were the router's own, and it starts with the same ones as its children.
            return False
        for other in self._streams.values():
            twins = other.service == stream.service and bool(other.child) != bool(stream.child)
            if twins and line in other.recent:
                if stream.child:
                    # The bare copy came first, so its server carries on under this port.
                    stream.child = ""
                    stream.recent = other.recent
                    self._streams = {key: stream if s is other else s for key, s in self._streams.items()}
                    if other is self._plain:
                        self._plain = stream
                else:
                    self._routers.add(stream.service)
                return True
        return False

    def _claim_unit(self, stream: Stream, event: ev.Event) -> None:
        """Decides what a new process id in a journal's unit is.

        If its first line is a start-up line, the unit has restarted. If not, it is a second server in that unit.
        """
        key = next(key for key, other in self._streams.items() if other is stream)
        service, pid, port = key
        if not pid or port:
            return
        holder = self._streams.get(self._units.setdefault(service, key))
        if holder is None or holder is stream:
            return
        if isinstance(event, ev.Lifecycle | ev.Facts) and holder.ready:
            _, holders_pid, _ = self._units[service]
            holder.service = f"{service}[{holders_pid}]"
            self._units[service] = key
        else:
            stream.service = f"{service}[{pid}]"

    def _advance(self, stream: Stream, *, may_start: bool = False) -> None:
        """Moves the stream's clock to its last stamp. `may_start`: a fall in the uptime would be a new process's."""
        stamp = stream.stamp
        uptime = _uptime(stamp)
        wall = stamp.wall if isinstance(stamp, Line) else None
        if isinstance(stamp, Line) and wall is not None:
            self.axis = "wall"
            self.zoned = stamp.zoned
            self._follow_wall(stream, wall)
        if uptime is not None:
            has_fallen = stream.uptime is not None and uptime < stream.uptime - _RESTART_FALL_S
            if stream.offset is None:
                latest = max(other.time or 0.0 for other in self._streams.values()) if stream.child else 0.0
                stream.offset = latest - uptime if latest else 0.0
                if self.axis == "requests":
                    self.axis = "uptime"
            elif has_fallen:
                # Time carries on from where it was.
                stream.offset = (stream.time or 0.0) - (0.0 if may_start else uptime)
                stream.recent.clear()
            if wall is not None and abs(stream.offset + uptime - wall - stream.wall_offset) > WALL_SLACK_S:
                stream.offset = wall + stream.wall_offset - uptime
            if has_fallen and not stream.backward_steps:
                self._entries.append(Entry(stream.time, stream.service, stream.child, "", UPTIME_FELL))
            elif not has_fallen and uptime < (stream.uptime or 0.0) - _OUT_OF_ORDER_S:
                self._entries.append(Entry(stream.time, stream.service, stream.child, "", UPTIME_SLIPPED))
            stream.uptime = uptime if has_fallen else max(uptime, stream.uptime or 0.0)
        stream.time = self._time_of(stream, uptime)

    def _follow_wall(self, stream: Stream, wall: float) -> None:
        if stream.wall is not None and wall < stream.wall - WALL_SLACK_S:
            # Midnight, New Year or a stepped clock. Time carries on from where it was.
            stream.wall_offset += stream.wall - wall
            stream.backward_steps += 1
            if stream.backward_steps == _BACKWARD_STEPS:
                self._remark(stream, messages.BACKWARDS)
        elif stream.wall is not None and wall > stream.wall:
            stream.backward_steps = 0
        stream.wall = wall

    def _time_of(self, stream: Stream, uptime: float | None) -> float | None:
        """Returns the time of the stream's last stamp, which shows this `uptime`."""
        stamp = stream.stamp
        if uptime is not None and stream.offset is not None:
            time = stream.offset + uptime
        elif isinstance(stamp, Line) and stamp.wall is not None:
            time = stamp.wall + stream.wall_offset
        else:
            return stream.time
        return time if stream.time is None else max(time, stream.time)

    def _remark(self, stream: Stream, text: str) -> None:
        if message := messages.parse_message(text):
            self._entries.append(Entry(stream.time, stream.service, stream.child, text, message[0]))


def _bounds_a_quote(raw: str) -> bool:
    """Whether a line with no stamp opens or closes a quotation. Without it, a prompt could pass for the log."""
    return bool(_QUOTE_OPENS.match(raw) or _QUOTE_CLOSES.match(raw))


def _has_llama_cpp_lines(stream: Stream) -> bool:
    return stream.engine is not None and ENGINES[stream.engine].has_llama_cpp_lines


def _prints_slots(stream: Stream) -> bool:
    return stream.engine == LLAMA_CPP or _has_llama_cpp_lines(stream)


def _uptime(stamp: Line | re.Match[str] | None) -> float | None:
    if stamp is None:
        return None
    return stamp.uptime if isinstance(stamp, Line) else uptime_of(stamp)
