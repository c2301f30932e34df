"""Checks that run inside the Windows Python: python -m tests.support.windows_scenes NAME [ARGUMENT...]"""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

from llmtop.history.folder import Folder, part_name
from llmtop.history.store import Store
from llmtop.sources import discovery
from llmtop.sources.describing import describe
from tests.support.logs import request_lines
from tests.support.screen import watching
from tests.support.tools import wait_for


def _write_request(path, task):
    with path.open("a") as log:
        print(*request_lines(task, 10 * task), sep="\n", file=log)


async def screen_follows_a_rotated_log(url):
    log = Path("журнал.log")
    _write_request(log, 1)
    async with watching(url, log) as screen:
        await screen.until(lambda: screen.totals.get("completed") == 1)
        await screen.shows("tok/s")
        log.rename("old.log")
        _write_request(log, 2)
        await screen.until(lambda: screen.totals["completed"] == 2)
        log.rename("older.log")
        Path("older.log").unlink()
        _write_request(log, 3)
        await screen.until(lambda: screen.totals["completed"] == 3)
        assert screen.totals["generated_tokens"] == 600
        await screen.press("question_mark", "escape", "q")


def _copy_of_python(name):
    os.environ["PYTHONHOME"] = sys.prefix
    os.environ["PATH"] += f";{sys.prefix}"
    return str(Path(shutil.copy(sys.executable, name)).absolute())


def _name_from_command_line(process):
    """Wine 8 lacks the call by which psutil names a process."""
    return Path(process.cmdline()[0]).name


async def discovery_finds_ollamas_log_and_a_remote_pipe():
    psutil.Process.name = _name_from_command_line
    os.environ["LOCALAPPDATA"] = str(Path.cwd())
    log = Path("Ollama/server.log").absolute()
    log.parent.mkdir()
    Path("serve").write_text("open('Ollama/server.log', 'w').close(); input()")
    start_server = "import subprocess; subprocess.run(['ollama.exe', 'serve'])"
    _copy_of_python("ollama.exe")
    with subprocess.Popen([_copy_of_python("ollama app.exe"), "-c", start_server], stdin=subprocess.PIPE) as app:
        wait_for(log.exists)
        (server,) = discovery.find_servers(discovery.all_processes)
        assert (server.engine, server.log.names) == ("ollama", (str(log),))
        app.communicate(b"\n")
    with subprocess.Popen(["ollama.exe", "serve"], stdin=subprocess.PIPE) as by_hand:
        assert describe(psutil.Process(by_hand.pid), "ollama").log is None
        by_hand.communicate(b"\n")

    ask = (
        "import psutil, pathlib; from llmtop.sources import discovery as d;"
        "psutil.Process.name = lambda process: pathlib.Path(process.cmdline()[0]).name;"
        "print(d.is_piped_from_afar(d.all_processes))"
    )
    with subprocess.Popen([_copy_of_python("ssh.exe"), "-c", "input()"], stdin=subprocess.PIPE) as ssh:
        assert subprocess.check_output([sys.executable, "-c", ask], text=True).strip() == "True"
        assert not discovery.is_piped_from_afar(discovery.all_processes)
        ssh.communicate(b"\n")


async def history_is_pruned_and_rebuilt():
    folder = Folder(Path("history"))
    folder.create()
    parts = [folder.recordings / part_name("20260101-000000-0123abcd", number) for number in range(2)]
    for part in parts:
        part.write_bytes(b"x" * 100)
    with parts[0].open("rb"):
        folder.prune(0)
    assert [part.exists() for part in parts] == [True, False]
    parts[0].unlink()
    folder.index.write_bytes(b"not a database" * 100)
    store = Store(folder.path)
    assert store.launches() == []
    assert "rebuilt" in store.notices[0]


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](*sys.argv[2:]))
