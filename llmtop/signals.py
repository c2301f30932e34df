"""The signals that ask a command to stop, on every platform."""

import asyncio
import contextlib
import signal
from collections.abc import Callable, Iterator


def _stop_signals() -> list[signal.Signals]:
    # SIGHUP is POSIX's, and SIGBREAK, from Ctrl-Break, is Windows'.
    present = [one for one in signal.Signals if one.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]
    # nohup works by starting us with SIGHUP ignored.
    return [one for one in present if one.name != "SIGHUP" or signal.getsignal(one) != signal.SIG_IGN]


@contextlib.contextmanager
def on_stop_signal(handle: Callable[[int], object]) -> Iterator[None]:
    """Calls `handle` on the running loop, with the signal's number. The loop's own way is missing on Windows."""
    loop = asyncio.get_running_loop()
    with contextlib.ExitStack() as stack:
        for one in _stop_signals():
            previous = signal.signal(one, lambda number, _: loop.call_soon_threadsafe(handle, number))
            stack.callback(signal.signal, one, previous)
        yield
