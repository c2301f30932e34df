"""A replay opens before the recording is read, and a seek gives what playing from the start does."""

import asyncio
import copy
import errno
import pickle
import random
from collections import deque

import pytest

from llmtop.playback import seek_index, spool
from llmtop.playback.demo import DEMO
from llmtop.playback.replay import ReplayPlayback
from llmtop.recording import Recording
from llmtop.reports.report import summarise
from llmtop.run import Run
from llmtop.snapshot import snapshot_of
from tests.support.damage import SAMPLE_RECORDING
from tests.support.logs import new_run
from tests.support.recordings import simulated_records, write_recording


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return write_recording(tmp_path_factory.mktemp("seeking") / "run.gz", simulated_records(DEMO, 240))


@pytest.fixture
def small_steps(monkeypatch):
    monkeypatch.setattr(spool, "_MAX_IN_MEMORY_BYTES", 50_000)
    monkeypatch.setattr(seek_index, "_MIN_WORK_S", 0.0)
    monkeypatch.setattr(ReplayPlayback, "_SLICE_S", 0.001)


def contents(value):
    """Comparable by value, which some parts of a snapshot are not."""
    if isinstance(value, list | tuple | deque):
        return [contents(item) for item in value]
    if isinstance(value, dict):
        return contents(list(value.items()))
    if type(value).__module__.startswith("llmtop"):
        return contents(value.__getstate__())
    return value


def state_of(run):
    return summarise(run, 0, []), contents(snapshot_of(run))


def played_to(path, moment):
    run = new_run()
    for record in Recording(path).records():
        if record.time > moment:
            return run
        run.apply(record)
    run.finish()
    return run


@pytest.mark.parametrize("is_real", [False, True])
async def test_a_seek_equals_playing_from_the_start(demo, small_steps, is_real):
    path = SAMPLE_RECORDING if is_real else demo
    replay = ReplayPlayback(Recording(path), new_run)
    await replay.read_all()
    rng = random.Random(1)
    moments = [rng.uniform(replay.start, replay.end) for _ in range(4)]
    for moment in (replay.end, *moments, replay.start, replay.end):
        replay.seek(moment)
        await replay.catch_up()
        assert state_of(replay.run) == state_of(played_to(path, moment))


async def test_a_step_back_does_not_play_from_the_start(demo, small_steps, monkeypatch):
    replay = ReplayPlayback(Recording(demo), new_run)
    await replay.read_all()
    replay.seek(replay.end)
    await replay.catch_up()
    applied = []
    monkeypatch.setattr(Run, "apply", lambda _, record: applied.append(record.time))
    replay.seek(replay.end - 10)
    await replay.catch_up()
    assert all(time > replay.start + 30 for time in applied)


async def test_the_first_frame_and_j_do_not_wait_for_the_whole_recording(demo, small_steps):
    whole = ReplayPlayback(Recording(demo), new_run)
    await whole.read_all()
    assert whole.seek_next_finding()
    replay = ReplayPlayback(Recording(demo), new_run)
    replay.playing = False
    playing = asyncio.create_task(replay.play())
    while not replay.run.version:
        await asyncio.sleep(0)
    assert "/ ≥0:0" in replay.badge
    assert replay.seek_next_finding() and "searching" in replay.badge
    while "searching" in replay.badge or "≥" in replay.badge:
        await asyncio.sleep(0.01)
    playing.cancel()
    assert replay.position == whole.position > replay.start
    assert replay.badge.endswith("/ 4:00")


async def test_a_full_temporary_folder_ends_the_replay_early_and_says_so(demo, small_steps, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    replay = ReplayPlayback(Recording(demo), new_run)
    monkeypatch.setattr(spool, "write_all", refuse)
    await replay.read_all()
    (notice,) = replay.notices
    assert "ends early" in notice and "No space left" in notice
    replay.seek(replay.end)
    await replay.catch_up()
    assert replay.start <= replay.end < replay.start + 240 and replay.run.version


@pytest.mark.parametrize("copy_of", [copy.deepcopy, lambda run: pickle.loads(pickle.dumps(run))])
def test_a_copy_of_a_run_goes_on_alike_and_leaves_the_original_alone(copy_of):
    records = list(simulated_records(DEMO, 240))
    half = len(records) // 2
    run = new_run()
    for record in records[:half]:
        run.apply(record)
    assert run.session.gpus and run.tracker.findings() and run.session.servers[0].requests
    before = state_of(run)
    twin = copy_of(run)
    for record in records[half:]:
        twin.apply(record)
    assert state_of(run) == before
    for record in records[half:]:
        run.apply(record)
    assert state_of(twin) == state_of(run) != before
