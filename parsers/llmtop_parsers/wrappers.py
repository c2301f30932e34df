"""Peels off what Docker, journald, Kubernetes, a router or a logger put around a server's line.

Every pattern is anchored at the start of the line. Nothing is searched for, so text quoted inside
a line is never taken for a line of its own.
"""

import functools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from llmtop_parsers.months import month_number

STAMP = r"(\d{1,9}+)\.(\d\d\.\d\d\d)\.(\d\d\d) "
UPTIME = re.compile(STAMP + r"(?:([DIWE]) )?")

_MAX_LAYERS = 12
_NO_WRAPPER = ("slot ", "srv ", "prompt eval time", "eval time", "total time", "draft acceptance", "statistics ")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_NO_BREAK_SPACES = "\xa0\u2007\u202f"
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
# Stands in where a stamp has no year. It is a leap year, so that every day exists.
ANY_YEAR = 2000
_CLOCK = r"(\d\d:\d\d:\d\d(?:[.,]\d{1,9})?)"


@dataclass(slots=True)
class Line:
    text: str
    service: str = ""
    pid: str = ""
    port: str = ""
    wall: float | None = None
    # The wall time names its zone, so it can be set beside our own clock.
    zoned: bool = False
    uptime: float | None = None
    debug: bool = False
    # As in "DP1 TP4".
    ranks: str = ""
    # The line's end is in the next one.
    partial: bool = False


def uptime_of(stamp: re.Match[str]) -> float:
    return float(stamp[1]) * 60 + float(stamp[2] + stamp[3])


def _epoch(iso: str) -> float | None:
    """Reads a stamp as Unix seconds. One with no zone is read and shown as UTC, so it looks as it does in the log."""
    try:
        moment = datetime.fromisoformat(iso)
    except ValueError:
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _set_wall(line: Line, wall: float | None, *, zoned: bool = False) -> None:
    if line.wall is None:
        line.wall = wall
        line.zoned = zoned


def _date(line: Line, found: re.Match[str]) -> None:
    _set_wall(line, _epoch(f"{found[1].replace('/', '-')}T{found[2]}{found[3] or ''}"), zoned=bool(found[3]))


def _syslog_date(line: Line, found: re.Match[str]) -> None:
    month = month_number(found[1])
    _set_wall(line, _epoch(f"{ANY_YEAR}-{month:02}-{int(found[2]):02}T{found[3]}"))


def _clock(line: Line, found: re.Match[str]) -> None:
    _set_wall(line, _epoch(f"{ANY_YEAR}-01-01T{found[1]}"))


def _unix(line: Line, found: re.Match[str]) -> None:
    _set_wall(line, float(found[1]), zoned=True)


def _unit(line: Line, found: re.Match[str]) -> None:
    line.service = found[1]
    line.pid = found[2]


def _service(line: Line, found: re.Match[str]) -> None:
    line.service = found[1]


def _port(line: Line, found: re.Match[str]) -> None:
    line.port = found[1]


def _cri(line: Line, found: re.Match[str]) -> None:
    line.partial = found[1] == "P"


def _uptime(line: Line, found: re.Match[str]) -> None:
    line.uptime = uptime_of(found)
    line.debug = found[4] == "D"


def _vllm_date(line: Line, found: re.Match[str]) -> None:
    _set_wall(line, _epoch(f"{ANY_YEAR}-{found[1]}T{found[2]}"))


def _sglang_ranks(line: Line, found: re.Match[str]) -> None:
    line.ranks = found[1]


def _drop(line: Line, found: re.Match[str]) -> None:
    """Reads a prefix that says nothing that we need."""


_PrefixReader = Callable[[Line, re.Match[str]], None]
_PREFIXES: tuple[tuple[str, _PrefixReader], ...] = (
    (UPTIME.pattern, _uptime),
    (r"\[ *(\d{1,5})\] ?", _port),
    (
        rf"(?:[A-Z][a-z]{{2}} )?\[?(\d{{4}}[-/]\d\d[-/]\d\d)[T _]{_CLOCK}"
        r"(Z|[+-]\d\d:?\d\d)?(?: [A-Z]{2}[DS]?[TC](?= ))?\]?:?(?: [-|](?= ))?",
        _date,
    ),
    (rf"\[?(?:[A-Z][a-z]{{2}} )?({'|'.join(_MONTHS)}) +(\d\d?) {_CLOCK}(?: \d{{4}})?\]?", _syslog_date),
    # In any other locale, the host and the unit that follow show it to be a journal's stamp.
    (rf"(\S{{2,12}}(?: \d\d?)?) +(\d\d) {_CLOCK}(?= \S+ \S+: )", _syslog_date),
    (rf"\[?{_CLOCK}\]? ", _clock),
    (r"(\d{10}\.\d{3,9}) ", _unix),
    (r"(?:\[ *\d+\.\d+\] )?(?:[\w.-]+ )?([\w.@/()-]{1,80})\[(\d{1,9})\]:", _unit),
    (r"(?:stdout|stderr) ([FP])(?: |$)", _cri),
    (r"([\w.-]{1,80}) +\|(?: |$)", _service),
    (r"\[(pod/[\w./-]{1,200})\] ", _service),
    (rf"(?:DEBUG|INFO|WARNING|ERROR|CRITICAL) (\d\d-\d\d) {_CLOCK} \[?[\w./-]+:\d+\]", _vllm_date),
    (r"((?:[A-Z_]{2,8}\d{1,4} ?){1,6})\] ", _sglang_ranks),
    (r"\(\w+(?: rank=\d+)? pid=\d+\) |\[rank\d+\]: ?(?:\[[EW]\d{4} [^\]]{1,80}\] )?", _drop),
    (r"\[(?i:debug|info|warn(?:ing)?|error|stdout|stderr)\]:?(?: \(Process\))?", _drop),
    # A progress bar leaves its line open: tqdm's, with a total or without, and the dots of a model's loading.
    (r"(?:[\w ().,=/-]{1,80}: +)?(?:\d{1,3}%\|[^|]{0,400}\| *\S{1,40}|\d+it) \[\d[^\]]{1,200}\]|\.{3,}", _drop),
    (r"[\w.\\:-]+\.exe : |> |\ufeff", _drop),
)
_KEY_VALUE = re.compile(r"(INFO|WARN|ERR|VERB) +\[ *(\w+)\] (.*?)\| (tid=.*)")
_FIELD = re.compile(r'\b(\w++)=("(?:[^"\\]|\\.)*+"|\S+)')
_ZONE = re.compile(r"(?:Z|[+-]\d\d:?\d\d)$")
_PLAIN_VALUE = re.compile(r"-?\d{1,12}|true|false")


@functools.cache
def _compiled_prefixes() -> list[tuple[re.Pattern[str], _PrefixReader]]:
    """Compiles the prefixes' patterns at the first wrapped line, so that starting does not wait for it."""
    return [(re.compile(pattern), read) for pattern, read in _PREFIXES]


def uncoloured(text: str) -> str:
    return _COLOUR.sub("", text)


def as_printed(lines: list[str]) -> list[str]:
    """Takes off a terminal's colours and a web page's no-break spaces. Most blocks of lines have neither."""
    block = "".join(lines)
    if "\x1b" in block:
        lines = [uncoloured(raw) for raw in lines]
    for space in _NO_BREAK_SPACES:
        if space in block:
            lines = [raw.replace(space, " ") for raw in lines]
    return lines


def unwrap_further(line: Line) -> list[Line]:
    """Peels the remaining wrappers off a line whose text has lost a prefix that is not known here."""
    return _peel(line, _MAX_LAYERS)


def unwrap(raw: str) -> list[Line]:
    """The server's own lines inside one line of a file: one, unless a JSON wrapper holds several."""
    return _peel(Line(raw), _MAX_LAYERS)


def _peel(line: Line, layers: int) -> list[Line]:
    if "\x1b" in line.text:
        line.text = uncoloured(line.text)
    for left in range(layers, 0, -1):
        text = line.text = line.text.lstrip()
        if text.startswith(_NO_WRAPPER):
            break
        if text.startswith("{"):
            return [peeled for inner in _from_json(line) for peeled in _peel(inner, left - 1)]
        if found := _KEY_VALUE.match(text):
            fields = {key: value.strip('"') for key, value in _FIELD.findall(found[4])}
            return [_from_fields(line, found[1], found[2], found[3], fields)]
        for pattern, read in _compiled_prefixes():
            if found := pattern.match(text):
                read(line, found)
                line.text = text[found.end() :]
                break
        else:
            break
        # What follows the server's own stamp is its message, whatever that looks like.
        if line.uptime is not None or line.partial:
            break
    return _with_rank(line) if line.ranks else [line]


def _with_rank(line: Line) -> list[Line]:
    """Labels SGLang's batch lines by data-parallel rank, and drops those of a pipeline's later stages.

    Ranks serve different requests. The stages of a pipeline all tell of the same ones.
    """
    if line.text.startswith(("Decode batch", "Prefill batch")):
        if re.search(r"\bPP[1-9]", line.ranks):
            return []
        if rank := re.search(r"\bDP(\d+)", line.ranks):
            line.text = f"rank {rank[1]} {line.text}"
    return [line]


def _from_json(line: Line) -> list[Line]:
    try:
        fields: dict[str, Any] = json.loads(line.text)
    except (ValueError, RecursionError):
        return []
    text = fields.get("msg")
    time = fields.get("time")
    if isinstance(fields.get("log"), str):  # Docker's json-file
        text = fields["log"]
        _set_wall(line, _epoch(str(time)), zoned=True)
    elif isinstance(fields.get("MESSAGE"), str):  # journalctl -o json
        text = fields["MESSAGE"]
        micros = str(fields.get("__REALTIME_TIMESTAMP"))
        _set_wall(line, int(micros) / 1e6 if re.fullmatch(r"\d{16}", micros) else None, zoned=True)
    elif isinstance(fields.get("message"), str):  # Python's JSON formatters, as vLLM uses
        # One record is one message. Its further lines could be a prompt's.
        text = fields["message"].partition("\n")[0]
        stamp = str(fields.get("asctime") or fields.get("timestamp") or time)
        _set_wall(line, _epoch(stamp) or _epoch(f"{ANY_YEAR}-{stamp}"), zoned=_ZONE.search(stamp) is not None)
    elif not isinstance(text, str):
        return []
    elif "function" in fields:  # llama.cpp in 2024
        plain = {key: str(value).lower() for key, value in fields.items() if isinstance(value, int)}
        return [_from_fields(line, str(fields.get("level")), str(fields["function"]), text, plain)]
    elif fields.get("type") == "log" and isinstance(time, int) and 0 <= time < 1e17:  # --log-jsonl
        line.uptime = time / 1e6
        line.debug = fields.get("level") == "debug"
    return [replace(line, text=part) for part in text.splitlines()]


def _from_fields(line: Line, level: str, function: str, message: str, fields: dict[str, str]) -> Line:
    """Rewrites a structured line in the shape of a plain one. Only numbers and truth values carry over."""
    plain = {key: value for key, value in fields.items() if _PLAIN_VALUE.fullmatch(value)}
    if "timestamp" in plain:
        _set_wall(line, float(plain.pop("timestamp")), zoned=True)
    slot = plain.pop("id_slot", None) or plain.pop("slot_id", None)
    task = plain.pop("id_task", None) or plain.pop("task_id", "-1")
    head = f"srv {function}:" if slot is None else f"slot {function}: id {slot} | task {task} |"
    values = " ".join(f"{key}={value}" for key, value in plain.items() if key not in ("tid", "line"))
    line.text = f"{head} {message.strip()} {values}"
    line.debug = level == "VERB"
    return line
