"""The time account, as the table that opens a report."""

from collections.abc import Iterator, Sequence

from llmtop.figures import catalogue
from llmtop.figures.catalogue import Holdup, TimePart
from llmtop.figures.time_account import TimeAccount
from llmtop.reports.document import Block, Sentence, Table
from llmtop.units import UNKNOWN, duration, percent

_TITLE = "Where the time went"
_PERIODS = {"watched": " while watched", "since start": " since the server started"}
_STALLED = "behind other requests' prompts"
_QUEUE_SOURCES = {"polls": "polls", "log": "the log's counts"}


def _seconds(seconds: float | None, estimated: bool) -> str:
    """Writes a time in seconds, however long, so that the parts can be seen to add up."""
    if seconds is None:
        return UNKNOWN
    mark = "~" if estimated else ""
    places = 0 if seconds >= 100 else 1
    if 0 < seconds < 1:
        places = 2
    return f"{mark}{seconds:,.{places}f} s"


def _busy(time: TimeAccount) -> str:
    bound = "≥" if time.is_lower_bound and time.busy_s is not None else ""
    return bound + _seconds(time.busy_s, time.is_estimate)


def _part(time: TimeAccount, part: TimePart) -> tuple[str, str]:
    """Returns its seconds, and its share of the busy time."""
    if part not in catalogue.parts_of_busy(is_split=time.prefill_new_s is not None):
        return UNKNOWN, UNKNOWN
    return _seconds(part.read(time), part.is_estimate_in(time)), part.share_text(time)


def _queued(time: TimeAccount) -> str:
    return _seconds(time.queued_s, time.wait_is_estimate)


def _queue_words(time: TimeAccount) -> str:
    is_metered = time.queue_source in _QUEUE_SOURCES
    words = []
    if time.queued_s and time.queued_share is not None:
        words.append(f"{percent(time.queued_share, is_metered)} of the requests' time in the server")
    if is_metered:
        words.append(f"from {_QUEUE_SOURCES[time.queue_source or '']} over {duration(time.queue_watched_s)}")
    return ", ".join(words)


def _first_token(time: TimeAccount) -> tuple[str, str]:
    """Returns the mean TTFT with the wait and without. A histogram measures the first, and a log the second."""
    if time.queued_s is None and time.felt_ttft_s is not None:
        return f"≥{duration(time.felt_ttft_s, time.cache_save_is_estimate)}", duration(time.server_ttft_s)
    return duration(time.felt_ttft_s, time.wait_is_estimate), duration(time.server_ttft_s, not time.wait_is_estimate)


def _first_token_sentence(time: TimeAccount) -> Iterator[Block]:
    waits = ["the queue"] if time.queued_s else []
    if time.held_ttft_s:
        waits += [one.short_label for one in catalogue.BESIDE_BUSY if one.is_shown_in(time)]
    if waits and time.felt_ttft_s is not None:
        felt, own = _first_token(time)
        yield Sentence(f"Clients felt a mean TTFT of {felt}; without {' and '.join(waits)} it was {own}.")


def _holdup(time: TimeAccount, holdup: Holdup) -> str:
    return _seconds(holdup.read(time), holdup.is_estimate_in(time))


def _title(time: TimeAccount) -> str:
    return f"{_TITLE}{_PERIODS.get(time.period or '', '')}, summed over requests"


def blocks(time: TimeAccount) -> Iterator[Block]:
    """Yields the account of one launch, or of like ones together."""
    beside = [holdup for holdup in catalogue.BESIDE_BUSY if holdup.is_shown_in(time)]
    if not (time.busy_s or time.decode_s or time.queued_s or beside):
        return
    rows = [[part.label.capitalize(), *_part(time, part), ""] for part in catalogue.TIME_PARTS]
    stalled = catalogue.STALLED
    if stalled.is_shown_in(time):
        rows.insert(1, [stalled.label.capitalize(), _holdup(time, stalled), stalled.share_text(time), _STALLED])
    rows.append([catalogue.BUSY.label.capitalize(), _busy(time), "", ""])
    rows.append([catalogue.QUEUED.label.capitalize(), _queued(time), "", _queue_words(time)])
    rows += [[holdup.label.capitalize(), _holdup(time, holdup), "", ""] for holdup in beside]
    yield Table(_title(time), (), rows)
    yield from _first_token_sentence(time)


def _cell(time: TimeAccount, part: TimePart) -> str:
    seconds, share = _part(time, part)
    return seconds if share == UNKNOWN else f"{seconds} {share:>4}"


def _cells(time: TimeAccount, holdups: Sequence[Holdup]) -> list[str]:
    parts = (_cell(time, part) for part in catalogue.TIME_PARTS)
    return [_busy(time), *parts, *(_holdup(time, holdup) for holdup in holdups), _queued(time)]


def blocks_by_setup(setups: Sequence[tuple[str, str, TimeAccount]], whole: TimeAccount) -> Iterator[Block]:
    """Yields a row for each setup, given as its launches' numbers, its label and its account, and one for their sum."""
    holdups = [one for one in catalogue.HOLDUPS if any(one.is_shown_in(time) for _, _, time in setups)]
    rows = [[numbers, label, *_cells(time, holdups), _first_token(time)[0]] for numbers, label, time in setups]
    rows.append(["all", "", *_cells(whole, holdups), ""])
    columns = catalogue.BUSY, *catalogue.TIME_PARTS, *holdups, catalogue.QUEUED, catalogue.FELT_TTFT
    header = ["launch", "", *(figure.heading for figure in columns)]
    yield Table(_title(whole), header, rows, text_columns=2)
    for numbers, _, time in setups:
        if time.queued_s and (words := _queue_words(time)):
            yield Sentence(f"The queue of launch {numbers}: {words}.", "note")
