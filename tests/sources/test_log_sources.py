"""Files, pipes, containers and units, under the running screen."""

import asyncio
import gzip
import os
import threading
import time
from datetime import UTC, datetime

import psutil
import pytest

from llmtop.sources.logs.stream import ClientLog
from llmtop.sources.spec import LogSpec
from tests.support.logs import log_of, request_lines, timed_anew
from tests.support.screen import watching
from tests.support.tools import llmtop, report, until


def request(task, tokens=200):
    return "\n".join(request_lines(task, 5.0 * task, tokens=tokens)) + "\n"


def append(path, text):
    with path.open("a") as file:
        file.write(text)


async def completed(screen, count):
    await screen.until(lambda: screen.totals.get("completed") == count)
    assert screen.totals["generated_tokens"] == 200 * count


async def test_a_file_is_followed_through_half_lines_truncation_rotation_and_deletion(tmp_path):
    log = tmp_path / "server.log"
    log.touch()
    async with watching(log) as screen:
        await screen.shows("Waiting for the server to write to its log")
        cut = request(1).index("200 tokens") + 2
        append(log, request(0) + request(1)[:cut])
        await completed(screen, 1)
        append(log, request(1)[cut:])
        await completed(screen, 2)

        # A restart that writes past our place before we look again, with the same task numbers.
        log.write_text("x\n" + timed_anew(request(0) + request(1)) + request(2))
        await completed(screen, 5)

        log.rename(tmp_path / "server.log.1")
        append(tmp_path / "server.log.1", request(3))
        log.write_text(request(4))
        await completed(screen, 7)

        with log.open("a") as writer:
            log.unlink()
            writer.write(request(5))
        await completed(screen, 8)
        await screen.shows("deleted")
        log.write_text(request(6))
        await completed(screen, 9)


async def test_a_log_that_becomes_unreadable_says_so_and_recovers(tmp_path):
    log = tmp_path / "server.log"
    log.write_text(request(0))
    async with watching(log, on_screen=False) as screen:
        await completed(screen, 1)
        log.unlink()
        log.symlink_to(log)
        await screen.shows("cannot read it", "headline")
        log.unlink()
        log.write_text(request(1))
        await completed(screen, 2)
        await screen.shows("No open findings", "headline")


async def test_a_saved_log_keeps_its_own_time_and_gets_no_gpu(tmp_path, gpu_state):
    gpu_state("capped-230w")
    log = tmp_path / "old.log"
    log.write_text(log_of(*[{}] * 30))
    os.utime(log, (1e9, 1e9))
    async with watching(log) as screen:
        await screen.shows("30 done")
        assert "log saved" in screen.panel("header") and "1:00" in screen.panel("timeline")
        assert screen.summary["gpus"] == [] and "230" not in screen.panel("gpu")


def test_rotated_files_are_read_oldest_first_as_one_server(tmp_path):
    (tmp_path / "s.log.2.gz").write_bytes(gzip.compress(request(0).encode()))
    (tmp_path / "s.log.1").write_text(request(1))
    (tmp_path / "s.log").write_text(request(2))
    (server,) = report(*sorted(tmp_path.glob("s.log*")))["servers"]
    assert [row["task"] for row in server["requests"]] == [0, 1, 2]


async def test_a_pipe_is_drained_while_the_screen_is_paused():
    read_end, write_end = os.pipe()
    async with watching("-", stdin=read_end) as screen:
        with os.fdopen(write_end, "w") as pipe:
            pipe.write(request(0))
            pipe.flush()
            await screen.shows("1 done")
            await screen.shows("log ●")
            await screen.press("space")
            writer = threading.Thread(target=pipe.write, args=("".join(map(request, range(1, 2000))),))
            writer.start()
            # This blocks the event loop too, and the writer must still get through.
            writer.join(20)
            assert not writer.is_alive()
        await completed(screen, 2000)
        assert "1 done" in screen.panel("requests")
        await screen.press("space")
        await screen.shows("2,000 done")


@pytest.mark.parametrize(
    ("source", "client", "needs"),
    [
        ("docker:llama", "docker", "logs --timestamps --follow llama"),
        ("journal:llama", "journalctl", "--unit=llama --all"),
    ],
)
async def test_a_client_is_attached_again_and_nothing_counts_twice(tmp_path, fake_command, source, client, needs):
    log, calls, stay = tmp_path / "out", tmp_path / "calls", tmp_path / "stay"

    def add(task):
        for line in request(task).splitlines():
            unit = "rig llama-server[9]: " * (client == "journalctl")
            append(log, f"{datetime.now(UTC).isoformat()} {unit}{line}\n")

    add(0)
    fake_command(client, f'echo "$@" >> {calls}; cat {log}; [ -e {stay} ] && exec sleep 60; exit 0')
    async with watching(source) as screen:
        await completed(screen, 1)
        await screen.shows("waiting for it to start again")
        add(1)
        await completed(screen, 2)
        stay.touch()
        await screen.until(lambda: any(child.name() == "sleep" for child in psutil.Process().children()))
        await completed(screen, 2)
    first, second, *_ = calls.read_text().splitlines()
    assert needs in first and "--since" in second
    await until(lambda: not any(child.name() == "sleep" for child in psutil.Process().children()), 2)


async def test_a_cancelled_client_is_gone_with_no_further_turn_of_the_loop(fake_command):
    fake_command("docker", "echo $$; exec sleep 60")
    batches = ClientLog(LogSpec("docker", ("llama",))).lines(follow=True)
    (pid,) = await anext(batches)
    reading = asyncio.ensure_future(anext(batches))
    await asyncio.sleep(0)
    reading.cancel()
    await asyncio.sleep(0)
    assert reading.cancelled() and not psutil.pid_exists(int(pid))


def test_doctor_names_the_group_that_a_client_needs(fake_command):
    fake_command("docker", "echo 'permission denied while trying to connect to the Docker daemon socket' >&2; exit 1")
    done = llmtop("doctor", "docker:llama")
    assert "usermod -aG docker" in done.stdout and done.returncode == 2


async def test_a_long_log_shows_its_end_first_and_its_history_behind_that(tmp_path):
    log, count = tmp_path / "server.log", 12_000
    log.write_text("".join(map(request, range(count - 1))) + request(count - 1, tokens=177))
    async with watching(log) as screen:
        await screen.shows(" 177 ", "requests")
        assert "Reading the log's history" in screen.panel("headline") and screen.totals["completed"] < count
        append(log, request(count, tokens=223))
        await screen.press("m", "a", "enter")
        await screen.shows(" 223 ", "requests")
        await screen.shows("No open findings", "headline", 60)
        append(log, request(count + 1))
        await completed(screen, count + 2)
        assert [mark.label for mark in screen.app.feed.run.session.marks] == ["a"]


@pytest.mark.parametrize("step", [3600, -3600])
async def test_a_stepped_wall_clock_moves_no_figure(step, tmp_path, monkeypatch):
    def stamped(task):
        lines = request_lines(task, 1.0 + task, seconds=0.5)
        return "".join(f"{datetime.fromtimestamp(time.time(), UTC).isoformat()} {line}\n" for line in lines)

    log, true_time = tmp_path / "server.log", time.time
    log.write_text(stamped(0))
    async with watching(log, on_screen=False) as screen:
        await completed(screen, 1)
        monkeypatch.setattr(time, "time", lambda: true_time() + step)
        for task in (1, 2, 3):
            append(log, stamped(task))
            await completed(screen, task + 1)
        server, summary = screen.app.feed.run.session.servers[0], screen.summary
    assert server.now - server.first_time < 60 and abs(server.now - true_time()) < 60
    assert summary["servers"][0]["overall"]["decode_tps"] == 400 and summary["findings"] == []
    assert summary["servers"][0]["notices"] == []
