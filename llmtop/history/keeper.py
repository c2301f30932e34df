"""Keeps a live run in the history. This is the event loop's side, which only collects; a thread does the writing."""

import gzip
import queue
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import cached_property, partial
from typing import TYPE_CHECKING, BinaryIO

from llmtop.errors import UserError
from llmtop.history.entry import Sighting, is_watched
from llmtop.records import LogEntries, Mark, Record, Status, Tick, Trial
from llmtop.run import Run

if TYPE_CHECKING:
    from llmtop.history.sightings import Sighter
    from llmtop.history.writer import Writer

# Until then the processor is left to the screen's first frame.
_START_DELAY_S = 1.0
_BATCH_ENTRIES = 5000
# Summing up a launch takes at most this share of the time, within these bounds.
_SUMMARY_SHARE = 0.0002
_SUMMARY_EVERY_S = 60.0
_SUMMARY_AT_LEAST_EVERY_S = 600.0
# After a launch begins to work or ends, its last lines get this long to arrive.
_SETTLE_S = 2.0
_SUMMARIES_A_TICK = 20
# The model keeps only its last requests, so a long log's launches are summed up as they pass.
_REQUESTS_BETWEEN_SUMMARIES = 1000
_IDLE_AFTER_S = 30.0
# An hour's batches. More can wait only if the disk hangs.
_MAX_WAITING_JOBS = 3600
_DISK_TIMEOUT_S = 15.0


class Keeper:
    """Collects a live run's records and summaries for the history's writer.

    Call `keep` with each record once the run has taken it. `on_notice` may be called from any thread.
    """

    def __init__(self, run: Run, limit_bytes: int, on_notice: Callable[[str], None] | None = None) -> None:
        # The ids of this run's launches in the index.
        self.ids: set[int] = set()
        self._run = run
        self._session = run.session
        self._limit_bytes = limit_bytes
        self._on_notice = on_notice
        self._notices: dict[str, str] = {}
        self._starts_at = time.monotonic() + _START_DELAY_S
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="history", daemon=True)
        self._has_given_up = False
        # `save_to` takes the batch from another thread.
        self._batch_lock = threading.Lock()
        self._batch: list[Record] = []
        self._batch_entries = 0
        self._part_number = 0
        self._is_live = False
        self._summary_at = 0.0
        self._launches: list[tuple[int, int]] = []
        self._awaits_work = True
        self._requests_summed = 0
        self._past: list[Sighting] = []

    @property
    def notices(self) -> list[str]:
        return list(self._notices.values())

    def keep(self, record: Record) -> None:
        if self._has_given_up:
            return
        with self._batch_lock:
            self._batch.append(record)
        if isinstance(record, Tick):
            self._tick(record.time)
        elif isinstance(record, LogEntries):
            self._batch_entries += len(record.entries)
            if self._batch_entries > _BATCH_ENTRIES:
                self._pass_through_log(record.time)
        elif isinstance(record, Mark | Trial) or (isinstance(record, Status) and record.state in ("down", "ended")):
            self._summary_at = min(self._summary_at, record.time + _SETTLE_S)

    def save_to(self, file: BinaryIO) -> None:
        """Writes the run so far as one recording. It blocks, and may be called from any thread."""
        from llmtop.recording import END_LINE, header_line

        lines: Future[Iterable[bytes]] = Future()

        def fetch() -> None:
            try:
                lines.set_result(self._writer.lines_so_far())
            except (UserError, OSError) as error:
                lines.set_exception(error)

        self._hand_over()
        self._jobs.put(fetch)
        try:
            found = lines.result(_DISK_TIMEOUT_S)
        except TimeoutError:
            raise UserError("nothing was saved, since the history's disk does not answer") from None
        with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file) as packed:
            packed.write(header_line())
            # The last line may be one that is being written.
            packed.writelines(line for line in found if line != END_LINE and line.endswith(b"\n"))
            packed.write(END_LINE)

    def close(self) -> None:
        if not self._has_given_up and self._check_live():
            self._session.finish()
            self._hand_over()
            # Even with no new work, the index should learn how long each was watched.
            self._sighter.forget_current()
            self._summarise(None)
            self._jobs.put(self._writer.close)
            self._jobs.put(None)
            self._thread.join(_DISK_TIMEOUT_S)
            if self._thread.is_alive():
                self._tell("disk", "The history's disk does not answer, so the end of this run may be missing.")
        self._jobs.put(None)

    def list_as_sweep(self, sighting_in: Callable[[str], Sighting]) -> None:
        """Makes one entry of the run's launches, once it is closed. `sighting_in` is given its last part. It blocks."""
        from llmtop.history.store import HistoryError, Store

        if not self.ids:
            return
        try:
            store = Store()
            if part := store.last_part(self._writer.run):
                store.add_sweep(sighting_in(part))
        except HistoryError as error:
            self._tell("index", f"The sweep's launches are listed one by one: {error}.")

    @cached_property
    def _writer(self) -> "Writer":
        from llmtop.history.writer import Writer

        self._thread.start()
        return Writer(self._limit_bytes, self._tell, self.ids)

    @cached_property
    def _sighter(self) -> "Sighter":
        from llmtop.history.sightings import Sighter

        return Sighter(self._run)

    def _work(self) -> None:
        while job := self._jobs.get():
            job()

    def _tell(self, topic: str, notice: str | None) -> None:
        if notice is None:
            self._notices.pop(topic, None)
        elif self._notices.get(topic) != notice:
            self._notices[topic] = notice
            if self._on_notice:
                self._on_notice(notice)

    def _hand_over(self, *, is_idle: bool = False) -> None:
        with self._batch_lock:
            self._jobs.put(partial(self._writer.write, self._batch, is_idle=is_idle))
            self._batch = []
            self._batch_entries = 0

    def _check_live(self) -> bool:
        """Starts writing to the disk once a server is seen at work, and returns whether it has.

        A saved log alone is not kept.
        """
        session = self._session
        if not self._is_live and session.live and (session.sweep or any(map(is_watched, session.servers))):
            self._is_live = True
            self._hand_over()
            self._jobs.put(self._writer.go_to_disk)
        return self._is_live

    def _tick(self, now: float) -> None:
        if time.monotonic() < self._starts_at:
            return
        if self._jobs.qsize() > _MAX_WAITING_JOBS:
            self._has_given_up = True
            self._tell("disk", "The history has stopped keeping this run: its disk does not answer.")
            return
        servers = self._session.by_key.values()
        worked_at = max((max(one.active_at or 0.0, one.host.worked_at) for one in servers), default=0.0)
        is_idle = now - worked_at > _IDLE_AFTER_S and not any(one.running for one in servers)
        self._hand_over(is_idle=is_idle)
        if self._check_live():
            self._schedule_summary(now)
            if now >= self._summary_at:
                self._summarise_in_time(now)
        self._roll_over_if_due(now)

    def _schedule_summary(self, now: float) -> None:
        """Brings the next summary forward when a launch begins, and after its first work."""
        servers = self._session.servers
        launches = [(one.launch.number, one.launches.of_log.number) for one in servers]
        is_due = launches != self._launches
        self._launches = launches
        self._awaits_work = self._awaits_work or is_due
        if self._awaits_work and any(one.launch.has_work for one in servers):
            self._awaits_work = False
            is_due = True
        if is_due:
            self._summary_at = min(self._summary_at, now + _SETTLE_S)

    def _summarise_in_time(self, now: float) -> None:
        began = time.thread_time()
        if self._summarise(_SUMMARIES_A_TICK):
            wait = (time.thread_time() - began) / _SUMMARY_SHARE
            self._summary_at = now + min(max(wait, _SUMMARY_EVERY_S), _SUMMARY_AT_LEAST_EVERY_S)

    def _summarise(self, most: int | None) -> bool:
        """Returns whether that was all."""
        watched = {key for key, server in self._session.by_key.items() if is_watched(server)}
        due = self._sighter.changed(lambda server, _: is_watched(server))
        ready = [one for one in self._past if one.entry.server in watched]
        self._past = [one for one in self._past if one.entry.server not in watched]
        if sightings := ready + self._sighter.sight(due[:most], self._part_name):
            self._jobs.put(partial(self._writer.index, sightings))
        return most is None or len(due) <= most

    def _pass_through_log(self, now: float) -> None:
        requests = sum(one.log_totals.requests for one in self._session.servers)
        if requests - self._requests_summed > _REQUESTS_BETWEEN_SUMMARIES:
            self._requests_summed = requests
            if any(len(one.launches) > 1 for one in self._session.servers):
                over = self._sighter.changed(lambda server, launch: server.launches.log_has_left(launch))
                self._past += self._sighter.sight(over, self._part_name)
        if time.monotonic() > self._starts_at:
            self._hand_over()
            self._roll_over_if_due(now)

    @property
    def _part_name(self) -> str:
        return self._writer.part_name(self._part_number)

    def _roll_over_if_due(self, now: float) -> None:
        if not self._writer.needs_new_part(self._part_number):
            return
        from llmtop.history.parts import launch_numbers

        if self._is_live:
            self._summarise(None)
        # A number is skipped where records were lost, so that no reader joins the parts around the gap.
        self._part_number += 2 if self._writer.is_broken else 1
        self._jobs.put(partial(self._writer.start_part, self._part_number, launch_numbers(self._session), now))
        # The launches that go on must come to point to the new part, or they would seem pruned with the old one.
        self._sighter.forget_current()
        self._summary_at = min(self._summary_at, now + _SETTLE_S)
