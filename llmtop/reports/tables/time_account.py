"""The time account, as the table that opens a report."""

from collections.abc import Iterator, Sequence

from llmtop.reports.data import Data
from llmtop.reports.document import Block, Sentence, Table
from llmtop.units import UNKNOWN, duration, percent

_TITLE = "Where the time went"
_PERIODS = {"watched": " while watched", "since start": " since the server started"}
_PARTS = {
    "decode_s": "decoding",
    "prefill_new_s": "reading new prompt",
    "prefill_repeated_s": "reading prompt again",
    "prefill_s": "reading prompts",
}
_QUEUE_SOURCES = {"polls": "polls", "log": "the log's counts"}


def _seconds(seconds: float | None, estimated: bool) -> str:
    """Always in seconds, so that the parts can be seen to add up."""
    if seconds is None:
        return UNKNOWN
    mark = "~" if estimated else ""
    places = 0 if seconds >= 100 else 1
    if 0 < seconds < 1:
        places = 2
    return f"{mark}{seconds:,.{places}f} s"


def _busy(time: Data) -> str:
    bound = "≥" if time["is_lower_bound"] and time["busy_s"] is not None else ""
    return bound + _seconds(time["busy_s"], time["is_estimate"])


def _part(time: Data, key: str) -> tuple[str, str]:
    """Its seconds, and its share of the busy time."""
    is_split = time["prefill_new_s"] is not None
    if time[key] is None or (key == "prefill_s" and is_split):
        return UNKNOWN, UNKNOWN
    # Which tokens were read again is inferred, and so is the time that they took.
    estimated = key != "decode_s" and bool(time["is_estimate"] or time["prefill_repeated_s"])
    share = time[key] / time["busy_s"] if time["busy_s"] else None
    return _seconds(time[key], estimated), percent(share, estimated or time["is_estimate"])


def _queued(time: Data) -> str:
    return _seconds(time["queued_s"], time["queue_source"] != "histogram")


def _queue_words(time: Data) -> str:
    is_metered = time["queue_source"] in _QUEUE_SOURCES
    words = []
    if time["queued_s"] and time["queued_share"] is not None:
        words.append(f"{percent(time['queued_share'], is_metered)} of the requests' time in the server")
    if is_metered:
        words.append(f"from {_QUEUE_SOURCES[time['queue_source']]} over {duration(time['queue_watched_s'])}")
    return ", ".join(words)


def _first_token(time: Data) -> tuple[str, str]:
    """A histogram has the time with the wait, and a log the time without."""
    is_counted = time["queue_source"] == "histogram"
    return duration(time["felt_ttft_s"], not is_counted), duration(time["server_ttft_s"], is_counted)


def _title(time: Data) -> str:
    return f"{_TITLE}{_PERIODS.get(time['period'], '')}, summed over requests"


def blocks(time: Data) -> Iterator[Block]:
    """Of one launch, or of like ones together."""
    if not (time["busy_s"] or time["decode_s"] or time["queued_s"]):
        return
    rows = [[name.capitalize(), *_part(time, key), ""] for key, name in _PARTS.items()]
    rows.append(["Busy", _busy(time), "", ""])
    rows.append(["Queued, besides", _queued(time), "", _queue_words(time)])
    yield Table(_title(time), (), rows)
    if time["queued_s"] and time["felt_ttft_s"] is not None:
        felt, own = _first_token(time)
        yield Sentence(f"Clients felt a mean TTFT of {felt}; without the queue it was {own}.")


def _cell(time: Data, key: str) -> str:
    seconds, share = _part(time, key)
    return seconds if share == UNKNOWN else f"{seconds} {share:>4}"


def _cells(time: Data) -> list[str]:
    return [_busy(time), *(_cell(time, key) for key in _PARTS), _queued(time)]


def blocks_by_setup(setups: Sequence[tuple[str, str, Data]], whole: Data) -> Iterator[Block]:
    """Each setup is its launches' numbers, its label and its account. Seconds add up over unlike ones; means do not."""
    rows = [[numbers, label, *_cells(time), _first_token(time)[0]] for numbers, label, time in setups]
    rows.append(["all", "", *_cells(whole), ""])
    header = ["launch", "", "busy", *_PARTS.values(), "queued", "felt TTFT"]
    yield Table(_title(whole), header, rows, text_columns=2)
    for numbers, _, time in setups:
        if time["queued_s"] and (words := _queue_words(time)):
            yield Sentence(f"The queue of launch {numbers}: {words}.", "note")
