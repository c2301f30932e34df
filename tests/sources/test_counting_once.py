"""A log that is copied, appended to again or kept through unloads gives each request once."""

import asyncio
import json
import sys

import aiofiles
import pytest

from llmtop.records import LogEntries
from llmtop.sources.http.swap_history import lines_after
from llmtop.sources.hub import Hub
from llmtop.sources.logs.feed import LogFeed
from llmtop.sources.logs.file import POLL_S, LogFile
from llmtop.sources.logs.tail import Tail
from llmtop_parsers import events as ev
from tests.sources.test_engines import SWAP_MODELS, running
from tests.sources.test_log_sources import request
from tests.support.logs import capture_text
from tests.support.stand_in import llama_routes
from tests.support.tools import llmtop, until


def events_in(records, kind):
    entries = [entry for record in records if isinstance(record, LogEntries) for entry in record.entries]
    return [entry.event for entry in entries if isinstance(entry.event, kind)]


async def write_then_rename(log, text):
    log.with_suffix(".tmp").write_text(text)
    log.with_suffix(".tmp").replace(log)


async def write_over_slowly(log, text):
    with log.open("w") as file:
        file.write(text[: len(text) // 4])
        file.flush()
        await asyncio.sleep(2 * POLL_S)
        file.write(text[len(text) // 4 :])


@pytest.mark.parametrize("copy", [write_then_rename, write_over_slowly])
async def test_a_log_that_is_replaced_by_a_longer_copy_counts_once(tmp_path, copy):
    log = tmp_path / "server.log"
    whole = "".join(map(request, range(20)))
    log.write_text(whole[: len(whole) // 4])
    records = []
    feed = LogFeed(Hub(records.append), "rig")
    follower = asyncio.create_task(LogFile(feed, [log]).follow(written_now=True))
    await feed.caught_up.wait()
    # Each copy but the last ends in the middle of a line.
    for size, last_task in ((len(whole) // 2, 8), (len(whole) * 3 // 4, 13), (len(whole), 19)):
        await copy(log, whole[:size])
        await until(lambda task=last_task: any(one.task == task for one in events_in(records, ev.DecodeTiming)))
    follower.cancel()
    await asyncio.gather(follower, return_exceptions=True)
    assert [(one.task, one.tokens) for one in events_in(records, ev.DecodeTiming)] == [(n, 200) for n in range(20)]


async def past_of(text, **options):
    async def batches():
        lines = text.splitlines()
        for start in range(0, len(lines), 50):
            yield lines[start : start + 50]

    records = []
    await LogFeed(Hub(records.append), "rig", **options).read_history(batches, 1e9)
    return records


@pytest.mark.parametrize("capture", ["b5649-draft-mixed", "b8646-draft-mixed", "b9222-mtp-mixed", "2026-12-router"])
async def test_of_a_log_that_three_processes_wrote_only_the_last_is_read(capture):
    text = capture_text(capture)
    kinds = ev.DecodeTiming | ev.Lifecycle | ev.ChildStarted
    once = events_in(await past_of(text), kinds)
    assert once and events_in(await past_of(text * 3, last_process_only=True), kinds) == once


async def test_a_server_that_has_stopped_says_nothing_when_counting_from_now():
    boot = "main: loading model\nsrv    load_model: loading model 'old.gguf'\n"
    assert events_in(await past_of(boot, past_requests=False), ev.Lifecycle)
    assert (
        await past_of(boot + "srv    operator(): operator(): cleaning up before exit...\n", past_requests=False) == []
    )


@pytest.mark.parametrize(
    ("now", "new"),
    [
        (["one", "two", "one", "two", "three"], ["one", "two", "three"]),
        (["wo", "three"], ["three"]),
        (["three"], ["three"]),
        ([], []),
    ],
)
def test_what_a_history_of_fixed_size_has_gained(now, new):
    assert lines_after(["one", "two"], now) == new


@pytest.mark.parametrize(("listed", "delay"), [(True, 0), (False, 0), (True, 1.5)])
def test_llama_swaps_history_of_an_unloaded_model_is_not_counted(stand_in, tmp_path, listed, delay):
    boot = "0.00.008.442 I srv          main: loading model\n"
    earlier = boot + "".join(map(request, range(4)))
    loaded = tmp_path / "loaded"

    def stream(handler):
        swap.closing.wait(0 if loaded.exists() else delay)
        handler.send_response(200)
        handler.end_headers()
        handler.wfile.write((earlier + boot + request(1) if loaded.exists() else earlier).encode())
        swap.closing.wait(30)

    backend = stand_in(llama_routes())
    models = SWAP_MODELS if listed else {"object": "list", "data": [{"id": "other", "owned_by": "llama-swap"}]}
    swap = stand_in({"/v1/models": models, "/logs/stream/big": stream})
    swap.routes["/running"] = lambda _: running(big=backend.url) if loaded.exists() else running()
    command = (sys.executable, "-c", f"import time; open({str(loaded)!r}, 'w'); time.sleep(2)")
    done = llmtop("record", swap.url, "-o", tmp_path / "run.gz", "--format", "json", "--", *command)
    (server,) = json.loads(done.stdout)["servers"]
    assert (server["totals"]["completed"], server["totals"]["generated_tokens"]) == (1, 200)


@pytest.mark.parametrize("looks_between", [0, 1, 5])
async def test_lines_that_are_written_into_the_hole_that_the_last_process_left_are_read(tmp_path, looks_between):
    log = tmp_path / "server.log"
    lines = []

    async def look():
        lines.extend([line async for batch in tail.read() for line in batch])

    with log.open("wb", buffering=0) as old:
        old.write(b"old\n" * 20_000)
        async with aiofiles.open(log, "rb", buffering=0) as file:
            tail = Tail(file)
            await look()
            with log.open("wb", buffering=0) as new:
                new.write(b"load\n")
                old.write(b"exit\n")
                for _ in range(looks_between):
                    await look()
                for number in range(3):
                    new.write(b"request %d\n" % number)
                    for _ in range(3):
                        await look()
    assert [line for line in lines if line not in ("old", "exit")] == ["load", "request 0", "request 1", "request 2"]
    assert lines.count("exit") <= 1
