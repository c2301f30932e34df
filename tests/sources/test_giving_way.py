"""Blocking calls and long reads hold up neither one another nor the keys."""

import asyncio
import threading

from llmtop.sources import hub as hub_module
from llmtop.sources.hub import Hub, off_loop


async def test_a_call_never_waits_behind_one_that_hangs():
    await off_loop(int)
    release = threading.Event()
    hung = [off_loop(release.wait) for _ in range(12)]
    assert await asyncio.wait_for(off_loop(lambda: 7), 20) == 7
    release.set()
    assert await asyncio.gather(*hung) == [True] * 12


async def test_threads_are_used_again():
    threads = [await off_loop(threading.current_thread) for _ in range(50)]
    assert len(set(threads)) < 25 and all(thread.daemon for thread in threads)


async def test_a_key_that_is_held_down_leaves_a_long_read_half_of_the_time(monkeypatch):
    class Clock:
        now = 0.0
        waited = 0.0

        def monotonic(self):
            return self.now

        async def sleep(self, seconds):
            self.now += seconds
            self.waited += seconds

    hub = Hub(lambda record: None)
    clock = Clock()
    monkeypatch.setattr(hub_module, "time", clock)
    monkeypatch.setattr(hub_module, "asyncio", clock)
    await hub.give_way()
    assert not clock.waited
    while clock.now < 10:
        hub.note_input()
        await hub.give_way()
        clock.now += 0.01
    assert 4 < clock.waited <= 5.1
