"""One unwrapped line to one event. Stateless, so a recording needs to keep only the matched text."""

import json
import re

from llmtop_parsers import events as ev
from llmtop_parsers import uvicorn
from llmtop_parsers.engines import ENGINES, LLAMA_CPP
from llmtop_parsers.engines.llama_cpp.log import BUFFER_RULE, IGNORED_KEYS, SLOT_RULES, TIMING_RULES
from llmtop_parsers.flags import as_settings
from llmtop_parsers.remarks import SETTINGS, STARTED_WITH, settings_line
from llmtop_parsers.repeats import REPEATED
from llmtop_parsers.rules import KEY_CHARS, Rule, RuleIndex
from llmtop_parsers.settings import is_setting, kept_value
from llmtop_parsers.text import TOO_LONG
from llmtop_parsers.wrappers import STAMP

# Our own remarks on a log travel as lines, so that they are recorded and replayed like the rest.
RESTARTED = "llmtop: uptime fell, so the server restarted"
UNRECOGNISED = "llmtop: skipped a timing line in an unknown format"
BACKWARDS = "llmtop: the log runs backwards in time"
SHARED = "llmtop: another server writes to this log too"
WRITTEN_BY = "llmtop: the log is written by "
_REMARKS: dict[str, ev.Event] = {
    **{WRITTEN_BY + engine: ev.Facts(engine) for engine in ENGINES},
    RESTARTED: ev.Lifecycle("restarted"),
    UNRECOGNISED: ev.Unreadable("timing"),
    BACKWARDS: ev.Unreadable("backwards"),
    SHARED: ev.Unreadable("shared"),
    REPEATED: ev.Unreadable("repeated"),
    TOO_LONG: ev.Unreadable("too long"),
}

_SLOT_HEAD = re.compile(r"slot ++[^ ]++(?<=:) ++id ++(-?\d{1,6}+) \| task ++(-?\d{1,12}+) \| *+", re.ASCII)
# A subsystem, the count of engines that vLLM sums or a model of llama-swap's, and one or two function names.
_FUNCTIONS = r"(?:(?!build:|GGML_)[\w()~]++: ++){0,2}(?:- )?"
_SERVER_HEAD = re.compile(
    r"(?:(?:srv|que|cmn|spec) +|\d{1,4} Engines Aggregated: |<\S{1,200}> (?=upstream |Health |Unloading ))?"
    + _FUNCTIONS,
    re.ASCII,
)
# A line of a server at work, with no wrapper: its stamp, its slot and task, and the first letters of its message.
ROUTINE = re.compile(
    rf"(?:{STAMP}[IWE] )?(?P<text>)(?:{_SLOT_HEAD.pattern}|srv ++{_FUNCTIONS}|(?=statistics ))(?=(.{{0,{KEY_CHARS}}}))",
    re.ASCII,
)
_SOURCE_LINE = re.compile(r"\S+\.(?:c|cpp|cu|cuh|h|m):\d+: ")
SLOT_INDEX = RuleIndex(SLOT_RULES)
_TIMING = RuleIndex(TIMING_RULES)
_SERVER_RULES = [rule for engine in ENGINES.values() for rule in engine.log_rules]
SERVER_INDEX = RuleIndex(_SERVER_RULES)
_REWRITES = [(name, rewrite) for name, engine in ENGINES.items() for rewrite in engine.log_rewrites]
_REWRITE_KEYS = frozenset(rewrite.sample[:KEY_CHARS] for _, rewrite in _REWRITES)
_BUFFER = BUFFER_RULE.compile()
_SUMMARY = re.compile(r"(?:rank \d+ )?(?:Decode|Prefill) batch|SpecDecoding")
_LOOKS_TIMED = re.compile(r"\d ms ?/ *\d|tokens per second|\d t(?:ok)?/s|accept[^\d]{0,40}\d|^\[\d+B blob data")

RULES: tuple[Rule, ...] = (*SLOT_RULES, *_SERVER_RULES, BUFFER_RULE)
SUMMARY_RULES = tuple(rule for rule in _SERVER_RULES if rule not in ENGINES[LLAMA_CPP].log_rules)

Message = tuple[ev.Event, str]


def parse_message(text: str) -> Message | None:
    """The line's event, and the part of the line that is safe to keep."""
    if head := _SLOT_HEAD.match(text):
        start = head.end()
        slot = int(head[1])
        task = int(head[2])
        if found := SLOT_INDEX.match(text, start, slot, task):
            return found[0], text[: found[1]]
        if start == len(text) and "print_timing" in text:
            return ev.TimingHeader(slot, task), text
        return None
    if text in _REMARKS:
        return _REMARKS[text], text
    if text.startswith((SETTINGS, STARTED_WITH)):
        return _parse_settings(text)
    if text.startswith(uvicorn.OPENERS):
        text = uvicorn.plain_form(text)
    elif place := _SOURCE_LINE.match(text):
        text = text[place.end() :]
    head = _SERVER_HEAD.match(text)
    start = head.end() if head else 0
    if found := SERVER_INDEX.match(text, start):
        return found[0], text[: found[1]]
    if "buffer size" in text and (buffer := _BUFFER.match(text, start)):
        return BUFFER_RULE.build(*buffer.groups()), text[: buffer.end()]
    return None


def _parse_settings(text: str) -> Message | None:
    """Reads our line of settings. Anyone can write one into a log or recording, so it passes the checks again."""
    starting = text.startswith(STARTED_WITH)
    try:
        said = json.loads(text.removeprefix(STARTED_WITH if starting else SETTINGS))
        pairs = [(name, value) for name, value in said.items() if isinstance(value, str)]
    except (ValueError, AttributeError, RecursionError):
        return None
    listed = {name for engine in ENGINES.values() for name in engine.settings.names}
    values = {name: kept_value(value) for name, value in pairs if name not in listed and is_setting(name)}
    for engine in ENGINES.values():
        values |= engine.settings.read_pairs(pair for pair in pairs if pair[0] in engine.settings.names)
    return ev.Facts(settings=as_settings(values), starting=starting or None), settings_line(values, starting=starting)


def rewrite_line(text: str) -> tuple[ev.EngineName, list[str]] | None:
    """The engine that printed this line, and the lines that stand in for it, if it needs any."""
    if text[:KEY_CHARS] in _REWRITE_KEYS:
        for engine, rewrite in _REWRITES:
            if found := rewrite.compile().match(text):
                return engine, rewrite.rewrite(*found.groups())
    return None


def parse_bare_timing(text: str, slot: int, task: int) -> Message | None:
    """A timing line with no slot prefix, rewritten with the one from the header above it."""
    if found := _TIMING.match(text, 0, slot, task):
        return found[0], f"slot print_timing: id {slot:2} | task {task} | {text[: found[1]]}"
    return None


def looks_like_timing(text: str, *, under_header: bool = False) -> bool:
    """Whether a line that no rule matched probably held a request's figures."""
    if "total time" in text or "draft size" in text:
        return False
    if (head := _SLOT_HEAD.match(text)) and text[head.end() : head.end() + KEY_CHARS] in IGNORED_KEYS:
        return False
    if _SUMMARY.match(text) or "generation throughput" in text[:99]:
        return True
    in_place = under_header or text.startswith(("slot ", "prompt eval", "eval ", "draft acc"))
    # The search is slow, and few lines hold anything that it needs.
    may_match = "/" in text or "second" in text or "accept" in text or "blob" in text
    return in_place and may_match and _LOOKS_TIMED.search(text) is not None
