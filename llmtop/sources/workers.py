"""Daemon threads for blocking calls. They are used again, since starting one costs about as much as a poll."""

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue

# More than this are needed only in a burst, or while calls hang.
_MOST_IDLE = 8
# Each waiting thread's inbox.
_idle: list[SimpleQueue[Callable[[], None]]] = []
if hasattr(os, "register_at_fork"):
    # A forked process has none of its parent's threads.
    os.register_at_fork(after_in_child=_idle.clear)


def _work(inbox: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        inbox.get()()
        if len(_idle) >= _MOST_IDLE:
            return
        _idle.append(inbox)


def start(call: Callable[[], None]) -> None:
    """Runs the call on a thread of its own, so that it never waits behind one that hangs."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_work, args=(inbox,), daemon=True).start()
    inbox.put(call)
