"""A Windows Python under Wine, in a prefix of its own."""

import os
import select
import shutil
import subprocess

from tests.support.llama import PROGRAMS
from tests.support.tools import REPOSITORY

PYTHON = PROGRAMS / "windows-python/python.exe"
PACKAGES = PROGRAMS / "windows-packages"
_IMPORT_PATH = (PACKAGES, REPOSITORY, REPOSITORY / "parsers", REPOSITORY / "widgets", REPOSITORY / "compat")
# Without these, a new prefix fetches Mono and Gecko, and writes to the user's desktop menus.
_DISABLED_LIBRARIES = "mscoree,mshtml,winemenubuilder.exe="
_TIMEOUT_S = 120


def is_installed():
    return bool(shutil.which("wine")) and PYTHON.exists() and PACKAGES.exists()


def windows_path(path):
    return "Z:" + str(path.resolve()).replace("/", "\\")


class Wine:
    """Its server stays up between commands, and ends every Windows process when it is closed."""

    def __init__(self, folder):
        self.prefix = folder / "prefix"
        self.prefix.mkdir()
        self._keeper = None
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "WINEPREFIX": str(self.prefix),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": _DISABLED_LIBRARIES,
            "PYTHONPATH": ";".join(map(windows_path, _IMPORT_PATH)),
        }

    def start(self):
        """Wine boots again whenever it has had no process. This one waits for as long as the tests live."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._keeper = subprocess.Popen(["wine", PYTHON, "-uc", "print(); input()"], env=self.environment, **pipes)
        assert select.select([self._keeper.stdout], [], [], _TIMEOUT_S)[0], "Wine did not start in time"
        assert self._keeper.stdout.readline(), "the Windows Python did not start"

    def python(self, *arguments, input=b"", cwd=None):
        """All three streams are pipes: under Wine, Python does not start on a Unix file."""
        command = ["wine", PYTHON, *map(str, arguments)]
        done = subprocess.run(
            command, input=input, capture_output=True, env=self.environment, cwd=cwd, timeout=_TIMEOUT_S
        )
        done.stdout = done.stdout.decode()
        done.stderr = done.stderr.decode(errors="replace")
        return done

    def close(self):
        for action in ("--kill", "--wait"):
            subprocess.run(["wineserver", action], env=self.environment, timeout=_TIMEOUT_S)
        if self._keeper:
            self._keeper.communicate(timeout=_TIMEOUT_S)
        shutil.rmtree(self.prefix)
