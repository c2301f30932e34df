"""Cuts a made-up world into watches, in a row or at once, and feeds them through the real history."""

from typing import NamedTuple

from llmtop import records as rec
from llmtop.history.preamble import subject_of
from llmtop_parsers import events as ev
from llmtop_parsers.messages import WRITTEN_BY
from tests.history.support import Watch
from tests.support.lagging import EPOCH, records_of


class Plan(NamedTuple):
    """One watch. Its times are the world's."""

    start: float
    end: float
    sources: frozenset[str]
    # How many of the log's last entries are left as it begins. With None, all are.
    kept_entries: int | None = None
    # It counts only from its own start, as `record -- COMMAND` does.
    counts_from_start: bool = False
    is_killed: bool = False


def random_plans(rng, world, mixes):
    """Two to four watches, each with one of these mixes of sources."""
    length = max(job.end for life in world.lives for job in life.jobs) + world.lag + 5
    plans = []
    for _ in range(rng.randint(2, 4)):
        start = rng.uniform(0, length)
        plan = Plan(start, start + rng.uniform(3, length / 2 + 3), frozenset(rng.choice(mixes)))
        if rng.random() < 0.25:
            plan = plan._replace(counts_from_start=True)
        elif rng.random() < 0.4:
            plan = plan._replace(kept_entries=rng.randint(1, 40))
        plans.append(plan._replace(is_killed=rng.random() < 0.15))
    return sorted(plans, key=lambda plan: plan.start)


def _of_last_process(entries):
    starts = (index for index, entry in enumerate(entries) if entry.event == ev.Lifecycle("restarted"))
    return entries[max(starts, default=-1) + 1 :]


def _past(plan, entries, now):
    """What the watch reads of the lines that were written before it began."""
    # The parser names each server's engine, wherever its lines begin.
    named = {entry.child: entry._replace(time=None) for entry in entries if entry.text.startswith(WRITTEN_BY)}
    entries = [entry for entry in entries if not entry.text.startswith(WRITTEN_BY)]
    if plan.kept_entries is not None and len(entries) > plan.kept_entries:
        # Trimming touches the file, so its last line seems to have been written just now.
        late_by = now - entries[-1].time
        entries = [entry._replace(time=entry.time + late_by) for entry in entries[-plan.kept_entries :]]
    if plan.counts_from_start:
        entries = [entry for entry in _of_last_process(entries) if type(entry.event) in ev.ABOUT_THE_SERVER]
    return (*named.values(), *entries)


def records_of_watch(world, plan):
    """The records that a monitor would make in this watch."""
    start = EPOCH + plan.start
    whole = records_of(world._replace(sources=set(plan.sources)))
    earlier = [record for record in whole if record.time < start]
    later = [record for record in whole if start <= record.time <= EPOCH + plan.end]
    states = {
        subject_of(one): one._replace(time=start) for one in earlier if isinstance(one, rec.Status | rec.Placement)
    }
    logs = [one for one in states.values() if isinstance(one, rec.Status) and one.source == "log"]
    opening = [log._replace(state="loading") for log in logs]
    opening += [one for one in states.values() if one not in logs]
    for log in logs:
        held = (one for one in earlier if isinstance(one, rec.LogEntries) and one.group == log.group)
        if entries := _past(plan, [entry for one in held for entry in one.entries], start):
            opening.append(rec.LogEntries(start, log.group, entries))
        opening.append(log)
    if plan.counts_from_start:
        # The count begins once the routes have been asked for the first time.
        asked_at = next((one.time for one in later if isinstance(one, rec.Reply)), start)
        begins_at = asked_at if any(getattr(one, "state", "") == "ok" for one in opening if one not in logs) else start
        later.insert(sum(one.time <= begins_at for one in later), rec.Begin(begins_at))
    return [*opening, *later]


def keep_watches(world, plans):
    """Feeds the watches to the history as time passes, and returns the records of each."""
    each = [records_of_watch(world, plan) for plan in plans]
    watches = [Watch(has_log=False) for _ in plans]
    steps = [(record.time, number, record) for number, records in enumerate(each) for record in records]
    steps += [(EPOCH + plan.end, number, None) for number, plan in enumerate(plans)]
    for _, number, record in sorted(steps, key=lambda step: step[0]):
        watch = watches[number]
        if record is not None:
            watch.send(record)
            if isinstance(record, rec.Tick):
                watch.wait_for_disk()
        elif plans[number].is_killed:
            watch.kill()
        else:
            watch.close()
    return each
