"""The releases that are pinned. Each has a folder of what it offered, wrote and printed."""

import json

from tests.support.tools import REPOSITORY

FOLDERS = {folder.name: folder for folder in sorted((REPOSITORY / "tests/data/released").iterdir())}
FIRST = "0d6cf57"


def having(name):
    """The releases that left such a file."""
    return [release for release, folder in FOLDERS.items() if (folder / name).exists()]


def pinned(release, name):
    return json.loads((FOLDERS[release] / name).read_text())


def offered(release, kind):
    """`kind` is "flags", "metrics" or "python"."""
    return pinned(release, "offered.json")[kind]
