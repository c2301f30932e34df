"""Feeds a run and its keeper as a monitor does, with made-up time."""

import threading

import llmtop as api
from llmtop import records as rec
from llmtop.history.keeper import Keeper
from llmtop.history.store import Store
from llmtop_parsers.log import LogParser
from tests.support.logs import new_run, request_lines, stamp

START = 1_790_000_000.0


def launch_lines(model, tokens, requests=3):
    lines = [
        f"{stamp(0.1)} I srv    load_model: loading model '/models/{model}.gguf'",
        f"{stamp(0.5)} I srv          main: model loaded",
    ]
    for task in range(requests):
        lines += request_lines(task, 1.0 + 5 * task, tokens=tokens, seconds=4 + task / 1000)
    return lines


def log_text(*launches):
    return "".join(f"{line}\n" for lines in launches for line in lines)


def listed():
    store = Store()
    store.recover()
    return [(entry.model, entry.totals["generated_tokens"]) for entry in store.launches()]


def tokens_in(name):
    (server,) = api.report(name)["servers"]
    return [(launch["model"], launch["totals"]["generated_tokens"]) for launch in server["launches"]]


def recordings():
    return sorted(Store().folder.recordings.glob("*.gz"))


class Watch:
    def __init__(self, limit_bytes=10**8, start=START, *, has_log=True):
        self.run = new_run()
        self.keeper = Keeper(self.run, limit_bytes)
        self.keeper._starts_at = 0.0
        self.now = start
        self._parser = LogParser()
        if has_log:
            self.send(rec.Status(self.now, "a", "", "log", "ok"))

    def send(self, *records):
        for record in records:
            self.run.apply(record)
            self.keeper.keep(record)

    def log(self, lines):
        entries = tuple(entry._replace(time=self.now) for entry in self._parser.feed(lines))
        self.send(rec.LogEntries(self.now, "a", entries))
        return self.tick()

    def read_past(self, lines):
        """Reads lines that were written before it began. The last is dated to a second ago."""
        entries = self._parser.feed(lines)
        shift = self.now - 1 - entries[-1].time
        past = tuple(entry._replace(time=None if entry.time is None else entry.time + shift) for entry in entries)
        status = rec.Status(self.now, "a", "", "log", "ok")
        self.send(status._replace(state="loading"), rec.LogEntries(self.now, "a", past), status)
        return self.tick()

    def tick(self, seconds=1):
        for _ in range(seconds):
            self.now += 1
            self.send(rec.Tick(self.now))
            self.wait_for_disk()
        return self

    def wait_for_disk(self):
        done = threading.Event()
        self.keeper._jobs.put(done.set)
        assert done.wait(20)
        for thread in threading.enumerate():
            if thread.name == "history recovery":
                thread.join()

    def close(self):
        self.keeper.close()
        return self

    def kill(self):
        """Ends as a killed llmtop does, but for the last second's records: nothing is summed up or closed."""
        keeper = self.keeper
        keeper._hand_over()
        writer = keeper._writer
        keeper._jobs.put(lambda: writer._part.close())
        keeper._jobs.put(lambda: writer._lock and writer._lock.release(is_indexed=False))
        keeper._jobs.put(None)
        keeper._thread.join()
        return self
