"""The time account, as a report's tables on where the time went."""

from collections.abc import Iterator, Sequence

from llmtop.figures import catalogue
from llmtop.figures.catalogue import Holdup, TimePart
from llmtop.figures.time_account import TimeAccount
from llmtop.reports.document import Block, Sentence, Table
from llmtop.units import UNKNOWN, duration, listed, percent

_TITLE = "Where the time went"
_PERIODS = {"watched": " while watched", "since start": " since the server started"}
_STALLED = "behind other requests' prompts"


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
    return _seconds(part.read(time), part.is_estimate_in(time)), part.share_text(time)


def _has_queue(time: TimeAccount) -> bool:
    return not time.is_trifle(time.queued_s)


def _queued(time: TimeAccount) -> str:
    return _seconds(time.queued_s, time.wait_is_estimate)


def _queue_words(time: TimeAccount) -> str:
    if time.queued_share is None:
        return ""
    share = f"{percent(time.queued_share, time.wait_is_estimate)} of the requests' time"
    # A log's busy time may reach back to before the polls began.
    return f"{share}, in {duration(time.queue_watched_s)} watched" if time.queue_source == "polls" else share


def _first_token(time: TimeAccount) -> tuple[str, str]:
    """Returns the mean TTFT with the wait and without. A histogram measures the first, and a log the second."""
    if time.queued_s is None and time.felt_ttft_s is not None:
        return f"≥{duration(time.felt_ttft_s, time.cache_save_is_estimate)}", duration(time.server_ttft_s)
    return duration(time.felt_ttft_s, time.wait_is_estimate), duration(time.server_ttft_s, not time.wait_is_estimate)


def _first_token_sentence(time: TimeAccount) -> Iterator[Block]:
    waits = ["the queue"] if _has_queue(time) else []
    if time.held_ttft_s:
        waits += [one.short_label for one in catalogue.BESIDE_BUSY if one.is_shown_in(time)]
    if waits and time.felt_ttft_s is not None:
        whole, own = _first_token(time)
        yield Sentence(f"A first token took {whole} on average, or {own} without {listed(waits)}.")


def _holdup(time: TimeAccount, holdup: Holdup) -> str:
    return _seconds(holdup.read(time), holdup.is_estimate_in(time))


def _title(time: TimeAccount) -> str:
    return _TITLE + _PERIODS.get(time.period or "", "")


def blocks(time: TimeAccount, where: str = "") -> Iterator[Block]:
    """Yields the account of one launch, or of those that `where` names."""
    beside = [holdup for holdup in catalogue.BESIDE_BUSY if holdup.is_shown_in(time)]
    if not (time.busy_s or time.decode_s or _has_queue(time) or beside):
        return
    parts = catalogue.parts_of_busy(is_split=bool(time.prefill_repeated_s))
    rows = [[part.label.capitalize(), *_part(time, part), ""] for part in parts]
    stalled = catalogue.STALLED
    if stalled.is_shown_in(time):
        rows.insert(1, [f"  {stalled.label}", _holdup(time, stalled), stalled.share_text(time), _STALLED])
    if time.busy_s is not None:
        rows.append([catalogue.BUSY.label.capitalize(), _busy(time), "", "summed over requests"])
    waits = [[catalogue.QUEUED.label, _queued(time), "", _queue_words(time)]] if _has_queue(time) else []
    waits += [[holdup.label, _holdup(time, holdup), "", ""] for holdup in beside]
    # They come on top of the busy time.
    rows += [[label.capitalize() if time.busy_s is None else f"+ {label}", *cells] for label, *cells in waits]
    yield Table(_title(time) + where, (), rows)
    yield from _first_token_sentence(time)


def table_by_launch(accounts: Sequence[tuple[str, TimeAccount]], whole: TimeAccount) -> Table:
    """Returns a row for each account, which comes with its launches' numbers."""
    times = [time for _, time in accounts]
    parts = catalogue.parts_of_busy(is_split=bool(whole.prefill_repeated_s))
    holdups = [one for one in catalogue.HOLDUPS if any(map(one.is_shown_in, times))]
    has_queue = any(map(_has_queue, times))
    rows = [
        [
            numbers,
            _busy(time),
            *(part.share_text(time) for part in parts),
            *(_holdup(time, holdup) for holdup in holdups),
            _queued(time) if has_queue else "",
            _first_token(time)[0] if has_queue else "",
        ]
        for numbers, time in accounts
    ]
    columns = catalogue.BUSY, *parts, *holdups, catalogue.QUEUED, catalogue.FELT_TTFT
    return Table(f"{_title(whole)}, by launch", ["launch", *(figure.heading for figure in columns)], rows)
