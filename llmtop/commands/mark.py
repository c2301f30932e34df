"""llmtop mark

`record` gives its command a private folder. A mark is a file there, which `record` deletes once the mark is recorded.
Scripts call this between requests, so it imports nothing heavy.
"""

import os
import time
from argparse import Namespace
from pathlib import Path

from llmtop.errors import UserError

FOLDER_VARIABLE = "LLMTOP_MARKS"
SUFFIX = ".mark"
MAX_NAME_CHARS = 200

_TIMEOUT_S = 10.0
_POLL_S = 0.005


def _check_name(name: str) -> None:
    if not name:
        raise UserError("a mark's name cannot be empty")
    if len(name) > MAX_NAME_CHARS:
        raise UserError(f"a mark's name may have {MAX_NAME_CHARS} characters at most")


def _post(folder: Path, name: str) -> Path:
    """Drops a mark into `record`'s folder, and returns its file. That gets its suffix only when it is whole."""
    draft = folder / f"{time.time_ns()}-{os.getpid()}"
    try:
        draft.write_text(name, encoding="utf-8", errors="replace")
        return draft.rename(draft.with_suffix(SUFFIX))
    except FileNotFoundError:
        raise UserError("the recording that this script ran under has ended") from None
    except OSError as error:
        raise UserError(f"cannot reach llmtop record through {folder}: {error.strerror}") from None


def run(arguments: Namespace) -> int:
    name = arguments.name.strip()
    _check_name(name)
    folder = os.environ.get(FOLDER_VARIABLE)
    if not folder:
        raise UserError("mark works only in a script that is being recorded: llmtop record -o FILE -- ./script.sh")
    posted = _post(Path(folder), name)
    deadline = time.monotonic() + _TIMEOUT_S
    # Path.exists raises on Windows for a file that is just being deleted.
    while os.path.exists(posted):  # noqa: PTH110
        if time.monotonic() > deadline:
            posted.unlink(missing_ok=True)
            raise UserError(f"llmtop record did not take the mark in {_TIMEOUT_S:g} s; is it still running?")
        time.sleep(_POLL_S)
    return 0
