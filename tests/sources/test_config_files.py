"""llama.cpp's config.ini files, read for a stand-in process."""

import os
import shutil
import subprocess
import time

import psutil
import pytest

from llmtop.sources import config_files
from tests.support.tools import wait_for


@pytest.fixture
def command_line(tmp_path, monkeypatch):
    """The stand-in is a copy of the shell, with the files' name appended for a build that reads them."""
    monkeypatch.setattr(config_files, "_SYSTEM_FOLDER", tmp_path / "etc")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))
    files = {
        "etc": "ubatch-size = 64\nbatch-size = 512\nthreads = 3",
        "user": "batch-size = 1024\nsleep-idle-seconds = 5",
    }
    for folder, text in files.items():
        (tmp_path / folder / "llama.cpp").mkdir(parents=True)
        (tmp_path / folder / "llama.cpp/config.ini").write_text(f"[*]\n{text}\n", "utf-8-sig", newline="\r\n")

    def of(*, reads_config):
        program = tmp_path / "llama-server"
        shutil.copy("/bin/sh", program)
        if reads_config:
            program.write_bytes(program.read_bytes() + b"config.ini")
        with subprocess.Popen([program, "-c", "read line", "sh", "-t", "2"], stdin=subprocess.PIPE) as started:
            process = psutil.Process(started.pid)
            wait_for(process.environ)
            return config_files.command_line_of(process, "llama.cpp")

    return of


def test_the_command_line_wins_over_the_users_file_and_that_over_the_systems(command_line, tmp_path):
    for path in tmp_path.glob("*/llama.cpp/config.ini"):
        os.utime(path, (1e9, 1e9))
    launch = command_line(reads_config=True)
    assert launch.sleeps
    assert dict(launch.settings).items() >= {"--ubatch-size": "64", "--batch-size": "1024", "--threads": "2"}.items()


def test_a_build_that_ignores_the_files_gets_nothing_from_them(command_line):
    launch = command_line(reads_config=False)
    assert not launch.sleeps and "--ubatch-size" not in dict(launch.settings)


def test_a_file_edited_since_the_start_gives_no_setting_but_lets_the_server_sleep(command_line, tmp_path):
    os.utime(tmp_path / "etc/llama.cpp/config.ini", (time.time() + 60,) * 2)
    launch = command_line(reads_config=True)
    assert launch.sleeps and "--ubatch-size" not in dict(launch.settings)
